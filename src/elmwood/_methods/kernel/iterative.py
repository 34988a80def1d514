"""The exact kernel readout by conjugate gradients, whose time grows as the square of the rows.

Landmarks are the preconditioner. Steps are few where targets are noisy or the kernel is smooth.
"""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky, solve_cholesky, squared_norms
from elmwood._arrays.threads import Team, serial_blas
from elmwood._data.blocks.rows import Rows
from elmwood._methods.kernel.exact import ExactSolution, KernelSystem, with_scores
from elmwood._methods.kernel.kernel import lower_product
from elmwood._methods.kernel.landmarks import whitened
from elmwood._solvers.conjugate import conjugate_gradients, safe_ratio

_LANDMARKS = 512
# The equations' residual, as a share of the errors that the model makes anyway.
_TOLERANCE = 0.02
# Cholesky's method takes one unit of time for each row, and a step this many: once, and per column.
_STEP_COST = (135, 9)
# Few problems take fewer steps than this.
_LEAST_BUDGET = 26


@dataclass(frozen=True)
class _Preconditioner:
    """The inverse of F Fᵀ + diag(1 / precisions). A row of no precision takes no part."""

    features: Array
    precisions: Array
    factor: Array
    team: Team

    @staticmethod
    def of(features: Array, precisions: Array, team: Team) -> _Preconditioner | None:
        factor = cholesky(team.gram(features.T * precisions**0.5), 1.0)
        if factor is None:
            return None
        return _Preconditioner(features, precisions[:, None], factor, team)

    def __call__(self, residuals: Array) -> Array:
        inner = self.team.product(self.features.T, self.precisions * residuals)
        explained = self.team.product(self.features, solve_cholesky(self.factor, inner))
        solved: Array = self.precisions * (residuals - explained)
        return solved


@serial_blas()
def by_conjugate_gradients(system: KernelSystem, matrix: Array) -> ExactSolution | None:
    """For a radial kernel and shuffled rows. None once Cholesky's method looks the quicker.

    The last `n_held_out` rows are scored by a second fit without them, which shares each product.
    """
    rows, size = system.rows, len(system.rows)
    ends = size, size - system.n_held_out
    # The axes are row, fit and column.
    right = np.stack(
        [np.column_stack([rows.t, np.full(size, float(system.fit_intercept))])] * len(ends), 1
    )
    budget = size // (_STEP_COST[0] + _STEP_COST[1] * right[0].size)
    if budget < _LEAST_BUDGET:
        return None
    layer = whitened(system.kernel, rows.x[:_LANDMARKS], 1e-10, any_precision=False).layer
    work = layer.size * (layer.size + rows.x.shape[1])
    features = np.vstack(Rows.of(rows).map(lambda block: layer(block.x), work_per_row=work))
    variances = np.maximum(1 - squared_norms(features), 0) + system.alpha / rows.weights()
    with Team() as team:
        preconditioners = []
        for end in ends:
            if not (
                found := _Preconditioner.of(features, (np.arange(size) < end) / variances, team)
            ):
                return None
            preconditioners.append(found)

        def multiply(columns: Array) -> Array:
            return lower_product(matrix, columns.reshape(size, -1), team).reshape(right.shape)

        def precondition(residuals: Array) -> Array:
            return np.stack([each(residuals[:, i]) for i, each in enumerate(preconditioners)], 1)

        misfits: list[float] = []
        for solved, residuals in conjugate_gradients(multiply, right, precondition):
            intercepts = safe_ratio(solved[..., :-1].sum(0), solved[..., -1:].sum(0))
            beta, left = (a[..., :-1] - a[..., -1:] * intercepts for a in (solved, residuals))
            errors = squared_norms(beta[:, 0].T * variances)
            misfits.append(
                safe_ratio(squared_norms(left[:, 0].T), errors).max() ** 0.5 / _TOLERANCE
            )
            if misfits[-1] <= 1:
                break
            if _is_too_slow(misfits, budget):
                return None
    last = rows[ends[-1] :]
    held_out = with_scores(last, last.t - left[ends[-1] :, -1])
    method = "conjugate gradients"
    return ExactSolution(beta[:, 0].copy(), intercepts[0], matrix.dtype.name, method, held_out)


def _is_too_slow(misfits: list[float], budget: int) -> bool:
    """Whether, at the pace of the later half of the steps, convergence would outlast the budget."""
    half = len(misfits) // 2
    if half < 3:
        return False
    pace = np.log(misfits[-1 - half] / misfits[-1]) / half
    return half >= budget or not pace * (budget - half) > np.log(misfits[-1])
