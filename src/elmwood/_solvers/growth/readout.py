# mypy: disable-error-code="no-any-return"
"""A linear readout on rows held in memory, to which nodes can be added."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.threads import Team
from elmwood._solvers.growth.basis import Basis
from elmwood._solvers.growth.guide import focus
from elmwood._solvers.growth.losses import Loss

_BASIS_ROWS = 3000
_BASIS_ROWS_PER_NODE = 6
_TOLERANCE = 5e-4


class Readout:
    """Minimises Σ weight · loss + alpha Σ share ‖β‖² / 2. Rows of zero weight only get scores.

    Arrays are (nodes or outputs, rows). The first node is the constant, which has no ridge.
    """

    def __init__(
        self, loss: Loss, targets: Array, weights: Array, most_nodes: int, team: Team
    ) -> None:
        self.loss, self.targets, self.weights, self.team = loss, targets, weights, team
        self.alpha, self.shares = 1.0, np.zeros(1)
        self._store = np.empty((most_nodes + 1, targets.shape[1]), np.float32)
        self._store[0] = 1
        self.set(loss.constant(targets @ weights / weights.sum(dtype=float))[None, :])

    @property
    def hidden(self) -> Array:
        return self._store[: len(self.beta)]

    def set(self, beta: Array) -> None:
        """Use these weights. If they are fewer than the nodes, the last nodes are dropped."""
        self.beta, self.shares = beta, self.shares[: len(beta)]
        self._accept(self.outputs(beta))

    def outputs(self, beta: Array) -> Array:
        return self.team.product(beta.T.astype(np.float32), self.hidden)

    def add(self, hidden: Array, means: Array, numbers: Array, pulls: Array, shares: Array) -> None:
        """Add the candidates with these numbers, less their means, at zero weight."""
        for place, number in enumerate(numbers.tolist(), len(self.beta)):
            np.subtract(hidden[number], means[number], out=self._store[place])
        self._pulls: Array | None = np.vstack([self._loss_pulls(), pulls[numbers]])
        self.beta, self.shares = np.vstack([self.beta, 0 * pulls[numbers]]), shares

    def keep(self, nodes: Array, beta: Array) -> None:
        for place, node in enumerate(nodes.tolist()):
            if place != node:
                self._store[place] = self._store[node]
        self.shares = self.shares[nodes]
        self.set(beta[nodes])

    def gradient(self) -> Array:
        """Downhill, as (nodes, outputs)."""
        return self._loss_pulls() - self.ridge_pull(self.beta)

    def ridge_pull(self, beta: Array) -> Array:
        return (self.alpha * self.shares)[:, None] * beta

    def focus(self, most: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """The rows that matter most now, the weights that undo that bias, and their curvatures."""
        sizes = np.sqrt(squared_norms(self.residuals.T))
        # Where a row is confidently wrong the loss is flat, and Newton's step would be wild.
        floor = np.minimum(0.05 * sizes**2 / np.maximum(self.weights, 1e-12), self.weights)
        curvatures = np.maximum(self.weights * self.loss.curvature(self.expected), floor)
        needs = curvatures / (curvatures.sum() + 1e-30) + sizes / (sizes.sum() + 1e-30)
        rows, boosts = focus(needs + 1e-9 * self.weights, most, rng)
        return rows, boosts, curvatures[rows] * boosts + 1e-12

    def basis(self, rng: np.random.Generator) -> Basis:
        most = max(_BASIS_ROWS, _BASIS_ROWS_PER_NODE * len(self.beta))
        rows, _, curvatures = self.focus(most, rng)
        return Basis(self.hidden, rows, np.sqrt(curvatures), self.alpha, self.shares, self.team)

    def improve(self, basis: Basis, most_steps: int) -> None:
        """Preconditioned conjugate gradients. Squared loss on an exact basis takes one step."""
        before, directions = self._objective(self.losses, self.beta), Directions(basis)
        for _ in range(most_steps):
            gradient = self.gradient()
            direction = directions.next(gradient)
            if not directions.promise > 0.1 * _TOLERANCE * before:
                return
            after = self._step(direction, gradient, before)
            if before - after <= _TOLERANCE * after:
                return
            before = after

    def bend(self, direction: Array, change: Array, boost: float = 1.0) -> float:
        """The objective's second derivative along a direction, were the rows `boost` times more."""
        of_rows = self.loss.bend(self.expected, change) @ self.weights
        return float(boost * of_rows + np.vdot(direction, self.ridge_pull(direction)) + 1e-30)

    def _step(self, direction: Array, gradient: Array, before: float) -> float:
        change = self.outputs(direction)
        length = float(np.vdot(direction, gradient)) / self.bend(direction, change)
        for _ in range(6):
            scores, beta = self.scores + length * change, self.beta + length * direction
            evaluated = self.loss.evaluate(scores, self.targets)
            if (after := self._objective(evaluated[0], beta)) < before:
                self.beta = beta
                self._accept(scores, evaluated)
                return after
            length /= 3
        return before

    def _accept(self, scores: Array, evaluated: tuple[Array, Array] | None = None) -> None:
        self.scores = scores
        self.losses, self.expected = evaluated or self.loss.evaluate(scores, self.targets)
        self.residuals = (self.targets - self.expected) * self.weights
        self._pulls = None

    def _loss_pulls(self) -> Array:
        if self._pulls is None:
            self._pulls = self.team.product(self.hidden, self.residuals.T).astype(float)
        return self._pulls

    def _objective(self, losses: Array, beta: Array) -> float:
        return float(losses @ self.weights + np.vdot(beta, self.ridge_pull(beta)) / 2)


class Directions:
    """Polak and Ribière's conjugate directions, preconditioned by a basis."""

    def __init__(self, basis: Basis) -> None:
        self.basis, self.promise = basis, 0.0
        self._last: tuple[Array, Array] | None = None

    def next(self, gradient: Array) -> Array:
        direction = newton = self.basis.solve(gradient)
        promise = float(np.vdot(newton, gradient))
        if self._last is not None and self.promise > 0:
            mix = (promise - np.vdot(newton, self._last[1])) / self.promise
            direction = newton + max(mix, 0) * self._last[0]
        self._last, self.promise = (direction, gradient), promise
        return direction
