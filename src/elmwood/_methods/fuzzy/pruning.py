"""Shortening rules, by dropping the conditions that the loss misses least."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._methods.fuzzy.sample import thinned
from elmwood._methods.fuzzy.space import FEWEST_ROWS, sum_by_group
from elmwood._methods.fuzzy.training import RuleProblem, TrainingState, train

_MOST_CELLS, _MOST_ROWS = 2**24, 4096
# Columns are idle if together they move a log vote by less than this, as a deviation.
_IDLE_EFFECT = 0.1
_ITERATIONS, _PRICE = 12, 0.002


def without_idle_columns(
    state: TrainingState, sample: Block, groups: Array
) -> tuple[Array, TrainingState]:
    """Drop the columns that, all together, hardly move one rule's vote against another's.

    Also gives a mask of the features that stay.
    """
    rules, k, block = state.rules, state.rules.n_numbers, thinned(sample, _MOST_ROWS)
    shares, x = block.weights() / block.weights().sum(), block.x[:, :-1]
    means = shares @ x
    x = x - means
    coefficients = rules.coefficients[:, :-1]
    a = coefficients - coefficients.mean(axis=0)
    # The variance of a₁ z² + a₂ z over the rows, averaged over the rules.
    variances = (a * a).mean(axis=0) * (shares @ x**2)
    crossed = (a[:, :k] * a[:, k : 2 * k]).mean(axis=0) * (shares @ (x[:, :k] * x[:, k : 2 * k]))
    variances[:k] += 2 * crossed
    effects = np.bincount(np.concatenate([groups[:k], groups]), variances)
    order = np.argsort(effects, kind="stable")[:-1]
    idle = np.isin(groups, order[effects[order].cumsum() < _IDLE_EFFECT**2])
    # What the idle columns add to each rule on average moves into its weight.
    typical = coefficients - rules.hedged(~idle).coefficients[:, :-1]
    shifts = typical @ means - 0.5 * (rules.precisions * rules.centres**2) @ idle
    return ~idle, state.changed(lambda rules: rules.on_features(~idle), shifts)


def prune(
    problem: RuleProblem, sample: Block, state: TrainingState, allowed: int, most: int
) -> TrainingState:
    """From `allowed` conditions in a rule to `most`, a share at a time, training in between."""
    judged_on, price = _some_rows(sample, state), _PRICE * len(sample) / len(state.rules)
    while allowed > most:
        allowed = max(int(allowed * (0.7 if allowed < 32 else 0.5)), most)
        state, _ = train(problem, state, max_iter=_ITERATIONS, condition_price=price)
        state = _shortened(state, judged_on, problem.groups, np.full(len(state.rules), allowed))
    return state


def without_memorised_rows(state: TrainingState, sample: Block, groups: Array) -> TrainingState:
    """A rule that stands for a row or two would spell them out, so it keeps half of the columns."""
    rules, n_columns = state.rules, len(set(groups))
    logs = rules.log_firing(sample.x)
    strongest = np.where(sample.t.T[rules.conclusions.classes], logs, -np.inf).argmax(axis=0)
    is_lone = np.bincount(strongest, minlength=len(rules)) < FEWEST_ROWS
    if not is_lone.any() or n_columns <= 2:
        return state
    allowed = np.where(is_lone, (n_columns + 1) // 2, n_columns)
    return _shortened(state, _some_rows(sample, state), groups, allowed)


def _some_rows(sample: Block, state: TrainingState) -> Block:
    affordable = _MOST_CELLS // max(state.rules.centres.size, 1)
    return thinned(sample, min(max(affordable, 256), _MOST_ROWS))


def _shortened(state: TrainingState, block: Block, groups: Array, allowed: Array) -> TrainingState:
    """Rule by rule, so that a condition is judged with the cuts before it in place."""
    rules, z, weights = state.rules, block.x[:, state.rules.n_numbers : -1], block.weights()
    logs = rules.log_firing(block.x)
    logs -= logs.max(axis=0)
    is_right = block.t.T[rules.conclusions.classes]
    votes = np.exp(np.clip(logs, -40, 40))
    total, right = votes.sum(axis=0), (votes * is_right).sum(axis=0)
    kept, shifts = np.zeros(rules.precisions.shape, bool), np.zeros(len(rules))
    for i in range(len(rules)):
        used = np.flatnonzero(sum_by_group(rules.precisions[i], groups))
        terms = sum_by_group(rules.log_memberships(i, z), groups)[:, used]
        # A condition's typical value, where the rule is in contest, moves into its weight.
        contest = weights * (votes[i] / total) * (1.001 - votes[i] / total)
        typical = contest @ terms / contest.sum()
        without = np.exp(np.clip(logs[i][:, None] - (terms - typical), -40, 40))
        total, right = total - votes[i], right - votes[i] * is_right[i]
        total, right = np.maximum(total, 0), np.maximum(right, 0)
        shares = (right[:, None] + without * is_right[i][:, None]) / (total[:, None] + without)
        order = np.argsort(weights @ np.log(shares + 1e-3), kind="stable")
        dropped = order[allowed[i] :]
        kept[i], shifts[i] = np.isin(groups, used[order[: allowed[i]]]), typical[dropped].sum()
        vote = np.exp(np.clip(logs[i] + shifts[i] - terms[:, dropped].sum(axis=1), -40, 40))
        total, right = total + vote, right + vote * is_right[i]
    return state.changed(
        lambda rules: replace(rules.hedged(kept), centres=rules.centres * kept), shifts
    )
