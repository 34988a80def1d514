# mypy: disable-error-code="arg-type, no-any-return"
"""Ridge and the pseudoinverse when nodes outnumber rows: β = Hᴴ (H Hᴴ + alpha I)⁻¹ T."""

from collections.abc import Callable
from dataclasses import dataclass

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
from elmwood._solvers.ridge.rounding import (
    DOUBLE_ROUNDING,
    is_trustworthy,
    rank_cutoff,
    smallest_shift,
)
from elmwood._solvers.ridge.solution import Ridge, Solution, Unseen

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class _Answer:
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

    mirror: Array

    def of(self, rows: Array) -> Array:
        return rows if self.mirror is None else self._reflected(rows)[1:]

    def back(self, contrasts: Array) -> Array:
        if self.mirror is None:
            return contrasts
        xp = namespace(contrasts)
        return self._reflected(xp.concat([xp.zeros_like(contrasts[:1]), contrasts]))

    def _reflected(self, rows: Array) -> Array:
        return rows - self.mirror[:, None] * (like(self.mirror, rows) @ rows / self.mirror[0])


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
    answer = _solve(hidden, right, ridge.alpha, contrasts, cutoff)

    def left_out(most: int, rng: np.random.Generator) -> Block:
        if len(block) == 1:
            return HOST.put(Block(0 * targets, targets, weights))
        chosen = np.arange(len(block))[sample_index(len(block), most, rng)]
        units = like(np.arange(len(block))[:, None] == chosen, targets)
        diagonal = squared_norms(answer.whiten(contrasts.of(units)).T)[:, None]
        residuals = (contrasts.back(answer.dual) / roots)[chosen] / diagonal
        found = HOST.put((targets[chosen] - residuals, targets[chosen], weights[chosen]))
        return Unseen(*found, lambda: HOST.put(block.x)[chosen])

    intercept = (target_mean - hidden_mean @ answer.beta) * ridge.fit_intercept
    kept = Block(*(p if p is None else p.copy() for p in vars(HOST.put(block)).values()))
    method = f"{answer.method}, in the dual form"
    return Solution(
        layer, answer.beta, intercept, answer.alpha, rows.backend.dtype, method, kept, left_out
    )


def _solve(
    hidden: Array, right: Array, alpha: float | None, contrasts: _Contrasts, cutoff: float
) -> _Answer:
    xp = namespace(hidden)
    if float(squared_norms(hidden).sum()) <= cutoff**2:
        return _Answer(0 * adjoint(hidden) @ right, right, alpha or 1.0, "No solve", lambda v: v)
    gram = hidden @ adjoint(hidden)
    shift, wants_less = alpha, False
    if shift is None:
        squares, vectors = eigh(gram)
        low = max(smallest_shift(gram, DOUBLE_ROUNDING), cutoff**2)
        shift, wants_less = _leave_one_out(xp.abs(squares), vectors, right, contrasts, low)
    if not wants_less and (factor := cholesky(gram, shift)) is not None:
        dual = solve_cholesky(factor, right)
        if is_trustworthy(gram, factor, dual, (dual.conj() * right).real.sum(0), DOUBLE_ROUNDING):
            beta = adjoint(hidden) @ dual
            return _Answer(beta, dual, shift, "Cholesky", lambda v: solve_lower(factor, v))
    vectors, values, across = xp.linalg.svd(hidden, full_matrices=False)
    if alpha is None:
        alpha, _ = _leave_one_out(values**2, vectors, right, contrasts, cutoff**2)
    inverses = (1 / (values**2 + max(alpha, cutoff**2)))[:, None]
    inside, is_kept = adjoint(vectors) @ right, values > cutoff
    gains = values[is_kept] / (values[is_kept] ** 2 + alpha)
    beta = adjoint(across[is_kept]) @ (gains[:, None] * inside[is_kept])
    dual = vectors @ (inverses * inside)
    return _Answer(beta, dual, alpha, "SVD", lambda v: xp.sqrt(inverses) * (adjoint(vectors) @ v))


def _leave_one_out(
    squares: Array, vectors: Array, right: Array, contrasts: _Contrasts, low: float
) -> tuple[float, bool]:
    inside = adjoint(vectors) @ right
    vectors = contrasts.back(vectors)
    shares = abs(vectors) ** 2

    def error_of(alpha: float) -> float:
        inverses = 1 / (squares + alpha)
        residuals = vectors @ (inverses[:, None] * inside) / (shares @ inverses)[:, None]
        # Near interpolation all the errors hang on a few numbers, which may be small by luck.
        # So a ridge is judged by the most that its error could well be.
        lost = alpha * inverses
        freedom = float(lost.sum() ** 2 / (lost @ lost))
        return float(squared_norms(residuals).sum()) * freedom / float(chdtri(freedom, _CONFIDENCE))

    return best_alpha(error_of, low, 10 * float(squares.sum()))
