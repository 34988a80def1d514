"""Linguistic hedges: a power on each column's memberships, which says how much it matters."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._methods.fuzzy.loss import loss_and_gradient
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.space import sum_by_group
from elmwood._methods.fuzzy.training import RuleProblem, TrainingState
from elmwood._solvers.descent import Vector, minimize

_RIDGE, _ITERATIONS = 15.0, 10
_TRUST = 0.5


def learn_hedges(problem: RuleProblem, rules: RuleBase) -> Array:
    """A power for each group of features, the largest being 1. The memberships stay as they are.

    The powers are trained as logarithms, with a ridge that draws them towards being equal.
    """
    groups, ridge = problem.groups, _RIDGE * problem.row_share

    def objective(w: Vector) -> tuple[float, Vector]:
        hedged = rules.hedged(np.exp(w)[groups])
        loss, data = loss_and_gradient(hedged, problem.rows, problem.loss)
        gradient = sum_by_group((data.precisions * hedged.precisions).sum(axis=0), groups)
        return loss + 0.5 * ridge * float(w @ w), gradient + ridge * w

    start = np.zeros(problem.n_groups)
    w = minimize(objective, start, solver="sscg", max_iter=_ITERATIONS, tol=1e-3).x
    return np.exp(w - w.max(initial=-np.inf))


def starting_powers(hedges: Array, counts: Array) -> Array:
    """For `counts` rules in each class.

    One rule a class cannot see columns that matter only together, so several trust its hedges less.
    """
    return hedges if counts.max() == 1 else hedges**_TRUST


def revised_hedges(hedges: Array, state: TrainingState, groups: Array) -> Array:
    """Where training has taken each column's starting power, if a class has several rules."""
    if not state.is_trained or np.bincount(state.rules.conclusions.classes).max() == 1:
        return hedges
    now, before = (
        sum_by_group(each.precisions.sum(axis=0), groups) for each in (state.rules, state.anchor)
    )
    powers = hedges**_TRUST * now / before
    return powers / powers.max()
