"""Shortening rules, by dropping the conditions that the loss misses least."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._methods.fuzzy.sample import thinned
from elmwood._methods.fuzzy.space import FEWEST_ROWS, sum_by_group
from elmwood._methods.fuzzy.training import Draft, Problem, train

_JUDGING_CELLS, _JUDGING_ROWS = 2**24, 4096
# Columns are idle if together they move a log vote by less than this, as a deviation.
_IDLE_EFFECT = 0.1
_ITERATIONS, _PRICE = 12, 0.002


def without_idle_columns(draft: Draft, sample: Block, groups: Array) -> tuple[Array, Draft]:
    """Drop the columns that, all together, hardly move one rule's vote against another's.

    Also gives a mask of the features that stay.
    """
    rules, k, block = draft.rules, draft.rules.n_numbers, thinned(sample, _JUDGING_ROWS)
    shares, x = block.weights() / block.weights().sum(), block.x[:, :-1]
    means = shares @ x
    x = x - means
    coefficients = rules.matrices().coefficients[:, :-1]
    a = coefficients - coefficients.mean(axis=0)
    # The variance of a₁ z² + a₂ z over the rows, averaged over the rules.
    variances = (a * a).mean(axis=0) * (shares @ x**2)
    crossed = (a[:, :k] * a[:, k : 2 * k]).mean(axis=0) * (shares @ (x[:, :k] * x[:, k : 2 * k]))
    variances[:k] += 2 * crossed
    effects = np.bincount(np.concatenate([groups[:k], groups]), variances)
    order = np.argsort(effects, kind="stable")[:-1]
    idle = np.isin(groups, order[effects[order].cumsum() < _IDLE_EFFECT**2])
    # What the idle columns add to each rule on average moves into its weight.
    typical = coefficients - rules.hedged(~idle).matrices().coefficients[:, :-1]
    shifts = typical @ means - 0.5 * (rules.precisions * rules.centres**2) @ idle
    return ~idle, draft.changed(lambda rules: rules.on_features(~idle), shifts)


def prune(problem: Problem, sample: Block, draft: Draft, allowed: int, most: int) -> Draft:
    """From `allowed` conditions in a rule to `most`, a share at a time, training in between."""
    judges, price = _judges(sample, draft), _PRICE * len(sample) / len(draft.rules)
    while allowed > most:
        allowed = max(int(allowed * (0.7 if allowed < 32 else 0.5)), most)
        draft, _ = train(problem, draft, max_iter=_ITERATIONS, condition_price=price)
        draft = _shortened(draft, judges, problem.groups, np.full(len(draft.rules), allowed))
    return draft


def without_portraits(draft: Draft, sample: Block, groups: Array) -> Draft:
    """A rule that stands for a row or two would spell them out, so it keeps half of the columns."""
    rules, n_columns = draft.rules, len(set(groups))
    logs = rules.matrices().coefficients @ sample.x.T
    strongest = np.where(sample.t.T[rules.classes], logs, -np.inf).argmax(axis=0)
    is_portrait = np.bincount(strongest, minlength=len(rules)) < FEWEST_ROWS
    if not is_portrait.any() or n_columns <= 2:
        return draft
    allowed = np.where(is_portrait, (n_columns + 1) // 2, n_columns)
    return _shortened(draft, _judges(sample, draft), groups, allowed)


def _judges(sample: Block, draft: Draft) -> Block:
    affordable = _JUDGING_CELLS // max(draft.rules.centres.size, 1)
    return thinned(sample, min(max(affordable, 256), _JUDGING_ROWS))


def _shortened(draft: Draft, block: Block, groups: Array, allowed: Array) -> Draft:
    """Rule by rule, so that a condition is judged with the cuts before it in place."""
    rules, z, weights = draft.rules, block.x[:, draft.rules.n_numbers : -1], block.weights()
    logs = rules.matrices().coefficients @ block.x.T
    logs -= logs.max(axis=0)
    is_right = block.t.T[rules.classes]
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
    return draft.changed(
        lambda rules: replace(rules.hedged(kept), centres=rules.centres * kept), shifts
    )
