"""Higher derivatives of the smooth activations, and bounds on them, on the host in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from elmwood._arrays.backend import Array


@dataclass(frozen=True)
class Series:
    """What a proof needs of a function g of one number.

    `derivatives(z, n)` lists g and its first n derivatives. `ceiling(n, nearest)` bounds the
    size of the nth wherever |z| ≥ nearest; an unbounded g itself counts as 1 + |z| times that.
    """

    derivatives: Callable[[Array, int], list[Array]]
    ceiling: Callable[[int, Array], Array]
    rises: bool = False


@cache
def _tanh_factor(order: int) -> Array:
    """The polynomial q for which this derivative of t = tanh(z) is (1 - t²) q(t)."""
    if order == 1:
        return np.ones(1)
    return polynomial.polyder(polynomial.polymul([1, 0, -1], _tanh_factor(order - 1)))


def _tanh_derivatives(z: Array, order: int) -> list[Array]:
    value = np.tanh(z)
    square = value * value
    even = 1 - square
    found, odd = [value], even * value
    for n in range(1, order + 1):
        # Every other coefficient is zero, so this is Horner's rule in the square.
        *lower, total = _tanh_factor(n)[(n - 1) % 2 :: 2]
        for coefficient in reversed(lower):
            total = total * square
            total += coefficient
        found.append(total * (even if n % 2 else odd))
    return found


@cache
def _tanh_height(order: int) -> float:
    """No Chebyshev polynomial exceeds 1 on [-1, 1]."""
    return float(np.abs(chebyshev.poly2cheb(_tanh_factor(order))).sum())


def _tanh_ceiling(order: int, nearest: Array) -> Array:
    if not order:
        return np.ones_like(nearest)
    ceiling: Array = _tanh_height(order) * np.minimum(4 * np.exp(-2 * np.minimum(nearest, 300)), 1)
    return ceiling


def _sigmoid_derivatives(z: Array, order: int) -> list[Array]:
    value, *others = _tanh_derivatives(z / 2, order)
    return [(1 + value) / 2, *(each / 2 ** (n + 2) for n, each in enumerate(others))]


def _sigmoid_ceiling(order: int, nearest: Array) -> Array:
    ceiling: Array = _tanh_ceiling(order, nearest / 2) / 2 ** (order + bool(order))
    return ceiling


def _cosine_derivatives(z: Array, order: int) -> list[Array]:
    cosine, sine = np.cos(z), np.sin(z)
    cycle = cosine, -sine, -cosine, sine
    return [cycle[n % 4] for n in range(order + 1)]


def _line_derivatives(z: Array, order: int) -> list[Array]:
    return [z, np.ones_like(z), *[np.zeros_like(z)] * order][: order + 1]


def _bell_derivatives(z: Array, order: int) -> list[Array]:
    """Of exp(-z²), by the recurrence of Hermite's polynomials."""
    found = [np.exp(-z * z)]
    for n in range(order):
        found.append(-2 * (z * found[n] + n * found[n - 1]))
    return found


def _bell_ceiling(order: int, nearest: Array) -> Array:
    """Cramér's inequality."""
    height = 1.09 * math.sqrt(2**order * math.factorial(order))
    ceiling: Array = height * np.exp(-(np.minimum(nearest, 30) ** 2) / 2)
    return ceiling


TANH = Series(_tanh_derivatives, _tanh_ceiling, rises=True)
SIGMOID = Series(_sigmoid_derivatives, _sigmoid_ceiling, rises=True)
COSINE = Series(_cosine_derivatives, lambda _, nearest: np.ones_like(nearest))
LINE = Series(_line_derivatives, lambda n, nearest: np.full_like(nearest, n < 2), rises=True)
BELL = Series(_bell_derivatives, _bell_ceiling)
