"""Loops that NumPy runs several times slower. Imported on first use, since Numba loads slowly.

Each is serial and releases the GIL: threads come from the caller. Numba's own `exp` does not
vectorise, so there is one here in plain arithmetic, good to about one unit in the last place.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from elmwood._arrays.jit import compiler

_OPTIONS: Any = {"fastmath": {"contract", "nnan", "ninf", "nsz"}, "error_model": "numpy"}
_compile = compiler(**_OPTIONS)
# Rows at a time, so that what is being summed stays in the first cache.
_TILE = 2048
# Rows whose results fill a line of the cache when they are written to a column.
_FEW = 16


def _exp(x: Any) -> Any:
    return np.exp(x)


@overload(_exp, jit_options={**_OPTIONS, "forceinline": True})
def _vectorisable_exp(x: Any) -> Any:
    """exp(x) = 2ⁿ exp(r) with |r| ≤ ln(2)/2: a Taylor series, and n added to the exponent bits."""
    single = x == numba.float32
    real: Any = np.float32 if single else np.float64
    whole: Any = np.int32 if single else np.int64
    mantissa = whole(np.finfo(real).nmant)
    series = tuple(real(1 / math.factorial(k)) for k in range(7 if single else 13, -1, -1))
    reach, log2_e = real(80 if single else 700), real(1 / math.log(2))
    # Adding this rounds to a whole number, which then sits in the lowest bits.
    rounder = real(1.5 * 2.0**mantissa)
    # ln 2 in two parts, the first so short that its product with n is exact.
    ln2_high, ln2_low = real(355 / 512), real(-2.1219444005469058277e-4)

    def implementation(x: Any) -> Any:
        x = min(max(x, -reach), reach)
        rounded = x * log2_e + rounder
        n = rounded - rounder
        r = x - n * ln2_high - n * ln2_low
        total = series[0]
        for k in range(1, len(series)):
            total = total * r + series[k]
        return whole(real(total).view(whole) + (real(rounded).view(whole) << mantissa)).view(real)

    return implementation


@_compile
def logistic(z: Any, slope: Any, height: Any, offset: Any) -> None:
    """z ← height / (1 + exp(-slope z)) + offset."""
    one, reach = z.dtype.type(1), z.dtype.type(40)
    for i in range(z.size):
        z[i] = height / (one + _exp(min(-slope * z[i], reach))) + offset


@_compile
def decay(z: Any, floor: Any) -> None:
    """z ← exp(-min(z, floor))."""
    for i in range(z.size):
        z[i] = _exp(-min(z[i], floor))


@_compile
def ramps(x: Any, columns: Any, knots: Any, slopes: Any, out: Any) -> None:
    """out[j] ← the sum of the ramps between the knots of column j, at x[:, columns[j]]."""
    values = np.empty(_TILE, x.dtype)
    for start in range(0, len(x), _TILE):
        for j, column in enumerate(columns):
            total = out[j, start : start + _TILE]
            for i in range(total.size):
                values[i], total[i] = x[start + i, column], 0
            for k in range(len(slopes)):
                low, high, slope = knots[k, j], knots[k + 1, j], slopes[k, j]
                if slope:
                    for i in range(total.size):
                        total[i] += slope * (min(max(values[i], low), high) - low)


@_compile
def local(x: Any, features: Any, centres: Any, below: Any, above: Any, out: Any) -> None:
    """out[j] ← exp(-‖t‖), where t holds node j's distances from its centres, times their rates.

    Here the rows of `x` are the features.
    """
    floor = x.dtype.type(40)
    for start in range(0, x.shape[1], _TILE):
        for j in range(len(out)):
            total = out[j, start : start + _TILE]
            for i in range(total.size):
                total[i] = 0
            for k in range(len(features)):
                centre, down, up = centres[k, j], -below[k, j], above[k, j]
                if down or up:
                    values = x[features[k, j], start : start + _TILE]
                    for i in range(total.size):
                        step = values[i] - centre
                        term = max(down * step, up * step)
                        total[i] += term * term
            for i in range(total.size):
                total[i] = _exp(-min(np.sqrt(total[i]), floor))


@_compile
def histograms(x: Any, features: Any, first: Any, second: Any, out: Any) -> None:
    """Sums of `first` and `second` over even bins of the listed rows of `x`, which is in [0, 1]."""
    last = out.shape[1] - 1
    for j, feature in enumerate(features):
        for i in range(x.shape[1]):
            place = min(max(int(x[feature, i] * last + 0.5), 0), last)
            out[j, place, 0] += first[i]
            out[j, place, 1] += second[i]


@_compile
def steps(
    x: Any, features: Any, starts: Any, rates: Any, shapes: Any, heights: Any, out: Any
) -> None:
    """out[j] ← node j's height times its steps (shape 1) and hinges (shape 2).

    Here the rows of `x` are the features.
    """
    real = x.dtype.type
    zero, half, one, two, three = real(0), real(0.5), real(1), real(2), real(3)
    for first in range(0, x.shape[1], _TILE):
        for j in range(len(out)):
            total = out[j, first : first + _TILE]
            for i in range(total.size):
                total[i] = heights[j]
            for k in range(len(features)):
                start, rate = starts[k, j], rates[k, j]
                values = x[features[k, j], first : first + _TILE]
                if shapes[k, j] == 1:
                    for i in range(total.size):
                        t = min(max((values[i] - start) * rate, zero), one)
                        total[i] *= t * t * (three - two * t)
                elif shapes[k, j] == 2:
                    for i in range(total.size):
                        whole = max((values[i] - start) * rate, zero)
                        t = min(whole, one)
                        total[i] *= t * t * t * (one - half * t) + (whole - t)


@_compile
def _write_rows(rows: Any, out: Any) -> None:
    for j in range(out.shape[1]):
        for i in range(len(out)):
            out[i, j] = rows[i, j]


@_compile
def sparse_times_dense(values: Any, columns: Any, starts: Any, right: Any, out: Any) -> None:
    """out ← left @ right, where the first three arguments are left in CSR form."""
    for first in range(0, len(out), _FEW):
        totals = np.zeros((min(_FEW, len(out) - first), out.shape[1]), out.dtype)
        for i in range(len(totals)):
            total = totals[i]
            for k in range(starts[first + i], starts[first + i + 1]):
                value, row = values[k], right[columns[k]]
                for j in range(len(row)):
                    total[j] += value * row[j]
        _write_rows(totals, out[first : first + _FEW])


@_compile
def sparse_times_sparse(values: Any, columns: Any, starts: Any, right: Any, out: Any) -> None:
    """The same, where `right` holds three such arrays too."""
    factors, places, begins = right
    for first in range(0, len(out), _FEW):
        totals = np.zeros((min(_FEW, len(out) - first), out.shape[1]), out.dtype)
        for i in range(len(totals)):
            total = totals[i]
            for k in range(starts[first + i], starts[first + i + 1]):
                value, column = values[k], columns[k]
                # Unsigned indices spare the check for negative ones.
                for m in range(np.uint64(begins[column]), np.uint64(begins[column + 1])):
                    total[np.uint32(places[m])] += value * factors[m]
        _write_rows(totals, out[first : first + _FEW])
