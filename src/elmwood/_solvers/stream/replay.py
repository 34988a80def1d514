"""Learning a stream's buffered rows again, each time that nodes are drawn from more of them."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.table import Table
from elmwood._solvers.stream.buffer import Batch, ReplayBuffer
from elmwood._solvers.stream.extension import extend, learn_batch, room_in, take_up
from elmwood._solvers.stream.learner import Learner
from elmwood._solvers.stream.state import Predictor, Statistics, known_to

LATEST_ROWS = 100
"""What begins within this many rows of the fixing of nodes waits for the next ones."""


def buffer_of(learner: Learner, n_before: float | None = None) -> ReplayBuffer:
    """The present one, or a new one."""
    if buffer := learner.stream.buffer:
        return buffer
    return ReplayBuffer(*learner.snapshot(), n_before or learner.statistics.total().count)


def with_batch(
    learner: Learner, buffer: ReplayBuffer, batch: Batch, x: Array | None = None
) -> ReplayBuffer:
    """`x` holds its present features, if the caller has them."""
    table, is_extended = batch.rows.table(), buffer.is_extended
    base = buffer.model, buffer.statistics
    is_new, is_beyond = _novelty(learner, *base, table, None if is_extended else x)
    is_unread = learner.known().novelty(table, x)[0] if is_extended and is_new.any() else is_new
    return buffer.adding(batch, (is_new, is_beyond, is_new | is_beyond, is_unread))


def replay(learner: Learner, buffer: ReplayBuffer, removed: Batch | None = None) -> None:
    """Learn the buffer's rows again, from its model without the `removed` ones."""
    known, layer, targets = learner.known(), learner.layer, learner.model.targets
    kept, stream = Batch.joined(buffer.batches), learner.stream
    learner.restore(buffer.model, buffer.statistics)
    learner.recode(
        targets if learner.settings.has_classes else buffer.model.targets.widened(kept.y)
    )
    if removed and (rows := learner.rows(removed.rows.table(), removed.y, removed.weights)):
        learner.remove(rows)
    is_novel = np.zeros(0, bool)
    if kept:
        is_novel = np.logical_or(*_novelty(learner, *learner.snapshot(), kept.rows.table()))
    learn_batch(learner, kept[~is_novel], kept.fading)
    novel, (model, statistics) = kept[is_novel], learner.snapshot()
    had_nodes, drawn = layer.size > learner.layer.size, buffer.drawn
    if len(novel) >= buffer.room:
        _fix_nodes(learner, novel, buffer)
        return
    if novel:
        if buffer.is_due:
            extend(learner, novel, buffer, is_needed=had_nodes)
            drawn = buffer.novel
        elif had_nodes:
            take_up(learner, learner.known().told_by(known.encoder, known.constants), layer)
        learn_batch(learner, novel)
    stream.buffer = replace(
        buffer,
        model=model,
        statistics=statistics,
        batches=(novel,),
        n_rows=len(novel),
        drawn=drawn,
        is_extended=learner.model.encoder is not model.encoder,
    )


def _novelty(
    learner: Learner, model: Predictor, statistics: Statistics, table: Table, x: Array | None = None
) -> tuple[Array, Array]:
    """Leaving the span is nothing novel once there is no room for nodes."""
    is_new, is_beyond = known_to(model, statistics).novelty(table, x)
    return is_new, is_beyond & (room_in(model.machine.layer, learner.settings.n_nodes) > 0)


def _fix_nodes(learner: Learner, novel: Batch, buffer: ReplayBuffer) -> None:
    """For the last time. What has only just begun opens the next buffer."""
    is_late = np.arange(len(novel)) >= len(novel) - LATEST_ROWS
    known = learner.known().including(novel[~is_late].rows.table(), learner.settings.scaling)
    is_late[is_late] = np.logical_or(*known.novelty(novel[is_late].rows.table()))
    extend(learner, novel[~is_late], buffer)
    learn_batch(learner, novel[~is_late])
    learner.stream.buffer = None
    if is_late.any():
        following = buffer_of(learner, buffer.n_before + buffer.n_since)
        replay(learner, with_batch(learner, following, novel[is_late]))
