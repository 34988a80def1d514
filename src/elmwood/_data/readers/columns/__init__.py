"""What a column of cells means, and converting it."""
