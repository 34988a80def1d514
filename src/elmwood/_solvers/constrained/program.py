"""Least squares under linear constraints, as Lawson and Hanson's least-distance problem.

Any smooth convex loss is a sequence of such quadratic programs.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.optimize

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky, solve_lower, squared_norms
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.growth.readout import MIN_CURVATURE
from elmwood._solvers.losses import Loss, SquaredLoss
from elmwood._solvers.proofs.system import Equality

_RESOLUTION = 1e-13
_MAX_STEPS = 100
_TOLERANCE = 1e-4


class QuadraticProgram:
    """Minimise xᵀ gram x / 2 - rightᵀ x, with `pinned` @ x = `targets`."""

    def __init__(self, gram: Array, right: Array, pinned: Array, targets: Array) -> None:
        guard = _RESOLUTION * gram.diagonal() + 1e-300
        while (factor := cholesky(gram, guard)) is None:
            guard = 10 * guard
        # In the variables factorᵀ x, the objective is the distance from `best`.
        self.factor, self.best = factor, solve_lower(factor, right)
        self.fixed, self.is_consistent = np.zeros((len(gram), 0)), True
        if len(pinned):
            rows = self._whitened(pinned)
            self.best += np.linalg.lstsq(rows, targets - rows @ self.best)[0]
            self.fixed = scipy.linalg.orth(rows.T)
            self.is_consistent = bool(np.allclose(rows @ self.best, targets, 1e-7, 1e-7))

    def solve(self, rows: Array, least: Array) -> tuple[Array, Array] | None:
        """The minimum with rows @ x ≥ least and the multipliers, or None if there is no such x."""
        if not self.is_consistent:
            return None
        rows = self._whitened(rows)
        lengths = np.sqrt(squared_norms(rows)) + 1e-150
        needs = (least - rows @ self.best) / lengths
        step, duals = np.zeros(len(self.best)), np.zeros(len(rows))
        if (unit := needs.max(initial=0)) > 0:
            rows = (rows - rows @ self.fixed @ self.fixed.T) / lengths[:, None]
            for _ in range(3):
                if (found := _least_step(rows, needs / unit)) is None:
                    return None
                step, duals = unit * found[0], unit * found[1] / lengths
                # Digits are lost when the step is much longer than the unit.
                if (length := np.linalg.norm(step)) < 100 * unit:
                    break
                unit = length
            if (rows @ step - needs).min() < -1e-6 * unit:
                return None
        return solve_lower(self.factor, self.best + step, transposed=True), duals

    def leverages(self, hidden: Array, active: Array) -> Array:
        """How far each row of `hidden` moves its own fit, while the `active` rows stay tight."""
        rows = self._whitened(hidden)
        tight = np.hstack([self.fixed, self._whitened(active).T])
        basis = scipy.linalg.orth(tight / np.linalg.norm(tight, axis=0)) if tight.size else tight
        return squared_norms(rows) - squared_norms(rows @ basis)

    def _whitened(self, rows: Array) -> Array:
        return solve_lower(self.factor, rows.T).T


def _least_step(rows: Array, needs: Array) -> tuple[Array, Array] | None:
    """The shortest step with rows @ step ≥ needs, and its multipliers."""
    matrix, goal = np.vstack([rows.T, needs]), np.eye(1, rows.shape[1] + 1, rows.shape[1])[0]
    try:
        mix, _ = scipy.optimize.nnls(matrix, goal, maxiter=20 * sum(matrix.shape))
    except RuntimeError:
        return None
    if not (gap := 1 - needs @ mix) > _RESOLUTION:
        return None
    return mix @ rows / gap, mix / gap


def equality_rows(
    layer: Layer, equalities: tuple[Equality, ...], n_outputs: int, *, fit_intercept: bool
) -> tuple[Array, Array]:
    """Equations as (rows, intercept and nodes, outputs), and their right-hand sides."""
    rows = np.zeros((len(equalities) + n_outputs * (not fit_intercept), 1 + layer.size, n_outputs))
    for row, equality in zip(rows, equalities, strict=False):
        row[:, equality.output] = np.append(1, layer(equality.point[None, :]))
    for output, row in enumerate(rows[len(equalities) :]):
        row[0, output] = 1
    targets = [equality.target for equality in equalities]
    return rows, np.append(targets, np.zeros(len(rows) - len(equalities)))


def with_exact_equalities(
    weights: Array, layer: Layer, equalities: tuple[Equality, ...], *, fit_intercept: bool
) -> Array:
    """The weights with the equalities met to the last digits. No node's weight changes its sign."""
    weights = weights.copy()
    weights[0] *= fit_intercept
    if equalities:
        rows, targets = equality_rows(layer, equalities, weights.shape[1], fit_intercept=True)
        freedom = np.abs(weights)
        freedom[0] += fit_intercept
        scaled = (rows * freedom).reshape(len(equalities), -1)
        for _ in range(2):
            errors = targets - rows.reshape(len(equalities), -1) @ weights.ravel()
            change = np.linalg.lstsq(scaled, errors, 1e-9)[0].clip(-0.1, 0.1)
            weights += change.reshape(weights.shape) * freedom
    return weights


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
