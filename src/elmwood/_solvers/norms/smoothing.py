"""Norms with their corners smoothed, for Newton's method. Values are (items, outputs).

A smoothed corner has a narrow spike of curvature that plain Newton steps keep missing. So, as in
primal-dual interior-point methods, each keeps its own estimate of the slopes at the optimum.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.losses import huber
from elmwood._solvers.norms.norms import HuberNorm, MaxNorm, Norm, PowerNorm, SmoothLoss, Weights
from elmwood._solvers.norms.quadratic import Quadratic, damped_factor, solve_factor

_SHARPENING = 0.15
_MAX_DUAL = 1 - 1e-6


def smoothed(norm: Norm, values: Array, weights: Weights = 1.0) -> Smoothed:
    match norm:
        case PowerNorm(order) if order < 2:
            return _LowPower(values, weights, order)
        case PowerNorm() | SmoothLoss():
            return _Differentiable(values, weights, norm)
        case HuberNorm(threshold):
            return _Huber(values, weights, threshold)
        case MaxNorm():
            return _Barrier(values)
    raise TypeError(f"Newton's method has no smooth form of {type(norm).__name__}.")


class Derivatives(NamedTuple):
    """Each output's Hessian is diag(curvature) - coupling couplingᵀ."""

    gradient: Array
    curvature: Array
    coupling: Array | None = None


class LocalTerm(ABC):
    """A term of the objective at the present `values`, which Newton's method moves along."""

    change: Array

    def __init__(self, values: Array) -> None:
        self.values = values

    @abstractmethod
    def aim(self, change: Array, /) -> float:
        """Fix the direction of the next move, and give the slope along it."""

    @abstractmethod
    def at(self, length: float) -> float:
        """The term, were it moved this far."""

    def moved(self, length: float) -> Array:
        return np.asarray(self.values + length * self.change) if length else self.values

    def move(self, length: float) -> None:
        self.values = self.moved(length)

    def gap(self) -> float:
        """How much the smoothing can cost in the true objective."""
        return 0.0

    def sharpen(self) -> None:  # noqa: B027
        """Smooth the corners less, if there are any."""


class Smoothed(LocalTerm):
    """A term with second derivatives, which serves as a loss or as a penalty."""

    def derivatives(self) -> Derivatives:
        found = self._derivatives()
        self._gradient = found.gradient
        return found

    def aim(self, change: Array) -> float:
        self.change = change
        return float(np.vdot(self._gradient, change))

    def direction(self, loss: Quadratic, weight: float) -> Array:
        """Newton's step for the loss plus `weight` times this term."""
        gradient, curvature, coupling = self.derivatives()
        change: Array = loss.right - weight * gradient
        for k in range(change.shape[1]):
            hessian = loss.grams[k % len(loss.grams)]
            if coupling is not None:
                hessian = hessian - np.outer(weight * coupling[:, k], coupling[:, k])
            factor = damped_factor(hessian, weight * curvature[:, k])
            change[:, k] = solve_factor(factor, change[:, k])
        return change

    @abstractmethod
    def _derivatives(self) -> Derivatives: ...


class _Differentiable(Smoothed):
    """A term that has no corner."""

    def __init__(self, values: Array, weights: Weights, norm: PowerNorm | SmoothLoss) -> None:
        super().__init__(values)
        self.weights, self.norm = weights, norm

    def at(self, length: float) -> float:
        return self.norm.total(self.moved(length), self.weights)

    def _derivatives(self) -> Derivatives:
        gradient, curvature = self.norm.derivatives(self.values)
        return Derivatives(self.weights * gradient, self.weights * curvature)


class _LowPower(Smoothed):
    """Σ w (v² + width²)^(order / 2) from the order 1 to 2. `signs` estimates v / √(v² + width²)."""

    def __init__(self, values: Array, weights: Weights, order: float) -> None:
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
        self.signs = np.clip(signs, -_MAX_DUAL, _MAX_DUAL)
        super().move(length)

    def gap(self) -> float:
        sizes = abs(self.values)
        lost = 1 - (sizes / self._sizes()) ** (2 - self.order)
        return float((self.weights * sizes**self.order * lost).sum())

    def sharpen(self) -> None:
        self.width = _SHARPENING * self.width

    def _sizes(self, length: float = 0.0) -> Array:
        return np.asarray(np.sqrt(self.moved(length) ** 2 + self.width**2))

    def _derivatives(self) -> Derivatives:
        sizes = self._sizes()
        rates = self.weights * self.order * sizes ** (self.order - 2)
        curvatures = 1 - (2 - self.order) * self.signs * self.values / sizes
        return Derivatives(rates * self.values, rates * curvatures)


class _Huber(Smoothed):
    """Σ w huber(v). `signs` estimates v / max(|v|, threshold)."""

    def __init__(self, values: Array, weights: Weights, threshold: Array) -> None:
        super().__init__(values)
        self.weights, self.threshold, self.signs = weights, threshold, np.zeros_like(values)

    def at(self, length: float) -> float:
        return float((self.weights * huber(self.moved(length), self.threshold)).sum())

    def move(self, length: float) -> None:
        sizes, curvatures = self._shape()
        self.signs = np.clip((self.values + curvatures * self.change) / sizes, -0.999, 0.999)
        super().move(length)

    def _shape(self) -> tuple[Array, Array]:
        sizes = np.maximum(abs(self.values), self.threshold)
        return sizes, 1 - (sizes > self.threshold) * self.signs * np.sign(self.values)

    def _derivatives(self) -> Derivatives:
        sizes, curvatures = self._shape()
        rates = 2 * self.weights * self.threshold / sizes
        return Derivatives(rates * self.values, rates * curvatures)


class _Barrier(Smoothed):
    """Each output's max |v|, as `bound` - `mu` Σ log(bound ∓ v).

    The bound is a variable of its own, and each of its limits has one of the `multipliers`.
    """

    def __init__(self, values: Array) -> None:
        super().__init__(values)
        self.bound = 1.5 * abs(values).max(axis=0)
        self.bound[self.bound == 0] = 1
        self.mu = self.bound / (2 * len(values))
        self.multipliers = self.mu / _slacks(self.bound, values)

    def aim(self, change: Array) -> float:
        self.change = change
        slopes, (upper, lower) = self._slopes_and_rates()
        excess = slopes.sum(axis=(0, 1)) - 1
        self.rise = (((upper - lower) * change).sum(axis=0) + excess) / (upper + lower).sum(axis=0)
        return float(np.vdot(slopes[0] - slopes[1], change) - excess @ self.rise)

    def at(self, length: float) -> float:
        bound = self.bound + length * self.rise
        slacks = _slacks(bound, self.moved(length))
        # Stopping short of a limit keeps the next step long.
        if not (slacks > 0.02 * _slacks(self.bound, self.values)).all():
            return np.inf
        return float(bound.sum() - self.mu @ np.log(slacks).sum(axis=(0, 1)))

    def move(self, length: float) -> None:
        slopes, rates = self._slopes_and_rates()
        multipliers = slopes - rates * _slacks(self.rise, self.change)
        multipliers = self.multipliers + min(length, 1) * (multipliers - self.multipliers)
        self.multipliers = np.maximum(multipliers, 0.05 * self.multipliers)
        self.bound = self.bound + length * self.rise
        super().move(length)

    def gap(self) -> float:
        return float(2 * len(self.values) * self.mu.sum())

    def sharpen(self) -> None:
        self.mu = _SHARPENING * self.mu

    def _slopes_and_rates(self) -> tuple[Array, Array]:
        slacks = _slacks(self.bound, self.values)
        return self.mu / slacks, self.multipliers / slacks

    def _derivatives(self) -> Derivatives:
        slopes, (upper, lower) = self._slopes_and_rates()
        total, excess = (upper + lower).sum(axis=0), slopes.sum(axis=(0, 1)) - 1
        gradient = slopes[0] - slopes[1] - (upper - lower) * excess / total
        return Derivatives(gradient, upper + lower, (upper - lower) / np.sqrt(total))


def _slacks(bound: Array, values: Array) -> Array:
    return np.stack([bound - values, bound + values])
