# mypy: disable-error-code="assignment, no-any-return"
"""Every loss and penalty, each in one class. Values are (rows or nodes, outputs).

A norm of order q is handled as its q-th power, Σ w |v|^q, which adds up over the outputs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms
from elmwood._solvers.norms.group_lasso import group_lasso
from elmwood._solvers.norms.lasso import lasso
from elmwood._solvers.norms.quadratic import Quadratic, damped_factor, solved, square
from elmwood._solvers.norms.smoothing import (
    Barrier,
    HighPower,
    Joined,
    LocalPenalty,
    LowPower,
    Smoothing,
    huber,
)

_MOST_ROOT_STEPS = 50
# A count does not grow when its values do, but its softened forms do, about like this power.
_LEAST_DEGREE = 0.25


@dataclass(frozen=True, eq=False)
class Norm(ABC):
    """A term of the objective. One that `ties_outputs` is of the Euclidean length of each row."""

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
    def costs(self, sizes: Array) -> Array: ...

    def sizes(self, values: Array) -> Array:
        return np.sqrt(squared_norms(values))[:, None] if self.ties_outputs else abs(values)

    def totals(self, values: Array, weights: Array = 1.0) -> Array:
        """One for each output, or one for all if they are tied."""
        return (weights * self.costs(self.sizes(values))).sum(axis=0)

    def total(self, values: Array, weights: Array = 1.0) -> float:
        return float(self.totals(values, weights).sum())

    def in_unit(self, unit: float) -> Self:
        """The same penalty, over `unit ** degree`, for values that are divided by `unit`."""
        return self

    def output(self, k: int) -> Self:
        return self


class Convex(Norm):
    @abstractmethod
    def near(self, values: Array) -> LocalPenalty:
        """This norm as a penalty, for Newton's method."""

    @abstractmethod
    def _shrunk(self, sizes: Array, step: Array) -> Array: ...

    def proximal(self, values: Array, step: Array) -> Array:
        """The v that minimises total(v) + Σ (v - values)² / 2 step, with a step for each row."""
        sizes = self.sizes(values)
        shrunk = self._shrunk(sizes, step)
        if self.ties_outputs:
            return values * (shrunk / np.maximum(sizes, 1e-300))
        return np.copysign(shrunk, values)


class Smooth(Convex):
    """A norm that serves as a loss too."""

    @abstractmethod
    def near(self, values: Array, weights: Array = 1.0) -> Smoothing: ...


@dataclass(frozen=True, eq=False)
class Power(Smooth):
    """Σ w |v|^order, from the order 1."""

    order: float

    @property
    def degree(self) -> float:
        return self.order

    @property
    def is_robust(self) -> bool:
        return self.order < 2

    def costs(self, sizes: Array) -> Array:
        return sizes**self.order

    def near(self, values: Array, weights: Array = 1.0) -> Smoothing:
        return (LowPower if self.order < 2 else HighPower)(values, weights, self.order)

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        if self.order == 1:
            return np.maximum(sizes - step, 0)
        if self.order == 2:
            return sizes / (1 + 2 * step)
        # Newton's method on the logarithms in v + step order v^power = size, from above.
        power, shift, goal = self.order - 1, np.log(step * self.order), np.log(sizes + 1e-300)
        logs = np.minimum(goal, (goal - shift) / power)
        for _ in range(_MOST_ROOT_STEPS):
            own, pushed = np.exp(logs - goal), np.exp(shift + power * logs - goal)
            logs -= (change := np.log(own + pushed) * (own + pushed) / (own + power * pushed))
            if not change.max() > 1e-5:
                break
        return np.exp(logs)


class Largest(Smooth):
    """The sum of each output's max |v|. Repeating a row changes nothing, so neither do weights."""

    def costs(self, sizes: Array) -> Array:
        return sizes

    def totals(self, values: Array, weights: Array = 1.0) -> Array:
        return self.sizes(values).max(axis=0)

    def near(self, values: Array, weights: Array = 1.0) -> Smoothing:
        return Barrier(values)

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        """Cut off at the level above which the sizes, over their steps, add up to 1."""
        level, rates = np.maximum((sizes - step).max(axis=0), 0), 1 / step[:, 0]
        for _ in range(_MOST_ROOT_STEPS):
            is_above = sizes >= level
            higher = (rates @ (sizes * is_above) - 1) / (rates @ is_above)
            if not (higher > level).any():
                break
            level = np.fmax(level, higher)
        return np.minimum(sizes, level)


@dataclass(frozen=True, eq=False)
class Huber(Smooth):
    """Σ w v² up to each output's `threshold`, and straight beyond. None is yet to be chosen."""

    threshold: Any

    @property
    def degree(self) -> float:
        return 2.0

    @property
    def is_robust(self) -> bool:
        return True

    def costs(self, sizes: Array) -> Array:
        return huber(sizes, self.threshold)

    def near(self, values: Array, weights: Array = 1.0) -> Smoothing:
        return Joined(values, weights, self.threshold)

    def output(self, k: int) -> Self:
        return replace(self, threshold=self.threshold[k : k + 1])

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        return np.maximum(sizes / (1 + 2 * step), sizes - 2 * step * self.threshold)


@dataclass(frozen=True, eq=False)
class Sparse(Convex):
    """Σ slope |β| + ridge Σ β²: the lasso and the elastic net. A slope may be infinite."""

    is_sparse: ClassVar[bool] = True
    slopes: Any = 1.0
    ridge: float = 0.0

    def costs(self, sizes: Array) -> Array:
        return (np.where(sizes > 0, self.slopes, 0) + self.ridge * sizes) * sizes

    def near(self, values: Array) -> LocalPenalty:
        return _Exact(values, self)

    def in_unit(self, unit: float) -> Self:
        return replace(self, ridge=self.ridge * unit)

    def _shrunk(self, sizes: Array, step: Array) -> Array:
        return np.maximum(sizes - step * self.slopes, 0) / (1 + 2 * step * self.ridge)


@dataclass(frozen=True, eq=False)
class Concave(Norm):
    """Σ w |v|^order below the order 1. The order 0 counts the values that are not `zero`."""

    is_sparse: ClassVar[bool] = True
    order: float
    zero: float = 0.0

    @property
    def degree(self) -> float:
        return self.order

    @property
    def is_robust(self) -> bool:
        return True

    def costs(self, sizes: Array) -> Array:
        return np.where(sizes > self.zero, sizes**self.order, 0)

    def tangent(self, values: Array) -> Sparse:
        """The lasso that touches this penalty here, and lies above it elsewhere."""
        sizes = self.sizes(values)
        slopes = self.order * np.where(sizes > 0, sizes, 1) ** (self.order - 1)
        return Sparse(np.where(sizes > 0, slopes, np.inf), ties_outputs=self.ties_outputs)

    def softened_slopes(self, sizes: Array, width: float) -> Array:
        """Of (|v| + width)^order, or of |v| / (|v| + width) for the order 0."""
        return (self.order or width) * (sizes + width) ** (self.order - 1 - (not self.order))


def is_squared(norm: Norm) -> bool:
    return isinstance(norm, Power) and norm.order == 2


def exchange_rate(norm: Norm, values: Array, weights: Array = 1.0) -> float:
    """The factor by which a norm acts like the sum of squares, at values of this size.

    It is the ratio of their growth when all values are stretched. For normal values that is
    half the norm's mean curvature, by Stein's lemma.
    """
    squares = float((weights * values**2).sum())
    growth = max(norm.degree, _LEAST_DEGREE) * norm.total(values, weights)
    return growth / (2 * squares) if squares and growth else 1.0


class _Exact(LocalPenalty):
    """A sparse penalty is not rounded, so that its zeros are exact."""

    def __init__(self, values: Array, norm: Sparse) -> None:
        super().__init__(values)
        self.norm = norm

    def aim(self, change: Array) -> float:
        self.change = change
        return self.at(1) - self.at(0)

    def at(self, length: float) -> float:
        return self.norm.total(self.values + length * self.change)

    def direction(self, loss: Quadratic, weight: float) -> Array:
        beta = self.values
        if ridge := 2 * weight * self.norm.ridge:
            grams = [gram + ridge * np.eye(len(gram)) for gram in loss.grams]
            loss = Quadratic(grams, loss.pulls - ridge * beta)
        slopes = np.broadcast_to(weight * self.norm.slopes, beta.shape)
        if self.norm.ties_outputs and slopes[np.isfinite(slopes)].any():
            return group_lasso(loss, beta, slopes[:, 0]) - beta
        change = np.zeros_like(beta)
        for k in range(beta.shape[1]):
            gram, pull, own = loss.grams[k % len(loss.grams)], loss.pulls[:, k], slopes[:, k]
            if own[free := np.flatnonzero(np.isfinite(own))].any():
                change[:, k] = lasso(gram, pull, beta[:, k], own) - beta[:, k]
            elif len(free):
                change[free, k] = solved(damped_factor(square(gram, free)), pull[free])
        return change
