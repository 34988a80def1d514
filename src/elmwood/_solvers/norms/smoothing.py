# mypy: disable-error-code="no-any-return"
"""Norms with their corners rounded, for Newton's method. Values are (items, outputs).

A rounded corner has a narrow spike of curvature that plain Newton steps keep missing. So, as in
primal-dual interior-point methods, each keeps its own estimate of the slopes at the optimum.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.quadratic import Quadratic, damped_factor, solved

_SHARPENING = 0.15
_MOST_DUAL = 1 - 1e-6


@dataclass(frozen=True)
class Model:
    """Each output's Hessian is diag(curvature) - coupling couplingᵀ."""

    gradient: Array
    curvature: Array
    coupling: Array | None = None


class Local(ABC):
    """A term of the objective at the present `values`, which Newton's method moves along."""

    change: Array

    def __init__(self, values: Array) -> None:
        self.values = values

    @abstractmethod
    def aim(self, change: Array) -> float:
        """Fix the direction of the next move, and give the slope along it."""

    @abstractmethod
    def at(self, length: float) -> float:
        """The term, were it moved this far."""

    def move(self, length: float) -> None:
        self.values = self.values + length * self.change

    def gap(self) -> float:
        """How much the rounding can cost in the true objective."""
        return 0.0

    def sharpen(self) -> None:  # noqa: B027
        """Round the corners less, if there are any."""


class LocalPenalty(Local):
    @abstractmethod
    def direction(self, loss: Quadratic, weight: float) -> Array:
        """The change that minimises the loss plus `weight` times this term, or its model."""


class Smoothing(LocalPenalty):
    """A term with second derivatives, which serves as a loss or as a penalty."""

    _model: Model

    def model(self) -> Model:
        self._model = self._derivatives()
        return self._model

    def aim(self, change: Array) -> float:
        self.change = change
        return float(np.vdot(self._model.gradient, change))

    def direction(self, loss: Quadratic, weight: float) -> Array:
        model = self.model()
        change, parts = loss.pulls - weight * model.gradient, loss.parts()
        if len(parts) < change.shape[1]:
            parts = Quadratic(loss.grams * change.shape[1], change).parts()
        for k, (gram, own) in enumerate(parts):
            hessian = gram
            if model.coupling is not None:
                hessian = gram - np.outer(weight * model.coupling[:, k], model.coupling[:, k])
            factor = damped_factor(hessian, weight * model.curvature[:, k])
            change[:, own] = solved(factor, change[:, own])
        return change

    @abstractmethod
    def _derivatives(self) -> Model: ...


class HighPower(Smoothing):
    """Σ w |v|^order from the order 2, which has no corner."""

    def __init__(self, values: Array, weights: Array, order: float) -> None:
        super().__init__(values)
        self.weights, self.order = weights, order

    def at(self, length: float) -> float:
        return float((self.weights * abs(self.values + length * self.change) ** self.order).sum())

    def _derivatives(self) -> Model:
        rates = self.weights * self.order * abs(self.values) ** (self.order - 2)
        return Model(rates * self.values, (self.order - 1) * rates)


class LowPower(Smoothing):
    """Σ w (v² + width²)^(order / 2) from the order 1 to 2. `signs` estimates v / √(v² + width²)."""

    def __init__(self, values: Array, weights: Array, order: float) -> None:
        super().__init__(values)
        self.weights, self.order, self.signs = weights, order, np.zeros_like(values)
        sizes = abs(values)
        self.width = np.maximum(np.median(sizes, axis=0), 1e-3 * np.quantile(sizes, 0.9, axis=0))
        self.width[self.width == 0] = 1

    def at(self, length: float) -> float:
        return float((self.weights * self._sizes(length) ** self.order).sum())

    def move(self, length: float) -> None:
        sizes = self._sizes()
        signs = (self.values + (1 - self.signs * self.values / sizes) * self.change) / sizes
        self.signs = np.clip(signs, -_MOST_DUAL, _MOST_DUAL)
        super().move(length)

    def gap(self) -> float:
        sizes = abs(self.values)
        lost = 1 - (sizes / self._sizes()) ** (2 - self.order)
        return float((self.weights * sizes**self.order * lost).sum())

    def sharpen(self) -> None:
        self.width = _SHARPENING * self.width

    def _sizes(self, length: float = 0.0) -> Array:
        values = self.values + length * self.change if length else self.values
        return np.sqrt(values * values + self.width**2)

    def _derivatives(self) -> Model:
        sizes = self._sizes()
        rates = self.weights * self.order * sizes ** (self.order - 2)
        bends = 1 - (2 - self.order) * self.signs * self.values / sizes
        return Model(rates * self.values, rates * bends)


def huber(values: Array, threshold: float | Array) -> Array:
    inside = np.minimum(abs(values), threshold)
    return inside * (2 * abs(values) - inside)


class Joined(Smoothing):
    """Σ w huber(v). `signs` estimates v / max(|v|, threshold)."""

    def __init__(self, values: Array, weights: Array, threshold: Array) -> None:
        super().__init__(values)
        self.weights, self.threshold, self.signs = weights, threshold, np.zeros_like(values)

    def at(self, length: float) -> float:
        moved = self.values + length * self.change
        return float((self.weights * huber(moved, self.threshold)).sum())

    def move(self, length: float) -> None:
        sizes, bends = self._shape()
        self.signs = np.clip((self.values + bends * self.change) / sizes, -0.999, 0.999)
        super().move(length)

    def _shape(self) -> tuple[Array, Array]:
        sizes = np.maximum(abs(self.values), self.threshold)
        return sizes, 1 - (sizes > self.threshold) * self.signs * np.sign(self.values)

    def _derivatives(self) -> Model:
        sizes, bends = self._shape()
        rates = 2 * self.weights * self.threshold / sizes
        return Model(rates * self.values, rates * bends)


class Barrier(Smoothing):
    """Each output's max |v|, as `bound` - `softness` Σ log(bound ∓ v).

    The bound is a variable of its own, and `shares` estimates each limit's multiplier.
    """

    def __init__(self, values: Array) -> None:
        super().__init__(values)
        self.bound = 1.5 * abs(values).max(axis=0)
        self.bound[self.bound == 0] = 1
        self.softness = self.bound / (2 * len(values))
        self.shares = self.softness / _slacks(self.bound, values)

    def aim(self, change: Array) -> float:
        self.change = change
        forces, (upper, lower) = self._forces_and_rates()
        excess = forces.sum(axis=(0, 1)) - 1
        self.rise = (((upper - lower) * change).sum(axis=0) + excess) / (upper + lower).sum(axis=0)
        return float(np.vdot(forces[0] - forces[1], change) - excess @ self.rise)

    def at(self, length: float) -> float:
        bound = self.bound + length * self.rise
        slacks = _slacks(bound, self.values + length * self.change)
        # Stopping short of a limit keeps the next step long.
        if not (slacks > 0.02 * _slacks(self.bound, self.values)).all():
            return np.inf
        return float(bound.sum() - self.softness @ np.log(slacks).sum(axis=(0, 1)))

    def move(self, length: float) -> None:
        forces, rates = self._forces_and_rates()
        shares = forces - rates * _slacks(self.rise, self.change)
        shares = self.shares + min(length, 1) * (shares - self.shares)
        self.shares = np.maximum(shares, 0.05 * self.shares)
        self.bound = self.bound + length * self.rise
        super().move(length)

    def gap(self) -> float:
        return float(2 * len(self.values) * self.softness.sum())

    def sharpen(self) -> None:
        self.softness = _SHARPENING * self.softness

    def _forces_and_rates(self) -> tuple[Array, Array]:
        slacks = _slacks(self.bound, self.values)
        return self.softness / slacks, self.shares / slacks

    def _derivatives(self) -> Model:
        forces, (upper, lower) = self._forces_and_rates()
        total, excess = (upper + lower).sum(axis=0), forces.sum(axis=(0, 1)) - 1
        gradient = forces[0] - forces[1] - (upper - lower) * excess / total
        return Model(gradient, upper + lower, (upper - lower) / np.sqrt(total))


def _slacks(bound: Array, values: Array) -> Array:
    return np.stack([bound - values, bound + values])
