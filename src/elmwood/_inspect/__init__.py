"""Measuring and drawing what a fitted model does."""
