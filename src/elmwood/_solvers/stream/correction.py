"""Moving a readout that is not the ridge solution of its sums, by what new rows are worth.

The earlier rows stand in as a quadratic about the present readout, whose curvature is that of
their sums. Under squared loss this is recursive least squares. Under log loss it is an implicit
Newton step, in which one number stands for each earlier row's curvature.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Machine
from elmwood._data.blocks.rows import Block
from elmwood._solvers.conjugate import ConjugateDirections

type Solver = Callable[[Array], Array]
"""The intercept and β that the sums give for a right side in [1, h]."""
type Link = Callable[[Array], Array]
"""Probabilities from scores."""

# A correction undoes rows only to first order, so beyond this share the ridge takes over.
MOST_REMOVED = 0.01
_FEWEST_LATE = 10
_MOST_STEPS = 30
_TOLERANCE = 1e-4
_LENGTHS = np.append(1.5 ** -np.arange(47.0), 0)


@dataclass(frozen=True, eq=False)
class Correction:
    """`curvature` is the rows' mean under log loss, and None under squared loss.

    `alpha` is the ridge beside the sums, if that is not the usual one. `removed` is the share of
    the sums that has been taken out again, or is of the classes that `is_late` marks.
    With `caution`, the ridge stays above that many times
    the `misfit`: the new rows' squared errors over the weight of all rows.
    """

    curvature: float | None = None
    alpha: float | None = None
    removed: float = 0.0
    caution: float = 0.0
    misfit: float = 0.0
    is_late: Array | None = None

    def allowing_for(self, errors: Array, weights: Array, before: float) -> Correction:
        """A ridge for exact rows would let one with an error swing the weights wildly.

        The earlier rows weigh `before`. Raising the ridge costs them no precision, since it
        pulls towards the present readout.
        """
        total = self.misfit * before + weights @ np.square(errors).mean(axis=1)
        misfit = float(min(total / (before + weights.sum()), 1))
        least = self.caution * misfit
        return replace(
            self, misfit=misfit, alpha=2 * least if least > (self.alpha or 0) else self.alpha
        )

    def recoded(self, matrix: Array) -> Correction:
        """For more classes. Each row of `matrix` marks the place of an earlier one."""
        is_early = np.ones(len(matrix), bool) if self.is_late is None else ~self.is_late
        return replace(self, is_late=is_early @ matrix == 0)

    def counting(self, rows: Block, weight: float, count: float) -> Correction | None:
        """None once late classes have many rows, since only sums keep earlier rows out of them.

        The `count` earlier rows have this `weight`.
        """
        late = float(rows.weights() @ (rows.t @ self.is_late))
        share = self.removed + late / weight
        is_few = not late or share <= max(MOST_REMOVED, _FEWEST_LATE / count)
        return replace(self, removed=share) if is_few else None

    def adding(
        self, machine: Machine, block: Block, solve: Solver, link: Link, weight: float
    ) -> tuple[Machine, Correction]:
        """`block` has [1, h] as inputs. Its rows are among the sums, which have this `weight`."""
        scores = _scores(machine, block)
        if self.curvature is None:
            return _moved(machine, solve(block.x.T @ _weighted(block, block.t - scores))), self
        # With few rows, solving for each is less work than solving at each step.
        gains = solve(block.x.T) if len(block) < 8 * scores.shape[1] else None

        def step(residuals: Array) -> Array:
            return solve(block.x.T @ residuals) if gains is None else gains @ residuals

        scored, probabilities = Block(scores, block.t, block.weights()), link(scores)
        if len(block) == 1:
            leverage = float(np.vdot(block.x, gains))
            found = _working_residual(scored, probabilities, leverage, link, self.curvature)
        else:
            found = _working_residuals(scored, lambda r: block.x @ step(r), link, self.curvature)
        change = (curvature_of(probabilities) - self.curvature) * scored.w.sum() / weight
        return _moved(machine, step(found)), replace(self, curvature=float(self.curvature + change))

    def removing(self, machine: Machine, block: Block, solve: Solver, link: Link) -> Machine:
        """The inverse of `adding`, for rows that have left the sums."""
        scores = _scores(machine, block)
        errors = (link(scores) - block.t) / self.curvature if self.curvature else scores - block.t
        return _moved(machine, solve(block.x.T @ _weighted(block, errors)))


def curvature_of(probabilities: Array) -> float:
    """That of two classes is 2 p (1 - p). A floor keeps the steps finite."""
    return float(2 * (probabilities * (1 - probabilities)).mean() + 1e-4)


def _scores(machine: Machine, block: Block) -> Array:
    return np.asarray(block.x[:, 1:] @ machine.beta + machine.intercept)


def _weighted(block: Block, residuals: Array) -> Array:
    return residuals if block.w is None else block.w[:, None] * residuals


def _moved(machine: Machine, step: Array) -> Machine:
    step = step.astype(machine.beta.dtype)
    return Machine(machine.layer, machine.beta + step[1:], machine.intercept + step[0])


def _working_residual(
    scored: Block, probabilities: Array, leverage: float, link: Link, mean: float
) -> Array:
    """`_working_residuals` for one row: a search along its error, of all lengths at once."""
    errors, weight = scored.t - probabilities, float(scored.w[0])
    whole = errors * (weight / mean / max(1 - weight * leverage, 1e-9))
    left = scored.t - link(scored.x + _LENGTHS[:, None] * (leverage * whole))
    return np.asarray(
        whole * np.interp(0, (left - _LENGTHS[:, None] * errors) @ errors[0], _LENGTHS)
    )


def _working_residuals(
    scored: Block, response: Callable[[Array], Array], link: Link, mean: float
) -> Array:
    """The weighted residuals whose least-squares step minimises the log loss of `scored`.

    `response` gives the change of the scores for such residuals, and `mean` is the curvature.
    """
    weights = scored.weights()[:, None]

    def descent(residuals: Array, change: Array) -> Array:
        # The sums give these rows the mean curvature too, which `change` takes back.
        return np.asarray(
            weights * ((scored.t - link(scored.x + change)) / mean + change) - residuals
        )

    def slope(length: float) -> float:
        return float(np.vdot(descent(found + length * direction, change + length * along), along))

    found, change, direction = np.zeros((3, *scored.t.shape))
    directions, first = ConjugateDirections(), 0.0
    # The sums are the preconditioner.
    for _ in range(_MOST_STEPS):
        downhill = descent(found, change)
        along = directions.next(downhill, response(downhill))
        if not directions.gain > _TOLERANCE * (first := first or directions.gain):
            break
        direction = downhill + directions.momentum * direction
        far = next((far for far in 4.0 ** np.arange(16) if slope(far) < 0), None)
        if far is None or not slope(0) > 0:
            break
        length = scipy.optimize.brentq(slope, 0, far, rtol=1e-2)
        found, change = found + length * direction, change + length * along
    return np.asarray(found)
