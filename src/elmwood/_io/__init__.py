"""Fitted models in files: our own format, and exports."""
