"""Starting a stream: from what `fit` found, or from its own first rows."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.draw import draw_layer
from elmwood._basis.layer import Layer, Machine
from elmwood._calibration.probabilities import Calibration
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Moments
from elmwood._data.blocks.updates import merged, stiffened
from elmwood._data.encoding.boxes import span_of
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.extension import Known, constants_of
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.rows import encoded_rows
from elmwood._data.encoding.table import Table
from elmwood._data.encoding.targets import learn_values
from elmwood._data.encoding.weights import counted_rows
from elmwood._solvers.growth.pipeline import Plan, grow
from elmwood._solvers.interface import MachineFit
from elmwood._solvers.losses import SquaredLoss
from elmwood._solvers.ridge.ridge import moments_of, require_room
from elmwood._solvers.ridge.rounding import smallest_shift
from elmwood._solvers.stream.buffer import SETTLING_ROWS, Batch
from elmwood._solvers.stream.columns import integer_columns
from elmwood._solvers.stream.correction import Correction, curvature_of
from elmwood._solvers.stream.learner import Learner, whole_of
from elmwood._solvers.stream.nodes import (
    MOST_GROWN,
    STREAM_NODES,
    direct_connections,
    random_nodes,
    steps_in,
)
from elmwood._solvers.stream.replay import LATEST_ROWS, buffer_of, replay, with_batch
from elmwood._solvers.stream.settings import StreamSettings
from elmwood._solvers.stream.state import Predictor, Statistics
from elmwood._solvers.stream.warmup import GROWN_FROM, SKETCHED_BELOW, Warmup


def statistics_after(
    fit: MachineFit, rows: Rows, calibration: Calibration | None, rng: np.random.Generator
) -> Statistics:
    """A readout that is not the ridge solution of its sums goes on by correction."""
    if fit.kind == "solved":
        return Statistics(fit.sums)
    sums = HOST.put(fit.sums)
    if isinstance(sums, Block):
        sums = moments_of(Rows.of(sums), HOST.put(fit.machine.layer))
    least = smallest_shift(sums.gram, sums.rounding) if isinstance(sums, Moments) else 0.0
    if fit.kind == "smooth":
        # The trend's nodes are zero on the rows, and need a ridge of their own to hold them.
        sums = stiffened(sums, fit.n_trend, fit.trend_ridge) if fit.n_trend else sums
        alpha = max(fit.alpha, least)
        correction = Correction(alpha=alpha, caution=fit.mean_weight)
        return Statistics(sums, correction=correction, fixed_alpha=alpha)
    # Nodes that were chosen on the rows would mislead a later choice of ridge.
    alpha = max(fit.alpha / 2, least)
    statistics = Statistics(sums, correction=Correction(), fixed_alpha=alpha)
    if fit.are_logits:
        assert calibration
        curvature = curvature_of(replace(calibration, smoothing=0.0)(fit.held_out(rows.n_rows).x))
        statistics.correction = Correction(curvature, 2 * alpha / curvature)
        statistics.calibration_rows = rows.sample(min(400, 2**18 // rows.n_inputs + 20), rng)
    return statistics


def start(
    learner: Learner,
    table: Table,
    y: Array,
    weights: Array | None,
    targets: Any,
    warmup: Warmup | None = None,
) -> None:
    """Learn the scaling and draw the nodes from the rows so far, and solve.

    The first are made up if the `warmup` has a sketch, whose sums then stand for them.
    """
    settings, stream, rng = learner.settings, learner.stream, learner.settings.rng()
    sketch, before = warmup.sketch if warmup else None, learner.model if learner.is_fitted else None
    late, weights = (None, weights) if settings.encoder else _late_rows(settings, table, y, weights)
    counted = counted_rows(weights)
    encoder = settings.encoder or learn_encoder(
        table, settings.scaling, None, counted, keeps_constants=True
    )
    if before and before.encoder.n_late:
        encoder = replace(encoder, n_late=before.encoder.n_late)
    if not settings.has_classes:
        targets, own = learn_values(
            y if counted is None else y[counted], centred=settings.fit_intercept
        )
        targets = targets.bounded(own) if settings.clips_targets else targets
    unsolved = Machine(Layer(()), np.zeros(0), np.zeros(0))
    model = Predictor(encoder, targets, unsolved, 0.0, None, before.calibration if before else None)
    constants = {} if settings.encoder else constants_of(encoder, table, counted)
    learner.restore(model, Statistics(row_keys=np.zeros((0, 2)), constants=constants))
    learner.is_fitted, stream.warmup = True, None

    if not (rows := learner.rows(table, y, weights)):
        raise ValueError("Every row has a weight of zero. At least one must be above zero.")
    real: Rows | None = rows
    if sketch and weights is not None:
        real = learner.rows(table, y, weights * (np.arange(len(y)) >= len(sketch.y)))
    learner.use(replace(unsolved, layer=_first_layer(learner, rows, real, rng)))
    learner.note_rows(rows)
    if not rows.is_sparse:
        learner.model.span = span = span_of(rows)
        stream.integer_columns = integer_columns(rows, encoder, span) if learner.can_extend else ()

    parts = [learner.sums_of(real)] if real else []
    parts += [sketch.sums_on(encoder, learner.layer, targets, rng)] if sketch else []
    sums = functools.reduce(merged, parts)
    if (forgetting := settings.forgetting) < 1:
        sums = replace(sums, count=(1 - forgetting ** len(y)) / (1 - forgetting))
    learner.solve(sums, real)

    if late:
        learner.recode(targets if settings.has_classes else targets.widened(late.y))
        replay(learner, with_batch(learner, buffer_of(learner, len(y)), late))
    elif settings.encoder is None and len(y) < SETTLING_ROWS:
        weights = np.ones(len(y)) if weights is None else weights.copy()
        warmup = warmup or Warmup(KeptRows.of(table), y.copy(), weights, 0)
        stream.warmup = replace(warmup, n_used=len(y), n_novel=0)


def _late_rows(
    settings: StreamSettings, table: Table, y: Array, weights: Array | None
) -> tuple[Batch | None, Array | None]:
    """Those with what began too late to shape the last nodes, and the weights without them."""
    own = np.ones(len(y)) if weights is None else weights.copy()
    earlier = np.flatnonzero(own[:-LATEST_ROWS] > 1e-100)
    if len(y) < SETTLING_ROWS or table.is_sparse or len(earlier) < LATEST_ROWS:
        return None, weights
    encoder = learn_encoder(table, settings.scaling, None, earlier, keeps_constants=True)
    span = span_of(encoded_rows(table, encoder, backend=HOST, verbose=False).subset(earlier))
    known = Known(encoder, span, constants_of(encoder, table, earlier))
    last = np.arange(len(y) - LATEST_ROWS, len(y))
    kept = KeptRows.of(table, last)
    if not (is_late := np.logical_or(*known.novelty(kept.table())) & (own[last] > 0)).any():
        return None, weights
    ages = settings.forgetting ** np.arange(len(last))[::-1]
    batch = Batch(kept, y[last], own[last] / np.maximum(ages, 1e-300), ages)
    own[last[is_late]] = 0
    return batch[is_late], own


def _first_layer(
    learner: Learner, rows: Rows, real: Rows | None, rng: np.random.Generator
) -> Layer:
    """By default, nodes grown for what the `real` rows show, and random ones for later rows."""
    settings, encoder = learner.settings, learner.model.encoder
    size = settings.n_nodes or STREAM_NODES
    require_room(size, size, rows.n_outputs)
    if isinstance(settings.init, Layer):
        return settings.init
    if settings.n_nodes or settings.node or settings.init != "auto":
        node = settings.node or "tanh"
        return draw_layer(rows, size, node, settings.init, settings.weight_scale, rng)
    learner.statistics.is_cautious = True
    groups: tuple[Any, ...] = ()
    n_real = real.n_rows if real else 0
    if real and n_real >= GROWN_FROM and settings.grow:
        plan = Plan(
            task=learner.model.targets.task,
            loss=SquaredLoss(),
            effort=settings.effort,
            max_nodes=MOST_GROWN,
            weight_scale=settings.weight_scale,
        )
        groups = grown.machine.layer.groups if (grown := grow(real, plan, rng)) else ()
    if real is not rows and n_real < SETTLING_ROWS / 2:
        # Growth needs rows. Steps in single columns, and more nodes, make up for most of it.
        groups += steps_in(whole_of(rows).x[:, : len(encoder.numbers.columns)], MOST_GROWN, rng)
        size *= 1 + (rows.n_rows >= SKETCHED_BELOW)
    n_random = size - sum(group.size for group in groups)
    groups += random_nodes(rows, n_random, settings.weight_scale, rng)
    levels = [i for i, each in enumerate(encoder.features()) if each.kind == "level"]
    return Layer((*groups, direct_connections(np.array(levels))) if levels else groups)
