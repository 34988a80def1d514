"""Pictures of models. Each function draws on `ax`, or on a new figure, and returns the axes.

They need Matplotlib, which the `all` extra installs.
"""

from elmwood._inspect.plots.curves import score_against_alpha, score_against_nodes, training_curve
from elmwood._inspect.plots.effects import feature_effect
from elmwood._inspect.plots.fuzzy import memberships, rule_firing

__all__ = [
    "feature_effect",
    "memberships",
    "rule_firing",
    "score_against_alpha",
    "score_against_nodes",
    "training_curve",
]
