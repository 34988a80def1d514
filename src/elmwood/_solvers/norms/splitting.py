"""A convex loss plus a weight times a convex penalty, with one Gram matrix for all outputs.

This is the alternating direction method of multipliers, in Douglas and Rachford's form. A sweep
shrinks copies of the errors and of β, each under its own norm, and then solves a ridge problem that
draws the readout towards both. It costs two products with H, where a Newton step costs a Gram
matrix for each output. But it takes more sweeps, and very many if H is nearly singular.
"""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.misfit import Rowwise
from elmwood._solvers.norms.norms import Convex, exchange_rate, is_squared
from elmwood._solvers.norms.pulled import Pulled

# The sweeps between two Gram matrices, which count as one step.
SWEEPS_A_STEP = 25
# After these sweeps all rows are tuned alike, which needs no new Gram matrix.
_EARLY_TUNINGS = (3, 6, 12)
_RELAXATION = 1.6
# The most that one tuning may change a stiffness, and that a row's may stray from the usual one.
_EARLY_CHANGE = 30.0
_CHANGE = 4.0
_DRIFT = 300.0
_BY_OUTPUT_FROM = 100
_MOST_FACTOR_CELLS = 2**25


@dataclass(frozen=True)
class Split:
    """`is_done` is for each output, or for all if they are tied."""

    point: Array
    n_sweeps: int
    is_done: Array


class _Copy:
    """The errors or β, held to the readout's by a stiffness of `rates` times each row's weight.

    The norm's slopes at `values`, for a weight of 1, are `rates` times `excess`.
    """

    def __init__(self, norm: Convex, factor: float, values: Array, rate: float) -> None:
        self.norm, self.factor, self.usual = norm, factor, rate
        self.values, self.excess = values, np.zeros_like(values)
        self.rates = np.full((len(values), 1), rate)
        self.marks = self.values, self.excess

    def follow(self, values: Array) -> None:
        state = _RELAXATION * values
        state += (1 - _RELAXATION) * self.values
        state += self.excess
        self.values = self.norm.proximal(state, self.factor / self.rates)
        self.excess = np.subtract(state, self.values, out=state)

    def tune(self, sweep: int, *, by_output: bool = False) -> bool:
        """The best stiffness is how far the slopes move for a move of the values."""
        pairs = zip((self.values, self.excess), self.marks, strict=True)
        moved, turned = (np.square(now - before) + 1e-300 for now, before in pairs)
        if sweep in _EARLY_TUNINGS:
            change = np.sqrt(turned.sum() / moved.sum()).clip(1 / _EARLY_CHANGE, _EARLY_CHANGE)
            change = 1 if 0.5 < change < 2 else change
            self.usual *= change
        else:
            ratios = turned / moved if by_output else (turned.sum(1) / moved.sum(1))[:, None]
            wanted = self.rates * (ratios**0.25).clip(1 / _CHANGE, _CHANGE)
            change = wanted.clip(self.usual / _DRIFT, self.usual * _DRIFT) / self.rates
        self.rates, self.excess = self.rates * change, self.excess / change
        self.marks = self.values, self.excess
        return bool(np.any(change != 1))


class _Sweeps:
    """`point` is the ridge solution, and `errors` are its own."""

    def __init__(self, misfit: Rowwise, penalty: Convex, weight: float, start: Array) -> None:
        assert isinstance(misfit.loss, Convex)
        self.misfit, self.point, self.errors = misfit, start, misfit.errors(start)
        rate = 2 * exchange_rate(misfit.loss, misfit.tamed(self.errors), misfit.weights)
        guess = 1e-3 * rate * misfit.weights.mean() * (misfit.design.squares or 1.0) / len(start)
        # A ridge's copy is never tuned: this is its curvature.
        on_beta = 2 * weight + 1e-300 if is_squared(penalty) else guess
        self.rows = _Copy(misfit.loss, 1.0, self.errors, rate)
        self.nodes = _Copy(penalty, weight, start[:-1], on_beta)
        self.pulled = Pulled(misfit, self.rows.rates, self.nodes.rates)

    def sweep(self, number: int) -> None:
        misfit, rows, nodes = self.misfit, self.rows, self.nodes
        rows.follow(self.errors)
        nodes.follow(self.point[:-1])
        if number in _EARLY_TUNINGS or not number % SWEEPS_A_STEP:
            self._tune(number)
        goal = np.vstack([nodes.values - nodes.excess, self.point[-1:]])
        self.point, scores = self.pulled.towards(misfit.targets + rows.values - rows.excess, goal)
        self.errors = scores - misfit.targets

    def _tune(self, number: int) -> None:
        penalty, (width, n_outputs) = self.nodes.norm, self.point.shape
        # A weight at zero wants a high stiffness, and its node's other weights a low one.
        by_output = (
            number >= _BY_OUTPUT_FROM
            and penalty.is_sparse
            and not penalty.ties_outputs
            and n_outputs * min(width, len(self.errors)) ** 2 <= _MOST_FACTOR_CELLS
        )
        has_changed = not is_squared(penalty) and self.nodes.tune(number, by_output=by_output)
        if self.rows.tune(number) or has_changed:
            self.pulled = Pulled(self.misfit, self.rows.rates, self.nodes.rates)


def split(
    misfit: Rowwise, penalty: Convex, weight: float, start: Array, tolerance: float, most: int
) -> Split:
    """It has converged once the objective has stood still for the last quarter of the sweeps."""
    is_tied = misfit.loss.ties_outputs or penalty.ties_outputs

    def total(*terms: Array) -> Array:
        return np.sum([term.sum(keepdims=True) if is_tied else term for term in terms], axis=0)

    def loss(errors: Array) -> Array:
        return misfit.loss.totals(errors, misfit.weights)

    now, history, least = _Sweeps(misfit, penalty, weight, start), [], total(misfit.negligible)
    for number in range(1, most + 1):
        try:
            now.sweep(number)
        except FloatingPointError:
            return Split(start, number, np.zeros(len(least), bool))
        # The penalty is continued in a straight line from the copy, where it is finite.
        beta, slopes = now.nodes.values, now.nodes.rates * now.nodes.excess
        costs, beyond = weight * penalty.totals(beta), slopes * (now.point[:-1] - beta)
        history.append(total(loss(now.errors), costs, beyond.sum(axis=0)))
        wavering = np.ptp(history[-3 - number // 4 :], axis=0) if number > 2 else np.inf
        if number == most or (wavering <= tolerance * history[-1] + least).all():
            found = np.vstack([beta, now.point[-1:]])
            apart = abs(total(loss(misfit.errors(found)), costs) - history[-1])
            enough = tolerance * total(loss(misfit.tamed(now.errors)), costs) + least
            if (is_done := np.maximum(wavering, apart) <= enough).all():
                break
    return Split(found, number, is_done)
