"""Whether the rounding in a Gram matrix matters to the solution drawn from it."""

import numpy as np

from elmwood._arrays.backend import Array, like, namespace
from elmwood._arrays.linalg import solve_lower, squared_norms

DOUBLE_ROUNDING = float(np.finfo(float).eps)
# The greatest relative error of the solution, and the greatest relative rise of the objective.
_SINGLE = (0.05, 1e-4)
_DOUBLE = (1e-6, 1e-6)


def rank_cutoff(largest: float, n_rows: float, n_nodes: int, dtype: str) -> float:
    """Singular values up to this count as zero. In float64 it is the usual one of `pinv`."""
    usual = max(n_rows, n_nodes) * DOUBLE_ROUNDING
    return largest * max(usual, 2 * float(np.finfo(dtype).eps))


def smallest_shift(gram: Array, rounding: float) -> float:
    """A ridge safely above the norm of the rounding errors, which act as a random matrix."""
    return float(10 * rounding * gram.diagonal().real.mean() * gram.shape[0] ** 0.5)


def is_trustworthy(
    gram: Array, factor: Array, solution: Array, objective: Array, rounding: float
) -> bool:
    """Solve once more for a random error of the size that rounding leaves in gram @ solution."""
    xp = namespace(gram)
    sizes = xp.sqrt(xp.abs(gram.diagonal()))[:, None]
    noise = like(np.random.default_rng(0).standard_normal((gram.shape[0], 4)), gram)
    half = solve_lower(factor, rounding * sizes * noise)
    error = solve_lower(factor, half, transposed=True)
    reach = squared_norms((sizes * solution).T)
    most_error, most_rise = _SINGLE if rounding > 1e-12 else _DOUBLE
    squared_errors = squared_norms(error.T).mean() * reach
    rises = squared_norms(half.T).mean() * reach
    return bool(
        xp.all(squared_errors <= most_error**2 * squared_norms(solution.T))
        and xp.all(rises <= most_rise * xp.abs(objective))
    )
