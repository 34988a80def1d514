"""Ways to find a readout for a basis, and to choose the basis with it."""
