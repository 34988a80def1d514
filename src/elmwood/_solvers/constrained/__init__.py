"""Fitting under constraints. Whatever is fitted here, `proofs` has the last word on it."""
