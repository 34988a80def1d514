# mypy: disable-error-code="no-any-return"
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

# Rounding in K acts as noise on the targets. The ridge keeps it this far below the residuals.
_MARGIN = 30


@dataclass(frozen=True)
class Exact:
    """All on the host. `unseen` has the last rows' scores, as if they had been left out."""

    beta: Array
    intercept: Array
    dtype: str
    method: str
    unseen: Block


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


def with_ridge(kernel: Kernel, rows: Block, alpha: float, backend: Backend) -> Array:
    """The lower triangle of K + alpha / w."""
    copies = 1 if backend.is_numpy else 2
    require_exact_room(len(rows), copies * np.dtype(backend.dtype).itemsize, backend)
    matrix = kernel.matrix(rows.x, backend)
    diagonal = namespace(matrix).arange(len(rows), device=matrix.device)
    matrix[diagonal, diagonal] += like(alpha / rows.weights(), matrix)
    return matrix


def by_cholesky(
    matrix: Array, rows: Block, intercept: bool, backend: Backend, n_unseen: int
) -> Exact | None:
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

    solved = solve_cholesky(factor, _right(rows, factor))
    return _answer(rows, solved, inverse_diagonal, intercept, n_unseen, backend, "Cholesky")


def by_eigenvalues(
    kernel: Kernel, rows: Block, alpha: float, intercept: bool, backend: Backend, n_unseen: int
) -> Exact:
    """For a matrix that is singular or indefinite: its pseudoinverse."""
    require_exact_room(len(rows), 32, backend)
    backend = replace(backend, dtype="float64")
    matrix = with_ridge(kernel, rows, alpha, backend)
    xp = namespace(matrix)
    matrix = xp.tril(matrix)
    # Without weights in the matrix, a singular fit would treat all rows alike.
    roots = like(np.sqrt(rows.weights()), matrix)[:, None]
    if intercept:
        # A constant added to K changes no solution, and lets a singular K fit the intercept.
        matrix += kernel.height(rows.x)
    values, vectors = eigh(matrix * roots * roots.T)
    is_kept = abs(values) > len(rows) * kernel.rounding(rows.x, "float64") * abs(values).max()
    values, vectors = values[is_kept], vectors[:, is_kept] * roots
    solved = vectors @ (vectors.T @ _right(rows, matrix) / values[:, None])

    def inverse_diagonal(last: slice) -> Array:
        return vectors[last] ** 2 @ (1 / values)

    return _answer(rows, solved, inverse_diagonal, intercept, n_unseen, backend, "eigenvalues")


def _right(rows: Block, model: Array) -> Array:
    return like(np.column_stack([rows.t, np.ones(len(rows))]), model)


def _inverse_lower(factor: Array) -> Array:
    if is_tensor(factor):
        return solve_lower(factor, like(np.eye(len(factor)), factor))
    return get_lapack_funcs("trtri", (factor,))(np.triu(factor.T).T, lower=1, overwrite_c=1)[0]


def _answer(
    rows: Block,
    solved: Array,
    inverse_diagonal: Callable[[slice], Array],
    fit_intercept: bool,
    n_unseen: int,
    backend: Backend,
    method: str,
) -> Exact:
    """`solved` is the inverse times [T, 1]."""
    solved = HOST.put(solved)
    beta, for_ones = solved[:, :-1], solved[:, -1]
    share = fit_intercept / (for_ones.sum() or 1.0)
    intercept = beta.sum(0) * share
    beta = beta - np.outer(for_ones, intercept)
    last = slice(max(len(rows) - n_unseen, 0), len(rows))
    unseen = rows[last]
    if n_unseen:
        diagonal = HOST.put(inverse_diagonal(last)) - for_ones[last] ** 2 * share
        residuals = beta[last] / np.where(diagonal, diagonal, np.inf)[:, None]
        unseen = replace(unseen, x=unseen.t - residuals)
    return Exact(beta, intercept, backend.dtype, method, unseen)
