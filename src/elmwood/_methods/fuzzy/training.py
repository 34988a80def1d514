"""The rules as one vector for a solver, with the penalties that guard against overfitting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.progress import Progress, silent
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.fuzzy.loss import loss_and_gradient
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.space import sum_by_group
from elmwood._methods.training import minimize_with_progress
from elmwood._solvers.descent import Result, Vector

# A unit step multiplies a precision by exp(1.5), which acts about as much as moving a centre
# by its width. Solvers converge faster when all steps act alike.
_PRECISION_STEP = 1.5
_MOST_LOG_SHARPENING = 20.0
_RIDGE = 0.7
# A sparsity penalty is price × log(0.3 + an effect), rounded off where the effect nears 0.
_SMALL_EFFECT, _ROUNDING = 0.3, 0.003
# The squared error of an uncertain row is about this share of its log loss.
_LOSS_SCALE = {"log": 1.0, "squared": 0.2}


@dataclass(frozen=True)
class RuleProblem:
    """Expanded `rows`, each feature's column in `groups`, and the penalties' strength."""

    rows: Rows
    groups: Array
    loss: str
    alpha: float

    @cached_property
    def n_groups(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    @property
    def row_share(self) -> float:
        """What one row can add to the mean loss. Penalties are priors, and count in this unit."""
        return _LOSS_SCALE[self.loss] / self.rows.n_rows

    def on(self, block: Block) -> RuleProblem:
        backend = self.rows.backend
        return replace(self, rows=Rows.of(backend.put(block), backend))


@dataclass(frozen=True)
class RuleObjective:
    """The mean loss + alpha / n × (a ridge on w + a sparsity penalty for each column's effect).

    w is the step from the `anchor`: centres in its widths, and the rest in logarithms, which
    keeps widths and weights positive. A precision that is 0 in the anchor stays 0.
    Pruning adds a `condition_price`, for each column in each rule.
    """

    problem: RuleProblem
    anchor: RuleBase
    condition_price: float = 0.0

    @cached_property
    def _widths(self) -> Array:
        roots = np.sqrt(self.anchor.precisions)
        return np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0)

    @cached_property
    def _column_price(self) -> float:
        """More columns and rules give chance more to work with. Few rows cannot pay much."""
        choices = np.log1p(self.problem.n_groups) * len(self.anchor) ** 0.25
        return float(0.7 * choices * min(self.problem.rows.n_rows / 1000, 1) ** 0.5)

    def rules(self, w: Vector) -> RuleBase:
        anchor, size = self.anchor, self.anchor.centres.size
        moves, sharpening = w[: 2 * size].reshape(2, *anchor.centres.shape)
        rest = w[2 * size :]
        factors = np.exp(np.minimum(_PRECISION_STEP * sharpening, _MOST_LOG_SHARPENING))
        return replace(
            anchor,
            centres=anchor.centres + self._widths * moves,
            precisions=anchor.precisions * factors,
            log_weights=anchor.log_weights + rest[: len(anchor)],
            conclusions=anchor.conclusions.moved(rest[len(anchor) :]),
        )

    def vector(self, rules: RuleBase) -> Vector:
        anchor = self.anchor
        used = anchor.precisions > 0
        factors = np.divide(
            rules.precisions, anchor.precisions, out=np.ones(used.shape), where=used
        )
        parts = [
            (rules.centres - anchor.centres) * np.sqrt(anchor.precisions),
            np.log(factors) / _PRECISION_STEP,
            rules.log_weights - anchor.log_weights,
            anchor.conclusions.step_to(rules.conclusions),
        ]
        return np.concatenate(parts, axis=None)

    def __call__(self, w: Vector) -> tuple[float, Vector]:
        problem, rules = self.problem, self.rules(w)
        loss, data = loss_and_gradient(rules, problem.rows, problem.loss)
        penalty, by_centre, by_precision = self._sparsity(rules)
        parts = [
            (data.centres + by_centre) * self._widths,
            (data.precisions + by_precision) * rules.precisions * _PRECISION_STEP,
            data.log_weights,
            data.conclusions,
        ]
        ridge = _RIDGE * problem.alpha * problem.row_share
        gradient = np.concatenate(parts, axis=None) + ridge * w
        return loss + penalty + 0.5 * ridge * float(w @ w), gradient

    def _sparsity(self, rules: RuleBase) -> tuple[float, Array, Array]:
        """The sparsity penalty, and its derivatives by the centres and the precisions.

        The logarithm presses weak effects to nothing and hardly touches strong ones.
        """
        problem, precisions = self.problem, rules.precisions
        linear = precisions * rules.centres
        quadratic = precisions * (np.arange(len(problem.groups)) < rules.n_numbers)
        squares = sum_by_group(linear**2 + quadratic**2, problem.groups)
        price = self._column_price * problem.alpha * problem.row_share
        penalty, rate = _log_penalty(squares.sum(axis=0), price)
        if self.condition_price:
            more, more_rate = _log_penalty(squares, self.condition_price * problem.row_share)
            penalty, rate = penalty + more, rate + more_rate
        rate = rate[..., problem.groups]
        return penalty, rate * linear * precisions, rate * (linear * rules.centres + quadratic)


def _log_penalty(squares: Array, price: float) -> tuple[float, Array]:
    """price Σ log(1 + effect / small), and twice its derivatives by the squared effects."""
    effects = np.sqrt(squares + _ROUNDING)
    total = np.log((_SMALL_EFFECT + effects) / (_SMALL_EFFECT + _ROUNDING**0.5)).sum()
    return price * float(total), price / (effects * (_SMALL_EFFECT + effects))


@dataclass(frozen=True, eq=False)
class TrainingState:
    """Rules in training, and the start that the ridge draws them towards."""

    rules: RuleBase
    anchor: RuleBase

    @property
    def is_trained(self) -> bool:
        return self.rules is not self.anchor

    def changed(
        self, change: Callable[[RuleBase], RuleBase], shifts: Array | float
    ) -> TrainingState:
        """The rules and their anchor after a `change`, with `shifts` added to the log weights."""
        pair = change(self.rules), change(self.anchor)
        return TrainingState(
            *(replace(each, log_weights=each.log_weights + shifts) for each in pair)
        )


def train(
    problem: RuleProblem,
    state: TrainingState,
    *,
    max_iter: int,
    solver: str = "sscg",
    tol: float = 3e-4,
    condition_price: float = 0.0,
    progress: Progress = silent,
) -> tuple[TrainingState, Result]:
    objective = RuleObjective(problem, state.anchor, condition_price)
    start = objective.vector(state.rules)
    result = minimize_with_progress(
        objective, start, progress, solver=solver, max_iter=max_iter, tol=tol
    )
    return TrainingState(objective.rules(result.x), state.anchor), result
