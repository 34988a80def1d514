# mypy: disable-error-code="arg-type, assignment"
"""An ELM that goes on learning: batches, single rows, fading, removal and merging."""

import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from elmwood._arrays.backend import Array, Resident
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.updates import NOT_LEARNT, NOTHING_LEFT, as_moments, merged
from elmwood._data.encoding.boxes import span_of
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.extension import Known, constants_of
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.new_classes import batch_labels, batch_values, in_coding, joint_coding
from elmwood._data.encoding.queries import Queries
from elmwood._data.encoding.table import Table, as_table
from elmwood._data.encoding.targets import Values, target_array
from elmwood._data.encoding.weights import checked_weights, class_factors, counted_rows
from elmwood._data.readers.reading import carried_by
from elmwood._estimators.columns import ELMWithLateColumns
from elmwood._estimators.extending import (
    LATEST_ROWS,
    MOST_GROWN,
    STREAM_NODES,
    has_lone_rows,
    links_to,
    steps_in,
)
from elmwood._estimators.parameters import AUTO, POSITIVE, Allowed
from elmwood._estimators.running import CAUTION, whole_of
from elmwood._estimators.supervised import Classifier
from elmwood._solvers.growth.policy import grow
from elmwood._solvers.ridge.ridge import require_room
from elmwood._solvers.stream.opening import Opening
from elmwood._solvers.stream.sameness import are_same
from elmwood._solvers.stream.window import SETTLING_ROWS, Batch, Window, withdrawn

_GROWN_FROM = 200
# Sums pass to other nodes only by approximation, so after a plain file the nodes settle early.
_SKETCHED_BELOW = 64
# The sums of fewer rows a node than this tell which rows are among them.
_FEWEST_ROWS_A_NODE = 2
# An update by a few rows reads no other parameters. Anything more checks them all.
_ALWAYS_USED = ("alpha", "forgetting", "class_weight")


class OnlineELM(ELMWithLateColumns):
    """`undo_` holds the latest batch, and the model as it was before."""

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        **ELMWithLateColumns._allowed,
        "forgetting": Allowed(
            "a number above 0 and at most 1", lambda value: POSITIVE.contains(value) and value <= 1
        ),
    }
    _resumable = (*ELMWithLateColumns._resumable, "undo_")

    undo_: tuple[Batch, dict[str, Any]] | None

    @available_if(lambda self: self._is_ridge() or self._require_online("partial_fit"))
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, after `fit` or from nothing. New classes may come at any time.

        `classes` lists labels that have yet to come, and is for classifiers.
        """
        before, owner = vars(self) | {"undo_": None}, type(self).__name__
        with self._updating():
            self._prepare("partial_fit")
            if not self.__sklearn_is_fitted__():
                if reading := carried_by(X):
                    self.reading_ = reading
                inherited = self._inherited_encoder()
                table = inherited.table(X, owner) if inherited else as_table(X)
                coding, y, weights = self._batch(table, y, sample_weight, classes)
                self._begin(table, y, self._aged(weights, len(y))[1], coding)
                return self
            encoder, given = self.encoder_, as_table(X := self._as_read(X))
            table = self._table_to_learn(X, given, y)
            # New levels are learnt, but a column must not turn from names to codes.
            is_known = not (self.encoder_.categories and Queries(self.encoder_, table).unknown)
            coding, y, weights = self._batch(table, y, sample_weight, classes)
            count, fading = len(y), self.forgetting ** len(y)
            ages, aged = self._aged(weights, count)

            # Keep the rows, which may be learnt again, and note what is novel in them.
            batch, window = self._kept(given, table, y, weights, ages), None
            if batch is not None:
                self.undo_ = (batch, before) if fading == 1 else None
                window = None if self.opening_ else self._window()
                table = batch.rows.table() if len(batch.y) == count else table
            self._recode(coding)
            few = self._few_rows(table, y, aged)
            x = few.x if few is not None and len(few.t) == count else None
            is_usual = is_known and self._is_usual(window, batch, x)
            if opening := self.opening_:
                found = () if is_usual or batch is None else self._known().novelty(table, x)
                n_novel = int(np.any(found, axis=0).sum()) if found else 0
                self.opening_ = opening = opening.adding(given, y, aged, fading, n_novel)
                if opening.is_due:
                    first, y, weights = opening.whole()
                    self._begin(first.table(), y, weights, coding, opening)
                    return self
            elif window and batch is not None:
                window = window.adding(batch) if is_usual else self._with_batch(window, batch, x)
                self.window_ = window

            mean_age = 1.0 if fading == 1 else (1 - fading) / (1 - self.forgetting) / count
            if window and (window.is_full or (not is_usual and window.is_due)):
                self._replay(window)
            elif few is not None:
                if not is_usual and "span_" in vars(self):
                    self.span_ = self._span().including(few.x)
                self._note_errors(encoder, few, self._track(few, mean_age * len(few.t), fading))
                return self
            else:
                rows = self._stream_rows(table, y, aged)
                self._continue(rows, mean_age * (rows.n_rows if rows else 0), fading)
            self._note_errors(encoder, self._stream_rows(table, y, weights))
        return self

    def forget(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Remove rows that were learnt, with the weights that they had, from the readout."""
        undo = getattr(self, "undo_", None)
        with self._updating():
            self._prepare("forget")
            encoder, X = self._encoder(), self._as_read(X)
            table = encoder.table(X, type(self).__name__)
            if self.forgetting < 1:
                raise ValueError("forget needs forgetting=1, since it cannot know the rows' ages.")
            coding, y, weights = self._batch(table, y, sample_weight)
            batch = self._kept(as_table(X), table, y, weights, np.ones(len(y)))
            if undo and batch and batch.digest() == undo[0].digest():
                self._restore(undo[1])
                return self
            if any(category.means.size for category in encoder.categories):
                raise ValueError(
                    "forget cannot undo a fit that coded categories by their target means. "
                    "Start the model with partial_fit, which does not."
                )
            if coding.n_outputs != self.targets_.n_outputs:
                raise ValueError("y has a class that the model has never learnt.")
            if not (rows := self._stream_rows(table, y, weights)):
                return self
            if self.opening_:
                self._forget_first_rows(self.opening_, rows)
            elif batch and self.window_:
                kept = Batch.joined(self.window_.batches)
                left, missing = withdrawn(self._encoded(kept), self._encoded(batch))
                kept = replace(kept, weights=left)[left > 0]
                window = replace(self.window_, batches=(kept,))
                self._replay(window, replace(batch, weights=missing)[missing > 0])
            else:
                self._remove(rows)
            self._note_errors(encoder, None)
        return self

    def merge(self, other: Self) -> Self:
        """Learn the rows that `other` has learnt, which is left as it is."""
        with self._updating():
            self._prepare("merge")
            if type(other) is not type(self):
                raise TypeError(f"merge takes another {type(self).__name__}.")
            if not are_same((self._encoder(), self.layer_), (other._encoder(), other.layer_)):
                raise ValueError(
                    "The models have different hidden layers or scalings. Fit one HiddenLayer, "
                    "and give it to both as init."
                )
            coding, theirs = joint_coding(self.targets_, other.targets_), other._sums()
            ours = in_coding(self._sums(), self.targets_, coding)
            self.targets_, self.recent_ = coding, self.recent_ if coding is self.targets_ else None
            self.seen_ = self.correction_ = self.opening_ = self.window_ = None
            self._settle(merged(ours, in_coding(theirs, other.targets_, coding)))
            if (span := self.__dict__.pop("span_", None)) and "span_" in vars(other):
                self.span_ = span.hull(other.span_)
            self._note_errors(self.encoder_, None)
        return self

    def _n_kept_rows(self) -> int:
        """Raw, scaled or as the nodes' outputs. Those of a stream are all among its latest."""
        state = vars(self)
        opening, window, tracker = map(state.get, ("opening_", "window_", "tracker_"))
        waiting = sum(len(scores) for _, scores in state.get("waiting_") or ())
        counts = [waiting, len(opening.y) if opening else 0, len(tracker.rows) if tracker else 0]
        base = window.base if window else {}
        earlier = len(base["tracker_"].rows) if base.get("tracker_") else 0
        counts.append(window.n_rows + earlier if window else 0)
        held = (each.get(name) for each in (state, base) for name in ("sums_", "kept_rows_"))
        blocks = (each.tree if isinstance(each, Resident) else each for each in held)
        fitted = max((len(each) for each in blocks if isinstance(each, Block)), default=0)
        return super()._n_kept_rows() + fitted + max(counts)

    def _rows_in_sums(self) -> list[str]:
        if not self._has_streamed():
            return []
        sums = as_moments(self._sums())
        if sums.count < _FEWEST_ROWS_A_NODE * self.n_nodes_:
            return ["Training rows can be read back from a saved file: its sums are of so few"]
        lines = [
            "Some training rows can be read back from a saved file: its sums have nodes that "
            "only they reach, as for a rare level"
        ] * has_lone_rows(self.layer_, sums)
        # A loaded model speaks for the file that it came from, too.
        opening = self._saved_opening() or getattr(self, "opening_", None)
        if opening and opening.sketch and opening.sketch.has_hashes:
            lines.append("A saved file holds hashes of free text, by which a guess can be checked")
        return lines

    def _updating(self) -> AbstractContextManager[None]:
        return self._fitting(afresh=False, used=_ALWAYS_USED if self._has_streamed() else None)

    def _prepare(self, method: str) -> None:
        self._require_online(method)
        self.opening_, self.undo_ = getattr(self, "opening_", None), None
        self.window_ = getattr(self, "window_", None)
        if self.__sklearn_is_fitted__():
            self._resume()

    def _aged(self, weights: Array | None, count: int) -> tuple[Array, Array | None]:
        """How far each row of a batch has faded by its end, and the weights then."""
        if self.forgetting == 1 or count == 1:
            return np.ones(count), weights
        ages = self.forgetting ** np.arange(count - 1.0, -1, -1)
        return ages, ages if weights is None else ages * weights

    def _note_errors(self, encoder: Any, rows: Any, scores: Array = None) -> None:
        """The model has changed from one with this `encoder`, perhaps by learning these rows."""

    def _require_online(self, method: str) -> None:
        if getattr(self, "constraints", None) or not self._is_ridge():
            raise ValueError(
                f"{method} needs the plain ridge readout, with no constraints or other norms. "
                "Use fit on all the rows."
            )
        if isinstance(getattr(self, "class_weight", None), str):
            raise ValueError(f"{method} cannot know what is 'balanced'. Give class_weight a dict.")

    def _batch(
        self, table: Table, y: Any, sample_weight: Any, classes: Any = None
    ) -> tuple[Any, Array, Array | None]:
        """The targets' coding with any new classes, checked targets, and weights."""
        y = target_array(y, table.n_rows, type(self).__name__)
        weights, known = checked_weights(sample_weight, len(y)), getattr(self, "targets_", None)
        if not isinstance(self, Classifier):
            if classes is not None:
                raise ValueError("A regressor has no classes. Pass sample_weight by name.")
            coding, y = batch_values(y, known, centred=self.fit_intercept)
            return coding.widened(y if weights is None else y[weights > 0]), y, weights
        coding, y = batch_labels(y, known, classes)
        if self.class_weight is not None:
            factors = class_factors(self.class_weight, coding)[coding.codes(y)]
            weights = factors if weights is None else factors * weights
        return coding, y, weights

    def _kept(
        self, given: Table, table: Table, y: Array, weights: Array | None, ages: Array
    ) -> Batch | None:
        """A copy of the rows that have some weight, unless they can bring no nodes."""
        if not self._can_extend():
            return None
        rows, fading = self._known().kept(table, given.names), self.forgetting ** len(y)
        if weights is None:
            return Batch(rows, y.copy(), ages if fading == 1 else np.ones(len(y)), ages, fading)
        batch = Batch(rows, y.copy(), weights.copy(), ages, fading)
        return batch if weights.all() else replace(batch[weights > 0], fading=fading)

    def _is_usual(self, window: Window | None, batch: Batch | None, x: Array | None) -> bool:
        """Whether a quick test of its features `x` shows that no row of a batch is novel."""
        base = window.base if window else self.__dict__
        if batch is None or x is None or base["encoder_"] is not self.encoder_:
            return False
        return self._known(base).holds(batch.rows, x)

    def _encoded(self, batch: Batch) -> Block:
        x = self.encoder_.encode(batch.rows.table(), slice(0, len(batch)), "float64")
        return Block(x, self.targets_.encode(batch.y), batch.weights)

    def _forget_first_rows(self, opening: Opening, rows: Rows) -> None:
        """A young stream that has all its rows begins again without these."""
        if opening.sketch:
            self._remove(rows)
            self.opening_ = self._sketched(opening)
            return
        kept = Batch(opening.rows, opening.y, opening.weights, opening.weights)
        left, missing = withdrawn(self._encoded(kept), whole_of(rows))
        if missing.any():
            raise ValueError(NOT_LEARNT)
        if not left.any():
            raise ValueError(NOTHING_LEFT)
        kept = replace(kept, weights=left)[left > 0]
        self._begin(kept.rows.table(), kept.y, kept.weights, self.targets_)

    def _sketched(self, opening: Opening) -> Opening:
        return opening.sketched(self.encoder_, self.layer_, self.targets_, self._sums())

    def _saved_opening(self) -> Opening | None:
        """For a plain file. Nodes that rest on enough rows stay as they are."""
        if not (opening := getattr(self, "opening_", None)) or not self._has_own_nodes():
            return None
        enough = _SKETCHED_BELOW if opening.sketch else _GROWN_FROM
        return self._sketched(opening) if opening.n_used < enough else None

    def _begin(
        self,
        table: Table,
        y: Array,
        weights: Array | None,
        coding: Any,
        opening: Opening | None = None,
    ) -> None:
        """Learn the scaling and draw the nodes from the rows so far, and solve.

        The first are made up if the `opening` has a sketch, whose sums then stand for them.
        """
        self._check_parameters()
        sketch = opening.sketch if opening else None
        n_late = self.encoder_.n_late if self.__sklearn_is_fitted__() else 0
        inherited, rng = self._inherited_encoder(), self._rng()
        late, weights = (None, weights) if inherited else self._late_rows(table, y, weights)
        counted = counted_rows(weights)
        self.encoder_ = inherited or learn_encoder(
            table, self.scaling, None, counted, keeps_constants=True
        )
        self.encoder_ = replace(self.encoder_, n_late=n_late) if n_late else self.encoder_
        self.constants_ = {} if inherited else constants_of(self.encoder_, table, counted)
        if isinstance(coding, Values):
            coding, _ = self._coding(y if counted is None else y[counted], None)
        self.targets_ = coding
        if not (rows := self._stream_rows(table, y, weights)):
            raise ValueError("Every row has a weight of zero. At least one must be above zero.")
        n_nodes = STREAM_NODES if self.n_nodes == "auto" else self.n_nodes
        require_room(n_nodes, n_nodes, rows.n_outputs)
        real: Rows | None = rows
        if sketch and weights is not None:
            real = self._stream_rows(table, y, weights * (np.arange(len(y)) >= len(sketch.y)))
        if AUTO.contains(self.node) and self.n_nodes == self.init == "auto":
            layer, self.caution_ = self._default_layer(rows, real, rng), CAUTION
        else:
            layer = self._drawn_layer(rows, n_nodes, rng)
        self._start_stream(Machine(layer, None, None))
        self.correction_ = self.opening_ = None
        self._note_rows(rows, are_first=True)
        if self._can_extend():
            self._note_wholes(rows)
        parts = [self._sums_of(real)] if real else []
        parts += [sketch.sums_on(self.encoder_, self.layer_, coding, rng)] if sketch else []
        sums = functools.reduce(merged, parts)
        if self.forgetting < 1:
            sums = replace(sums, count=(1 - self.forgetting ** len(y)) / (1 - self.forgetting))
        self._settle(sums, real)
        if late:
            self._recode(coding.widened(late.y) if isinstance(coding, Values) else coding)
            self._replay(self._with_batch(self._window(len(y)), late))
        elif inherited is None and len(y) < SETTLING_ROWS:
            weights = np.ones(len(y)) if weights is None else weights.copy()
            opening = opening or Opening(KeptRows.of(table), y.copy(), weights, 0)
            self.opening_ = replace(opening, n_used=len(y), n_novel=0)

    def _late_rows(
        self, table: Table, y: Array, weights: Array | None
    ) -> tuple[Batch | None, Array | None]:
        """Those with what began too late to shape the last nodes, and the weights without them."""
        own = np.ones(len(y)) if weights is None else weights.copy()
        earlier = np.flatnonzero(own[:-LATEST_ROWS] > 1e-100)
        if len(y) < SETTLING_ROWS or table.is_sparse or len(earlier) < LATEST_ROWS:
            return None, weights
        encoder = learn_encoder(table, self.scaling, None, earlier, keeps_constants=True)
        span = span_of(self._rows(table, encoder).subset(earlier))
        known = Known(encoder, span, constants_of(encoder, table, earlier))
        last = np.arange(len(y) - LATEST_ROWS, len(y))
        batch = Batch(KeptRows.of(table, last), y[last], np.ones(len(last)), own[last])
        is_late = np.logical_or(*known.novelty(batch.rows.table())) & (own[last] > 0)
        if not is_late.any():
            return None, weights
        own[last[is_late]] = 0
        ages = self.forgetting ** np.arange(len(last))[::-1]
        return replace(batch, weights=batch.ages / np.maximum(ages, 1e-300), ages=ages)[
            is_late
        ], own

    def _default_layer(self, rows: Rows, real: Rows | None, rng: np.random.Generator) -> Layer:
        """Nodes grown for what the `real` rows show, and random ones for what later rows may."""
        groups: tuple[Any, ...] = ()
        size, n_real = STREAM_NODES, real.n_rows if real else 0
        if real and n_real >= _GROWN_FROM and (plan := self._plan()):
            plan = replace(plan, is_squared=True, most_nodes=MOST_GROWN)
            groups = grown.machine.layer.groups if (grown := grow(real, plan, rng)) else ()
        if real is not rows and n_real < SETTLING_ROWS / 2:
            # Growth needs rows. Steps in single columns, and more nodes, make up for most of it.
            x = whole_of(rows).x[:, : len(self.encoder_.numbers.columns)]
            groups += steps_in(x, MOST_GROWN, rng)
            size *= 1 + (rows.n_rows >= _SKETCHED_BELOW)
        groups += self._random_nodes(rows, size - sum(group.size for group in groups), rng)
        marks = [i for i, each in enumerate(self.encoder_.features()) if each.kind == "level"]
        return Layer((*groups, links_to(np.array(marks))) if marks else groups)
