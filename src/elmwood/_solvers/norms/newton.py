"""Newton's method for a convex loss plus a weight times a convex penalty."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.misfit import Misfit
from elmwood._solvers.norms.norms import Convex

_LEAST_FALL = 1e-4
_BACKTRACK = 0.6
_MOST_BACKTRACKS = 60


@dataclass(frozen=True)
class Limits:
    """The relative error in the objective that is good enough, and the most steps of one solve."""

    tolerance: float
    most_steps: int


@dataclass(frozen=True)
class Outcome:
    point: Array
    n_steps: int
    has_converged: bool
    method: str = "Newton's method"


def minimise(
    misfit: Misfit, penalty: Convex, weight: float, start: Array, limits: Limits
) -> Outcome:
    """It has converged once the fall that a step promises and the cost of rounding are small."""
    point, loss, prior = start, misfit.near(start), penalty.near(start[:-1])
    terms = ((loss.term, 1.0), (prior, weight))

    def along(length: float) -> float:
        return sum(factor * term.at(length) for term, factor in terms)

    for step in range(1, limits.most_steps + 1):
        try:
            change = prior.direction(loss.quadratic(), weight)
        except FloatingPointError:
            break
        whole, slope = loss.aim(change)
        promise = -slope - weight * prior.aim(change)
        size, least = loss.size()
        enough = limits.tolerance * (size + weight * penalty.total(point[:-1])) + least
        gaps = [factor * term.gap() for term, factor in terms]
        if not np.isfinite(promise + enough):
            break
        if abs(promise) + sum(gaps) <= enough:
            # Only a whole step lands on exact zeros.
            return Outcome(point + whole * (along(1) <= along(0) + enough), step, True)
        if length := _length(along, promise, penalty.is_sparse):
            point = point + length * whole
            for term, _ in terms:
                term.move(length)
        blunt = [term for (term, _), gap in zip(terms, gaps, strict=True) if gap > enough / 4]
        if not length and not blunt:
            break
        if promise < sum(gaps) or not length:
            for term in blunt:
                term.sharpen()
    return Outcome(point, step, False)


def _length(along: Callable[[float], float], promise: float, is_sparse: bool) -> float:
    before, length = along(0), 1.0
    for _ in range(_MOST_BACKTRACKS):
        if (after := along(length)) < before - _LEAST_FALL * length * abs(promise):
            break
        length *= _BACKTRACK
    else:
        return 0.0
    # Far from its minimum, a high power falls by a fixed factor in each Newton step.
    is_short = length == 1 and before - after > 0.55 * promise and not is_sparse
    while is_short and (further := along(2 * length)) < after:
        length, after = 2 * length, further
    return length
