"""Adding and removing single nodes, with the others refitted, under a concave penalty.

Its slope at zero is infinite, so no small step would ever bring a node in. Import this on first
use, since Numba loads slowly.
"""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.factor import add_scaled, backward, compiled, dot, forward, remove

# A node that has less than this share of its squared length to itself adds only rounding.
_MIN_NOVELTY = 1e-10
_TRIED = 4


@compiled
def stepwise(gram: Array, right: Array, kept: Array, order: float, weight: float) -> Array:
    """The least-squares β on a better set of nodes than `kept`, for Σ ‖βⱼ‖^order over the nodes.

    `right`, the negative gradient at zero, is overwritten. It and β are (outputs, nodes).
    """
    size, count = len(gram), 0
    beta, nodes, places = np.zeros(right.shape), np.empty(size, np.int64), np.full(size, -1)
    factor, half, shifts = np.empty((size, size)), np.empty(size), np.empty(size)
    # For a chosen node, the inverse's diagonal. For any other, what they leave of the diagonal.
    pivots, gains, ratios = np.empty(size), np.empty(size), np.empty(len(right))
    for j in range(size):
        pivots[j] = gram[j, j]
    for turn in range(len(kept) + 4 * size):
        is_forced, node = turn < len(kept), -1
        if not is_forced:
            _estimate_gains(gram, right, beta, places, pivots, order, weight, gains)
        for _ in range(1 if is_forced else min(_TRIED, size)):
            tried = int(kept[turn] if is_forced else gains.argmax())
            gains[tried], is_new = -np.inf, places[tried] < 0
            for i in range(count):
                half[i] = gram[tried, nodes[i]] if is_new else nodes[i] == tried
            forward(factor, half[:count])
            pivot = dot(half[:count], half)
            pivot = gram[tried, tried] - pivot if is_new else pivot
            if not pivot > is_new * _MIN_NOVELTY * abs(gram[tried, tried]):
                continue
            backward(factor, half[:count], shifts)
            for k in range(len(right)):
                ratios[k] = (right[k, tried] if is_new else beta[k, tried]) / pivot
            rise = 0.0 if is_forced else _rise(beta, nodes[:count], shifts, ratios, tried, order)
            fall = dot(ratios, ratios) * pivot / (2 if is_new else -2)
            if is_forced or fall - weight * rise > 1e-9 * abs(weight * rise):
                node = tried
                break
        if node >= 0:
            _refit(gram, right, beta, nodes[:count], places, pivots, shifts, ratios, node, pivot)
            count = _flip(factor, half, nodes, places, count, node, pivot)
        elif not is_forced:
            break
    return beta


@compiled
def _cost(square: float, order: float) -> float:
    return square ** (order / 2) if order else 1.0


@compiled
def _estimate_gains(
    gram: Array,
    right: Array,
    beta: Array,
    places: Array,
    pivots: Array,
    order: float,
    weight: float,
    out: Array,
) -> None:
    """What flipping each node would gain, if the other weights' penalty stayed as it is."""
    for j in range(len(out)):
        square, out[j] = 0.0, -np.inf
        for k in range(len(beta)):
            square += (right[k, j] if places[j] < 0 else beta[k, j]) ** 2
        if places[j] >= 0:
            out[j] = weight * _cost(square, order) - square / max(pivots[j], 1e-300) / 2
        elif pivots[j] > _MIN_NOVELTY * abs(gram[j, j]):
            out[j] = square / pivots[j] / 2 - weight * _cost(square / pivots[j] ** 2, order)


@compiled
def _rise(
    beta: Array, nodes: Array, shifts: Array, ratios: Array, node: int, order: float
) -> float:
    """Of the whole penalty, since a flip also moves the other weights."""
    rise: float = _cost(dot(ratios, ratios), order)
    for i, j in enumerate(nodes):
        before, after = 0.0, 0.0
        for k in range(len(beta)):
            before += beta[k, j] ** 2
            after += (beta[k, j] - shifts[i] * ratios[k]) ** 2
        rise -= _cost(before, order)
        rise += -_cost(dot(ratios, ratios), order) if j == node else _cost(after, order)
    return rise


@compiled
def _refit(
    gram: Array,
    right: Array,
    beta: Array,
    nodes: Array,
    places: Array,
    pivots: Array,
    shifts: Array,
    ratios: Array,
    node: int,
    pivot: float,
) -> None:
    """The weights of `nodes` fall by `shifts` times `ratios`, as `node` comes or goes."""
    is_new, column = places[node] < 0, np.zeros(len(gram))
    add_scaled(column, 1.0 * is_new, gram[node])
    rate = (1 if is_new else -1) / pivot
    for i, j in enumerate(nodes):
        add_scaled(column, -shifts[i], gram[j])
        pivots[j] += rate * shifts[i] ** 2
    for j in range(len(gram)):
        pivots[j] -= rate * column[j] ** 2 * (places[j] < 0)
    pivots[node] = 1 / pivot
    for k in range(len(beta)):
        add_scaled(right[k], -ratios[k], column)
        for i, j in enumerate(nodes):
            beta[k, j] -= shifts[i] * ratios[k]
        beta[k, node], right[k, node] = ratios[k] * is_new, ratios[k] * (not is_new)


@compiled
def _flip(
    factor: Array, half: Array, nodes: Array, places: Array, count: int, node: int, pivot: float
) -> int:
    """Add the node to the factor or remove it, and give the new count."""
    if places[node] < 0:
        for i in range(count):
            factor[i, count] = half[i]
        factor[count, count], nodes[count], places[node] = np.sqrt(pivot), node, count
        return count + 1
    remove(factor, half, places[node], count)
    for i in range(places[node], count - 1):
        nodes[i] = nodes[i + 1]
        places[nodes[i]] = i
    places[node] = -1
    return count - 1
