# mypy: disable-error-code="arg-type, assignment"
"""A whole fit: hedges, the rules' number and start, pruning, and training on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.log_scales import NO_LOG_SCALES
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._methods.fuzzy.clusters import clustered
from elmwood._methods.fuzzy.gaussians import Gaussians
from elmwood._methods.fuzzy.hedges import learn_hedges, revised_hedges, starting_powers
from elmwood._methods.fuzzy.pruning import prune, without_idle_columns, without_portraits
from elmwood._methods.fuzzy.sample import in_fixed_order, sample_of_every_class
from elmwood._methods.fuzzy.scales import choose_log_scales
from elmwood._methods.fuzzy.search import search_rules
from elmwood._methods.fuzzy.softening import held_out_power, softened
from elmwood._methods.fuzzy.space import Space, learn_space, sum_by_group
from elmwood._methods.fuzzy.training import Draft, Problem, train
from elmwood._solvers.descent import Result, Vector

_LEAST_SAMPLED, _FOLD_ITERATIONS = 64, 15
_FIRST_REHEARSED, _GROWTH, _REHEARSED_CELLS = 2**14, 4, 2**27


@dataclass(frozen=True)
class Settings:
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


@dataclass(frozen=True)
class Outline:
    """Rules that await their last training, and a hedge for each of the columns `ranked`.

    Once trained, they are to be softened by `power`, towards the classes' shares of `sample`.
    """

    space: Space
    draft: Draft
    ranked: Array
    hedges: Array
    power: float
    sample: Block
    least_doubt: float

    def softened(self, trained: Draft) -> Draft:
        rules = replace(trained.rules, doubt=max(trained.rules.doubt, self.least_doubt))
        if self.power != 1:
            rules = softened(rules, self.power, self.sample.weights() @ self.sample.t)
        return replace(trained, rules=rules)


def outline(rows: Rows, encoder: Encoder, settings: Settings, rng: np.random.Generator) -> Outline:
    """Choose the columns, the rules and their conditions, on a sample of the rows."""
    encoded = sample_for(rows, settings, rng)
    present = encoded.t.any(axis=0).astype(int)

    def posed(space: Space) -> tuple[Space, Block, Problem]:
        return space, *_posed(rows, encoded, space, settings)

    def hedges_on(space: Space, block: Block, problem: Problem) -> Array:
        simplest = clustered(block, space.n_numbers, present, rng, loss=settings.loss)
        return learn_hedges(problem, simplest)

    def started(space: Space, hedges: Array, block: Block, counts: Array) -> Draft:
        k, wide = space.n_numbers, settings.wide
        powers = starting_powers(hedges, counts)[space.groups] if wide and len(space) else 1.0
        # Powers of at most 1 would widen the rules too far, and a mean of 1 sharpen them.
        powers = powers / np.sqrt(np.mean(powers))
        rules = clustered(block, k, counts, rng, loss=settings.loss, wide=wide, hedges=powers)
        return Draft(rules, rules)

    def one_rule_a_class(space: Space, problem: Problem, block: Block) -> Gaussians:
        problem = problem.on(block)
        start = started(space, hedges_on(space, block, problem), block, present)
        return train(problem, start, max_iter=_FOLD_ITERATIONS)[0].rules

    def drafted(space: Space, sample: Block, problem: Problem, hedges: Array) -> Draft:
        start = partial(started, space, hedges)
        if settings.counts is None:
            return search_rules(problem, sample, start, rng, rows.progress)
        draft = start(sample, settings.counts * present)
        _refuse_missing_rules(draft, settings.counts * present, settings.labels)
        return draft

    logs = choose_log_scales(encoded, encoder, rng) if settings.log_scales else NO_LOG_SCALES
    space, sample, problem = posed(learn_space(encoded, encoder.features(), logs))
    ranked = np.unique(space.columns)
    first_hedges = hedges_on(space, sample, problem)
    draft = drafted(space, sample, problem, first_hedges)
    hedges = revised_hedges(first_hedges, draft, space.groups)
    if settings.max_columns is not None and settings.max_columns < len(ranked):
        chosen = np.sort(np.argsort(-hedges, kind="stable")[: settings.max_columns])
        space, sample, problem = posed(space[np.isin(space.groups, chosen)])
        draft = drafted(space, sample, problem, first_hedges[chosen])
    chooses, power = settings.wide and settings.counts is None, 1.0
    if chooses and len(draft.rules) == present.sum():
        power = held_out_power(
            sample, len(space), partial(one_rule_a_class, space, problem), settings.loss, rng
        )
    if draft.is_trained:
        kept, draft = without_idle_columns(draft, sample, space.groups)
        space = space[kept]
    if chooses:
        draft = without_portraits(draft, space.expanded_block(encoded), space.groups)
    space, draft = shortened(rows, space, draft, settings, lambda: encoded)
    if settings.wide:
        draft = _rehearsed(rows, space, draft, settings, rng)
    # Training takes the doubt away if no row errs, but few rows miss whole regions. As in the
    # Krichevsky-Trofimov estimate, half a row's worth stays for each class.
    unseen = rows.n_outputs / 2 * (chooses and settings.loss == "log")
    return Outline(space, draft, ranked, hedges, power, encoded, unseen / (unseen + rows.n_rows))


def shortened(
    rows: Rows, space: Space, draft: Draft, settings: Settings, encoded: Callable[[], Block]
) -> tuple[Space, Draft]:
    """The rules pruned to `max_conditions`, on a sample of the rows, and the space that is left."""
    longest = np.count_nonzero(sum_by_group(draft.rules.precisions, space.groups), axis=1).max()
    if settings.max_conditions is None or longest <= settings.max_conditions:
        return space, draft
    sample, problem = _posed(rows, encoded(), space, settings)
    draft = prune(problem, sample, draft, int(longest), settings.max_conditions)
    kept = draft.rules.precisions.any(axis=0)
    return space[kept], draft.changed(lambda rules: rules.on_features(kept), 0.0)


def sample_for(rows: Rows, settings: Settings, rng: np.random.Generator) -> Block:
    least = _LEAST_SAMPLED + (0 if settings.counts is None else 8 * settings.counts.max())
    return in_fixed_order(sample_of_every_class(rows, least, rng), rng)


def _posed(rows: Rows, encoded: Block, space: Space, settings: Settings) -> tuple[Block, Problem]:
    sample = space.expanded_block(encoded)
    return sample, Problem(rows, space.groups, settings.loss, settings.alpha).on(sample)


def _rehearsed(
    rows: Rows, space: Space, draft: Draft, settings: Settings, rng: np.random.Generator
) -> Draft:
    """Early steps need only a rough gradient, so on a large table they are taken on samples."""
    cells = space.width + rows.n_outputs
    most, size = min(rows.n_rows // 3, _REHEARSED_CELLS // cells), _FIRST_REHEARSED
    order: Array = rows.shuffled(most, rng) if most >= size else ()
    while size <= len(order):
        sample = space.expanded(rows.subset(np.sort(order[:size])))
        # The rules of a class that the sample hardly has would be unlearnt.
        if sample.read().t.sum(axis=0).min() >= _LEAST_SAMPLED:
            problem = Problem(sample, space.groups, settings.loss, settings.alpha)
            draft, _ = train(problem, draft, max_iter=settings.max_iter, tol=settings.tol)
        size *= _GROWTH
    return draft


def _refuse_missing_rules(draft: Draft, counts: Array, labels: Sequence[object]) -> None:
    found = np.bincount(draft.rules.classes, minlength=len(counts))
    for label, asked, distinct in zip(labels, counts, found, strict=True):
        if distinct < asked:
            raise ValueError(
                f"rules_per_class asks for {asked} rules for class {label!r}, but only {distinct} "
                "of its rows are distinct. Ask for fewer, give a dict from each class to its "
                "number of rules, or use 'auto'."
            )


def finish(rows: Rows, space: Space, draft: Draft, settings: Settings) -> tuple[Draft, Result]:
    """Train on all the rows."""
    problem = Problem(space.expanded(rows), space.groups, settings.loss, settings.alpha)
    solver, most, done = settings.solver, settings.max_iter, count(1)

    def report(_: Vector, loss: float) -> None:
        rows.progress("Iterations", next(done), most)

    draft, result = train(
        problem, draft, solver=solver, max_iter=most, tol=settings.tol, callback=report
    )
    if result.n_iter < most:
        rows.progress("Iterations", result.n_iter, result.n_iter)
    return draft, result
