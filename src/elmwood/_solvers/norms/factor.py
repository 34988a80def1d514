"""Compiled updates of an upper Cholesky factor R, which fills a corner of a larger square."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.jit import compiler

compiled = compiler(fastmath={"contract", "reassoc"}, error_model="numpy")


@compiled
def dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def add_scaled(total: Array, scale: float, values: Array) -> None:
    for i in range(len(total)):
        total[i] += scale * values[i]


@compiled
def forward(factor: Array, right: Array) -> None:
    """right ← R⁻ᵀ right."""
    for i in range(len(right)):
        right[i] /= factor[i, i]
        add_scaled(right[i + 1 :], -right[i], factor[i, i + 1 : len(right)])


@compiled
def backward(factor: Array, right: Array, out: Array) -> None:
    """out ← R⁻¹ right."""
    for i in range(len(right) - 1, -1, -1):
        out[i] = (right[i] - dot(factor[i, i + 1 : len(right)], out[i + 1 :])) / factor[i, i]


@compiled
def extend(factor: Array, gram: Array, nodes: Array, start: int, stop: int, damping: float) -> bool:
    """Add the columns for `nodes[start:stop]`. False if that is not positive definite."""
    for i in range(stop):
        first = max(i, start)
        row = factor[i, first:stop]
        for j in range(len(row)):
            row[j] = gram[nodes[i], nodes[first + j]]
        # Four earlier rows at a time, so that this one is read and written a quarter as often.
        for k in range(0, i - 3, 4):
            a, b, c, d = factor[k, i], factor[k + 1, i], factor[k + 2, i], factor[k + 3, i]
            p, q = factor[k, first:stop], factor[k + 1, first:stop]
            r, s = factor[k + 2, first:stop], factor[k + 3, first:stop]
            for j in range(len(row)):
                row[j] -= a * p[j] + b * q[j] + c * r[j] + d * s[j]
        for k in range(i - i % 4, i):
            add_scaled(row, -factor[k, i], factor[k, first:stop])
        if i >= start:
            row[0] += damping * abs(gram[nodes[i], nodes[i]]) + 1e-300
            if not row[0] > 0:
                return False
        scale = 1 / (np.sqrt(row[0]) if i >= start else factor[i, i])
        for j in range(len(row)):
            row[j] *= scale
    return True


@compiled
def remove(factor: Array, half: Array, column: int, count: int) -> None:
    """Drop a column by Givens rotations, which turn the right-hand side `half` too."""
    for i in range(column + 1):
        row = factor[i, column:count]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(column, count - 1):
        upper, lower = factor[i, i : count - 1], factor[i + 1, i:count]
        length = np.hypot(upper[0], lower[1])
        cosine, sine = upper[0] / length, lower[1] / length
        for j in range(len(upper)):
            a, b = upper[j], lower[j + 1]
            upper[j], lower[j] = cosine * a + sine * b, cosine * b - sine * a
        a, b = half[i], half[i + 1]
        half[i], half[i + 1] = cosine * a + sine * b, cosine * b - sine * a
