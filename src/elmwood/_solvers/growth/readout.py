"""A linear readout on rows held in memory, to which nodes can be added."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.threads import Team
from elmwood._solvers.conjugate import ConjugateDirections
from elmwood._solvers.growth.factor import GramFactor
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.losses import Loss

MIN_CURVATURE = 0.02
"""Damps a Newton step that has no line search, where the loss is nearly flat."""


class GrowingReadout:
    """Minimises Σ weight · loss + alpha Σ share ‖β‖² / 2. Rows of zero weight only get scores.

    Arrays are (nodes or outputs, rows). The first node is the constant, which has no ridge.
    `row_gradients` are those of the weighted losses by the scores.
    """

    def __init__(
        self, loss: Loss, targets: Array, weights: Array, max_nodes: int, team: Team
    ) -> None:
        self.loss, self.targets, self.weights, self.team = loss, targets, weights, team
        self.alpha, self.shares = 1.0, np.zeros(1)
        self._store = np.empty((max_nodes + 1, targets.shape[1]), np.float32)
        self._store[0] = 1
        self.set(loss.intercept(targets, weights).astype(float)[None, :])

    @property
    def hidden(self) -> Array:
        return self._store[: len(self.beta)]

    def set(self, beta: Array) -> None:
        self.beta = beta
        scores = self.outputs(beta)
        self._accept(scores, *self.loss.evaluate(scores, self.targets))

    def outputs(self, beta: Array) -> Array:
        return self.team.product(beta.T.astype(np.float32), self.hidden)

    def gradients_of(self, hidden: Array, means: Array) -> Array:
        """The loss's gradients by the weights of the nodes `hidden - means`."""
        gradients: Array = self.team.product(hidden, self.row_gradients.T).astype(float)
        gradients -= means[:, None] * self.row_gradients.sum(axis=1)
        return gradients

    def add(self, hidden: Array, means: Array, numbers: Array, gradients: Array) -> None:
        """Add the candidates with these numbers, less their means, at zero weight."""
        for place, number in enumerate(numbers.tolist(), len(self.beta)):
            np.subtract(hidden[number], means[number], out=self._store[place])
        self._loss_gradient: Array | None = np.vstack([self.loss_gradient(), gradients[numbers]])
        self.beta = np.vstack([self.beta, np.zeros_like(gradients[numbers])])
        self.shares = np.concatenate([self.shares, np.ones(len(numbers))])

    def keep(self, nodes: Array, beta: Array) -> None:
        """Drop all but these nodes, and give them the weights `beta[nodes]`."""
        for place, node in enumerate(nodes.tolist()):
            if place != node:
                self._store[place] = self._store[node]
        self.shares = self.shares[nodes]
        self.set(beta[nodes])

    def gradient(self) -> Array:
        """The objective's, as (nodes, outputs)."""
        return np.add(self.loss_gradient(), self.ridge_gradient(self.beta))

    def loss_gradient(self) -> Array:
        if self._loss_gradient is None:
            self._loss_gradient = self.team.product(self.hidden, self.row_gradients.T).astype(float)
        return self._loss_gradient

    def ridge_gradient(self, beta: Array) -> Array:
        return np.multiply((self.alpha * self.shares)[:, None], beta)

    def curvatures(self) -> Array:
        """Each row's, times its weight."""
        return np.multiply(self.weights, self.loss.curvature(self.mean, self.targets))

    def curvature_along(self, direction: Array, change: Array, row_factor: float = 1.0) -> float:
        """The objective's second derivative, were the rows `row_factor` times as many."""
        of_rows = self.loss.curvature_along(self.mean, self.targets, change) @ self.weights
        of_ridge = np.vdot(direction, self.ridge_gradient(direction))
        return float(row_factor * of_rows + of_ridge + 1e-30)

    def importance_sample(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """About `size` rows that matter most now, weights that undo that bias, and curvatures."""
        norms = np.sqrt(squared_norms(self.row_gradients.T))
        # Where a row is confidently wrong the loss is flat, and Newton's step would be huge.
        floor = np.minimum(0.05 * norms**2 / np.maximum(self.weights, 1e-12), self.weights)
        curvatures = np.maximum(self.curvatures(), floor)
        needs = curvatures / (curvatures.sum() + 1e-30) + norms / (norms.sum() + 1e-30)
        needs += 1e-9 * self.weights
        probabilities = needs * (size / needs.sum())
        for _ in range(2):
            is_sure = probabilities >= 1
            probabilities *= min(4, (size - is_sure.sum()) / (probabilities[~is_sure].sum() + 1e-9))
        rows = np.flatnonzero(rng.random(len(needs), np.float32) < probabilities)
        weights = np.maximum(1 / probabilities[rows], 1).astype(np.float32)
        return rows, weights, curvatures[rows] * weights + 1e-12

    def sampled_factor(self, rng: np.random.Generator) -> GramFactor:
        in_all, per_node = TUNING.factor_rows
        rows, _, curvatures = self.importance_sample(max(in_all, per_node * len(self.beta)), rng)
        return self._factor(rows, curvatures)

    def exact_factor(self) -> GramFactor:
        rows = np.flatnonzero(self.weights)
        return self._factor(rows, np.maximum(self.curvatures(), MIN_CURVATURE * self.weights)[rows])

    def improve(self, factor: GramFactor, max_steps: int, tolerance: float) -> bool:
        """Preconditioned conjugate gradients. Says whether they converged.

        Squared loss on an exact factor takes one step.
        """
        before, directions = self._objective(self.losses, self.beta), ConjugateDirections()
        for _ in range(max_steps):
            gradient = self.gradient()
            direction = -directions.next(gradient, factor.solve(gradient))
            if not directions.gain > 0.1 * tolerance * abs(before):
                return True
            after = self._line_search(direction, gradient, before)
            if before - after <= tolerance * abs(after):
                return True
            before = after
        return False

    def _factor(self, rows: Array, curvatures: Array) -> GramFactor:
        roots = np.sqrt(curvatures)
        return GramFactor(self.hidden, rows, roots, self.alpha, self.shares, self.team)

    def _line_search(self, direction: Array, gradient: Array, before: float) -> float:
        change = self.outputs(direction)
        length = -float(np.vdot(direction, gradient)) / self.curvature_along(direction, change)
        for _ in range(6):
            scores, beta = self.scores + length * change, self.beta + length * direction
            losses, mean = self.loss.evaluate(scores, self.targets)
            if (after := self._objective(losses, beta)) < before:
                self.beta = beta
                self._accept(scores, losses, mean)
                return after
            length /= 3
        return before

    def _accept(self, scores: Array, losses: Array, mean: Array) -> None:
        self.scores, self.losses, self.mean = scores, losses, mean
        self.row_gradients: Array = self.loss.gradient(mean, self.targets)
        self.row_gradients *= self.weights
        self._loss_gradient = None

    def _objective(self, losses: Array, beta: Array) -> float:
        return float(losses @ self.weights + np.vdot(beta, self.ridge_gradient(beta)) / 2)
