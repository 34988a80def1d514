"""The exact kernel readout: (K + alpha / w) β + intercept = T, where the β sum to zero."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import get_lapack_funcs

from elmwood._arrays.backend import HOST, Array, Backend, is_tensor, like, namespace
from elmwood._arrays.linalg import eigh, solve_cholesky, solve_lower, squared_norms
from elmwood._arrays.memory import require_memory
from elmwood._data.blocks.rows import Block
from elmwood._methods.kernel.kernel import Kernel
from elmwood._solvers.ridge.solution import HeldOut

# Rounding in K acts as noise on the targets. The ridge keeps it this far below the residuals.
_MARGIN = 30


@dataclass(frozen=True)
class KernelSystem:
    """The equations for `rows`, of which the last `n_held_out` are also scored as if left out."""

    rows: Block
    kernel: Kernel
    alpha: float
    fit_intercept: bool
    n_held_out: int


@dataclass(frozen=True)
class ExactSolution:
    """All on the host."""

    beta: Array
    intercept: Array
    dtype: str
    method: str
    held_out: Block


def with_scores(rows: Block, scores: Array) -> HeldOut:
    return HeldOut(scores, rows.t, rows.w, lambda: rows.x)


def least_alpha(kernel: Kernel, rows: Block, dtype: str) -> float:
    """The weakest ridge that this precision can carry."""
    energy = float(np.square(rows.weights()).sum())
    return float(_MARGIN * kernel.rounding(rows.x, dtype) * kernel.height(rows.x) * energy**0.5)


def require_exact_room(n_rows: int, bytes_a_pair: int, backend: Backend) -> None:
    require_memory(
        float(bytes_a_pair) * n_rows**2,
        f"An exact kernel on {n_rows:,} rows",
        "Set n_landmarks to 'auto' or to a few thousand.",
        backend.device,
    )


def with_ridge(system: KernelSystem, backend: Backend) -> Array:
    """The lower triangle of K + alpha / w."""
    rows, copies = system.rows, 1 if backend.is_numpy else 2
    require_exact_room(len(rows), copies * np.dtype(backend.dtype).itemsize, backend)
    matrix = system.kernel.matrix(rows.x, backend)
    diagonal = namespace(matrix).arange(len(rows), device=matrix.device)
    matrix[diagonal, diagonal] += like(system.alpha / rows.weights(), matrix)
    return matrix


def by_cholesky(system: KernelSystem, matrix: Array, backend: Backend) -> ExactSolution | None:
    """None unless the matrix is positive definite. It is factored in place."""
    if is_tensor(matrix):
        factor, failed = namespace(matrix).linalg.cholesky_ex(matrix)
    else:
        factorise = get_lapack_funcs("potrf", (matrix,))
        factor, failed = factorise(matrix, lower=1, overwrite_a=1, clean=0)
    if failed:
        return None

    def inverse_diagonal(last: slice) -> Array:
        # The last corner of the inverse depends on the last corner of the factor alone.
        return squared_norms(_inverse_lower(factor[last, last]).T)

    solved = solve_cholesky(factor, _right(system.rows, factor))
    return _solution(system, solved, inverse_diagonal, backend.dtype, "Cholesky")


def by_eigenvalues(system: KernelSystem, backend: Backend) -> ExactSolution:
    """For a matrix that is singular or indefinite: its pseudoinverse."""
    rows, kernel = system.rows, system.kernel
    require_exact_room(len(rows), 32, backend)
    backend = replace(backend, dtype="float64")
    matrix = with_ridge(system, backend)
    xp = namespace(matrix)
    matrix = xp.tril(matrix)
    # Without weights in the matrix, a singular fit would treat all rows alike.
    roots = like(np.sqrt(rows.weights()), matrix)[:, None]
    if system.fit_intercept:
        # A constant added to K changes no solution, and lets a singular K fit the intercept.
        matrix += kernel.height(rows.x)
    values, vectors = eigh(matrix * roots * roots.T)
    is_kept = abs(values) > len(rows) * kernel.rounding(rows.x, "float64") * abs(values).max()
    values, vectors = values[is_kept], vectors[:, is_kept] * roots
    solved = vectors @ (vectors.T @ _right(rows, matrix) / values[:, None])

    def inverse_diagonal(last: slice) -> Array:
        return xp.matmul(vectors[last] ** 2, 1 / values)

    return _solution(system, solved, inverse_diagonal, backend.dtype, "eigenvalues")


def _right(rows: Block, model: Array) -> Array:
    return like(np.column_stack([rows.t, np.ones(len(rows))]), model)


def _inverse_lower(factor: Array) -> Array:
    if is_tensor(factor):
        return solve_lower(factor, like(np.eye(len(factor)), factor))
    invert = get_lapack_funcs("trtri", (factor,))
    inverse: Array = invert(np.triu(factor.T).T, lower=1, overwrite_c=1)[0]
    return inverse


def _solution(
    system: KernelSystem,
    solved: Array,
    inverse_diagonal: Callable[[slice], Array],
    dtype: str,
    method: str,
) -> ExactSolution:
    """`solved` is the inverse times [T, 1]."""
    solved = HOST.put(solved)
    beta, for_ones = solved[:, :-1], solved[:, -1]
    share = system.fit_intercept / (for_ones.sum() or 1.0)
    intercept = beta.sum(0) * share
    beta = beta - np.outer(for_ones, intercept)
    last = slice(max(len(beta) - system.n_held_out, 0), len(beta))
    diagonal = HOST.put(inverse_diagonal(last)) - for_ones[last] ** 2 * share
    residuals = beta[last] / np.where(diagonal, diagonal, np.inf)[:, None]
    held_out = with_scores(system.rows[last], system.rows.t[last] - residuals)
    return ExactSolution(beta, intercept, dtype, method, held_out)
