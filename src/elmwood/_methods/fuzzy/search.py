"""Choosing how many rules each class gets."""

from collections.abc import Callable

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.progress import Progress
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.splits import hold_out
from elmwood._methods.fuzzy.loss import LOSSES, row_losses
from elmwood._methods.fuzzy.sample import taken
from elmwood._methods.fuzzy.training import RuleProblem, TrainingState, train

_MOST_A_CLASS = 32
_MOST_RULES = 512
_ROWS_A_RULE = 6
_ITERATIONS = 25
# Twice the rules are harder to read, so they must lower the loss by this share and this amount.
_LEAST_SHARE, _LEAST_GAIN = 0.025, 0.002

type Start = Callable[[Block, Array], TrainingState]
"""Makes untrained rules from some rows and each class's number of rules."""


def search_rules(
    problem: RuleProblem, sample: Block, start: Start, rng: np.random.Generator, progress: Progress
) -> TrainingState:
    """Double the rules of the classes that are in error, while held-out rows clearly gain."""
    split = hold_out(sample, 4, rng, has_classes=True)
    training, held_out = taken(sample, split.train), taken(sample, split.test)
    problem, sizes = problem.on(training), training.t.sum(axis=0).astype(int)
    counts = np.minimum(sizes, 1)
    most = np.clip(sizes // _ROWS_A_RULE, counts, _MOST_A_CLASS)
    if not len(held_out) or (most == counts).all():
        return start(sample, counts)

    def trained(counts: Array) -> TrainingState:
        progress("Rules tried", int(counts.sum()), int(most.sum()))
        return train(problem, start(training, counts), max_iter=_ITERATIONS)[0]

    best = latest = trained(counts)
    least, failures = row_losses(best.rules, held_out, problem.loss), 0
    # On noise, more rules can gain on fewer merely by being less sure.
    shares = np.average(training.t, axis=0, weights=training.weights())
    constant = np.broadcast_to(shares, held_out.t.shape).T
    guessing = LOSSES[problem.loss].value(constant.clip(1e-30), held_out.t.T)
    # A pattern such as a chequerboard gains nothing until there are enough rules for it.
    while failures < (4 if _knows_little(best, held_out) else 2):
        errors = _errors_by_class(latest, held_out)
        more = np.where(errors >= errors.mean() / 4, np.minimum(2 * counts, most), counts)
        is_solved = np.average(least, weights=held_out.weights()) < _LEAST_GAIN
        if is_solved or (more == counts).all() or more.sum() > _MOST_RULES:
            break
        latest, counts = trained(more), more
        losses = row_losses(latest.rules, held_out, problem.loss)
        failures += 1
        if all(is_clear_gain(each, losses, held_out.weights()) for each in (least, guessing)):
            best, least, failures = latest, losses, 0
    return best


def _errors_by_class(state: TrainingState, block: Block) -> Array:
    errors: Array = (state.rules(block.x) - block.t.T) ** 2 @ block.weights()
    return errors


def _knows_little(state: TrainingState, block: Block) -> bool:
    """Whether the rules remove less than a quarter of the error of guessing by class shares."""
    weights = block.weights()
    totals = weights @ block.t
    guessing = totals @ (1 - totals / weights.sum())
    return bool(_errors_by_class(state, block).sum() > 0.75 * guessing)


def is_clear_gain(before: Array, after: Array, weights: Array, errors: float = 1.0) -> bool:
    """Whether the mean loss falls by this many standard `errors`, and by enough to matter."""
    weights = weights / weights.sum()
    gain = weights @ (before - after)
    error = errors * np.linalg.norm(weights * (before - after - gain))
    return bool(gain > max(error, _LEAST_SHARE * (weights @ before), _LEAST_GAIN))
