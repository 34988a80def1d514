"""The default curvature source of speeded-up SCG: a model of the Hessian from recent steps."""

import numpy as np

from elmwood._solvers.descent.curvature import Curvature, Measured
from elmwood._solvers.descent.run import Point, Run, Vector

_MEMORY = 16
# How fast the per-parameter curvatures forget, and their floor as a share of their mean.
_DECAY, _FLOOR = 0.8, 0.01
# One step may lower the model's curvature to this share (Powell's damping), which keeps the
# model positive where the loss is concave or noisy.
_MIN_SHARE = 0.2
# A rejected step that met this many times the expected curvature says little about this place.
_MAX_SHARE = 100.0


class Secant(Measured):
    """Estimates curvature from a model B of the Hessian, and preconditions with the same model.

    B is a diagonal matrix, from the size of each parameter's recent gradient changes, with a BFGS
    update for each of the last steps s and its gradient change y. Only the first direction's
    curvature is measured.
    """

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        size = run.point.x.size
        # Rings of pairs, scaled so that sᵀy = 1. The views hold the rows in use so far.
        self._rings, self._triangle = np.empty((2, _MEMORY, size)), np.zeros((_MEMORY, _MEMORY))
        self._steps, self._changes = self._rings[:, :0]
        # The inverse of the matrix of sᵢᵀyⱼ for pair i no newer than pair j, in ring order.
        self._inverse = self._triangle[:0, :0]
        self._n_pairs = 0
        self._squared_changes = np.zeros(size)
        self._inverse_diagonal = np.ones(size)
        self._product = np.zeros(size)  # B times the direction

    def along(self, direction: Vector, beta: float) -> Curvature:
        if not self._n_pairs:
            measured = super().along(direction, beta)
            self._product = abs(measured.value) / measured.squared_length * direction
        else:
            # B maps the preconditioned gradient to the gradient, and the last step to its change.
            self._product = beta * self._product - self._run.point.gradient
        value = direction.dot(self._product)
        if value > 0:
            # Lengths are taken in the preconditioner's metric, so the scale has no unit.
            return Curvature(value, value)
        return Curvature(0.0, direction.dot(direction))

    def precondition(self, gradient: Vector) -> Vector:
        """B⁻¹ times the gradient: the two-loop recursion, with each loop as a matrix product."""
        first = self._inverse.dot(self._steps.dot(gradient))
        result: Vector = gradient - first.dot(self._changes)
        result *= self._inverse_diagonal
        result += (first - self._changes.dot(result)).dot(self._inverse).dot(self._steps)
        return result

    def observe(self, here: Point, trial: Point, length: float, accepted: bool) -> bool:
        step, change = trial.x - here.x, trial.gradient - here.gradient
        found, expected = step.dot(change), length * step.dot(self._product)
        if not accepted and not (trial.finite and expected < found < _MAX_SHARE * expected):
            return False
        if found < _MIN_SHARE * expected:
            share = (1 - _MIN_SHARE) * expected / (expected - found)
            change = share * change + (1 - share) * length * self._product
            found = _MIN_SHARE * expected
        if found > 0:
            self._product = change / length
            self._remember(step, change, found**-0.5)
        return True

    def _remember(self, step: Vector, change: Vector, factor: float) -> None:
        slot = self._n_pairs % _MEMORY
        self._n_pairs += 1
        if self._n_pairs <= _MEMORY:
            self._steps, self._changes = self._rings[:, : self._n_pairs]
            self._inverse = self._triangle[: self._n_pairs, : self._n_pairs]
        step = np.multiply(step, factor, out=self._steps[slot])
        change = np.multiply(change, factor, out=self._changes[slot])
        # The oldest pair's column holds only its diagonal entry, so clearing its row drops it.
        self._inverse[slot] = 0.0
        self._inverse[:, slot] = -self._inverse.dot(self._steps.dot(change))
        self._inverse[slot, slot] = 1.0

        squared, newest = self._squared_changes, change * change
        squared *= _DECAY
        squared += newest
        diagonal = np.sqrt(squared + _FLOOR * squared.sum() / squared.size)
        inverse = np.reciprocal(diagonal)
        # The geometric mean of the sizes at which the diagonal fits the newest pair, each way.
        inverse *= np.sqrt((step * step).dot(diagonal) / newest.dot(inverse))
        self._inverse_diagonal = inverse
