# mypy: disable-error-code="no-any-return"
"""Proof by branch and bound: on each cell, a Taylor polynomial and a bound on what it leaves out.

The polynomial is of the whole sum, so nodes that cancel cost nothing. Rounding is bounded and
subtracted, and a cell is done only when what is left is not negative.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.calculus import Series
from elmwood._basis.dense import Projection, Radial
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.types import type_of
from elmwood._solvers.proofs.demands import Side

MOST_FEATURES = 6
_DEGREES = (5, 5, 5, 5, 4, 3, 3)
_BLOCK_CELLS = 2**15
_MOST_LEVELS = 150
_FIRST_CELLS = 64
# The roundings, of half a unit each, that one node's derivative may cost. They are under 1,000.
_ROUNDINGS = 4096


@dataclass(frozen=True)
class Search:
    """`least` is a proved lower bound, or NaN. `suspects` are the lowest points that were seen."""

    least: float
    n_cells: int
    suspects: Array
    values: Array


def series_of(group: Any) -> Series | None:
    return type_of(group.node).series if type(group) in (Projection, Radial) else None


def can_expand(layer: Layer) -> bool:
    return layer.warp is None and all(map(series_of, layer.groups))


def derivatives(layer: Layer, features: tuple[int, ...], x: Array) -> Array:
    """Each node's derivative in these features, at each row."""
    orders = np.bincount(features, minlength=x.shape[1]) if features else np.zeros(x.shape[1], int)
    return np.hstack([_Nodes(group, x, len(features)).derivative(orders) for group in layer.groups])


def search(machine: Machine, side: Side, most_cells: int) -> Search:
    """Halve cells until all are proved, a point is seen to fail, or `most_cells` are spent."""
    box = side.box
    centres, radius = (box.low + box.radius)[None, :], box.radius.copy()
    terms = np.abs(machine.beta[:, sorted(side.outputs)]).sum(axis=1)
    steepness = np.hstack([_rates(group) for group in machine.layer.groups]) @ terms
    step = max(_BLOCK_CELLS // machine.layer.size, 16)
    least, spent = np.inf, 0
    for level in range(_MOST_LEVELS):
        if 2**level >= _FIRST_CELLS or not radius.any():
            # Halving rounds each centre a little.
            widened = radius + (box.radius > 0) * (level + 2) * np.finfo(float).eps * box.reach
            blocks = (centres[start : start + step] for start in range(0, len(centres), step))
            found = [_expanded(machine, side, block, widened) for block in blocks]
            lows, values, downhill = (np.concatenate(each) for each in zip(*found, strict=True))
            is_open, spent = ~(lows >= 0), spent + len(centres)
            least = min(least, lows[~is_open].min(initial=np.inf))
            if not is_open.any():
                return Search(float(least), spent, centres[:0], values[:0])
            centres, downhill = centres[is_open], downhill[is_open]
            suspects = np.clip(np.vstack([centres, centres + downhill * radius]), box.low, box.high)
            values = np.append(values[is_open], sums_at(machine, side, suspects[len(centres) :]))
            if not values.min() >= 0 or spent + 2 * len(centres) > most_cells:
                break
        axis = int(np.argmax((steepness + 1e-300) * radius))
        radius[axis] /= 2
        shift = np.eye(len(radius))[axis] * radius
        centres = np.vstack([centres - shift, centres + shift])
    lowest = np.argsort(values)[:4096]
    return Search(math.nan, spent, suspects[lowest], values[lowest])


def sums_at(machine: Machine, side: Side, x: Array) -> Array:
    total, step = np.full(len(x), side.offset), max(8 * _BLOCK_CELLS // machine.layer.size, 16)
    for term, start in itertools.product(side.terms, range(0, len(x), step)):
        nodes = derivatives(machine.layer, term.features, x[start : start + step])
        level = machine.intercept[term.output] * (not term.features)
        total[start : start + step] += term.coefficient * (
            nodes @ machine.beta[:, term.output] + level
        )
    return total


def _rates(group: Any) -> Array:
    """How fast each node's argument moves with each feature."""
    return np.abs(group.weights if type(group) is Projection else group.biases + 0 * group.weights)


@cache
def _powers(wide: tuple[bool, ...]) -> Array:
    """The monomials in the features that vary, by rising degree: (monomials, features)."""
    axes = np.flatnonzero(wide)
    chosen = (
        each
        for degree in range(_DEGREES[len(axes)] + 1)
        for each in itertools.combinations_with_replacement(axes, degree)
    )
    return np.array([np.bincount(np.array(each, int), minlength=len(wide)) for each in chosen])


def _expanded(machine: Machine, side: Side, centres: Array, radius: Array) -> tuple[Array, ...]:
    """For each cell: a lower bound, the sum at its centre, and the corner that lies downhill."""
    layer, powers = machine.layer, _powers(tuple(radius > 0))
    degree = int(powers[-1].sum())
    sizes = (radius**powers / np.vectorize(math.factorial)(powers)).prod(axis=1)
    polynomial, remainder = np.zeros((len(centres), len(powers))), np.zeros(len(centres))
    polynomial[:, 0], magnitude = side.offset, np.full(len(centres), abs(side.offset))
    highest = max(len(term.features) for term in side.terms)
    for group, start, stop in zip(layer.groups, layer.edges, layer.edges[1:], strict=False):
        nodes = _Nodes(group, centres, highest + degree)
        for term in side.terms:
            orders = np.bincount(np.array(term.features, int), minlength=len(radius))
            weights = term.coefficient * machine.beta[start:stop, term.output]
            polynomial += nodes.sums(orders, powers, weights) * sizes
            left_out, size = nodes.bounds(orders, degree, radius, np.abs(weights))
            remainder += left_out
            magnitude += size
    for term in side.terms:
        level = term.coefficient * machine.intercept[term.output] * (not term.features)
        polynomial[:, 0] += level
        magnitude += abs(level)
    slack = (_ROUNDINGS + layer.size * len(side.terms)) * np.finfo(float).eps
    is_even = ~(powers[1:] % 2).any(axis=1)
    falls = np.where(is_even, np.maximum(-polynomial[:, 1:], 0), np.abs(polynomial[:, 1:]))
    lows = polynomial[:, 0] - falls.sum(axis=1) - 1.001 * remainder - slack * magnitude
    is_linear = powers.sum(axis=1) == 1
    return lows, polynomial[:, 0], -np.sign(polynomial[:, is_linear]) @ powers[is_linear]


class _Nodes:
    """A group's derivatives, up to the `highest` order, at some centres."""

    def __init__(self, group: Any, centres: Array, highest: int) -> None:
        series = series_of(group)
        assert series
        self.group, self.centres, self.series = group, centres, series
        self.is_ridge = type(group) is Projection
        if self.is_ridge:
            self.arguments = [centres @ group.weights + group.biases]
        else:
            # A Gaussian is a product of one bell for each feature.
            pairs = zip(centres.T, group.weights, strict=True)
            self.arguments = [(x[:, None] - centre) * group.biases for x, centre in pairs]
        self.values = [series.derivatives(z, highest) for z in self.arguments]

    def derivative(self, orders: Array) -> Array:
        if self.is_ridge:
            return self.values[0][orders.sum()] * self._gain(orders)
        bells = (values[order] for values, order in zip(self.values, orders, strict=True))
        return math.prod(bells) * self._gain(orders)

    def sums(self, orders: Array, powers: Array, weights: Array) -> Array:
        """The weighted sum's derivatives of `orders` plus each of `powers`."""
        if not self.is_ridge:
            return np.stack([self.derivative(orders + each) @ weights for each in powers], axis=1)
        gains, degrees = self._gain(orders + powers) * weights, powers.sum(axis=1)
        values = self.values[0][orders.sum() :]
        return np.hstack([values[n] @ gains[degrees == n].T for n in range(degrees[-1] + 1)])

    def bounds(self, orders: Array, degree: int, radius: Array, weights: Array) -> tuple[Any, Any]:
        """Lagrange's remainder on each cell, and the size to which rounding is relative."""
        group, ceiling, order = self.group, self.series.ceiling, int(orders.sum())
        farthest = np.abs(self.centres).max(axis=0) + radius
        if self.is_ridge:
            reach, distance = radius @ _rates(group), np.abs(self.arguments[0])
            extent = farthest @ _rates(group) + np.abs(group.biases)
        else:
            reach = np.linalg.norm(radius) * np.abs(group.biases)
            distance = np.sqrt(sum(z * z for z in self.arguments))
            extent = np.abs(group.biases) * (farthest.sum() + np.abs(group.weights).sum(axis=0))
        weights = weights * np.abs(self._gain(orders))
        nearest = np.maximum(distance - (reach + 1e-12 * extent), 0)
        last = weights * reach ** (degree + 1) / math.factorial(degree + 1)
        heights = [float(ceiling(order + n, np.zeros(1))[0]) for n in range(degree + 2)]
        # Term by term, a Gaussian's polynomial spans the cell's sides and not its diagonal.
        spread = reach if self.is_ridge else reach * len(radius)
        size = sum(
            (heights[n] + heights[n + 1]) * spread**n / math.factorial(n) for n in range(degree + 1)
        )
        remainder = ceiling(order + degree + 1, nearest) @ last
        if self.is_ridge:
            return remainder, weights @ (size * (1 + extent))
        # A Gaussian's rounding is relative, so it fades as the node does.
        return remainder, (ceiling(0, nearest) * (1 + distance)) @ (weights * size)

    def _gain(self, orders: Array) -> Array:
        """What the chain rule multiplies each node by, for one list of orders or for several."""
        if not self.is_ridge:
            return self.group.biases ** orders.sum()
        table = self.group.weights ** np.arange(orders.max() + 1)[:, None, None]
        return table[orders, np.arange(orders.shape[-1])].prod(axis=-2)
