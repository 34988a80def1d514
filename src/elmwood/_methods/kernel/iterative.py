# mypy: disable-error-code="arg-type, no-any-return"
"""The exact kernel readout by conjugate gradients, whose time grows as the square of the rows.

Landmarks are the preconditioner. Steps are few where targets are noisy or the kernel is smooth.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky, solve_cholesky, squared_norms
from elmwood._arrays.threads import Team, serial_blas
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.kernel.exact import Exact
from elmwood._methods.kernel.kernel import Kernel, lower_product
from elmwood._methods.kernel.landmarks import whitened

_LANDMARKS = 512
# The equations' residual, as a share of the errors that the model makes anyway.
_TOLERANCE = 0.02
# Cholesky's method takes one unit of time for each row, and a step this many: once, and per column.
_STEP_COST = (135, 9)
# Few problems take fewer steps than this.
_LEAST_BUDGET = 26


class _Preconditioner:
    """The inverse of F Fᵀ + diag(1 / precisions). A row of no precision takes no part."""

    def __init__(self, features: Array, precisions: Array, team: Team) -> None:
        self.features, self.precisions, self.team = features, precisions[:, None], team
        self.factor = cholesky(team.gram(features.T * precisions**0.5), 1.0)

    def __call__(self, residuals: Array) -> Array:
        inner = self.team.product(self.features.T, self.precisions * residuals)
        explained = self.team.product(self.features, solve_cholesky(self.factor, inner))
        return self.precisions * (residuals - explained)


@serial_blas()
def by_conjugate_gradients(
    matrix: Array, rows: Block, kernel: Kernel, alpha: float, intercept: bool, n_unseen: int
) -> Exact | None:
    """For a radial kernel and shuffled rows. None once Cholesky's method looks the quicker.

    The last `n_unseen` rows are scored by a second fit without them, which shares each product.
    """
    size = len(rows)
    ends = [size, size - n_unseen] if n_unseen else [size]
    # The axes are row, fit and column.
    right = np.stack([np.column_stack([rows.t, np.full(size, float(intercept))])] * len(ends), 1)
    budget = size // (_STEP_COST[0] + _STEP_COST[1] * right[0].size)
    if budget < _LEAST_BUDGET:
        return None
    layer = whitened(kernel, rows.x[:_LANDMARKS], 1e-10, any_precision=False).layer
    work = layer.size * (layer.size + rows.x.shape[1])
    features = np.vstack(Rows.of(rows).map(lambda block: layer(block.x), work_per_row=work))
    spreads = np.maximum(1 - squared_norms(features), 0) + alpha / rows.weights()
    with Team() as team:
        guides = [
            _Preconditioner(features, (np.arange(size) < end) / spreads, team) for end in ends
        ]
        if any(guide.factor is None for guide in guides):
            return None
        gaps: list[float] = []
        for solved, residuals in _steps(matrix, right, guides, team):
            intercepts = _ratio(solved[..., :-1].sum(0), solved[..., -1:].sum(0))
            beta, left = (a[..., :-1] - a[..., -1:] * intercepts for a in (solved, residuals))
            errors = squared_norms(beta[:, 0].T * spreads)
            gaps.append(_ratio(squared_norms(left[:, 0].T), errors).max() ** 0.5 / _TOLERANCE)
            if gaps[-1] <= 1:
                break
            if _is_too_slow(gaps, budget):
                return None
    unseen = rows[ends[-1] :]
    unseen = replace(unseen, x=unseen.t - left[ends[-1] :, -1])
    return Exact(beta[:, 0].copy(), intercepts[0], matrix.dtype.name, "conjugate gradients", unseen)


def _steps(
    matrix: Array, right: Array, guides: list[_Preconditioner], team: Team
) -> Iterator[tuple[Array, Array]]:
    """The solution and its residuals after each step."""
    solved, direction, residuals, before = 0 * right, 0 * right, right, 1.0
    while True:
        guided = np.stack([guide(residuals[:, i]) for i, guide in enumerate(guides)], axis=1)
        energy = (residuals * guided).sum(0)
        direction, before = guided + _ratio(energy, before) * direction, energy
        moved = lower_product(matrix, direction.reshape(len(right), -1), team).reshape(right.shape)
        step = _ratio(energy, (direction * moved).sum(0))
        solved, residuals = solved + step * direction, residuals - step * moved
        yield solved, residuals


def _is_too_slow(gaps: list[float], budget: int) -> bool:
    """Whether, at the pace of the later half of the steps, the gap would outlast the budget."""
    half = len(gaps) // 2
    if half < 3:
        return False
    pace = np.log(gaps[-1 - half] / gaps[-1]) / half
    return half >= budget or not pace * (budget - half) > np.log(gaps[-1])


def _ratio(above: Array, below: Array) -> Array:
    """Zero for a column that is solved already."""
    return above / np.where(below, below, np.inf)
