"""Nodes that are products of smooth steps, whose derivatives have known signs and ranges."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, dense, like, namespace
from elmwood._basis.intervals import WIDENING, Interval, times
from elmwood._basis.narrow import Narrow

UNUSED, STEP, HINGE = 0, 1, 2
# Smaller arguments are moved outwards to this or to 0, so that their powers do not underflow.
_SMALLEST = 1e-9


@dataclass(frozen=True, eq=False)
class Steps(Narrow):
    """b Πₖ sₖ(rₖ (xₖ - aₖ)) over a few features, with `rates` r.

    `shapes` says what each s is. A step is 3t² - 2t³ from 0 to 1, and flat on either side.
    A hinge is the integral of a step. An unused factor is 1.
    """

    rates: Array
    shapes: Array

    def write(self, x: Array, out: Array) -> None:
        if loops := elementwise.compiled_for(out, cost=4):
            parts = self.features, self.weights, self.rates, self.shapes, self.biases
            loops.steps(np.ascontiguousarray(dense(x).T), *parts, out.T)
            return
        xp = namespace(out)
        unused, step, bent = (like(self.shapes == each, out) for each in (UNUSED, STEP, HINGE))
        # Each shape is a polynomial from 0 to 1, past which only a hinge goes on rising.
        squares, cubes, fourths = 3 * step, bent - 2 * step, bent / -2
        out[...] = self.biases
        for k, features in enumerate(self.features):
            t = (dense(x[:, features]) - self.weights[k]) * self.rates[k]
            s = xp.clip(rising := xp.clip(t, 0.0, None), None, 1.0)
            inside = s * s * (squares[k] + s * (cubes[k] + s * fourths[k]))
            out *= inside + (rising - s) * bent[k] + unused[k]

    @property
    def is_used(self) -> Array:
        return np.asarray(self.shapes != UNUSED)

    def label(self) -> str:
        return "product of smooth steps"

    def check_shapes(self, width: int) -> None:
        self._check_slots(width, self.rates, self.shapes)

    def can_bound(self, order: int) -> bool:
        return True

    def bounds(self, features: tuple[int, ...], low: Array, high: Array) -> Interval:
        """A node's factors see different features, so their ranges multiply."""
        is_used = self.is_used
        orders = sum(((self.features == each) & is_used for each in features), 0 * self.shapes)
        least, most = np.zeros((2, len(low), self.size))
        live = np.flatnonzero(orders.sum(axis=0) == len(features))
        least[:, live] = most[:, live] = self.biases[live]
        for slot in range(len(orders)):
            each = live[is_used[slot, live]]
            rates, order = self.rates[slot, each].astype(float), orders[slot, each]
            starts, seen = self.weights[slot, each], self.features[slot, each]
            ends = [(end[:, seen] - starts) * rates for end in (low, high)]
            first, last = -_pushed_up(-np.minimum(*ends)), _pushed_up(np.maximum(*ends))
            factor = _hinge_bounds(first, last, order + (self.shapes[slot, each] == STEP))
            factor = times(factor, (rates**order, rates**order))
            least[:, each], most[:, each] = times((least[:, each], most[:, each]), factor)
        return least, most

    def sensitivity(self, low: Array, high: Array) -> Array:
        ends = [(end[self.features] - self.weights) * self.rates for end in (low, high)]
        highest = np.where(self.shapes == HINGE, np.maximum(hinge(np.maximum(*ends), 0), 1), 1)
        sizes = np.abs(self.biases) * highest.prod(axis=0)
        extents = (np.maximum(-low, high)[self.features] + abs(self.weights)) * abs(self.rates)
        return np.array([sizes, 1.5 * sizes * (self.is_used * extents).sum(axis=0)])


def hinge(t: Array, order: int) -> Array:
    """The hinge or one of its first two derivatives, in forms whose rounding is relative."""
    xp = namespace(t)
    inside = xp.clip(t, 0.0, 1.0)
    if order == 0:
        value: Array = inside * inside * inside * (1 - inside / 2) + xp.clip(t - 1, 0.0, None)
    else:
        value = inside * inside * (3 - 2 * inside) if order == 1 else 6 * inside * (1 - inside)
    return value


def _pushed_up(t: Array) -> Array:
    t = t + WIDENING * np.abs(t)
    return np.where(np.abs(t) < _SMALLEST, (t > 0) * _SMALLEST, t)


def _hinge_bounds(first: Array, last: Array, orders: Array) -> Interval:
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
