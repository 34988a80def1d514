"""Hidden nodes: what they compute, and how they are drawn."""
