# mypy: disable-error-code="no-any-return"
"""Losses of the network's scores. Scores and targets have a column for each row of the data.

Each function returns every row's loss, and overwrites the scores with its derivatives by them.
"""

from collections.abc import Callable

from elmwood._arrays.backend import Array, namespace
from elmwood._arrays.elementwise import DECAY_FLOOR, clip, sigmoid

type Loss = Callable[[Array, Array], Array]


def squared_error(scores: Array, targets: Array) -> Array:
    scores -= targets
    return 0.5 * (scores * scores).sum(axis=0)


def softmax_log_loss(scores: Array, targets: Array) -> Array:
    xp = namespace(scores)
    scores -= xp.max(scores, axis=0)
    own = (scores * targets).sum(axis=0)
    clip(scores, low=-DECAY_FLOOR)
    xp.exp(scores, out=scores)
    total = scores.sum(axis=0)
    scores /= total
    scores -= targets
    return xp.log(total) - own


def logistic_log_loss(scores: Array, targets: Array) -> Array:
    """For labels that are each present or absent."""
    xp = namespace(scores)
    size = abs(scores)
    losses = xp.log1p(xp.exp(-size)) + (scores + size) / 2 - scores * targets
    sigmoid(scores)
    scores -= targets
    return losses.sum(axis=0)


def through(link: Callable[[Array], tuple[Array, Array]], loss: Loss) -> Loss:
    """The `loss` of the values that `link` gives for the scores, along with their slopes."""

    def linked(scores: Array, targets: Array) -> Array:
        values, slopes = link(scores)
        losses = loss(values, targets)
        namespace(scores).multiply(values, slopes, out=scores)
        return losses

    return linked
