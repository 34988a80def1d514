"""Groups in which every node sees every feature."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, double, namespace
from elmwood._arrays.linalg import product, squared_norms
from elmwood._basis.base import Group
from elmwood._basis.calculus import Series
from elmwood._basis.expansions import Expansion, GaussianExpansion, ProjectionExpansion
from elmwood._basis.intervals import Interval
from elmwood._basis.types import type_of

# A damped node is held below exp(4), so that one far row cannot outweigh all the others.
MOST_GROWTH = 4.0


def project(x: Array, weights: Array, biases: Array, out: Array) -> None:
    """out ← x @ weights + biases."""
    product(x, weights, out)
    out += biases


def _series_of(group: Group) -> Series:
    series = type_of(group.node).series
    assert series
    return series


@dataclass(frozen=True, eq=False)
class Projection(Group):
    """g(a·x + b)."""

    def write(self, x: Array, out: Array) -> None:
        project(x, self.weights, self.biases, out)
        type_of(self.node).activate(out)

    def credit(self, gains: Array, n_features: int) -> Array:
        squares = self.weights * self.weights
        return np.asarray(squares @ (gains / (squares.sum(axis=0) + 1e-30)))

    def can_bound(self, order: int) -> bool:
        return order == 1 and self.can_expand and _series_of(self).rises

    def bounds(self, features: tuple[int, ...], low: Array, high: Array) -> Interval:
        steepest = self.weights[features[0]] * _series_of(self).ceiling(1, np.zeros((len(low), 1)))
        return np.minimum(steepest, 0), np.maximum(steepest, 0)

    @property
    def can_expand(self) -> bool:
        return type_of(self.node).series is not None

    def expansion(self, centres: Array, highest: int) -> Expansion:
        return ProjectionExpansion(_series_of(self), self.weights, self.biases, centres, highest)

    @property
    def steepness(self) -> Array:
        return abs(self.weights)

    def sensitivity(self, low: Array, high: Array) -> Array:
        extents = np.maximum(-low, high) @ np.abs(self.weights) + np.abs(self.biases)
        return np.array([extents if self.node == "linear" else np.ones(self.size), extents])


@dataclass(frozen=True, eq=False)
class Damped(Group):
    """cos(a·x + b) exp(-s), where s is the projection by `damping` and `offsets`."""

    damping: Array
    offsets: Array

    def write(self, x: Array, out: Array) -> None:
        project(x, self.weights, self.biases, out)
        type_of(self.node).activate(out)
        project(x, self.damping, self.offsets, envelope := namespace(out).empty_like(out))
        elementwise.clip(envelope, low=-MOST_GROWTH)
        elementwise.decay(envelope)
        out *= envelope


@dataclass(frozen=True, eq=False)
class Radial(Group):
    """g(b‖x - a‖)."""

    def write(self, x: Array, out: Array) -> None:
        xp, kind, centres, squares = namespace(out), type_of(self.node), self.weights, out
        # The expanded square cancels near a centre, and a cusp's root magnifies what is lost.
        if kind.has_cusp and out.dtype.itemsize < 8:
            x, centres, squares = double(x), double(centres), xp.empty_like(out, dtype=xp.float64)
        project(x * -2, centres, squared_norms(x)[:, None], squares)
        squares += squared_norms(centres.T)
        xp.multiply(squares, self.biases**2, out=out)
        elementwise.clip(out, low=0)
        kind.activate(out)

    @property
    def can_expand(self) -> bool:
        return type_of(self.node).series is not None

    def expansion(self, centres: Array, highest: int) -> Expansion:
        return GaussianExpansion(_series_of(self), self.weights, self.biases, centres, highest)

    @property
    def steepness(self) -> Array:
        return np.broadcast_to(abs(self.biases), self.weights.shape)

    def sensitivity(self, low: Array, high: Array) -> Array:
        lengths = np.linalg.norm(np.maximum(-low, high)) + np.linalg.norm(self.weights, axis=0)
        return np.array([np.ones(self.size), (self.biases * lengths) ** 2])


@dataclass(frozen=True, eq=False)
class Fuzzy(Group):
    """Πᵢ exp(-(rᵢ(xᵢ - aᵢ))²) divided by its sum over the group, with `rates` r.

    b is the mean of a node's rates.
    """

    rates: Array

    is_coupled = True

    def write(self, x: Array, out: Array) -> None:
        xp = namespace(out)
        # Far from every rule, the squares are large and only their differences count.
        x, centres, precisions = double(x), double(self.weights), double(self.rates) ** 2
        squares = (x * x) @ precisions
        squares -= x @ (2 * precisions * centres)
        squares += (precisions * centres**2).sum(0)
        xp.subtract(squares, xp.min(squares, axis=1, keepdims=True), out=out)
        elementwise.decay(out)
        out /= xp.sum(out, axis=1, keepdims=True)
