# mypy: disable-error-code="no-any-return"
"""Choosing how many rules each class gets."""

from collections.abc import Callable

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.progress import Progress
from elmwood._data.blocks.rows import Block
from elmwood._methods.fuzzy.loss import LOSSES, row_losses
from elmwood._methods.fuzzy.sample import split, taken
from elmwood._methods.fuzzy.training import Draft, Problem, train

_MOST_A_CLASS = 32
_MOST_RULES = 512
_ROWS_A_RULE = 6
_ITERATIONS = 25
# Twice the rules are harder to read, so they must lower the loss by this share and this amount.
_LEAST_SHARE, _LEAST_GAIN = 0.025, 0.002

type Start = Callable[[Block, Array], Draft]
"""Makes untrained rules from some rows and each class's number of rules."""


def search_rules(
    problem: Problem, sample: Block, start: Start, rng: np.random.Generator, progress: Progress
) -> Draft:
    """Double the rules of the classes that are in error, while held-out rows clearly gain."""
    seen, unseen = (taken(sample, index) for index in split(sample, 4, rng))
    problem, sizes = problem.on(seen), seen.t.sum(axis=0).astype(int)
    counts = np.minimum(sizes, 1)
    most = np.clip(sizes // _ROWS_A_RULE, counts, _MOST_A_CLASS)
    if not len(unseen) or (most == counts).all():
        return start(sample, counts)

    def trained(counts: Array) -> Draft:
        progress("Rules tried", int(counts.sum()), int(most.sum()))
        return train(problem, start(seen, counts), max_iter=_ITERATIONS)[0]

    best = latest = trained(counts)
    least, failures = row_losses(best.rules, unseen, problem.loss), 0
    # On noise, more rules can gain on fewer merely by being less sure.
    shares = np.average(seen.t, axis=0, weights=seen.weights())
    guessing = LOSSES[problem.loss](shares[:, None].clip(1e-30), unseen.t.T)[0]
    # A pattern such as a chequerboard gains nothing until there are enough rules for it.
    while failures < (4 if _knows_little(best, unseen) else 2):
        errors = _errors_by_class(latest, unseen)
        more = np.where(errors >= errors.mean() / 4, np.minimum(2 * counts, most), counts)
        is_solved = np.average(least, weights=unseen.weights()) < _LEAST_GAIN
        if is_solved or (more == counts).all() or more.sum() > _MOST_RULES:
            break
        latest, counts = trained(more), more
        losses = row_losses(latest.rules, unseen, problem.loss)
        failures += 1
        if all(is_clear_gain(each, losses, unseen.weights()) for each in (least, guessing)):
            best, least, failures = latest, losses, 0
    return best


def _errors_by_class(draft: Draft, block: Block) -> Array:
    outputs = draft.rules.matrices().probabilities(block.x)
    return (outputs - block.t.T) ** 2 @ block.weights()


def _knows_little(draft: Draft, block: Block) -> bool:
    """Whether the rules remove less than a quarter of the error of guessing by class shares."""
    weights = block.weights()
    totals = weights @ block.t
    guessing = totals @ (1 - totals / weights.sum())
    return bool(_errors_by_class(draft, block).sum() > 0.75 * guessing)


def is_clear_gain(before: Array, after: Array, weights: Array, errors: float = 1.0) -> bool:
    """Whether the mean loss falls by this many standard `errors`, and by enough to matter."""
    weights = weights / weights.sum()
    gain = weights @ (before - after)
    error = errors * np.linalg.norm(weights * (before - after - gain))
    return bool(gain > max(error, _LEAST_SHARE * (weights @ before), _LEAST_GAIN))
