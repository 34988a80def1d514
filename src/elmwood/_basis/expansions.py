"""Taylor expansions of smooth nodes, with bounds on what they leave out.

`orders` counts the derivatives in each feature.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.calculus import Series


class Expansion(ABC):
    """The derivatives of nodes with these `weights` and `biases` at some `centres`."""

    def __init__(
        self, series: Series, weights: Array, biases: Array, centres: Array, highest: int
    ) -> None:
        self._ceiling, self._weights, self._biases = series.ceiling, weights, biases
        self._centres = centres
        self._arguments = self._arguments_at(centres)
        self._values = [series.derivatives(z, highest) for z in self._arguments]

    @abstractmethod
    def derivative(self, orders: Array) -> Array:
        """Each node's, at each centre."""

    @abstractmethod
    def sums(self, orders: Array, powers: Array, weights: Array) -> Array:
        """The weighted sum's derivatives of `orders` plus each of `powers`, by rising degree."""

    @abstractmethod
    def bounds(
        self, orders: Array, degree: int, radius: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Lagrange's remainder on each cell, and the size to which rounding is relative."""

    @abstractmethod
    def _arguments_at(self, centres: Array) -> list[Array]: ...

    def _farthest(self, radius: Array) -> Array:
        farthest: Array = np.abs(self._centres).max(axis=0) + radius
        return farthest

    def _remainder(
        self, order: int, degree: int, nearest: Array, reach: Array, weights: Array
    ) -> Array:
        last = weights * reach ** (degree + 1) / math.factorial(degree + 1)
        remainder: Array = self._ceiling(order + degree + 1, nearest) @ last
        return remainder

    def _size(self, order: int, degree: int, spread: Array) -> Array:
        heights = [float(self._ceiling(order + n, np.zeros(1))[0]) for n in range(degree + 2)]
        terms = (
            (heights[n] + heights[n + 1]) * spread**n / math.factorial(n) for n in range(degree + 1)
        )
        return np.asarray(sum(terms))


class ProjectionExpansion(Expansion):
    """Of g(a·x + b)."""

    def derivative(self, orders: Array) -> Array:
        return self._values[0][int(orders.sum())] * self._gain(orders)

    def sums(self, orders: Array, powers: Array, weights: Array) -> Array:
        gains, degrees = self._gain(orders + powers) * weights, powers.sum(axis=1)
        values = self._values[0][orders.sum() :]
        return np.hstack([values[n] @ gains[degrees == n].T for n in range(degrees[-1] + 1)])

    def bounds(
        self, orders: Array, degree: int, radius: Array, weights: Array
    ) -> tuple[Array, Array]:
        rates, order = np.abs(self._weights), int(orders.sum())
        reach, extent = radius @ rates, self._farthest(radius) @ rates + np.abs(self._biases)
        nearest = np.maximum(np.abs(self._arguments[0]) - (reach + 1e-12 * extent), 0)
        weights = weights * np.abs(self._gain(orders))
        size = weights @ (self._size(order, degree, reach) * (1 + extent))
        return self._remainder(order, degree, nearest, reach, weights), size

    def _arguments_at(self, centres: Array) -> list[Array]:
        return [centres @ self._weights + self._biases]

    def _gain(self, orders: Array) -> Array:
        """What the chain rule multiplies each node by, for one list of orders or for several."""
        table = self._weights ** np.arange(orders.max() + 1)[:, None, None]
        gain: Array = table[orders, np.arange(orders.shape[-1])].prod(axis=-2)
        return gain


class GaussianExpansion(Expansion):
    """Of exp(-b²‖x - a‖²), which is a product of one bell for each feature."""

    def derivative(self, orders: Array) -> Array:
        bells = (values[order] for values, order in zip(self._values, orders, strict=True))
        return np.asarray(math.prod(bells) * self._biases ** orders.sum())

    def sums(self, orders: Array, powers: Array, weights: Array) -> Array:
        return np.stack([self.derivative(orders + each) @ weights for each in powers], axis=1)

    def bounds(
        self, orders: Array, degree: int, radius: Array, weights: Array
    ) -> tuple[Array, Array]:
        rates, order = np.abs(self._biases), int(orders.sum())
        reach = np.linalg.norm(radius) * rates
        extent = rates * (self._farthest(radius).sum() + np.abs(self._weights).sum(axis=0))
        distance = np.sqrt(sum(z * z for z in self._arguments))
        nearest = np.maximum(distance - (reach + 1e-12 * extent), 0)
        weights = weights * rates**order
        # Term by term, the polynomial spans the cell's sides and not its diagonal.
        sizes = weights * self._size(order, degree, reach * len(radius))
        # The rounding is relative, so it fades as the node does.
        size = (self._ceiling(0, nearest) * (1 + distance)) @ sizes
        return self._remainder(order, degree, nearest, reach, weights), size

    def _arguments_at(self, centres: Array) -> list[Array]:
        pairs = zip(centres.T, self._weights, strict=True)
        return [(x[:, None] - centre) * self._biases for x, centre in pairs]
