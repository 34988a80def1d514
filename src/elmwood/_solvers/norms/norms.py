"""The terms of the objective. Each can be a loss of the errors, or a penalty on the weights.

Values are (rows or nodes, outputs). A norm of order q is handled as its q-th power, Σ w |v|^q,
which adds up over the outputs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms
from elmwood._data.blocks.rows import Index
from elmwood._solvers.losses import Loss, huber

type Weights = Array | float

_MAX_ROOT_STEPS = 50
# A count does not grow when its values do, but its softened forms do, about like this power.
_MIN_DEGREE = 0.25


@dataclass(frozen=True, eq=False)
class Norm(ABC):
    """One that `ties_outputs` is a group norm: it acts on the Euclidean length of each row."""

    is_sparse: ClassVar[bool] = False
    ties_outputs: bool = field(default=False, kw_only=True)

    @property
    def degree(self) -> float:
        """The total grows as this power of the values' unit."""
        return 1.0

    @property
    def is_robust(self) -> bool:
        return False

    @abstractmethod
    def totals(self, values: Array, weights: Weights = 1.0) -> Array:
        """One for each output, or one for all if they are tied."""

    def total(self, values: Array, weights: Weights = 1.0) -> float:
        return float(self.totals(values, weights).sum())

    def sizes(self, values: Array) -> Array:
        return squared_norms(values)[:, None] ** 0.5 if self.ties_outputs else abs(values)

    def in_unit(self, unit: float) -> Self:
        """The same penalty, over `unit ** degree`, for values that are divided by `unit`."""
        return self

    def part(self, rows: Index, outputs: slice) -> Self:
        """The same loss, for some of the errors."""
        return self

    def scale_to_squares(self, values: Array, weights: Weights = 1.0) -> float:
        """The factor by which this acts like the sum of squares, at values of this size.

        It is the ratio of their growth when all values are stretched. For normal values that is
        half the mean curvature, by Stein's lemma.
        """
        squares = float((weights * values**2).sum())
        growth = max(self.degree, _MIN_DEGREE) * self.total(values, weights)
        return growth / (2 * squares) if squares and growth else 1.0


class ConvexNorm(Norm):
    """One with a proximal operator."""

    def proximal(self, values: Array, step: Array) -> Array:
        """The v that minimises total(v) + Σ (v - values)² / 2 step, with a step for each row."""
        sizes = self.sizes(values)
        shrunk = self._shrunk(sizes, step)
        if self.ties_outputs:
            return np.asarray(values * (shrunk / np.maximum(sizes, 1e-300)))
        return np.asarray(np.copysign(shrunk, values))

    @abstractmethod
    def _shrunk(self, sizes: Array, step: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class PowerNorm(ConvexNorm):
    """Σ w |v|^order, from the order 1."""

    order: float

    @property
    def degree(self) -> float:
        return self.order

    @property
    def is_robust(self) -> bool:
        return self.order < 2

    def totals(self, values: Array, weights: Weights = 1.0) -> Array:
        return _column_sums(self.sizes(values) ** self.order, weights)

    def derivatives(self, values: Array) -> tuple[Array, Array]:
        """The first and the second, from the order 2."""
        rates = self.order * abs(values) ** (self.order - 2)
        return rates * values, (self.order - 1) * rates

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        if self.order == 1:
            return np.asarray(np.maximum(sizes - step, 0))
        if self.order == 2:
            return np.asarray(sizes / (1 + 2 * step))
        # Newton's method on the logarithms in v + step order v^power = size, from above.
        power, shift, goal = self.order - 1, np.log(step * self.order), np.log(sizes + 1e-300)
        logs = np.minimum(goal, (goal - shift) / power)
        for _ in range(_MAX_ROOT_STEPS):
            own, pushed = np.exp(logs - goal), np.exp(shift + power * logs - goal)
            logs -= (change := np.log(own + pushed) * (own + pushed) / (own + power * pushed))
            if not change.max() > 1e-5:
                break
        return np.asarray(np.exp(logs))


class MaxNorm(ConvexNorm):
    """The sum of each output's max |v|. Repeating a row changes nothing, so neither do weights."""

    def totals(self, values: Array, weights: Weights = 1.0) -> Array:
        return np.asarray(self.sizes(values).max(axis=0))

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        """Cut off at the level above which the sizes, over their steps, add up to 1."""
        level, rates = np.maximum((sizes - step).max(axis=0), 0), 1 / step[:, 0]
        for _ in range(_MAX_ROOT_STEPS):
            is_above = sizes >= level
            higher = (rates @ (sizes * is_above) - 1) / (rates @ is_above)
            if not (higher > level).any():
                break
            level = np.fmax(level, higher)
        return np.asarray(np.minimum(sizes, level))


@dataclass(frozen=True, eq=False)
class HuberNorm(ConvexNorm):
    """Σ w v² up to each output's `threshold`, and straight beyond."""

    threshold: Array = field(default_factory=lambda: np.ones(1))

    @property
    def degree(self) -> float:
        return 2.0

    @property
    def is_robust(self) -> bool:
        return True

    def totals(self, values: Array, weights: Weights = 1.0) -> Array:
        return _column_sums(huber(self.sizes(values), self.threshold), weights)

    def part(self, rows: Index, outputs: slice) -> Self:
        return replace(self, threshold=self.threshold[outputs])

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        return np.asarray(np.maximum(sizes / (1 + 2 * step), sizes - 2 * step * self.threshold))


@dataclass(frozen=True, eq=False)
class ElasticNet(ConvexNorm):
    """Σ l1 |β| + l2 Σ β², which is the lasso by default. `l1` may be infinite for some weights."""

    is_sparse: ClassVar[bool] = True
    l1: Weights = 1.0
    l2: float = 0.0

    def totals(self, values: Array, weights: Weights = 1.0) -> Array:
        sizes = self.sizes(values)
        return _column_sums((np.where(sizes > 0, self.l1, 0) + self.l2 * sizes) * sizes, weights)

    def in_unit(self, unit: float) -> Self:
        return replace(self, l2=self.l2 * unit)

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        return np.asarray(np.maximum(sizes - step * self.l1, 0) / (1 + 2 * step * self.l2))


@dataclass(frozen=True, eq=False)
class ConcaveNorm(Norm):
    """Σ w |v|^order below the order 1. The order 0 counts the values above `zero`."""

    is_sparse: ClassVar[bool] = True
    order: float
    zero: float = 0.0

    @property
    def degree(self) -> float:
        return self.order

    @property
    def is_robust(self) -> bool:
        return True

    def totals(self, values: Array, weights: Weights = 1.0) -> Array:
        sizes = self.sizes(values)
        return _column_sums(np.where(sizes > self.zero, sizes**self.order, 0), weights)

    def tangent(self, values: Array) -> ElasticNet:
        """The weighted lasso that touches this penalty here, and lies above it elsewhere."""
        sizes = self.sizes(values)
        slopes = self.order * np.where(sizes > 0, sizes, 1) ** (self.order - 1)
        return ElasticNet(np.where(sizes > 0, slopes, np.inf), ties_outputs=self.ties_outputs)

    def softened_slopes(self, sizes: Array, width: float) -> Array:
        """Of (|v| + width)^order, or of |v| / (|v| + width) for the order 0."""
        return (self.order or width) * (sizes + width) ** (self.order - 1 - (not self.order))


@dataclass(frozen=True, eq=False)
class SmoothLoss(Norm):
    """Any `Loss` that takes each output apart, such as a likelihood. Values are errors."""

    loss: Loss
    targets: Array

    def totals(self, values: Array, weights: Weights = 1.0) -> Array:
        losses = self.loss.value(*self._flat(values))
        return _column_sums(losses.reshape(values.shape), weights)

    def derivatives(self, values: Array) -> tuple[Array, Array]:
        """The first and the second."""
        scores, targets = self._flat(values)
        _, mean = self.loss.evaluate(scores, targets)
        gradient, hessian = self.loss.gradient(mean, targets), self.loss.hessian(mean, targets)
        return gradient.reshape(values.shape), hessian.reshape(values.shape)

    def part(self, rows: Index, outputs: slice) -> Self:
        return replace(self, targets=self.targets[rows, outputs])

    def _flat(self, values: Array) -> tuple[Array, Array]:
        """Scores and targets, as if all were rows of one output."""
        return (values + self.targets).reshape(1, -1), self.targets.reshape(1, -1)


def is_squared(norm: Norm) -> bool:
    return isinstance(norm, PowerNorm) and norm.order == 2


def _column_sums(costs: Array, weights: Weights) -> Array:
    return np.asarray((weights * costs).sum(axis=0))
