"""Complex tanh and sinh in real arithmetic that vectorises. Imported on first use."""

import functools
import math
from typing import Any

import numpy as np

from elmwood._arrays.compiled import _compile, _exp

# π in two parts, the first so short that its whole multiples are exact.
_PI = (201 / 64, 9.676535897932384626e-4)


def apply(parts: Any, is_tangent: bool, is_circular: bool, reach: float, limit: float) -> None:
    """Overwrite alternating real and imaginary `parts` by their tan, sin, tanh or sinh.

    The growing part of the argument is held within `reach`, and the result's within `limit`.
    """
    real = parts.dtype.type
    _hyperbolic(parts, is_tangent, is_circular, real(reach), real(limit), *_series(real))


@functools.cache
def _series(real: Any) -> list[tuple[Any, ...]]:
    """Of sin(r) / r and of cos(r) in r², enough for |r| ≤ π/2, with the highest term first."""
    orders = range(6 if real is np.float32 else 11, -1, -1)
    return [tuple(real((-1) ** k / math.factorial(2 * k + odd)) for k in orders) for odd in (1, 0)]


@_compile
def _polynomial(terms: Any, x: Any) -> Any:
    total = terms[0]
    for k in range(1, len(terms)):
        total = total * x + terms[k]
    return total


@_compile
def _hyperbolic(
    z: Any, is_tangent: bool, is_circular: bool, reach: Any, limit: Any, sines: Any, cosines: Any
) -> None:
    real = z.dtype.type
    half, one, two, tiny = real(0.5), real(1), real(2), real(1e-30)
    pi_high, pi_low, per_pi = real(_PI[0]), real(_PI[1]), real(1 / math.pi)
    for i in range(z.size // 2):
        first, second = z[2 * i], z[2 * i + 1]
        # A circular function is the hyperbolic one with the parts swapped, before and after.
        a, b = second if is_circular else first, first if is_circular else second
        turns = np.rint(b * per_pi)
        r = min(max(b - turns * pi_high - turns * pi_low, -two), two)
        sin, cos = r * _polynomial(sines, r * r), _polynomial(cosines, r * r)
        growth = _exp(min(max(a, -reach), reach))
        sinh, cosh = half * (growth - one / growth), half * (growth + one / growth)
        sign = one - two * abs(turns - two * np.rint(half * turns))
        scale = one / (sinh * sinh + cos * cos + tiny) if is_tangent else sign
        a = min(max(scale * sinh * (cosh if is_tangent else cos), -limit), limit)
        b = min(max(scale * sin * (cos if is_tangent else cosh), -limit), limit)
        z[2 * i], z[2 * i + 1] = b if is_circular else a, a if is_circular else b
