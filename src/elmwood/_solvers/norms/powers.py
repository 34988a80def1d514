"""loss^a + alpha penalty^b, as a search along the solutions of loss + weight × penalty.

Any rising function of the two is least on their trade-off curve, which the weight traces.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.newton import Outcome
from elmwood._solvers.norms.problem import Problem

_REACH = 600.0
_DECADE = math.log(10)
_MOST_JUMPS = 12
_SCANNED = np.arange(-5, 6) * _DECADE


def safe_log(value: float) -> float:
    return math.log(max(value, 1e-300))


def safe_exp(value: float) -> float:
    return math.exp(min(max(value, -_REACH), _REACH))


@dataclass(frozen=True)
class Powers:
    """The exponents of the totals. Sums are of logarithms, since high powers overflow."""

    loss: float
    penalty: float

    def log_rate(self, loss: float, penalty: float) -> float:
        """log(weight / alpha) where the two objectives have the same gradient."""
        return (
            math.log(self.penalty / self.loss)
            + (self.penalty - 1) * safe_log(penalty)
            - (self.loss - 1) * safe_log(loss)
        )

    def log_value(self, loss: float, penalty: float, log_alpha: float) -> float:
        second = log_alpha + self.penalty * math.log(penalty) if penalty else -np.inf
        return float(np.logaddexp(self.loss * safe_log(loss), second))


class Curve:
    def __init__(self, problem: Problem, powers: Powers, log_alpha: float, start: Array) -> None:
        self.problem, self.powers, self.log_alpha, self.start = problem, powers, log_alpha, start
        self.found: dict[float, Outcome] = {}

    def least(self, guess: float, is_convex: bool) -> Outcome:
        """`guess` is a log weight. An objective that is not convex may have several minima."""
        if not is_convex:
            scanned = [float(guess + shift) for shift in _SCANNED[::-1]]
            guess = min(scanned, key=lambda place: self._value(self._at(place).point))
        self._close_in(guess)
        places = sorted(self.found)
        best = min(places, key=lambda place: self._value(self.found[place].point))
        outcome = self.found[best]
        # Where the curve has straight pieces, the minimum lies between two of its corners.
        for other in sorted(places, key=lambda place: abs(place - best))[1:] if is_convex else ():
            if (self._excess(other) > 0) != (self._excess(best) > 0):
                outcome = replace(outcome, point=self._between(best, other))
                break
        points = (outcome.point, self.problem.misfit.origin())
        n_steps = sum(each.n_steps for each in self.found.values())
        return replace(outcome, point=min(points, key=self._value), n_steps=n_steps)

    def _close_in(self, place: float) -> None:
        jump = _DECADE
        for _ in range(_MOST_JUMPS):
            if abs(excess := self._excess(place)) < 1e-4:
                return
            further = place - math.copysign(jump, excess)
            if (self._excess(further) > 0) != (excess > 0):
                scipy.optimize.brentq(self._excess, place, further, xtol=1e-3, disp=False)
                return
            place, jump = further, 1.5 * jump

    def _between(self, first: float, second: float) -> Array:
        start = self.found[first].point
        change = self.found[second].point - start
        found = scipy.optimize.minimize_scalar(
            lambda share: self._value(start + share * change), bounds=(0, 1)
        )
        return min((start, start + found.x * change), key=self._value)

    def _at(self, place: float) -> Outcome:
        if place not in self.found:
            nearest = min(self.found, key=lambda other: abs(other - place), default=None)
            start = self.start if nearest is None else self.found[nearest].point
            self.found[place] = self.problem.solve(safe_exp(place), start)
        return self.found[place]

    def _excess(self, place: float) -> float:
        """Above zero where a lesser weight lowers the objective."""
        wanted = self.log_alpha + self.powers.log_rate(*self.problem.totals(self._at(place).point))
        return float(np.arcsinh(place - wanted))

    def _value(self, point: Array) -> float:
        return self.powers.log_value(*self.problem.totals(point), self.log_alpha)
