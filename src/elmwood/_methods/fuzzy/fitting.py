"""A whole fit: the structure on a sample, training on all rows, and the ranges."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.log_scales import NO_LOG_SCALES
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._methods.fuzzy.hedges import revised_hedges
from elmwood._methods.fuzzy.pruning import without_idle_columns, without_memorised_rows
from elmwood._methods.fuzzy.ranges import covering, with_ranges
from elmwood._methods.fuzzy.rule_base import FuzzySystem, RuleBase
from elmwood._methods.fuzzy.sample import LEAST_OF_A_CLASS, sample_for
from elmwood._methods.fuzzy.scales import choose_log_scales
from elmwood._methods.fuzzy.shrinkage import shrunk_rules
from elmwood._methods.fuzzy.space import InputSpace, learn_space
from elmwood._methods.fuzzy.structure import FuzzySettings, StructureSearch
from elmwood._methods.fuzzy.tails import without_reversals
from elmwood._methods.fuzzy.training import RuleProblem, TrainingState, train
from elmwood._solvers.descent import Result

_FIRST_SAMPLE, _GROWTH, _MOST_SAMPLE_CELLS = 2**14, 4, 2**27


def fit_rules(
    rows: Rows, encoder: Encoder, settings: FuzzySettings, rng: np.random.Generator
) -> tuple[FuzzySystem, Result, Array]:
    """New rules, the solver's run on all rows, and a hedge for each of the table's columns."""
    sample = sample_for(rows, settings.counts, rng)
    logs = choose_log_scales(sample, encoder, rng) if settings.log_scales else NO_LOG_SCALES
    space = learn_space(sample, encoder.features(), logs)
    search, columns = StructureSearch(rows, sample, space, settings, rng), np.unique(space.columns)

    first_hedges = search.hedges()
    state = search.rules(first_hedges)
    hedges = revised_hedges(first_hedges, state, space.groups)
    if settings.max_columns is not None and settings.max_columns < len(columns):
        chosen = np.sort(np.argsort(-hedges, kind="stable")[: settings.max_columns])
        space = space[np.isin(space.groups, chosen)]
        search = replace(search, space=space)
        state = search.rules(first_hedges[chosen])
    power = search.shrinking_power(state.rules)

    if state.is_trained:
        kept, state = without_idle_columns(state, search.sample, space.groups)
        search = replace(search, space=space[kept])
    if settings.is_automatic:
        state = without_memorised_rows(state, search.sample, search.space.groups)
    space, state = search.pruned(state)
    del search

    if settings.wide:
        state = _pretrained(rows, space, state, settings, rng)
        space = with_ranges(space, rows)
    state, result = _trained(rows, space, state, settings)

    rules = state.rules
    if settings.is_automatic and settings.loss == "log":
        rules = _with_least_smoothing(rules, rows)
    if power != 1:
        rules = shrunk_rules(rules, power, sample)
    if settings.wide:
        space = without_reversals(space, rules, rows, sample)
    system = FuzzySystem(space, rules, state.anchor)
    return system, result, np.bincount(columns, hedges, encoder.n_columns)


def resume_rules(
    rows: Rows,
    system: FuzzySystem,
    settings: FuzzySettings,
    rng: np.random.Generator,
) -> tuple[FuzzySystem, Result]:
    """The same rules, trained further. Their ranges, if they have any, can only widen."""
    sample = sample_for(rows, settings.counts, rng)
    search = StructureSearch(rows, sample, system.space, settings, rng)
    space, state = search.pruned(TrainingState(system.rules, system.anchor))
    if (earlier := space.ranges) is not None:
        space = with_ranges(space, rows)
    state, result = _trained(rows, space, state, settings)
    if earlier is not None:
        space = covering(without_reversals(space, state.rules, rows, sample), earlier)
    return FuzzySystem(space, state.rules, state.anchor), result


def _pretrained(
    rows: Rows,
    space: InputSpace,
    state: TrainingState,
    settings: FuzzySettings,
    rng: np.random.Generator,
) -> TrainingState:
    """Early steps need only a rough gradient, so on a large table they are taken on samples."""
    size = _FIRST_SAMPLE
    most = min(rows.n_rows // 3, _MOST_SAMPLE_CELLS // (space.width + rows.n_outputs))
    if most < size:
        return state
    order = rows.shuffled(most, rng)
    while size <= len(order):
        sample = space.expanded(rows.subset(np.sort(order[:size])))
        # The rules of a class that the sample hardly has would be unlearnt.
        if sample.read().t.sum(axis=0).min() >= LEAST_OF_A_CLASS:
            problem = RuleProblem(sample, space.groups, settings.loss, settings.alpha)
            state, _ = train(problem, state, max_iter=settings.max_iter, tol=settings.tol)
        size *= _GROWTH
    return state


def _trained(
    rows: Rows, space: InputSpace, state: TrainingState, settings: FuzzySettings
) -> tuple[TrainingState, Result]:
    problem = RuleProblem(space.expanded(rows), space.groups, settings.loss, settings.alpha)
    solver, most, tol = settings.solver, settings.max_iter, settings.tol
    return train(problem, state, solver=solver, max_iter=most, tol=tol, progress=rows.progress)


def _with_least_smoothing(rules: RuleBase, rows: Rows) -> RuleBase:
    """Training takes the label smoothing away if no row errs, but few rows miss whole regions.

    As in the Krichevsky-Trofimov estimate, half a row's worth stays for each class.
    """
    least = rows.n_outputs / (rows.n_outputs + 2 * rows.n_rows)
    smoothing = max(rules.conclusions.label_smoothing, least)
    return replace(rules, conclusions=replace(rules.conclusions, label_smoothing=smoothing))
