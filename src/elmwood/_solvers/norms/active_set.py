"""The compiled loops of the lasso. Import this on first use, since Numba loads slowly.

Each round admits many nodes, and one Cholesky factor follows the nodes as they come and go.
"""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.factor import add_scaled, backward, compiled, extend, forward, remove

_FIRST_BATCH = 8
_MAX_ROUNDS = 500
_SLACK = 1e-9


@compiled
def lasso_rounds(
    gram: Array, right: Array, beta: Array, slopes: Array, positive: bool, damping: float
) -> bool:
    """Updates `beta` and `right`. False if the factor needs more damping."""
    size, count, is_settled = len(beta), 0, True
    nodes, diagonal = np.empty(size, np.int64), np.empty(size)
    signs, values, half = np.empty(size), np.empty(size), np.empty(size)
    factor, n_factored, batch = np.empty((size, size)), 0, _FIRST_BATCH
    for j in range(size):
        diagonal[j] = max(gram[j, j], 1e-300)
        if beta[j]:
            nodes[count], count = j, count + 1
            is_settled &= abs(right[j] - np.sign(beta[j]) * slopes[j]) <= _SLACK * slopes[j]
    for _ in range(_MAX_ROUNDS):
        n_old, count = count, _admit(right, beta, slopes, diagonal, positive, nodes, count, batch)
        if is_settled and count == n_old:
            break
        for i in range(count):
            values[i], signs[i] = beta[nodes[i]], np.sign(beta[nodes[i]] or right[nodes[i]])
            half[i] = right[nodes[i]] - slopes[nodes[i]] * signs[i]
        if not extend(factor, gram, nodes, n_factored, count, damping):
            return False
        n_factored = _walk(factor, nodes, values, signs, half, count)
        fall, rounding, n_new = _move(gram, right, beta, slopes, nodes, values, n_factored)
        if is_settled and not fall > rounding:
            break
        count, is_settled = n_factored, True
        batch = max(_FIRST_BATCH, 2 * n_new, count // 8)
    return True


@compiled
def _admit(
    right: Array,
    beta: Array,
    slopes: Array,
    diagonal: Array,
    positive: bool,
    nodes: Array,
    count: int,
    batch: int,
) -> int:
    """Append the idle nodes that would gain most, and give the new count."""
    gains, waiting, n_waiting = np.empty(len(beta)), np.empty(len(beta), np.int64), 0
    for j in range(len(beta)):
        excess = (right[j] if positive else abs(right[j])) - (1 + _SLACK) * slopes[j]
        if excess > 0 and not beta[j]:
            gains[n_waiting], waiting[n_waiting] = excess / np.sqrt(diagonal[j]), j
            n_waiting += 1
    for _ in range(min(batch, n_waiting)):
        best = gains[:n_waiting].argmax()
        nodes[count], gains[best], count = waiting[best], -1, count + 1
    return count


@compiled
def _walk(factor: Array, nodes: Array, values: Array, signs: Array, half: Array, count: int) -> int:
    """Go to the minimum for these signs, dropping each node that reaches zero. Gives the count.

    `half` comes as the negative gradient, and is kept as that times the factor's inverse.
    """
    step = np.empty(count)
    forward(factor, half[:count])
    while True:
        length, first = 1.0, -1
        backward(factor, half[:count], step)
        for i in range(count):
            if signs[i] * (values[i] + step[i]) < 0 and -values[i] / step[i] < length:
                length, first = max(-values[i] / step[i], 0.0), i
        for i in range(count):
            values[i] += length * step[i]
            half[i] *= 1 - length
        for i in range(count - 1, -1, -1):
            if i == first or (signs[i] * values[i] <= 0 and signs[i] * step[i] <= 0):
                remove(factor, half, i, count)
                count -= 1
                for j in range(i, count):
                    nodes[j], values[j], signs[j] = nodes[j + 1], values[j + 1], signs[j + 1]
        if first < 0:
            return count


@compiled
def _move(
    gram: Array, right: Array, beta: Array, slopes: Array, nodes: Array, values: Array, count: int
) -> tuple[float, float, int]:
    """Gives the objective's fall, its rounding, and how many nodes are new."""
    after, before, fall, rounding, n_new = np.zeros(len(beta)), right.copy(), 0.0, 0.0, 0
    for i in range(count):
        after[nodes[i]] = values[i]
        rounding += 1e-16 * gram[nodes[i], nodes[i]] * values[i] ** 2
        n_new += not beta[nodes[i]]
    for j in range(len(beta)):
        if after[j] != beta[j]:
            add_scaled(right, beta[j] - after[j], gram[j])
    for j in range(len(beta)):
        if after[j] != beta[j]:
            fall += (after[j] - beta[j]) * (before[j] + right[j]) / 2
            fall -= slopes[j] * (abs(after[j]) - abs(beta[j]))
            beta[j] = after[j]
    return fall, rounding, n_new
