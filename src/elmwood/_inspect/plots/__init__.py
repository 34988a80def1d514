"""Measuring and drawing what a model does. Matplotlib loads only when something is drawn."""
