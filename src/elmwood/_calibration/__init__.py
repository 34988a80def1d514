"""What held-out scores teach: probabilities, shrinkage and intervals."""
