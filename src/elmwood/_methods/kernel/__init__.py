"""Kernel ELM: the kernels, the exact and the landmark fit, and the choice of settings."""
