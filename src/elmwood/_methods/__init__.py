"""The published models that put a basis and a solver together in their own way."""
