# mypy: disable-error-code="arg-type, assignment"
"""A stream's nodes for what its first rows lacked: new levels, late columns and wider ranges.

Earlier rows are gone, so new nodes must be zero on them. Then their sums stay exact. The rows
that need such nodes are kept, and learnt again each time the nodes are drawn from more of them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array, Backend
from elmwood._basis.draw import draw_layer
from elmwood._basis.gated import Clip, Gate, Gated, joined
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import Link
from elmwood._basis.steps import STEP, Steps
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Moments
from elmwood._data.blocks.updates import padded
from elmwood._data.encoding.boxes import NO_WIDTH, Box
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.extension import Constants, Known, constants_of, places_of, stand_ins_of
from elmwood._data.encoding.numbers import LARGEST_FEATURE
from elmwood._data.encoding.table import Table, as_table
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._data.sources.training import source_of
from elmwood._estimators.hidden_layer import WithNodes
from elmwood._estimators.running import RunningELM
from elmwood._solvers.growth.policy import Plan, grow
from elmwood._solvers.stream.window import FEWEST_BEYOND, Batch, Window

STREAM_NODES = 400
MOST_GROWN = 150
LATEST_ROWS = 100
"""What begins within this many rows of the fixing of nodes waits for the next ones."""
_MIXTURE = {"tanh": 2, "relu": 1, "gaussian": 1}
# However few nodes were asked for, a stream may add as if it were this many.
_LEAST_ASKED = 16
_FEWEST_ADDED = 8
# Rows that have faded below this, beside the latest, have no say in new nodes.
_FADED = 1e-3
# Nodes must leave no more than this share of the held-out error.
_MOST_ERROR = 0.95
# A plain file fixes the nodes, however few rows they were drawn from.
_LEAST_RANDOM = 100
# A link is the only node for its level, so it gets a weaker ridge than the others.
_LINK_WEIGHT = 3.0
_FEWEST_IN_A_LEVEL = 3
_MOST_STEPS, _STEP_HEIGHT = 16, 2.0


class ExtendingELM(RunningELM):
    _resumable = (*RunningELM._resumable, "window_", "constants_")
    # Attributes that follow the stream itself, and are not taken back with a window's base.
    _not_replayed: tuple[str, ...] = ("window_", "undo_")

    window_: Window | None
    constants_: Constants

    def _training_rows(self, X: Any, y: Any, sample_weight: Any, **settings: Any) -> Rows:
        rows = super()._training_rows(X, y, sample_weight, **settings)
        encoder = self.encoder_
        is_watched = self._has_own_nodes() and source_of(X) is None
        if is_watched and len(np.unique(encoder.owners())) < encoder.n_columns:
            table = as_table(X)
            counted = counted_rows(checked_weights(sample_weight, table.n_rows))
            self.constants_ = constants_of(encoder, table, counted)
        return rows

    def _has_own_nodes(self) -> bool:
        """Inherited nodes stay as they are, and wide sparse rows have no span."""
        return not isinstance(self.init, WithNodes) and not self.encoder_.numbers.stays_sparse

    def _state(self, *left_out: str) -> dict[str, Any]:
        fitted = (name for name in vars(self) if name.endswith("_") and name not in left_out)
        return {name: vars(self)[name] for name in fitted}

    def _restore(self, state: dict[str, Any], *left_alone: str) -> None:
        for name in self._state(*left_alone):
            delattr(self, name)
        self.__dict__.update({name: state[name] for name in state if name.endswith("_")})

    def _known(self, state: dict[str, Any] | None = None) -> Known:
        state = state or self.__dict__
        return Known(state["encoder_"], state["span_"], state.get("constants_", {}))

    def _room(self, layer: Layer, *, is_new: bool = False) -> int:
        """How many nodes, besides links, may join a layer now: a share of those that are left.

        A timestamp drifts for ever, so wider ranges get only as many in all as were asked for.
        What `is_new` gets as many again.
        """
        left = STREAM_NODES if self.n_nodes == "auto" else max(int(self.n_nodes), _LEAST_ASKED)
        for each in layer.groups:
            if type(each) is Gated and is_new == (each.gate.high - each.gate.low < NO_WIDTH).any():
                left -= each.size - each.groups[0].size
        return 0 if left < _FEWEST_ADDED else max(left // (2 if is_new else 4), _FEWEST_ADDED)

    def _novelty(self, state: dict[str, Any], table: Table, x: Array = None) -> tuple[Array, Array]:
        """Leaving the span is nothing novel once there is no room for nodes."""
        is_new, is_beyond = self._known(state).novelty(table, x)
        return is_new, is_beyond & (self._room(state["machine_"].layer) > 0)

    def _window(self, n_before: float | None = None) -> Window:
        """The present one, or a new one."""
        if window := getattr(self, "window_", None):
            return window  # type: ignore[no-any-return]
        return Window(self._state(*self._not_replayed), n_before or self._sums().count)

    def _with_batch(self, window: Window, batch: Batch, x: Array | None = None) -> Window:
        """`x` holds its present features, if the caller has them."""
        table, is_extended = batch.rows.table(), self.encoder_ is not window.base["encoder_"]
        is_new, is_beyond = self._novelty(window.base, table, None if is_extended else x)
        is_unread = self._known().novelty(table, x)[0] if is_extended and is_new.any() else is_new
        return window.adding(batch, (is_new, is_beyond, is_new | is_beyond, is_unread))

    def _learn_batch(self, batch: Batch, fading: float = 1.0) -> None:
        rows = None
        if len(batch):
            rows = self._stream_rows(batch.rows.table(), batch.y, batch.weights * batch.ages)
        self._continue(rows, float(batch.ages.sum()), fading)

    def _replay(self, window: Window, removed: Batch | None = None) -> None:
        """Learn the window's rows again, from its base without the `removed` ones."""
        self._check_parameters()
        known, layer, coding = self._known(), self.layer_, self.targets_
        kept = Batch.joined(window.batches)
        self._restore(window.base, *self._not_replayed)
        is_values = hasattr(coding, "widened")
        self._recode(self.targets_.widened(kept.y) if is_values else coding)
        if removed and (
            rows := self._stream_rows(removed.rows.table(), removed.y, removed.weights)
        ):
            self._remove(rows)
        is_novel = (
            np.logical_or(*self._novelty(self.__dict__, kept.rows.table()))
            if kept
            else kept.ages > 0
        )
        self._learn_batch(kept[~is_novel], kept.fading)
        novel, base = kept[is_novel], self._state(*self._not_replayed)
        self.window_ = replace(window, base=base, batches=(novel,), n_rows=len(novel))
        had_nodes = layer.size > self.layer_.size
        if len(novel) >= window.room:
            self._fix_nodes(novel, window)
        elif window.is_due and novel:
            self._extend(novel, window, is_needed=had_nodes)
            self._learn_batch(novel)
            self.window_ = replace(self.window_, drawn=window.novel)
        elif novel:
            if had_nodes:
                self._take_up(self._known().told_by(known.encoder, known.constants), layer)
            self._learn_batch(novel)

    def _fix_nodes(self, novel: Batch, window: Window) -> None:
        """For the last time. What has only just begun opens the next window."""
        is_late = np.arange(len(novel)) >= len(novel) - LATEST_ROWS
        known = self._known().including(novel[~is_late].rows.table(), self.scaling)
        is_late[is_late] = np.logical_or(*known.novelty(novel[is_late].rows.table()))
        self._extend(novel[~is_late], window)
        self._learn_batch(novel[~is_late])
        self.window_ = None
        if is_late.any():
            following = self._window(window.n_before + window.n_since)
            self._replay(self._with_batch(following, novel[is_late]))

    def _extend(self, novel: Batch, window: Window, *, is_needed: bool = False) -> None:
        """Add nodes for these rows, if they do better on held-out ones or it `is_needed`."""
        table, before = novel.rows.table(), self._known()
        known = before.extended(table, self.scaling)
        x, span = known.encoder.encode(table, slice(0, len(novel)), "float64"), known.span
        distances = np.maximum(np.maximum(span.low - x, x - span.high), 0)
        counts = np.count_nonzero(distances, axis=0)
        is_number = np.arange(len(counts)) < len(known.encoder.numbers.columns)
        # Of rows that are drawn alike, 2 in n fall outside the range of the first n.
        by_chance = window.n_since * min(8 / window.n_before, 0.5)
        is_new = known.is_flat & (counts > 0)
        is_wider = is_number & (counts >= FEWEST_BEYOND + by_chance)
        is_gated = is_new | (is_wider & (self._room(self.layer_) > 0))
        if not is_gated.any():
            return
        clip = _clip_of(before.encoder, known, is_gated)
        is_open = distances[:, is_gated].any(axis=1)
        is_open &= novel.ages >= _FADED * novel.ages[is_open].max()
        x, own = x[is_open], novel[is_open]
        own = replace(own, ages=np.maximum(own.ages, 1e-90))
        view = _view_of(x, is_number & is_gated)
        links = links_to(np.flatnonzero(is_gated), 1)
        targets, expected = self.targets_.encode(own.y), self._expected(clip(x))
        block = Block(view(x), targets - expected, own.weights * own.ages)
        room = self._room(self.layer_, is_new=bool(is_new.any()))
        groups, error, alpha = self._grown_for(block, links, room)
        if is_new.any() or is_needed or error < _MOST_ERROR * self._error_without_nodes(own):
            self._heed(replace(block, t=targets), expected)
            # A ridge that fit chose was for other rows, and scaling the nodes gives them their own.
            kept = self._ridge().alpha if self.alpha == "auto" else None
            gate = _gate_of(distances, is_gated, span, (kept / alpha) ** 0.5 if kept else 1.0)
            if kept:
                # That ridge was chosen for what the links leave, and they need none so strong.
                lift = max(alpha, 1) ** 0.5
                links = replace(links, weights=lift * links.weights, biases=lift * links.biases)
            more = Gated((links, *groups), view, gate)
            self._take_up(known, joined(HOST.put(self.layer_), clip, more))

    def _expected(self, x: Array) -> Array:
        """The encoded targets that the model expects."""
        scores = HOST.put(self.machine_)(x)
        return self._unsmoothed(scores) if self._has_logits() else scores

    def _error_without_nodes(self, novel: Batch) -> float:
        """On these rows, if the present nodes had to learn them."""
        state = self._state()
        x = self.encoder_.encode(novel.rows.table(), slice(0, len(novel)), "float64")
        block = Block(x, self.targets_.encode(novel.y), novel.weights * novel.ages)
        if self._has_logits():
            expected = self._expected(x)
        else:
            self._learn_batch(novel)
            expected = self._held_out_scores(block)
            self._restore(state)
        return _mean_square(block.t - expected, block.w)

    def _grown_for(
        self, block: Block, links: Link, room: int
    ) -> tuple[tuple[Any, ...], float, float]:
        """Nodes for what the `links` leave of the targets, the error then left, and a ridge."""
        weights, lines = block.w / block.w.mean(), Layer((links,))(block.x)
        weighted, ridge = lines.T * weights, np.eye(links.size)
        left = block.t - lines @ np.linalg.solve(weighted @ lines + ridge, weighted @ block.t)
        error, rng, alpha = _mean_square(left, weights), self._rng(), 1.0
        if not (error and room):
            return (), error, alpha
        rows = Rows.of(Block(block.x, left * (left.shape[1] / error) ** 0.5, weights))
        plan = Plan("values", True, self.effort, min(MOST_GROWN, room // 2), (), "auto", 1.0, False)
        grown = grow(rows, plan, rng) if len(block) >= 2 * FEWEST_BEYOND else None
        groups: tuple[Any, ...] = ()
        count = min(4 * len(block), _LEAST_RANDOM, self.layer_.size)
        if grown and (share := float(grown.report.errors[1:].min())) < _MOST_ERROR:
            groups, count = grown.machine.layer.groups, max(grown.machine.layer.size, count)
            error, alpha = share * error, grown.alpha
        count = min(count, room - sum(group.size for group in groups))
        return (*groups, *self._random_nodes(rows, count, rng)), error, alpha

    def _random_nodes(self, rows: Rows, count: int, rng: np.random.Generator) -> tuple[Any, ...]:
        """For what later rows may show. None is centred on a row."""
        return draw_layer(rows, count, _MIXTURE, "random", self.weight_scale, rng).groups

    def _take_up(self, known: Known, layer: Layer) -> None:
        """`layer` begins with the present nodes, and its others are zero on the rows so far."""
        machine, size = self.machine_, self.layer_.size
        self.sums_, self.tracker_ = padded(self._sums(), size, layer.size - size), None
        beta = np.pad(machine.beta, ((0, layer.size - size), (0, 0)))
        self.machine_ = Backend(dtype=self.dtype_).put(Machine(layer, beta, machine.intercept))
        self.encoder_, self.span_, self.constants_ = known.encoder, known.span, known.constants


def links_to(features: Array, n_constant: int = 0) -> Link:
    """A node for each, in proportion to the feature, and then any that are constant."""
    weights = np.repeat([_LINK_WEIGHT, 0.0], [len(features), n_constant])
    far, features = np.full(len(weights), LARGEST_FEATURE), np.pad(features, (0, n_constant))
    return Link("linear", weights, _LINK_WEIGHT - weights, False, features, -far, far)


def steps_in(x: Array, most: int, rng: np.random.Generator) -> tuple[Steps, ...]:
    """Soft steps in one feature each, which overlap and run between its quantiles."""
    count = min(max(most // max(x.shape[1], 1), 1), _MOST_STEPS)
    found = []
    for feature, values in enumerate(x.T):
        knots = np.unique(np.quantile(values, (np.arange(count + 2) + 0.5) / (count + 2)))
        ends = zip(knots, knots[1 + (len(knots) > 2) :], strict=False)
        found += [(feature, low, high) for low, high in ends if high - low > NO_WIDTH]
    if not found:
        return ()
    features, low, high = rng.permutation(found)[:most].T[:, None].copy()
    heights, shapes = np.full(low.size, _STEP_HEIGHT), np.full(low.shape, STEP)
    return (Steps("step", low, heights, False, features.astype(np.intp), 1 / (high - low), shapes),)


def has_lone_rows(layer: Layer, sums: Moments) -> bool:
    """Whether some nodes are zero on all but so few rows that their sums give those away."""
    totals = sums.weight * sums.mean[: layer.size]
    squares = sums.gram.diagonal()[: layer.size] + totals**2 / sums.weight
    # Of a node that has one value wherever it is not zero, these are the value and its rows.
    values = squares / np.where(totals, totals, np.inf)
    counts = totals / np.where(values, values, np.inf) * (sums.count / sums.weight)
    heights, start = np.full(layer.size, _LINK_WEIGHT), 0
    for group in layer.groups:
        if type(group) is Gated:
            heights[start : start + group.size] = group.groups[0].biases[-1] * group.gate.height
            if counts[start + group.groups[0].size - 1] < group.size:
                return True
        start += group.size
    is_rare_level = np.isclose(values, heights) & (counts < _FEWEST_IN_A_LEVEL - 0.5)
    return bool((is_rare_level | np.isclose(counts, 1, 1e-7, 0)).any())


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
