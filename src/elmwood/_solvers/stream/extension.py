"""A stream's nodes for what its first rows lacked: new levels, late columns and wider ranges.

Earlier rows are gone, so new nodes must be zero on them. Then their sums stay exact.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.gated import Clip, Gate, Gated, joined
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import Direct
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.updates import padded
from elmwood._data.encoding.boxes import NO_WIDTH, Box
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.extension import Known, places_of, stand_ins_of
from elmwood._solvers.growth.pipeline import Plan, grow
from elmwood._solvers.stream.buffer import FEWEST_BEYOND, Batch, ReplayBuffer
from elmwood._solvers.stream.learner import Learner
from elmwood._solvers.stream.nodes import MOST_GROWN, STREAM_NODES, direct_connections, random_nodes

# However few nodes were asked for, a stream may add as if it were this many.
_LEAST_ASKED = 16
_FEWEST_ADDED = 8
# Rows that have faded below this, beside the latest, have no say in new nodes.
_FADED = 1e-3
# Nodes must leave no more than this share of the held-out error.
_MOST_ERROR = 0.95
# A plain file fixes the nodes, however few rows they were drawn from.
_LEAST_RANDOM = 100


def room_in(layer: Layer, n_nodes: int | None, *, is_new: bool = False) -> int:
    """How many nodes, besides direct ones, may join a layer now: a share of those that are left.

    A timestamp drifts for ever, so wider ranges get only as many in all as were asked for.
    What `is_new` gets as many again.
    """
    left = STREAM_NODES if n_nodes is None else max(n_nodes, _LEAST_ASKED)
    for each in layer.groups:
        if type(each) is Gated and is_new == (each.gate.high - each.gate.low < NO_WIDTH).any():
            left -= each.size - each.groups[0].size
    return 0 if left < _FEWEST_ADDED else max(left // (2 if is_new else 4), _FEWEST_ADDED)


def learn_batch(learner: Learner, batch: Batch, fading: float = 1.0) -> None:
    weights = batch.weights * batch.ages
    rows = learner.rows(batch.rows.table(), batch.y, weights) if len(batch) else None
    learner.add(rows, float(batch.ages.sum()), fading)


def extend(
    learner: Learner, novel: Batch, buffer: ReplayBuffer, *, is_needed: bool = False
) -> None:
    """Add nodes for these rows, if they do better on held-out ones or it `is_needed`."""
    table, before, settings = novel.rows.table(), learner.known(), learner.settings
    known = before.extended(table, settings.scaling)
    x, span = known.encoder.encode(table, slice(0, len(novel)), "float64"), known.span
    distances = np.maximum(np.maximum(span.low - x, x - span.high), 0)
    counts = np.count_nonzero(distances, axis=0)
    is_number = np.arange(len(counts)) < len(known.encoder.numbers.columns)
    # Of rows that are drawn alike, 2 in n fall outside the range of the first n.
    by_chance = buffer.n_since * min(8 / buffer.n_before, 0.5)
    is_new = known.is_flat & (counts > 0)
    is_wider = is_number & (counts >= FEWEST_BEYOND + by_chance)
    is_gated = is_new | (is_wider & (room_in(learner.layer, settings.n_nodes) > 0))
    if not is_gated.any():
        return
    clip = _clip_of(before.encoder, known, is_gated)
    is_open = distances[:, is_gated].any(axis=1)
    is_open &= novel.ages >= _FADED * novel.ages[is_open].max()
    x, own = x[is_open], novel[is_open]
    own = replace(own, ages=np.maximum(own.ages, 1e-90))
    view = _view_of(x, is_number & is_gated)
    direct = direct_connections(np.flatnonzero(is_gated), 1)
    targets, expected = learner.model.targets.encode(own.y), _expected(learner, clip(x))
    residuals = Block(view(x), targets - expected, own.weights * own.ages)
    room = room_in(learner.layer, settings.n_nodes, is_new=bool(is_new.any()))
    groups, error, alpha = _nodes_for(learner, residuals, direct, room)
    if is_new.any() or is_needed or error < _MOST_ERROR * _error_without_nodes(learner, own):
        learner.allow_for_errors(replace(residuals, t=targets), expected)
        # A ridge that fit chose was for other rows, and scaling the nodes gives them their own.
        kept = learner.ridge().alpha if settings.alpha is None else None
        gate = _gate_of(distances, is_gated, span, (kept / alpha) ** 0.5 if kept else 1.0)
        if kept:
            # That ridge was chosen for what the direct ones leave, and they need none so strong.
            lift = max(alpha, 1) ** 0.5
            direct = replace(direct, weights=lift * direct.weights, biases=lift * direct.biases)
        more = Gated((direct, *groups), view, gate)
        take_up(learner, known, joined(HOST.put(learner.layer), clip, more))


def take_up(learner: Learner, known: Known, layer: Layer) -> None:
    """`layer` begins with the present nodes, and its others are zero on the rows so far."""
    model, statistics, size = learner.model, learner.statistics, learner.layer.size
    statistics.sums, statistics.tracker = padded(statistics.total(), size, layer.size - size), None
    beta = np.pad(model.machine.beta, ((0, layer.size - size), (0, 0)))
    learner.use(Machine(layer, beta, model.machine.intercept))
    model.encoder, model.span, statistics.constants = known.encoder, known.span, known.constants


def _expected(learner: Learner, x: Array) -> Array:
    """The encoded targets that the model expects."""
    scores: Array = HOST.put(learner.model.machine)(x)
    return learner.probabilities(scores) if learner.has_logits else scores


def _error_without_nodes(learner: Learner, novel: Batch) -> float:
    """On these rows, if the present nodes had to learn them."""
    model, statistics = learner.snapshot()
    x = model.encoder.encode(novel.rows.table(), slice(0, len(novel)), "float64")
    block = Block(x, model.targets.encode(novel.y), novel.weights * novel.ages)
    if learner.has_logits:
        expected = _expected(learner, x)
    else:
        learn_batch(learner, novel)
        expected = learner.held_out_scores(block)
        learner.restore(model, statistics)
    return _mean_square(block.t - expected, block.weights())


def _nodes_for(
    learner: Learner, block: Block, direct: Direct, room: int
) -> tuple[tuple[Any, ...], float, float]:
    """Nodes for what the `direct` ones leave of the targets, the error then left, and a ridge."""
    weights, lines = block.weights() / block.weights().mean(), Layer((direct,))(block.x)
    weighted, ridge, settings = lines.T * weights, np.eye(direct.size), learner.settings
    left = block.t - lines @ np.linalg.solve(weighted @ lines + ridge, weighted @ block.t)
    error, rng, alpha = _mean_square(left, weights), settings.rng(), 1.0
    if not (error and room):
        return (), error, alpha
    rows = Rows.of(Block(block.x, left * (left.shape[1] / error) ** 0.5, weights))
    plan = Plan(task="values", effort=settings.effort, max_nodes=min(MOST_GROWN, room // 2))
    grown = grow(rows, plan, rng) if settings.grow and len(block) >= 2 * FEWEST_BEYOND else None
    groups: tuple[Any, ...] = ()
    count = min(4 * len(block), _LEAST_RANDOM, learner.layer.size)
    if grown and (share := float(grown.report.errors[1:].min())) < _MOST_ERROR:
        groups, count = grown.machine.layer.groups, max(grown.machine.layer.size, count)
        error, alpha = share * error, grown.alpha
    count = min(count, room - sum(group.size for group in groups))
    return (*groups, *random_nodes(rows, count, settings.weight_scale, rng)), error, alpha


def _mean_square(errors: Array, weights: Array) -> float:
    return float(np.average(np.square(errors).sum(axis=1), None, weights))


def _gate_of(distances: Array, is_gated: Array, span: Box, height: float) -> Gate:
    """It is fully open for nearly all of these rows."""
    features = np.flatnonzero(is_gated)
    widths = [np.quantile(each[each > 0], 0.02) for each in distances.T[features]]
    rates = 1 / np.maximum(widths, 1e-6)
    return Gate(features, span.low[features], span.high[features], rates, height)


def _clip_of(old: Encoder, known: Known, is_gated: Array) -> Clip:
    """The earlier nodes see only what they knew: a new level passes for the commonest."""
    places, span = places_of(old, known.encoder), known.span
    low, high = np.where(is_gated, [span.low, span.high], [[-np.inf], [np.inf]])[:, places]
    added, onto = stand_ins_of(old, known.encoder)
    return Clip(places, added, onto, low, high, np.zeros(len(places)), np.ones(len(places)))


def _view_of(x: Array, is_moved: Array) -> Clip:
    """The new nodes see features that have moved away on the scale that they now have."""
    centre, scale = x.mean(axis=0) * is_moved, np.where(is_moved, x.std(axis=0), 1)
    each, far = np.arange(len(centre)), np.full(len(centre), np.inf)
    return Clip(each, each[:0], x[:0].copy(), -far, far, centre, np.where(scale > 1e-6, scale, 1))
