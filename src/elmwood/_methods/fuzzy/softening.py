# mypy: disable-error-code="arg-type"
"""On a small table even one rule a class can fit noise, so held-out rows say how sure to be."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._methods.fuzzy.gaussians import Gaussians
from elmwood._methods.fuzzy.loss import row_losses
from elmwood._methods.fuzzy.sample import folds, taken

# Rows are few up to the first number, or up to the second if there are few for each feature.
_FEW_ROWS, _ROWS_A_FEATURE, _FOLDS = (128, 512), 10, 4
_POWERS = 0.7 ** np.arange(7)


def held_out_power(
    sample: Block,
    n_features: int,
    fit: Callable[[Block], Gaussians],
    loss: str,
    rng: np.random.Generator,
) -> float:
    """The power for `softened` with the least loss out of fold, or 1 if rows are many."""
    if len(sample) > np.clip(_ROWS_A_FEATURE * n_features, *_FEW_ROWS):
        return 1.0
    fold, totals = folds(sample, _FOLDS, rng), np.zeros(len(_POWERS))
    labels = sample.t.argmax(axis=1)
    for k in range(_FOLDS):
        # A class that lies in one fold stays in training.
        is_held_out = (fold == k) & np.isin(labels, labels[fold != k])
        if is_held_out.any():
            training, held_out = (
                taken(sample, np.flatnonzero(is_held_out == side)) for side in (0, 1)
            )
            rules, masses = fit(training), training.weights() @ training.t
            for i, power in enumerate(_POWERS):
                losses = row_losses(softened(rules, power, masses), held_out, loss)
                totals[i] += losses @ held_out.weights()
    return float(_POWERS[totals.argmin()])


def softened(rules: Gaussians, power: float, masses: Array) -> Gaussians:
    """One rule a class, each vote drawn towards its class's share of the `masses` of rows."""
    log_weights = power * rules.log_weights + (1 - power) * np.log(masses[rules.classes])
    return replace(rules.hedged(power), log_weights=log_weights)
