# mypy: disable-error-code="arg-type"
"""Proof by construction: each node's term is enclosed on its own, and the worst cases are added.

Every rounding here is relative, and is covered by widening, so a term that cannot be negative
never seems so. A bound of exactly 0 can thus be proved with no margin, whatever the dimension.
"""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.dense import Projection
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.steps import STEP, UNUSED, Steps, hinge
from elmwood._basis.types import type_of
from elmwood._data.encoding.boxes import Box
from elmwood._solvers.proofs.demands import Side

type Interval = tuple[Array, Array]

_MOST_CELLS = 216
_MOST_PIECES = 48
_WIDENING = 1e-13
# Smaller arguments are moved outwards to this or to 0, so that their powers do not underflow.
_SMALLEST = 1e-9


def cells_of(side: Side) -> Box:
    """Boxes that cover the side's. In small ones, fewer worst cases are taken together."""
    box = side.box
    wide = np.flatnonzero(box.radius > 0).tolist()
    axes = sorted({feature for term in side.terms for feature in term.features})[:3]
    axes = [] if side.is_sign else wide if len(wide) <= 3 and not side.order else axes
    pieces = min(round(_MOST_CELLS ** (1 / max(len(axes), 1))), _MOST_PIECES)
    low, high = (np.tile(end, (pieces ** len(axes), 1)) for end in (box.low, box.high))
    for k, axis in enumerate(axes):
        edges = np.linspace(box.low[axis], box.high[axis], pieces + 1)
        places = np.arange(len(low)) // pieces**k % pieces
        low[:, axis], high[:, axis] = edges[places], edges[places + 1]
    return Box(low, high)


def can_enclose(layer: Layer, side: Side | None) -> bool:
    """Whether there are bounds for this side or, given None, for any."""

    def is_rising(group: Any) -> bool:
        series = type_of(group.node).series if isinstance(group, Projection) else None
        return bool(series and series.rises and side and side.order == 1)

    return layer.warp is None and all(isinstance(g, Steps) or is_rising(g) for g in layer.groups)


def enclose(layer: Layer, side: Side, cells: Box, n_outputs: int = 1) -> Interval:
    """What a weight of 1 adds to the side's sum, as (cells, intercept and nodes, outputs)."""
    low, high = np.zeros((2, len(cells.low), 1 + layer.size, n_outputs))
    for term in side.terms:
        parts = [_of_group(group, term.features, cells) for group in layer.groups]
        constant = np.full((len(cells.low), 1), float(not term.features))
        ends = tuple(np.hstack([constant, *each]) for each in zip(*parts, strict=True))
        least, most = _times((ends[0], ends[1]), (term.coefficient, term.coefficient))
        low[..., term.output] += least - _WIDENING * np.abs(least)
        high[..., term.output] += most + _WIDENING * np.abs(most)
    return low, high


def least_sum(machine: Machine, side: Side) -> float:
    """A number that the side's sum never goes below."""
    cells, weights = cells_of(side), np.vstack([machine.intercept, machine.beta])
    low, high = enclose(machine.layer, side, cells, weights.shape[1])
    worst: Array = np.where(weights > 0, low, high)
    parts = (worst * weights).reshape(len(low), -1)
    parts = np.hstack([parts, np.full((len(low), 1), side.offset)])
    slack = (parts.shape[1] + 8) * np.finfo(float).eps
    gains, losses = np.maximum(parts, 0).sum(axis=1), np.minimum(parts, 0).sum(axis=1)
    return float((gains * (1 - slack) + losses * (1 + slack)).min())


def allowed_signs(layer: Layer, sides: Any) -> tuple[Array, Array]:
    """Whether each node may have a positive weight, and a negative one, for a single output."""
    may_rise, may_fall = np.ones((2, layer.size), bool)
    for side in sides:
        if side.is_sign:
            low, high = enclose(layer, side, cells_of(side))
            may_rise &= low[0, 1:, 0] >= 0
            may_fall &= high[0, 1:, 0] <= 0
    return may_rise, may_fall


def _of_group(group: Any, features: tuple[int, ...], cells: Box) -> Interval:
    if isinstance(group, Steps):
        return _of_steps(group, features, cells)
    series = type_of(group.node).series
    assert series
    steepest = group.weights[features[0]] * series.ceiling(1, np.zeros((len(cells.low), 1)))
    return np.minimum(steepest, 0), np.maximum(steepest, 0)


def _of_steps(nodes: Steps, features: tuple[int, ...], cells: Box) -> Interval:
    """A node's factors see different features, so their ranges multiply."""
    is_used = nodes.shapes != UNUSED
    orders = sum(((nodes.features == feature) & is_used for feature in features), 0 * nodes.shapes)
    low, high = np.zeros((2, len(cells.low), nodes.size))
    live = np.flatnonzero(orders.sum(axis=0) == len(features))
    low[:, live] = high[:, live] = nodes.biases[live]
    for slot in range(len(orders)):
        each = live[is_used[slot, live]]
        rates, order = nodes.rates[slot, each].astype(float), orders[slot, each]
        starts, seen = nodes.weights[slot, each], nodes.features[slot, each]
        ends = [(end[:, seen] - starts) * rates for end in (cells.low, cells.high)]
        first, last = -_pushed_up(-np.minimum(*ends)), _pushed_up(np.maximum(*ends))
        factor = _of_hinge(first, last, order + (nodes.shapes[slot, each] == STEP))
        factor = _times(factor, (rates**order, rates**order))
        low[:, each], high[:, each] = _times((low[:, each], high[:, each]), factor)
    return low, high


def _pushed_up(t: Array) -> Array:
    t = t + _WIDENING * np.abs(t)
    return np.where(np.abs(t) < _SMALLEST, (t > 0) * _SMALLEST, t)


def _of_hinge(first: Array, last: Array, orders: Array) -> Interval:
    """The range of each column's derivative of the hinge, from t = first to last."""
    low, high = np.empty((2, *first.shape))
    for order in np.unique(orders).tolist():
        each = orders == order
        start, stop = first[:, each], last[:, each]
        if order < 2:
            low[:, each], high[:, each] = hinge(start, order), hinge(stop, order)
        elif order == 2:
            low[:, each] = np.minimum(hinge(start, 2), hinge(stop, 2))
            high[:, each] = hinge(np.clip(0.5, start, stop), 2)
        else:
            meets, leaves = (stop >= 0) & (start <= 1), (start <= 0) | (stop >= 1)
            least, most = (12 * (0.5 - np.clip(t, 0, 1)) * meets for t in (stop, start))
            low[:, each] = np.where(leaves, np.minimum(least, 0), least)
            high[:, each] = np.where(leaves, np.maximum(most, 0), most)
    return low, high


def _times(first: Interval, second: Interval) -> Interval:
    products = [a * b for a in first for b in second]
    return np.minimum.reduce(products), np.maximum.reduce(products)
