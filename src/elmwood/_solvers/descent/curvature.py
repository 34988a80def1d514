"""The curvature sources of Møller's SCG and of the paper that speeds it up."""

from collections import deque
from typing import NamedTuple

import numpy as np

from elmwood._solvers.descent.run import Point, Run, Vector

_SIGMA = 5e-5


class Curvature(NamedTuple):
    """Along a direction p: pᵀHp for the Hessian H, and the ‖p‖² that Møller's scale multiplies."""

    value: float
    squared_length: float


class Measured:
    """Møller's source: one more pass, for the gradient a short way along the direction.

    The other sources start from it, and the loop makes a new source whenever it starts afresh.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._last_step = np.inf

    def along(self, direction: Vector, beta: float) -> Curvature:
        """The curvature along `direction`, which is `beta` × the last one - `precondition(g)`."""
        here = self._run.point
        squared_length = direction.dot(direction)
        # In proportion to x, so that float32 resolves it; within the last step, so it is local.
        distance = min(_SIGMA * max(np.sqrt(here.x.dot(here.x)), 1.0), self._last_step)
        reach = distance / np.sqrt(squared_length)
        value = direction.dot(self._gradient_at(here.x + reach * direction) - here.gradient) / reach
        return Curvature(value if np.isfinite(value) else 0.0, squared_length)

    def precondition(self, gradient: Vector) -> Vector:
        return gradient

    def observe(self, here: Point, trial: Point, length: float, accepted: bool) -> bool:
        """Note a step of `length` × the direction. True if the direction is now out of date."""
        if accepted:
            step = trial.x - here.x
            self._last_step = np.sqrt(step.dot(step))
        return accepted

    def _gradient_at(self, x: Vector) -> Vector:
        return self._run.evaluate(x).gradient


class Parabola(Measured):
    """The paper's source: each parameter's gradient is a parabola in that parameter alone."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._points = deque([run.point], maxlen=3)

    def observe(self, here: Point, trial: Point, length: float, accepted: bool) -> bool:
        if accepted:
            self._points.append(trial)
        return super().observe(here, trial, length, accepted)

    def _gradient_at(self, x: Vector) -> Vector:
        if len(self._points) < 3:
            return super()._gradient_at(x)
        return parabola([p.x for p in self._points], [p.gradient for p in self._points], x)


def parabola(xs: list[Vector], gradients: list[Vector], x: Vector) -> Vector:
    """Per parameter, the value at `x` of the parabola through three points, oldest first.

    These are equations 9 to 15 in divided differences, which stay accurate for close points.
    A parameter with two distinct values gets a line, and one that never moved a constant.
    """
    (x0, x1, x2), (g0, g1, g2) = xs, gradients
    early, late = _quotient(g1 - g0, x1 - x0), _quotient(g2 - g1, x2 - x1)
    late = np.where(x2 == x1, early, late)
    early = np.where(x1 == x0, late, early)
    return g2 + (x - x2) * (late + (x - x1) * _quotient(late - early, x2 - x0))


def _quotient(rise: Vector, span: Vector) -> Vector:
    return np.asarray(np.divide(rise, span, out=np.zeros_like(rise), where=span != 0))
