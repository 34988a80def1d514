"""Structure identification, on a sample: the columns, the rules' number and their conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.fuzzy.clusters import clustered
from elmwood._methods.fuzzy.hedges import learn_hedges, starting_powers
from elmwood._methods.fuzzy.pruning import prune
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.search import search_rules
from elmwood._methods.fuzzy.shrinkage import held_out_power
from elmwood._methods.fuzzy.space import InputSpace, sum_by_group
from elmwood._methods.fuzzy.training import RuleProblem, TrainingState, train

_FOLD_ITERATIONS = 15


@dataclass(frozen=True, kw_only=True)
class FuzzySettings:
    """The estimator's parameters. `counts` has each class's rules, or is None to search."""

    labels: Sequence[object]
    counts: Array | None
    max_conditions: int | None
    max_columns: int | None
    log_scales: bool
    wide: bool
    loss: str
    alpha: float
    solver: str
    max_iter: int
    tol: float

    @property
    def is_automatic(self) -> bool:
        """Whoever names the rules' number or the paper's start gets no further safeguards."""
        return self.wide and self.counts is None


@dataclass(frozen=True)
class StructureSearch:
    """The choices that are made on the `encoded` sample of `rows`, as `space` reads it."""

    rows: Rows
    encoded: Block
    space: InputSpace
    settings: FuzzySettings
    rng: np.random.Generator

    @cached_property
    def sample(self) -> Block:
        return self.space.expanded_block(self.encoded)

    @cached_property
    def problem(self) -> RuleProblem:
        settings = self.settings
        whole = RuleProblem(self.rows, self.space.groups, settings.loss, settings.alpha)
        return whole.on(self.sample)

    @cached_property
    def one_each(self) -> Array:
        """One rule for each class that has rows."""
        return np.asarray(self.encoded.t.any(axis=0), dtype=int)

    def hedges(self, block: Block | None = None) -> Array:
        """For each column, from the sample or from an expanded `block` of it."""
        block, problem = (
            (self.sample, self.problem) if block is None else (block, self.problem.on(block))
        )
        n_numbers, loss = self.space.n_numbers, self.settings.loss
        return learn_hedges(
            problem, clustered(block, n_numbers, self.one_each, self.rng, loss=loss)
        )

    def rules(self, hedges: Array) -> TrainingState:
        """As many as were asked for, untrained, or as many as held-out rows bear out."""
        if self.settings.counts is None:
            start = partial(self._start, hedges)
            return search_rules(self.problem, self.sample, start, self.rng, self.rows.progress)
        counts = self.settings.counts * self.one_each
        state = self._start(hedges, self.sample, counts)
        _refuse_missing_rules(state.rules, counts, self.settings.labels)
        return state

    def shrinking_power(self, rules: RuleBase) -> float:
        """For `shrunk_rules`, which only an automatic fit with one rule a class needs."""
        if not self.settings.is_automatic or len(rules) > self.one_each.sum():
            return 1.0

        def fit(block: Block) -> RuleBase:
            start = self._start(self.hedges(block), block, self.one_each)
            return train(self.problem.on(block), start, max_iter=_FOLD_ITERATIONS)[0].rules

        return held_out_power(self.sample, len(self.space), fit, self.settings.loss, self.rng)

    def pruned(self, state: TrainingState) -> tuple[InputSpace, TrainingState]:
        """The rules with at most `max_conditions` each, and the space that they still use."""
        by_column = sum_by_group(state.rules.precisions, self.space.groups)
        longest, most = int(np.count_nonzero(by_column, axis=1).max()), self.settings.max_conditions
        if most is None or longest <= most:
            return self.space, state
        state = prune(self.problem, self.sample, state, longest, most)
        kept = np.asarray(state.rules.precisions.any(axis=0))
        return self.space[kept], state.changed(lambda rules: rules.on_features(kept), 0.0)

    def _start(self, hedges: Array, block: Block, counts: Array) -> TrainingState:
        space, loss, wide = self.space, self.settings.loss, self.settings.wide
        powers = starting_powers(hedges, counts)[space.groups] if wide and len(space) else 1.0
        # Powers of at most 1 would widen the rules too far, and a mean of 1 sharpen them.
        powers = powers / np.sqrt(np.mean(powers))
        rules = clustered(
            block, space.n_numbers, counts, self.rng, loss=loss, wide=wide, hedges=powers
        )
        return TrainingState(rules, rules)


def _refuse_missing_rules(rules: RuleBase, counts: Array, labels: Sequence[object]) -> None:
    found = rules.conclusions.members.sum(axis=1)
    for label, asked, distinct in zip(labels, counts, found, strict=True):
        if distinct < asked:
            raise ValueError(
                f"rules_per_class asks for {asked} rules for class {label!r}, but only {distinct} "
                "of its rows are distinct. Ask for fewer, give a dict from each class to its "
                "number of rules, or use 'auto'."
            )
