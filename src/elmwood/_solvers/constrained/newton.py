"""Any smooth convex loss under linear constraints, as a sequence of quadratic programs."""

from collections.abc import Callable

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.growth.readout import MIN_CURVATURE
from elmwood._solvers.losses import Loss, SquaredLoss

_MAX_STEPS = 100
_TOLERANCE = 1e-4


def minimise(
    rows: Rows,
    layer: Layer,
    loss: Loss,
    ridges: Array,
    weights: Array,
    solve: Callable[[Array, Array], Array | None],
) -> Array | None:
    """The weights that minimise Σ w loss + Σ ridges β² / 2, or None if `solve` finds none.

    `weights` are (intercept and nodes, outputs), for the last outputs of `rows`, and give the
    start. `solve(grams, right)` minimises βᵀ gram β / 2 - rightᵀ β, summed over the outputs, under
    the constraints. Each step is a pass over the rows, and squared loss needs one.
    """
    size, n_outputs = weights.shape
    is_quadratic = isinstance(loss, SquaredLoss)

    def on_block(block: Block) -> list[Array]:
        hidden, w = np.ones((size, len(block))), block.weights()
        layer.write(block.x, hidden[1:].T)
        targets = block.t[:, -n_outputs:].T
        losses, mean = loss.evaluate(weights.T @ hidden, targets)
        gradient = hidden @ (loss.gradient(mean, targets) * w).T
        roots = np.sqrt(np.maximum(loss.hessian(mean, targets), MIN_CURVATURE) * w)
        grams = [(part := hidden * each) @ part.T for each in roots[: 1 if is_quadratic else None]]
        return [np.array(grams), gradient, losses @ w]

    for _ in range(1 if is_quadratic else _MAX_STEPS):
        grams, gradient, total = rows.sum(on_block, width=size, stage="Summing rows")
        right = np.matvec(grams, weights.T).T - gradient
        grams = np.broadcast_to(grams + np.diag(np.append(0, ridges)), (n_outputs, size, size))
        if (found := solve(grams, right)) is None:
            return None
        step, weights = (found - weights).T, found
        if np.vdot(step, np.matvec(grams, step)) < _TOLERANCE * total:
            break
    return weights
