"""Array formulas as graphs of primitive operations, for exports and input gradients."""
