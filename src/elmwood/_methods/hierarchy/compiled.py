"""Non-negative least squares for many rows. Imported on first use, since Numba loads slowly."""

from typing import Any

import numpy as np

from elmwood._arrays.jit import compiler

_compile = compiler(fastmath=True, error_model="numpy")
_MOST_PIVOTS = 12


@_compile
def pivot(gram: Any, crosses: Any, codes: Any, is_solved: Any) -> None:
    """Block principal pivoting: solve for the free entries, and swap all that are on a wrong side.

    It can cycle, so a row that takes long is left unsolved.
    """
    size = len(gram)
    lower, values = np.empty((size, size)), np.empty(size)
    is_free, free = np.empty(size, np.bool_), np.empty(size, np.intp)
    for row in range(len(crosses)):
        cross, code = crosses[row], codes[row]
        for i in range(size):
            is_free[i] = code[i] > 0
        for _ in range(_MOST_PIVOTS):
            count = 0
            for i in range(size):
                free[count] = i
                count += is_free[i]
            _solve(gram, cross, free[:count], lower, values)
            for i in range(size):
                code[i] = 0
            for i in range(count):
                code[free[i]] = values[i]
            is_solved[row] = True
            for i in range(size):
                if code[i] < 0 if is_free[i] else _dot(gram[i], code, size) < cross[i]:
                    is_free[i], is_solved[row] = not is_free[i], False
            if is_solved[row]:
                break


@_compile
def _solve(gram: Any, cross: Any, free: Any, lower: Any, values: Any) -> None:
    """By Cholesky's method. The diagonal of `lower` holds its inverses."""
    for i in range(len(free)):
        for j in range(i):
            lower[i, j] = (gram[free[i], free[j]] - _dot(lower[i], lower[j], j)) * lower[j, j]
        lower[i, i] = 1 / np.sqrt(gram[free[i], free[i]] - _dot(lower[i], lower[i], i))
        values[i] = (cross[free[i]] - _dot(lower[i], values, i)) * lower[i, i]
    for i in range(len(free) - 1, -1, -1):
        values[i] *= lower[i, i]
        for j in range(i):
            values[j] -= lower[i, j] * values[i]


@_compile
def _dot(left: Any, right: Any, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total
