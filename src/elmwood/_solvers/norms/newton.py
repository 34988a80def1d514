"""The proximal Newton method, for a convex loss that does not tie outputs and a convex penalty."""

from collections.abc import Callable

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.local import local_datafit, local_penalty
from elmwood._solvers.norms.problem import Minimum, PenalisedProblem

_ARMIJO = 1e-4
_BACKTRACK = 0.6
_MAX_BACKTRACKS = 60


def proximal_newton(problem: PenalisedProblem, start: Array) -> Minimum:
    """It has converged once Newton's decrement and the cost of smoothing are both small."""
    point, weight = start, problem.weight
    loss, penalty = (
        local_datafit(problem.datafit, start),
        local_penalty(problem.penalty, start[:-1]),
    )
    terms = ((loss.term, 1.0), (penalty, weight))

    def along(length: float) -> float:
        return sum(factor * term.at(length) for term, factor in terms)

    for n_iter in range(1, problem.max_iter + 1):
        try:
            step = loss.with_offset(penalty.direction(loss.quadratic(), weight))
        except FloatingPointError:
            break
        decrement = -loss.aim(step) - weight * penalty.aim(step[:-1])
        size, resolution = loss.scale()
        enough = problem.tol * (size + weight * problem.penalty.total(point[:-1])) + resolution
        gaps = [factor * term.gap() for term, factor in terms]
        if not np.isfinite(decrement + enough):
            break
        if abs(decrement) + sum(gaps) <= enough:
            # Only a whole step lands on exact zeros.
            point = point + step * (along(1) <= along(0) + enough)
            return Minimum(point, n_iter, has_converged=True)
        if length := _line_search(along, decrement, may_extend=not problem.penalty.is_sparse):
            point = point + length * step
            for term, _ in terms:
                term.move(length)
        too_smooth = [term for (term, _), gap in zip(terms, gaps, strict=True) if gap > enough / 4]
        if not length and not too_smooth:
            break
        if decrement < sum(gaps) or not length:
            for term in too_smooth:
                term.sharpen()
    return Minimum(point, n_iter, has_converged=False)


def _line_search(along: Callable[[float], float], decrement: float, *, may_extend: bool) -> float:
    before, length = along(0), 1.0
    for _ in range(_MAX_BACKTRACKS):
        if (after := along(length)) < before - _ARMIJO * length * abs(decrement):
            break
        length *= _BACKTRACK
    else:
        return 0.0
    # Far from its minimum, a high power falls by a fixed factor in each Newton step.
    is_short = may_extend and length == 1 and before - after > 0.55 * decrement
    while is_short and (further := along(2 * length)) < after:
        length, after = 2 * length, further
    return length
