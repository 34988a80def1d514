"""Readouts whose targets are the inputs themselves.

The inputs may be too many for their own moments, so only their products with the nodes are summed.
"""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array, double, is_sparse, namespace
from elmwood._arrays.linalg import cholesky, solve_cholesky, squared_norms
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.hierarchy.subspace import centred, weighted
from elmwood._solvers.norms.lasso import lasso
from elmwood._solvers.ridge.alpha import alpha_from_gram
from elmwood._solvers.ridge.rounding import smallest_shift

# Nodes that outnumber the inputs are nearly dependent, and the lasso alone would drop most.
RIDGE_SHARE = 0.05


@dataclass(frozen=True)
class CrossProducts:
    """HᵀH, HᵀX and ‖X‖², weighted and about the means."""

    gram: Array
    cross: Array
    total: float
    hidden_mean: Array
    mean: Array
    count: int
    rounding: float

    def ridge(self, alpha: float | None = None) -> tuple[Array, Array]:
        """The output weights and intercept. Without `alpha`, cross-validation chooses it."""
        least = smallest_shift(self.gram, self.rounding) or 1.0
        if alpha is None:
            right = self._condensed()
            alpha, _ = alpha_from_gram(self.gram, right, self.total, self.count - 1, least)
        shift = max(alpha, least)
        while (factor := cholesky(self.gram, shift)) is None:
            shift *= 10
        beta = solve_cholesky(factor, self.cross)
        return beta, self.mean - self.hidden_mean @ beta

    def lasso(self, sparsity: float) -> Array:
        """On the host, the β that minimises ½‖Hβ - X‖² + Σ λᵢ‖βᵢ‖₁ + ½ Σ μᵢ‖βᵢ‖² over its rows.

        λᵢ is `sparsity` times node i's largest product with an input, and μᵢ a share of ‖hᵢ‖².
        """
        gram, cross = HOST.put((self.gram, self.cross))
        gram = gram + RIDGE_SHARE * np.diag(gram.diagonal())
        slopes, beta = sparsity * np.abs(cross).max(axis=1), np.zeros(cross.shape)
        with serial_blas():
            for j in np.flatnonzero((np.abs(cross) > slopes[:, None]).any(axis=0)):
                beta[:, j] = lasso(gram, cross[:, j], beta[:, j], slopes)
        return beta

    def _condensed(self) -> Array:
        """No more columns than nodes, with the same error for every alpha."""
        if self.cross.shape[1] <= 2 * len(self.cross):
            return self.cross
        triangle: Array = namespace(self.cross).linalg.qr(self.cross.T)[1]
        return triangle.T


def require_room(n_nodes: int, n_inputs: int, remedy: str) -> None:
    what = f"Rebuilding {n_inputs:,} features from {n_nodes:,} nodes"
    require_memory(48.0 * n_nodes * (n_nodes + n_inputs), what, remedy)


def products_of(rows: Rows, layer: Layer, mean: Array) -> CrossProducts:
    """`mean` is that of the inputs."""
    layer = rows.backend.put(layer)
    some = rows.backend.put(rows.sample_inputs())
    shift = layer(some).mean(0)

    def on_block(block: Block) -> list[Array | float]:
        hidden, x = layer(block.x), centred(block.x, mean)
        hidden -= shift
        scaled, squares = weighted(block, hidden), weighted(block, squared_norms(x)[:, None])
        weight = len(block) if block.w is None else float(block.w.sum())
        parts = [scaled.T @ hidden, scaled.T @ x, scaled.sum(0)]
        return [*map(double, parts), float(squares.sum()), weight]

    gram, cross, level, total, weight = rows.sum(on_block, width=layer.size, stage="Rebuilding")
    gram -= level[:, None] * level / weight
    if is_sparse(some):
        cross -= level[:, None] * mean
        total -= weight * float(mean @ mean)
    rounding = float(np.finfo(rows.backend.dtype).eps)
    return CrossProducts(
        gram, cross, total, double(shift) + level / weight, mean, rows.n_rows, rounding
    )
