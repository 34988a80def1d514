"""The fuzzy classifier in the formats of fuzzy engines."""
