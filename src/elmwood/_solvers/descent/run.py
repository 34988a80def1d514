"""What every solver shares: counted passes, the history, the stopping rules and the result."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
LossAndGradient = Callable[[Vector], tuple[float, Vector]]
Callback = Callable[[Vector, float], bool | None]

# One short step says little about convergence, so progress is judged over several.
_WINDOW = 5
# A change below this share of a value is lost in the rounding of a typical objective.
_RESOLUTION = 1e-10


class Status(IntEnum):
    """Why a run ended. The numbers are those of SciPy's CG method."""

    CONVERGED = 0
    MAX_ITER = 1
    STALLED = 2
    NOT_FINITE = 3
    CALLBACK = 99


class Point(NamedTuple):
    x: Vector
    loss: float
    gradient: Vector
    finite: bool


@dataclass(frozen=True)
class Result:
    """The best point found. `history` holds the loss after each iteration."""

    x: Vector
    loss: float
    gradient: Vector
    history: Vector
    n_passes: int
    status: Status
    message: str

    @property
    def n_iter(self) -> int:
        return len(self.history)

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED


def _largest(vector: Vector) -> float:
    return float(np.abs(vector).max(initial=0.0))


def _at_rest(before: Vector, after: Vector, tolerance: float) -> bool:
    return _largest(after - before) <= tolerance * max(_largest(after), 1.0)


class Run:
    """One minimisation. A solver calls `evaluate` and `record` until it is `finished`."""

    def __init__(
        self,
        objective: LossAndGradient,
        start: Vector,
        *,
        max_iter: int,
        ftol: float,
        gtol: float,
        callback: Callback | None,
    ) -> None:
        self._objective, self._callback = objective, callback
        self._max_iter, self._ftol, self._gtol = max_iter, ftol, gtol
        self._n_passes = 0
        self._steps_since_not_finite = math.inf
        self._history: list[float] = []
        self._end: tuple[Status, str] | None = None
        self.point = self.evaluate(np.array(start, dtype=np.float64))
        self._recent = deque([self.point], maxlen=_WINDOW + 1)
        self._first_gradient = _largest(self.point.gradient)
        if not self.point.finite:
            self._stop(Status.NOT_FINITE, "The loss or its gradient is not finite at the start.")
        self._check()

    @property
    def finished(self) -> bool:
        return self._end is not None

    def evaluate(self, x: Vector) -> Point:
        """Make one pass over the data."""
        self._n_passes += 1
        loss, gradient = self._objective(x)
        # A copy, since an objective may write every gradient into the same buffer.
        gradient = np.array(gradient, dtype=np.float64)
        finite = math.isfinite(loss) and math.isfinite(gradient.dot(gradient))
        if not finite:
            self._steps_since_not_finite = 0
        return Point(x, float(loss), gradient, finite)

    def record(self, point: Point, *, was_short: bool = False) -> None:
        """End an iteration at `point`, which is the present one if the step was rejected.

        A step that `was_short` of what the loss allowed says nothing about convergence.
        """
        if point is not self.point:
            self.point = point
            if not was_short:
                self._recent.append(point)
            self._steps_since_not_finite += 1
        self._history.append(point.loss)
        if self._callback is not None and self._callback(point.x, point.loss):
            self._stop(Status.CALLBACK, "The callback stopped the run.")
        self._check()

    def give_up(self, predicted_step: Vector | None = None) -> None:
        """End a run in which no step lowers the loss.

        That is convergence only if the step that the curvature predicted was too small to matter.
        """
        x, loss, gradient, _ = self.point
        if predicted_step is not None and not predicted_step.any():
            predicted_step = None  # the curvature overflowed
        negligible = predicted_step is not None and (
            -gradient.dot(predicted_step) / 2 <= max(self._ftol, _RESOLUTION) * abs(loss)
            or _largest(predicted_step) <= _RESOLUTION * _largest(x)
        )
        if negligible:
            self._stop(Status.CONVERGED, "The loss is as low as its rounding allows.")
        if self._gradient_is_small():
            self._settle(Status.CONVERGED, "The gradient is within the tolerance.")
        self._settle(Status.STALLED, "No step lowers the loss: it is noisy, or the gradient wrong.")

    def result(self) -> Result:
        assert self._end is not None
        x, loss, gradient, _ = self.point
        return Result(x, loss, gradient, np.array(self._history), self._n_passes, *self._end)

    def _check(self) -> None:
        earlier, point = self._recent[0], self.point
        if not point.gradient.any():
            self._stop(Status.CONVERGED, "The gradient is zero.")
        if len(self._recent) > _WINDOW:
            if earlier.loss - point.loss < _WINDOW * self._ftol * abs(point.loss):
                self._settle(Status.CONVERGED, "The fall in loss is within the tolerance.")
            # After a steep start the gradient looks small early, so x must also be at rest.
            if self._gradient_is_small() and _at_rest(earlier.x, point.x, self._gtol):
                self._settle(Status.CONVERGED, "The gradient is within the tolerance.")
        if len(self._history) >= self._max_iter:
            self._stop(Status.MAX_ITER, "The limit on iterations was reached.")

    def _gradient_is_small(self) -> bool:
        return self._gtol > 0 and _largest(self.point.gradient) <= self._gtol * self._first_gradient

    def _settle(self, status: Status, message: str) -> None:
        """Stop for lack of progress, which next to NaN or infinity is no sign of a minimum."""
        if self._steps_since_not_finite <= _WINDOW:
            status = Status.NOT_FINITE
            message = "The loss or its gradient is not finite just beyond the best point."
        self._stop(status, message)

    def _stop(self, status: Status, message: str) -> None:
        self._end = self._end or (status, message)
