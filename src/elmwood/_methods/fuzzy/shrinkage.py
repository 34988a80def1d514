"""On a small table even one rule a class can fit noise, so held-out rows say how sure to be."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.splits import k_fold
from elmwood._methods.fuzzy.loss import row_losses
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.sample import taken

# Rows are few up to the first number, or up to the second if there are few for each feature.
_FEW_ROWS, _ROWS_A_FEATURE, _FOLDS = (128, 512), 10, 4
_POWERS = 0.7 ** np.arange(7)


def held_out_power(
    sample: Block,
    n_features: int,
    fit: Callable[[Block], RuleBase],
    loss: str,
    rng: np.random.Generator,
) -> float:
    """The power for `shrunk_rules` with the least loss out of fold, or 1 if rows are many."""
    if len(sample) > np.clip(_ROWS_A_FEATURE * n_features, *_FEW_ROWS):
        return 1.0
    totals, labels = np.zeros(len(_POWERS)), sample.t.argmax(axis=1)
    for train, test in k_fold(sample, _FOLDS, rng, has_classes=True):
        # A class that lies in one fold stays in training.
        is_known = np.isin(labels[test], labels[train])
        if is_known.any():
            training = taken(sample, np.union1d(train, test[~is_known]))
            rules, held_out = fit(training), taken(sample, test[is_known])
            for i, power in enumerate(_POWERS):
                losses = row_losses(shrunk_rules(rules, power, training), held_out, loss)
                totals[i] += losses @ held_out.weights()
    return float(_POWERS[totals.argmin()])


def shrunk_rules(rules: RuleBase, power: float, sample: Block) -> RuleBase:
    """One rule a class, each vote drawn towards its class's share of the `sample`."""
    masses = (sample.weights() @ sample.t)[rules.conclusions.classes]
    log_weights = power * rules.log_weights + (1 - power) * np.log(masses)
    return replace(rules.hedged(power), log_weights=log_weights)
