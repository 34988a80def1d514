"""A quadratic plus Σ slope ‖βⱼ‖ over the nodes j, by Newton's method on one number a node.

Since slope ‖β‖ = min ‖β‖² / 2s + slope² s / 2 over s ≥ 0, this is a ridge with a prior variance
s for each node. The objective is smooth and convex in s, and s = 0 removes a node from all outputs.
"""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import solve_lower, squared_norms
from elmwood._solvers.norms.lasso import lasso
from elmwood._solvers.norms.quadratic import Quadratic, damped_factor, solve_factor, submatrix

_MAX_STEPS = 100
_FIRST_BATCH = 16
_TOLERANCE = 1e-10


@dataclass(frozen=True)
class _WeightedRidge:
    variances: Array
    nodes: Array
    factors: list[Array]
    beta: Array
    value: float


def group_lasso(loss: Quadratic, start: Array, slopes: Array) -> Array:
    """The β that minimises the loss of β - start plus the penalty. Slopes are above zero."""
    about_zero = Quadratic(loss.grams, loss.right_after(-start))
    now = _ridge(about_zero, np.sqrt(squared_norms(start)) / slopes, slopes)
    for _ in range(_MAX_STEPS):
        right = about_zero.right_after(now.beta)
        # The same, without the cancellation.
        right[now.nodes] = now.beta[now.nodes] / now.variances[now.nodes, None]
        sizes = np.sqrt(squared_norms(right))
        new = np.flatnonzero((sizes > slopes) & (now.variances == 0))
        new = new[np.argsort(slopes[new] / sizes[new])[: max(_FIRST_BATCH, len(now.nodes) // 2)]]
        if not len(nodes := np.concatenate([now.nodes, new])):
            break
        hessian = _hessian(about_zero, now, nodes, right[nodes])
        if (better := _step(about_zero, now, nodes, hessian, sizes[nodes], slopes)) is None:
            break
        now, fall = better, now.value - better.value
        if fall < _TOLERANCE * abs(now.value):
            break
    return now.beta


def _ridge(loss: Quadratic, variances: Array, slopes: Array) -> _WeightedRidge:
    nodes, beta, factors = np.flatnonzero(variances), np.zeros_like(loss.right), []
    for gram, own in loss.parts() if len(nodes) else ():
        factors.append(damped_factor(submatrix(gram, nodes), 1 / variances[nodes]))
        beta[nodes, own] = solve_factor(factors[-1], loss.right[nodes, own])
    value = (slopes[nodes] ** 2 @ variances[nodes] - np.vdot(loss.right, beta)) / 2
    return _WeightedRidge(variances, nodes, factors, beta, float(value))


def _hessian(loss: Quadratic, now: _WeightedRidge, nodes: Array, right: Array) -> Array:
    hessian = np.zeros((len(nodes), len(nodes)))
    for k, (gram, own) in enumerate(loss.parts()):
        novel = submatrix(gram, nodes)
        if now.factors:
            explained = solve_lower(now.factors[k], novel[: len(now.nodes)])
            novel -= explained.T @ explained
        hessian += novel * (right[:, own] @ right[:, own].T)
    return hessian


def _step(
    loss: Quadratic, now: _WeightedRidge, nodes: Array, hessian: Array, sizes: Array, slopes: Array
) -> _WeightedRidge | None:
    own, before = slopes[nodes], now.variances[nodes]
    # 1 / size is nearly linear in the variance, so aiming at 1 / size = 1 / slope is often exact.
    attempts = ((sizes**2 * (sizes / own - 1), 2), ((sizes**2 - own**2) / 2, 20))
    for right, n_lengths in attempts:
        after = lasso(hessian, right, before, 0 * own, positive=True)
        for length in 0.5 ** np.arange(n_lengths):
            variances = now.variances.copy()
            variances[nodes] = (1 - length) * before + length * after
            if (trial := _ridge(loss, variances, slopes)).value < now.value:
                return trial
    return None
