"""Growing a hidden layer: nodes are drawn in rounds, and kept for what they explain."""
