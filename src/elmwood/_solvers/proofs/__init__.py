"""Constraints: fitting a readout that obeys them, and proving that it does."""
