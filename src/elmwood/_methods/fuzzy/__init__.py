"""Gaussian fuzzy rules: how they are found, trained, pruned and put into words."""
