"""Proof by branch and bound: on each cell, a Taylor polynomial and a bound on what it leaves out.

The polynomial is of the whole sum, so nodes that cancel cost nothing. Rounding is bounded and
subtracted, and a cell is done only when what is left is not negative.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer, Machine
from elmwood._solvers.proofs.system import Inequality

MAX_FEATURES = 6
_DEGREES = (5, 5, 5, 5, 4, 3, 3)
_BLOCK_CELLS = 2**15
_MAX_LEVELS = 150
_FIRST_CELLS = 64
# The roundings, of half a unit each, that one node's derivative may cost. They are under 1,000.
_ROUNDINGS = 4096


@dataclass(frozen=True)
class BoundSearch:
    """`least` is a proved lower bound, or NaN. `suspects` are the lowest points that were seen."""

    least: float
    n_cells: int
    suspects: Array
    values: Array


def can_expand(layer: Layer) -> bool:
    return layer.transform is None and all(group.can_expand for group in layer.groups)


def derivatives(layer: Layer, features: tuple[int, ...], x: Array) -> Array:
    """Each node's derivative in these features, at each row."""
    orders = np.bincount(features, minlength=x.shape[1]) if features else np.zeros(x.shape[1], int)
    return np.hstack(
        [group.expansion(x, len(features)).derivative(orders) for group in layer.groups]
    )


def search(machine: Machine, inequality: Inequality, max_cells: int) -> BoundSearch:
    """Halve cells until all are proved, a point is seen to fail, or `max_cells` are spent."""
    box = inequality.box
    centres, radius = (box.low + box.radius)[None, :], box.radius.copy()
    terms = np.abs(machine.beta[:, sorted(inequality.outputs)]).sum(axis=1)
    steepness = np.hstack([group.steepness for group in machine.layer.groups]) @ terms
    step = max(_BLOCK_CELLS // machine.layer.size, 16)
    least, spent = np.inf, 0
    for level in range(_MAX_LEVELS):
        if 2**level >= _FIRST_CELLS or not radius.any():
            # Halving rounds each centre a little.
            widened = radius + (box.radius > 0) * (level + 2) * np.finfo(float).eps * box.reach
            blocks = (centres[start : start + step] for start in range(0, len(centres), step))
            found = [_expanded(machine, inequality, block, widened) for block in blocks]
            lows, values, downhill = (np.concatenate(each) for each in zip(*found, strict=True))
            is_open, spent = ~(lows >= 0), spent + len(centres)
            least = min(least, lows[~is_open].min(initial=np.inf))
            if not is_open.any():
                return BoundSearch(float(least), spent, centres[:0], values[:0])
            centres, downhill = centres[is_open], downhill[is_open]
            suspects = np.clip(np.vstack([centres, centres + downhill * radius]), box.low, box.high)
            values = np.append(
                values[is_open], sums_at(machine, inequality, suspects[len(centres) :])
            )
            if not values.min() >= 0 or spent + 2 * len(centres) > max_cells:
                break
        axis = int(np.argmax((steepness + 1e-300) * radius))
        radius[axis] /= 2
        shift = np.eye(len(radius))[axis] * radius
        centres = np.vstack([centres - shift, centres + shift])
    lowest = np.argsort(values)[:4096]
    return BoundSearch(math.nan, spent, suspects[lowest], values[lowest])


def sums_at(machine: Machine, inequality: Inequality, x: Array) -> Array:
    total = np.full(len(x), inequality.offset)
    step = max(8 * _BLOCK_CELLS // machine.layer.size, 16)
    for term, start in itertools.product(inequality.terms, range(0, len(x), step)):
        nodes = derivatives(machine.layer, term.features, x[start : start + step])
        level = machine.intercept[term.output] * (not term.features)
        total[start : start + step] += term.coefficient * (
            nodes @ machine.beta[:, term.output] + level
        )
    return total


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


def _expanded(
    machine: Machine, inequality: Inequality, centres: Array, radius: Array
) -> tuple[Array, ...]:
    """For each cell: a lower bound, the sum at its centre, and the corner that lies downhill."""
    layer, powers = machine.layer, _powers(tuple(radius > 0))
    degree = int(powers[-1].sum())
    sizes = (radius**powers / np.vectorize(math.factorial)(powers)).prod(axis=1)
    polynomial, remainder = np.zeros((len(centres), len(powers))), np.zeros(len(centres))
    polynomial[:, 0], magnitude = inequality.offset, np.full(len(centres), abs(inequality.offset))
    highest = max(len(term.features) for term in inequality.terms)
    for group, start, stop in zip(layer.groups, layer.edges, layer.edges[1:], strict=False):
        nodes = group.expansion(centres, highest + degree)
        for term in inequality.terms:
            orders = np.bincount(np.array(term.features, int), minlength=len(radius))
            weights = term.coefficient * machine.beta[start:stop, term.output]
            polynomial += nodes.sums(orders, powers, weights) * sizes
            left_out, size = nodes.bounds(orders, degree, radius, np.abs(weights))
            remainder += left_out
            magnitude += size
    for term in inequality.terms:
        level = term.coefficient * machine.intercept[term.output] * (not term.features)
        polynomial[:, 0] += level
        magnitude += abs(level)
    slack = (_ROUNDINGS + layer.size * len(inequality.terms)) * np.finfo(float).eps
    is_even = ~(powers[1:] % 2).any(axis=1)
    falls = np.where(is_even, np.maximum(-polynomial[:, 1:], 0), np.abs(polynomial[:, 1:]))
    lows = polynomial[:, 0] - falls.sum(axis=1) - 1.001 * remainder - slack * magnitude
    is_linear = powers.sum(axis=1) == 1
    return lows, polynomial[:, 0], -np.sign(polynomial[:, is_linear]) @ powers[is_linear]
