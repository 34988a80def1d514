"""What a stream does with rows: learning them, forgetting them, and taking in another's."""

from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.updates import NOT_LEARNT, NOTHING_LEFT, merged
from elmwood._data.encoding.new_classes import batch_labels, batch_values, in_coding, joint_coding
from elmwood._data.encoding.queries import Queries
from elmwood._data.encoding.table import Table, as_table
from elmwood._data.encoding.targets import target_array
from elmwood._data.encoding.weights import checked_weights, class_factors
from elmwood._solvers.stream.buffer import Batch, ReplayBuffer, withdrawn
from elmwood._solvers.stream.columns import table_to_learn
from elmwood._solvers.stream.errors import carry_intervals, note_errors, note_left_out_errors
from elmwood._solvers.stream.learner import Learner, whole_of
from elmwood._solvers.stream.replay import buffer_of, replay, with_batch
from elmwood._solvers.stream.sameness import are_same
from elmwood._solvers.stream.start import start
from elmwood._solvers.stream.state import known_to
from elmwood._solvers.stream.warmup import Warmup


def learn(
    learner: Learner, X: Any, y: Any, sample_weight: Any, classes: Any, *, is_from_file: bool
) -> Batch | None:
    """Gives a copy of the rows, if `forget` could undo them by going back."""
    settings, stream = learner.settings, learner.stream
    if not learner.is_fitted:
        table = settings.encoder.table(X, settings.owner) if settings.encoder else as_table(X)
        targets, y, weights = _checked(learner, table, y, sample_weight, classes)
        start(learner, table, y, _aged(settings.forgetting, weights, len(y))[1], targets)
        return None
    encoder, given = learner.model.encoder, as_table(X)
    table = table_to_learn(learner, X, given, y, is_from_file=is_from_file)
    # New levels are learnt, but a column must not turn from names to codes.
    present = learner.model.encoder
    has_known_levels = not (present.categories and Queries(present, table).unknown)
    targets, y, weights = _checked(learner, table, y, sample_weight, classes)
    count, fading = len(y), settings.forgetting ** len(y)
    ages, aged = _aged(settings.forgetting, weights, count)

    # Keep the rows, which may be learnt again, and note what is novel in them.
    batch, buffer = _kept(learner, given, table, y, weights, ages), None
    undoable = batch if fading == 1 else None
    if batch is not None:
        buffer = None if stream.warmup else buffer_of(learner)
        table = batch.rows.table() if len(batch.y) == count else table
    learner.recode(targets)
    few = learner.few_rows(table, y, aged)
    x = few.x if few is not None and len(few.t) == count else None
    is_usual = has_known_levels and _is_usual(learner, buffer, batch, x)
    if stream.warmup:
        found = () if is_usual or batch is None else learner.known().novelty(table, x)
        n_novel = int(np.any(found, axis=0).sum()) if found else 0
        stream.warmup = stream.warmup.adding(given, y, aged, fading, n_novel)
        if stream.warmup.is_due:
            first, y, weights = stream.warmup.whole()
            start(learner, first.table(), y, weights, targets, stream.warmup)
            carry_intervals(learner, encoder)
            return undoable
    elif buffer and batch is not None:
        buffer = buffer.adding(batch) if is_usual else with_batch(learner, buffer, batch, x)
        stream.buffer = buffer

    mean_age = 1.0 if fading == 1 else (1 - fading) / (1 - settings.forgetting) / count
    if buffer and (buffer.is_full or (not is_usual and buffer.is_due)):
        replay(learner, buffer)
    elif few is not None:
        if not is_usual and learner.model.span:
            learner.model.span = learner.model.span.including(few.x)
        scores = learner.add_few(few, mean_age * len(few.t), fading)
        carry_intervals(learner, encoder)
        note_errors(learner, few, scores)
        return undoable
    else:
        rows = learner.rows(table, y, aged)
        learner.add(rows, mean_age * (rows.n_rows if rows else 0), fading)
    carry_intervals(learner, encoder)
    note_left_out_errors(learner, learner.rows(table, y, weights))
    return undoable


def is_batch(learner: Learner, batch: Batch, X: Any, y: Any, sample_weight: Any) -> bool:
    """Whether these are the very rows, targets and weights of a batch that was learnt."""
    table = learner.model.encoder.table(X, learner.settings.owner)
    _, y, weights = _checked(learner, table, y, sample_weight)
    given = _kept(learner, as_table(X), table, y, weights, np.ones(len(y)))
    return given is not None and len(given) > 0 and given.digest() == batch.digest()


def forget(learner: Learner, X: Any, y: Any, sample_weight: Any) -> None:
    encoder, stream = learner.model.encoder, learner.stream
    table = encoder.table(X, learner.settings.owner)
    targets, y, weights = _checked(learner, table, y, sample_weight)
    if any(category.means.size for category in encoder.categories):
        raise ValueError(
            "forget cannot undo a fit that coded categories by their target means. "
            "Start the model with partial_fit, which does not."
        )
    if targets.n_outputs != learner.model.targets.n_outputs:
        raise ValueError("y has a class that the model has never learnt.")
    if not (rows := learner.rows(table, y, weights)):
        return
    batch = _kept(learner, as_table(X), table, y, weights, np.ones(len(y)))
    if stream.warmup:
        _forget_in_warmup(learner, stream.warmup, rows)
    elif batch and stream.buffer:
        kept = Batch.joined(stream.buffer.batches)
        left, missing = withdrawn(_encoded(learner, kept), _encoded(learner, batch))
        buffer = replace(stream.buffer, batches=(replace(kept, weights=left)[left > 0],))
        replay(learner, buffer, replace(batch, weights=missing)[missing > 0])
    else:
        learner.remove(rows)
    carry_intervals(learner, encoder)
    stream.pending = ()


def merge(learner: Learner, other: Learner) -> None:
    model, statistics, stream = learner.model, learner.statistics, learner.stream
    if not are_same((model.encoder, learner.layer), (other.model.encoder, other.layer)):
        raise ValueError(
            "The models have different hidden layers or scalings. Fit one HiddenLayer, "
            "and give it to both as init."
        )
    targets = joint_coding(model.targets, other.model.targets)
    both = (in_coding(e.statistics.total(), e.model.targets, targets) for e in (learner, other))
    sums = merged(*both)
    if targets is not model.targets:
        model.targets, statistics.recent_scores = targets, None
    statistics.row_keys = statistics.correction = stream.warmup = stream.buffer = None
    learner.solve(sums)
    model.span = model.span and other.model.span and model.span.hull(other.model.span)
    carry_intervals(learner, model.encoder)
    stream.pending = ()


def _checked(
    learner: Learner, table: Table, y: Any, sample_weight: Any, classes: Any = None
) -> tuple[Any, Array, Array | None]:
    """The targets' coding with any new classes, checked targets, and weights."""
    settings, known = learner.settings, learner.model.targets if learner.is_fitted else None
    y = target_array(y, table.n_rows, settings.owner)
    weights = checked_weights(sample_weight, len(y))
    if not settings.has_classes:
        if classes is not None:
            raise ValueError("A regressor has no classes. Pass sample_weight by name.")
        values, y = batch_values(y, known, centred=settings.fit_intercept)
        return values.widened(y if weights is None else y[weights > 0]), y, weights
    labels, y = batch_labels(y, known, classes)
    if settings.class_weight is not None:
        factors = class_factors(settings.class_weight, labels)[labels.codes(y)]
        weights = factors if weights is None else factors * weights
    return labels, y, weights


def _aged(forgetting: float, weights: Array | None, count: int) -> tuple[Array, Array | None]:
    """How far each row of a batch has faded by its end, and the weights then."""
    if forgetting == 1 or count == 1:
        return np.ones(count), weights
    ages = forgetting ** np.arange(count - 1.0, -1, -1)
    return ages, ages if weights is None else ages * weights


def _kept(
    learner: Learner, given: Table, table: Table, y: Array, weights: Array | None, ages: Array
) -> Batch | None:
    """A copy of the rows that have some weight, unless they can bring no nodes."""
    if not learner.can_extend:
        return None
    rows, fading = learner.known().kept(table, given.names), learner.settings.forgetting ** len(y)
    if weights is None:
        return Batch(rows, y.copy(), ages if fading == 1 else np.ones(len(y)), ages, fading)
    batch = Batch(rows, y.copy(), weights.copy(), ages, fading)
    return batch if weights.all() else replace(batch[weights > 0], fading=fading)


def _is_usual(
    learner: Learner, buffer: ReplayBuffer | None, batch: Batch | None, x: Array | None
) -> bool:
    """Whether a quick test of its features `x` shows that no row of a batch is novel."""
    base = buffer or learner
    if batch is None or x is None or (buffer and buffer.is_extended):
        return False
    return known_to(base.model, base.statistics).holds(batch.rows, x)


def _encoded(learner: Learner, batch: Batch) -> Block:
    x = learner.model.encoder.encode(batch.rows.table(), slice(0, len(batch)), "float64")
    return Block(x, learner.model.targets.encode(batch.y), batch.weights)


def _forget_in_warmup(learner: Learner, warmup: Warmup, rows: Rows) -> None:
    """A young stream that has all its rows begins again without these."""
    if warmup.sketch:
        learner.remove(rows)
        learner.stream.warmup = warmup.sketched(learner.model, learner.statistics.total())
        return
    kept = Batch(warmup.rows, warmup.y, warmup.weights, warmup.weights)
    left, missing = withdrawn(_encoded(learner, kept), whole_of(rows))
    if missing.any():
        raise ValueError(NOT_LEARNT)
    if not left.any():
        raise ValueError(NOTHING_LEFT)
    kept = replace(kept, weights=left)[left > 0]
    start(learner, kept.rows.table(), kept.y, kept.weights, learner.model.targets)
