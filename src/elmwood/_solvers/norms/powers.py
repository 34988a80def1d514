"""loss^a + alpha penalty^b, as a search along the solutions of loss + weight × penalty.

Any rising function of the two is least on their trade-off curve, which the weight traces.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.optimize

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.objective import NormObjective, safe_exp, safe_log
from elmwood._solvers.norms.problem import Minimum, PenalisedProblem
from elmwood._solvers.norms.solve import solve

_DECADE = math.log(10)
_MAX_JUMPS = 12
_SCANNED = np.arange(5, -6, -1) * _DECADE


@dataclass
class TradeOffCurve:
    """A place on it is the logarithm of a weight. The problem's own weight is the first guess."""

    problem: PenalisedProblem
    objective: NormObjective
    log_alpha: float
    start: Array
    found: dict[float, Minimum] = field(default_factory=dict)

    def minimum(self) -> Minimum:
        guess, is_convex = safe_log(self.problem.weight), self.objective.is_convex
        # An objective that is not convex may have several minima.
        self._close_in(guess if is_convex else min((guess + _SCANNED).tolist(), key=self._value_at))
        places = sorted(self.found)
        best = min(places, key=self._value_at)
        point = self.found[best].point
        # Where the curve has straight pieces, the minimum lies between two of its corners.
        for other in sorted(places, key=lambda place: abs(place - best))[1:] if is_convex else ():
            if (self._excess(other) > 0) != (self._excess(best) > 0):
                point = self._between(point, self.found[other].point)
                break
        point = min(point, self.problem.datafit.origin(), key=self._value)
        n_iter = sum(each.n_iter for each in self.found.values())
        return replace(self.found[best], point=point, n_iter=n_iter)

    def _close_in(self, place: float) -> None:
        jump = _DECADE
        for _ in range(_MAX_JUMPS):
            if abs(excess := self._excess(place)) < 1e-4:
                return
            further = place - math.copysign(jump, excess)
            if (self._excess(further) > 0) != (excess > 0):
                scipy.optimize.brentq(self._excess, place, further, xtol=1e-3, disp=False)
                return
            place, jump = further, 1.5 * jump

    def _between(self, first: Array, second: Array) -> Array:
        change = second - first
        share = scipy.optimize.minimize_scalar(
            lambda share: self._value(first + share * change), bounds=(0, 1)
        ).x
        return min([first, np.asarray(first + share * change)], key=self._value)

    def _at(self, place: float) -> Array:
        if place not in self.found:
            nearest = min(self.found, key=lambda other: abs(other - place), default=None)
            start = self.start if nearest is None else self.found[nearest].point
            self.found[place] = solve(replace(self.problem, weight=safe_exp(place)), start)
        return self.found[place].point

    def _excess(self, place: float) -> float:
        """Above zero where a lesser weight lowers the objective."""
        wanted = self.log_alpha + self.objective.log_rate(*self.problem.totals(self._at(place)))
        return math.asinh(place - wanted)

    def _value_at(self, place: float) -> float:
        return self._value(self._at(place))

    def _value(self, point: Array) -> float:
        return self.objective.log_value(*self.problem.totals(point), self.log_alpha)
