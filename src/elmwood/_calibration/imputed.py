"""Shrinking a regressor's mean over imputed numbers, if its draws land where it has seen nothing.

Draws that keep to the data give predictions that vary no more than the targets do. Any excess,
when every column is drawn, tells what share of the draws' variance is spurious. That share of
a row's own excess is taken as noise in its mean. All values here are standardised targets.
"""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.categories import MOST_STAND_INS
from elmwood._data.encoding.queries import Mixture

# Two standard errors above the targets' variance, for so few draws.
_MOST_BY_CHANCE = 1 + 2 * (2 / MOST_STAND_INS) ** 0.5
# A departure from the targets' mean counts once it passes this many deviations of the noise.
_DEVIATIONS = 2.0
_TINY = 1e-30


def spurious_share(mixture: Mixture, values: Array) -> Array:
    """From the stand-ins' predictions for a row that has no value at all."""
    share: Array = 1 - 1 / np.maximum(mixture.variance(values) / _MOST_BY_CHANCE, 1)
    return share


def shrinkage_of(mixture: Mixture, values: Array, share: Array) -> Array:
    """What to add to each row's mean, from its stand-ins' predictions."""
    mean, factor = _mean_and_factor(mixture, values, share)
    change: Array = (factor - 1) * mean
    return change


def sensitivities(mixture: Mixture, values: Array, share: Array) -> Array:
    """The derivative of the shrunk mean in each stand-in's prediction, over its weight."""
    mean, factor = (each[mixture.owners] for each in _mean_and_factor(mixture, values, share))
    spread = 2 * _DEVIATIONS**2 * share * (values - mean)
    slopes = 2 - factor - spread * mean / (mean * mean + _TINY)
    return np.where((factor > 0) & (factor < 1), slopes, factor)


def _mean_and_factor(mixture: Mixture, values: Array, share: Array) -> tuple[Array, Array]:
    """James and Stein's factor."""
    mean, excess = mixture.mean(values), np.maximum(mixture.variance(values) - 1, 0)
    noise = _DEVIATIONS**2 * share * excess * mixture.is_imputed[:, None]
    return mean, np.maximum(1 - noise / (mean * mean + _TINY), 0)
