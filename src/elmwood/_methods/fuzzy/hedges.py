"""Linguistic hedges: a power on each column's memberships, which says how much it matters."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._methods.fuzzy.gaussians import Gaussians
from elmwood._methods.fuzzy.loss import slopes
from elmwood._methods.fuzzy.space import sum_by_group
from elmwood._methods.fuzzy.training import Draft, Problem
from elmwood._solvers.descent import Vector, minimize

_PULL, _ITERATIONS = 15.0, 10
_TRUST = 0.5


def learn_hedges(problem: Problem, rules: Gaussians) -> Array:
    """A power for each group of features, the largest being 1. The memberships stay as they are.

    The powers are trained as logarithms, with a pull towards being equal.
    """
    groups, pull = problem.groups, _PULL * problem.row_share

    def objective(w: Vector) -> tuple[float, Vector]:
        hedged = rules.hedged(np.exp(w)[groups])
        data = slopes(hedged, problem.rows, problem.loss)
        gradient = sum_by_group((data.precisions * hedged.precisions).sum(axis=0), groups)
        return data.loss + 0.5 * pull * float(w @ w), gradient + pull * w

    start = np.zeros(problem.n_groups)
    w = minimize(objective, start, solver="sscg", max_iter=_ITERATIONS, tol=1e-3).x
    return np.exp(w - w.max(initial=-np.inf))


def starting_powers(hedges: Array, counts: Array) -> Array:
    """For `counts` rules in each class.

    One rule a class cannot see columns that matter only together, so several trust its hedges less.
    """
    return hedges if counts.max() == 1 else hedges**_TRUST


def revised_hedges(hedges: Array, draft: Draft, groups: Array) -> Array:
    """Where training has taken each column's starting power, if a class has several rules."""
    if not draft.is_trained or np.bincount(draft.rules.classes).max() == 1:
        return hedges
    now, before = (
        sum_by_group(each.precisions.sum(axis=0), groups) for each in (draft.rules, draft.anchor)
    )
    powers = hedges**_TRUST * now / before
    return powers / powers.max()
