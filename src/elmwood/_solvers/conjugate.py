"""Preconditioned conjugate gradients, for linear systems and for smooth convex losses."""

from collections.abc import Callable, Iterator

import numpy as np

from elmwood._arrays.backend import Array


def conjugate_gradients(
    multiply: Callable[[Array], Array], right: Array, precondition: Callable[[Array], Array]
) -> Iterator[tuple[Array, Array]]:
    """Solves A x = `right` from zero, giving x and its residuals after each step, without end.

    `multiply` applies A, which is positive definite. The first axis holds the unknowns, and each
    place on the other axes is a system of its own, so that they share every product.
    """
    solution = direction = np.zeros_like(right)
    residuals, last_gain = right, np.ones_like(right[0])
    while True:
        preconditioned = precondition(residuals)
        gain = _column_dots(residuals, preconditioned)
        direction, last_gain = preconditioned + safe_ratio(gain, last_gain) * direction, gain
        product = multiply(direction)
        length = safe_ratio(gain, _column_dots(direction, product))
        solution, residuals = solution + length * direction, residuals - length * product
        yield solution, residuals


class ConjugateDirections:
    """Polak and Ribière's search directions, for a caller that finds each step's length.

    After `next`, `gain` is twice the fall that the preconditioner predicts for its own step, and
    `momentum` is the share of the last direction in the new one.
    """

    def __init__(self) -> None:
        self.gain = self.momentum = 0.0
        self._last: tuple[Array, Array] | None = None

    def next(self, gradient: Array, preconditioned: Array) -> Array:
        """The direction has the gradient's sign, whichever the caller uses."""
        direction, gain = preconditioned, float(np.vdot(preconditioned, gradient))
        self.momentum = 0.0
        if self._last is not None and self.gain > 0:
            last_direction, last_gradient = self._last
            self.momentum = max(gain - float(np.vdot(preconditioned, last_gradient)), 0) / self.gain
            direction = preconditioned + self.momentum * last_direction
        self._last, self.gain = (direction, gradient), gain
        return direction


def _column_dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("i...,i...->...", first, second))


def safe_ratio(above: Array, below: Array) -> Array:
    """Zero for a system that is solved already."""
    return np.asarray(above / np.where(below, below, np.inf))
