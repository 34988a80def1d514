"""The exact kernel readout by conjugate gradients, whose time grows as the square of the rows.

Landmarks are the preconditioner. What they leave out must not be large beside the ridge, which
holds where targets are noisy or the kernel is smooth.
"""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array, Backend
from elmwood._arrays.linalg import cholesky, solve_cholesky, squared_norms
from elmwood._arrays.threads import Team
from elmwood._blocks.rows import Block, Rows
from elmwood._kernels.exact import Exact, require_exact_room
from elmwood._kernels.kernel import Kernel, lower_product
from elmwood._kernels.landmarks import whitened

_LANDMARKS = 512
# The equations' residual, as a share of the errors that the model makes anyway.
_TOLERANCE = 0.02
# Cholesky's method takes one unit of time for each row, and a step this many: once, and per column.
_STEP_COST = (135, 9)


class _Preconditioner:
    """The inverse of F Fᵀ + diag(1 / precisions). A row of no precision takes no part."""

    def __init__(self, features: Array, precisions: Array, team: Team) -> None:
        self.features, self.precisions, self.team = features, precisions[:, None], team
        self.factor = cholesky(team.gram(features.T * precisions**0.5), 1.0)

    def __call__(self, residuals: Array) -> Array:
        inner = self.team.product(self.features.T, self.precisions * residuals)
        explained = self.team.product(self.features, solve_cholesky(self.factor, inner))
        return self.precisions * (residuals - explained)


def by_conjugate_gradients(
    kernel: Kernel, rows: Block, alpha: float, intercept: bool, backend: Backend, n_unseen: int
) -> Exact | None:
    """For a radial kernel and shuffled rows. None where Cholesky's method is the quicker.

    The last `n_unseen` rows are scored by a second fit without them, which shares each product.
    """
    size, n_fits = len(rows), 2 if n_unseen else 1
    require_exact_room(size, np.dtype(backend.dtype).itemsize)
    right = np.column_stack([rows.t, np.full(size, float(intercept))])
    most_steps = size // (_STEP_COST[0] + _STEP_COST[1] * n_fits * right.shape[1])
    if most_steps < _expected_steps(0):
        return None
    ridges = alpha / rows.weights()
    with Team() as team:
        layer = whitened(kernel, rows.x[:_LANDMARKS], 1e-10).layer
        work = layer.size * (layer.size + rows.x.shape[1])
        features = np.vstack(Rows.of(rows).map(lambda block: layer(block.x), work_per_row=work))
        missed = np.maximum(1 - squared_norms(features), 0)
        if most_steps < _expected_steps(float(np.mean(missed / ridges))):
            return None
        spreads = missed + ridges
        ends = [size, size - n_unseen][:n_fits]
        guides = [_Preconditioner(features, (np.arange(size) < e) / spreads, team) for e in ends]
        if any(guide.factor is None for guide in guides):
            return None
        matrix = kernel.matrix(rows.x, backend)
        # The axes are row, fit and column.
        residuals = np.stack([right] * n_fits, axis=1)
        solved, direction, before = np.zeros_like(residuals), np.zeros_like(residuals), 1.0
        for _ in range(most_steps):
            guided = np.stack([guide(residuals[:, i]) for i, guide in enumerate(guides)], axis=1)
            energy = (residuals * guided).sum(0)
            direction, before = guided + _ratio(energy, before) * direction, energy
            moved = lower_product(matrix, direction.reshape(size, -1), team)
            moved = moved.reshape(direction.shape) + ridges[:, None, None] * direction
            step = _ratio(energy, (direction * moved).sum(0))
            solved += step * direction
            residuals -= step * moved
            intercepts = _ratio(solved[..., :-1].sum(0), solved[..., -1:].sum(0))
            beta, left = (a[..., :-1] - a[..., -1:] * intercepts for a in (solved, residuals))
            errors = squared_norms(beta[:, 0].T * spreads)
            if np.all(squared_norms(left[:, 0].T) <= _TOLERANCE**2 * errors):
                unseen = rows[size - n_unseen :]
                unseen = replace(unseen, x=unseen.t - left[size - n_unseen :, -1])
                found = beta[:, 0].copy(), intercepts[0]
                return Exact(*found, backend.dtype, "conjugate gradients", unseen)
    return None


def _expected_steps(missed: float) -> float:
    """`missed` is the part of the kernel that landmarks leave out, as a multiple of the ridge."""
    return float(10 + 6 * missed**0.5)


def _ratio(above: Array, below: Array) -> Array:
    """Zero for a column that is solved already."""
    return above / np.where(below, below, np.inf)
