"""Ridge and the pseudoinverse when nodes outnumber rows: β = Hᴴ (H Hᴴ + alpha I)⁻¹ T."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from elmwood._arrays.backend import HOST, Array, double, like, namespace
from elmwood._arrays.linalg import (
    adjoint,
    cholesky,
    eigh,
    solve_cholesky,
    solve_lower,
    squared_norms,
)
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows, sample_index
from elmwood._solvers.ridge.alpha import best_alpha
from elmwood._solvers.ridge.path import RidgePath
from elmwood._solvers.ridge.rounding import (
    DOUBLE_ROUNDING,
    is_trustworthy,
    rank_cutoff,
    smallest_shift,
)
from elmwood._solvers.ridge.solution import HeldOut, Ridge, Solution

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class _DualFit:
    """`dual` is (H Hᴴ + alpha I)⁻¹ T, and ‖whiten(v)‖² is vᴴ (H Hᴴ + alpha I)⁻¹ v."""

    beta: Array
    dual: Array
    alpha: float
    method: str
    whiten: Callable[[Array], Array]


@dataclass(frozen=True)
class _Contrasts:
    """Turns n weighted rows into n - 1 that an intercept does not affect, by a reflection.

    Merely centring them would leave H Hᴴ singular. Without an intercept, `mirror` is None.
    """

    mirror: Array | None

    def of(self, rows: Array) -> Array:
        return rows if self.mirror is None else _reflected(rows, self.mirror)[1:]

    def back(self, contrasts: Array) -> Array:
        if self.mirror is None:
            return contrasts
        xp = namespace(contrasts)
        return _reflected(xp.concat([xp.zeros_like(contrasts[:1]), contrasts]), self.mirror)


def _reflected(rows: Array, mirror: Array) -> Array:
    reflected: Array = rows - mirror[:, None] * (like(mirror, rows) @ rows / mirror[0])
    return reflected


def solve_dual(rows: Rows, layer: Layer, ridge: Ridge) -> Solution:
    """H is held whole here, which takes less memory than its moments would."""
    block = rows.read()
    xp = namespace(block.t)
    work = layer.size * (rows.n_inputs + 30)
    parts = Rows.of(block, rows.backend).map(lambda b: layer(b.x), work_per_row=work)
    hidden, targets, weights = double(xp.concat(parts)), double(block.t), double(block.weights())
    del parts
    roots, shares = xp.sqrt(weights)[:, None], weights / weights.sum()
    hidden_mean, target_mean = like(shares, hidden) @ hidden, like(shares, targets) @ targets
    mirror = xp.sqrt(shares)
    mirror[0] += 1
    contrasts = _Contrasts(mirror if ridge.fit_intercept else None)
    hidden *= roots
    largest = float(squared_norms(hidden).sum()) ** 0.5
    hidden, right = contrasts.of(hidden), contrasts.of(targets * roots)
    cutoff = rank_cutoff(largest, len(block), layer.size, rows.backend.dtype)
    fit = _solve(hidden, right, ridge.alpha, contrasts, cutoff)

    def left_out(most: int, rng: np.random.Generator) -> Block:
        if len(block) == 1:
            return HOST.put(Block(0 * targets, targets, weights))
        chosen = np.arange(len(block))[sample_index(len(block), most, rng)]
        units = like(np.arange(len(block))[:, None] == chosen, targets)
        diagonal = squared_norms(fit.whiten(contrasts.of(units)).T)[:, None]
        residuals = (contrasts.back(fit.dual) / roots)[chosen] / diagonal
        found = HOST.put((targets[chosen] - residuals, targets[chosen], weights[chosen]))
        return HeldOut(*found, lambda: HOST.put(block.x)[chosen])

    intercept = (target_mean - hidden_mean @ fit.beta) * ridge.fit_intercept
    kept = deepcopy(HOST.put(block))
    method = f"{fit.method}, in the dual form"
    return Solution(
        layer, fit.beta, intercept, fit.alpha, rows.backend.dtype, method, kept, left_out
    )


def _solve(
    hidden: Array, right: Array, alpha: float | None, contrasts: _Contrasts, cutoff: float
) -> _DualFit:
    xp = namespace(hidden)
    if float(squared_norms(hidden).sum()) <= cutoff**2:
        return _DualFit(0 * adjoint(hidden) @ right, right, alpha or 1.0, "No solve", lambda v: v)
    gram = hidden @ adjoint(hidden)
    shift, wants_less = alpha, False
    if shift is None:
        squares, vectors = eigh(gram)
        floor = max(smallest_shift(gram, DOUBLE_ROUNDING), cutoff**2)
        path = RidgePath(xp.abs(squares), vectors, adjoint(vectors) @ right, floor)
        shift, wants_less = _best_alpha(path, contrasts)
    if not wants_less and (factor := cholesky(gram, shift)) is not None:
        dual = solve_cholesky(factor, right)
        if is_trustworthy(gram, factor, dual, (dual.conj() * right).real.sum(0), DOUBLE_ROUNDING):
            beta = adjoint(hidden) @ dual
            return _DualFit(beta, dual, shift, "Cholesky", lambda v: solve_lower(factor, v))
    vectors, values, across = xp.linalg.svd(hidden, full_matrices=False)
    path = RidgePath(values**2, vectors, adjoint(vectors) @ right, cutoff**2)
    alpha = _best_alpha(path, contrasts)[0] if alpha is None else alpha
    primal = replace(path, vectors=adjoint(across), right=values[:, None] * path.right)
    beta, shift = primal.truncated().beta(alpha), max(alpha, path.floor)
    whitening = adjoint(vectors / xp.sqrt(path.squares + shift))
    return _DualFit(beta, path.beta(shift), alpha, "SVD", lambda v: whitening @ v)


def _best_alpha(path: RidgePath, contrasts: _Contrasts) -> tuple[float, bool]:
    """`best_alpha` by leave-one-out error, on the path of the dual coefficients."""
    path = replace(path, vectors=contrasts.back(path.vectors))
    shares = abs(path.vectors) ** 2

    def error_of(alpha: float) -> float:
        inverses = 1 / (path.squares + alpha)
        residuals = path.beta(alpha) / (shares @ inverses)[:, None]
        # Near interpolation all the errors hang on a few numbers, which may be small by chance.
        # So a ridge is judged by an upper confidence bound on its error.
        lost = alpha * inverses
        freedom = float(lost.sum() ** 2 / (lost @ lost))
        return float(squared_norms(residuals).sum()) * freedom / float(chdtri(freedom, _CONFIDENCE))

    return best_alpha(error_of, path.floor, 10 * float(path.squares.sum()))
