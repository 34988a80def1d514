"""Blocks of rows, and the mergeable sums that they are reduced to."""
