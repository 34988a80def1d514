"""Choosing the ridge in closed form: one decomposition gives the error of every candidate."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import get_lapack_funcs

from elmwood._arrays.backend import Array, is_tensor, like
from elmwood._arrays.linalg import (
    cholesky,
    solve_cholesky,
    solve_lower,
    squared_norms,
    tridiagonal_form,
)

_PER_DECADE = 3
# An error that falls by less than this from one candidate to the next has levelled out.
_LEVEL = 1e-3
# At a cost of 1, rows of high leverage now and then get a ridge that is far too weak.
_FREEDOM_COST = 1.25
# PyTorch has no tridiagonal form, and from this size eigenvectors cost more than a dozen factors.
_FACTORED_FROM, _STRIDE, _PROBES = 4000, 8, 64


def best_alpha(
    error_of: Callable[[float], float], low: float, high: float, stride: int = 1
) -> tuple[float, bool]:
    """The candidate of least error, and whether one below `low` might do better.

    With a `stride`, a power of two, only candidates so far apart are tried, then the best's
    neighbours at half the distance, and so on.
    """
    if not high > low > 0:
        return 1.0, False
    steps = np.arange(np.ceil(_PER_DECADE * np.log10(low)), _PER_DECADE * np.log10(high) + 2)
    alphas = 10 ** (steps / _PER_DECADE)
    errors, places = np.full(len(alphas), np.inf), list(range(0, len(alphas), stride))
    while stride:
        errors[places] = [error_of(alpha) for alpha in alphas[places]]
        # Of equals, the strongest ridge is the safest.
        best = len(errors) - 1 - int(np.argmin(errors[::-1]))
        stride //= 2
        places = [place for place in (best - stride, best + stride) if 0 <= place < len(alphas)]
    is_falling = best == 0 and errors[0] < (1 - _LEVEL) * errors[1]
    return float(alphas[best]), bool(is_falling or not np.isfinite(errors[best]))


def generalised_error(squared_error: float, n_rows: float, freedom: float) -> float:
    """Generalised cross-validation, up to a constant."""
    free_rows = n_rows - _FREEDOM_COST * freedom
    return squared_error / free_rows**2 if free_rows > 0 and squared_error >= 0 else np.inf


def alpha_from_gram(
    gram: Array, right: Array, total: float, count: float, low: float
) -> tuple[float, bool]:
    """`best_alpha` by generalised cross-validation, from HᴴH, HᴴT and ‖T‖² of `count` rows."""
    high = 10 * float(gram.diagonal().real.sum())
    if is_tensor(gram) and len(gram) >= _FACTORED_FROM:
        return best_alpha(_factored_errors(gram, right, total, count), low, high, _STRIDE)
    return best_alpha(_tridiagonal_errors(gram, right, total, count), low, high)


def _factored_errors(
    gram: Array, right: Array, total: float, count: float
) -> Callable[[float], float]:
    """By a Cholesky factor for each alpha, and Hutchinson's estimate of the inverse's trace."""
    signs = np.random.default_rng(0).choice([-1, 1], (len(gram), _PROBES))
    probes = like(signs / _PROBES**0.5, gram)

    def error_of(alpha: float) -> float:
        if (factor := cholesky(gram, alpha)) is None:
            return np.inf
        beta = solve_cholesky(factor, right)
        freedom = len(gram) - alpha * float(squared_norms(solve_lower(factor, probes)).sum())
        explained = float((beta.conj() * (right + alpha * beta)).real.sum())
        return generalised_error(total - explained, count, freedom)

    return error_of


def _tridiagonal_errors(
    gram: Array, right: Array, total: float, count: float
) -> Callable[[float], float]:
    diagonal, beside, rotated = tridiagonal_form(gram, right)
    rotated = np.asfortranarray(rotated.view(float) if rotated.dtype.kind == "c" else rotated)
    # LAPACK's wrapper wants an off-diagonal even for one node.
    beside = beside if len(beside) else np.zeros(1)
    factorise, solve = get_lapack_funcs(("pttrf", "pttrs"), (diagonal,))

    def error_of(alpha: float) -> float:
        pivots, multipliers, failed = factorise(diagonal + alpha, beside)
        if failed:
            return np.inf
        beta = solve(pivots, multipliers, rotated)[0].ravel("F")
        # The trace of the inverse is the slope of the log determinant.
        further = factorise(diagonal + 1.001 * alpha, beside)[0]
        freedom = len(diagonal) - np.log(further / pivots).sum() / np.log(1.001)
        explained = beta @ rotated.ravel("F") + alpha * (beta @ beta)
        return generalised_error(total - explained, count, freedom)

    return error_of
