"""Solving for the output weights."""
