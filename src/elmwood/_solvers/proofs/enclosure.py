"""Proof by construction: each node's term is enclosed on its own, and the worst cases are added.

Every rounding here is relative, and is covered by widening, so a term that cannot be negative
never seems so. A bound of exactly 0 can thus be proved with no margin, whatever the dimension.
"""

from collections.abc import Sequence

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.intervals import WIDENING, Interval
from elmwood._basis.layer import Layer, Machine
from elmwood._data.encoding.boxes import Box
from elmwood._solvers.proofs.system import Inequality

_MAX_CELLS = 216
_MAX_PIECES = 48


def cells_of(inequality: Inequality) -> Box:
    """Boxes that cover the inequality's. In small ones, fewer worst cases are taken together."""
    box = inequality.box
    wide = np.flatnonzero(box.radius > 0).tolist()
    axes = sorted({feature for term in inequality.terms for feature in term.features})[:3]
    axes = [] if inequality.is_sign else wide if len(wide) <= 3 and not inequality.order else axes
    pieces = min(round(_MAX_CELLS ** (1 / max(len(axes), 1))), _MAX_PIECES)
    low, high = (np.tile(end, (pieces ** len(axes), 1)) for end in (box.low, box.high))
    for k, axis in enumerate(axes):
        edges = np.linspace(box.low[axis], box.high[axis], pieces + 1)
        places = np.arange(len(low)) // pieces**k % pieces
        low[:, axis], high[:, axis] = edges[places], edges[places + 1]
    return Box(low, high)


def can_enclose(layer: Layer, inequality: Inequality | None) -> bool:
    """Whether there are bounds for this inequality or, given None, for any."""
    order = 0 if inequality is None or inequality.order is None else inequality.order
    return layer.transform is None and all(group.can_bound(order) for group in layer.groups)


def enclose(layer: Layer, inequality: Inequality, cells: Box, n_outputs: int = 1) -> Interval:
    """What a weight of 1 adds to the inequality's sum, as (cells, intercept and nodes, outputs)."""
    low, high = np.zeros((2, len(cells.low), 1 + layer.size, n_outputs))
    for term in inequality.terms:
        parts = [group.bounds(term.features, cells.low, cells.high) for group in layer.groups]
        constant = np.full((len(cells.low), 1), float(not term.features))
        ends = tuple(np.hstack([constant, *each]) for each in zip(*parts, strict=True))
        least, most = (term.coefficient * end for end in ends[:: 1 if term.coefficient > 0 else -1])
        low[..., term.output] += least - WIDENING * np.abs(least)
        high[..., term.output] += most + WIDENING * np.abs(most)
    return low, high


def least_sum(machine: Machine, inequality: Inequality) -> float:
    """A number that the inequality's sum never goes below."""
    cells, weights = cells_of(inequality), np.vstack([machine.intercept, machine.beta])
    low, high = enclose(machine.layer, inequality, cells, weights.shape[1])
    worst: Array = np.where(weights > 0, low, high)
    parts = (worst * weights).reshape(len(low), -1)
    parts = np.hstack([parts, np.full((len(low), 1), inequality.offset)])
    slack = (parts.shape[1] + 8) * np.finfo(float).eps
    gains, losses = np.maximum(parts, 0).sum(axis=1), np.minimum(parts, 0).sum(axis=1)
    return float((gains * (1 - slack) + losses * (1 + slack)).min())


def allowed_signs(layer: Layer, inequalities: Sequence[Inequality]) -> tuple[Array, Array]:
    """Whether each node may have a positive weight, and a negative one, for a single output."""
    may_rise, may_fall = np.ones((2, layer.size), bool)
    for inequality in inequalities:
        if inequality.is_sign:
            low, high = enclose(layer, inequality, cells_of(inequality))
            may_rise &= low[0, 1:, 0] >= 0
            may_fall &= high[0, 1:, 0] <= 0
    return may_rise, may_fall
