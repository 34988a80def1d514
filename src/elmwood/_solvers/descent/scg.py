"""Møller's scaled conjugate gradient (SCG), for any source of curvature."""

import numpy as np

from elmwood._solvers.descent.curvature import Measured
from elmwood._solvers.descent.run import Run, Vector

# A NaN, an infinity or a huge loss counts as this ratio, which makes the step ten times shorter.
_WORST_RATIO = -8.0
# The ratio nears 2 if the loss is still falling in a straight line at the end of the step.
_SHORT_RATIO = 1.8
_MAX_REJECTIONS = 30
_EPSILON = np.finfo(np.float64).eps


def descend(run: Run, source: type[Measured]) -> None:
    """Iterate until `run` is finished."""
    while not run.finished:
        start = run.point
        predicted_step = _descend_until_stuck(run, source(run))
        # A poor estimate or direction can get stuck, so only a fresh start may end the run.
        if run.point is start and not run.finished:
            run.give_up(predicted_step)


def _descend_until_stuck(run: Run, source: Measured) -> Vector:
    """Start along the gradient. Return the first step tried, which rests on measured curvature."""
    direction = -run.point.gradient
    curvature, squared_length = source.along(direction, 0.0)
    scale = 0.0  # Møller's λ. Any other start would depend on the units of the loss.
    first_step = None
    n_steps = n_rejections = n_ties = 0

    while True:
        here = run.point
        slope = -direction.dot(here.gradient)
        if curvature + scale * squared_length <= 0:
            # Mirror a negative curvature. With none at all, try a step as long as x.
            flat = slope * np.sqrt(squared_length / max(here.x.dot(here.x), 1.0))
            scale = (-2 * curvature or flat) / squared_length
        scaled_curvature = curvature + scale * squared_length
        length = slope / scaled_curvature
        step: Vector = length * direction
        first_step = step if first_step is None else first_step
        predicted_fall = length * slope / 2
        if predicted_fall <= _EPSILON * abs(here.loss):
            return first_step

        trial = run.evaluate(here.x + step)
        ratio = (here.loss - trial.loss) / predicted_fall
        if not (trial.finite and ratio > _WORST_RATIO):
            ratio = _WORST_RATIO
        if ratio >= 0.75:
            scale /= 4
        elif ratio < 0.25:
            scale += scaled_curvature * (1 - ratio) / squared_length

        accepted = trial.finite and trial.loss < here.loss
        run.record(trial if accepted else here, was_short=ratio > _SHORT_RATIO)
        n_steps += accepted
        n_rejections = 0 if accepted else n_rejections + 1
        n_ties = n_ties + 1 if trial.loss == here.loss else 0
        if run.finished or n_ties == 2 or n_rejections == _MAX_REJECTIONS:
            return first_step

        if source.observe(here, trial, length, accepted):
            gradient = run.point.gradient
            preconditioned = source.precondition(gradient)
            beta = preconditioned.dot(trial.gradient - here.gradient) / slope
            direction = beta * direction - preconditioned
            if not accepted or n_steps % gradient.size == 0 or direction.dot(gradient) >= 0:
                beta, direction = 0.0, -preconditioned
            curvature, squared_length = source.along(direction, beta)
