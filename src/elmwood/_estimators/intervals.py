# mypy: disable-error-code="arg-type, assignment"
"""How far a regressor's predictions can be trusted: intervals, and rows unlike its own."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from elmwood._arrays.backend import Array, dense, to_host
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Machine
from elmwood._calibration.intervals import Intervals, learn_intervals
from elmwood._data.blocks.rows import Block, Rows, even_slices
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.extension import places_of
from elmwood._data.encoding.queries import Mixture, Pooled, Queries
from elmwood._data.encoding.targets import Values, learn_values, require_outputs, target_array
from elmwood._estimators.constrained import ConstrainedELM
from elmwood._solvers.ridge.solution import Unseen

_UNSEEN_ROWS = (1000, 4000)
_FEWEST_RECENT = 200
_MEASURED_TOGETHER = 64


class ELMWithIntervals(ConstrainedELM):
    _resumable = (*ConstrainedELM._resumable, "waiting_")
    _not_replayed = (*ConstrainedELM._not_replayed, "intervals_", "waiting_")

    targets_: Values
    intervals_: Intervals
    waiting_: tuple[tuple[Block, Array], ...]

    def predict(self, X: Any) -> Array:
        """Each row's outputs in the units of y, within any bounds."""
        if not self._is_limited():
            return super().predict(X)
        return self._flat(self._on_rows(X, self._values))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """`(low, high)`, between which this share of new rows' targets fall, on average.

        After `fit` it rests on held-out errors, and is close. After `calibrate_intervals` it is
        guaranteed for rows that are drawn as those were.
        """
        self._require_fitted()
        if not (isinstance(coverage, numbers.Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a share above 0 and below 1, not {coverage!r}.")
        if (intervals := getattr(self, "intervals_", None)) is None:
            raise ValueError(
                "A model that began with partial_fit has measured no errors. Call "
                "calibrate_intervals(X, y) on rows that it has not learnt from."
            )
        factors, count = intervals.factors(float(coverage)), self.targets_.n_outputs

        def with_sizes(x: Array, scores: Array) -> Array:
            values = self._values(x, scores)
            sizes = intervals.sizes(x, self.targets_.encode(values))
            return np.hstack([values, sizes * self.targets_.scale])

        def ends(found: Array) -> Array:
            values, reach = found[:, :count], factors * found[:, count:]
            return np.hstack([values - reach, values + reach])

        def mixed_ends(mixture: Mixture, found: Array) -> Array:
            values = mixture.mean(found[:, :count])
            offsets = found[:, :count] - values[mixture.owners]
            reach = intervals.reach(float(coverage), mixture, offsets, found[:, count:])
            return np.hstack([values - reach, values + reach])

        both = self._on_rows(X, with_sizes, Pooled(ends, mixed_ends))
        return self._flat(both[:, :count]), self._flat(both[:, count:])

    def calibrate_intervals(self, X: Any, y: Any) -> Self:
        """Set the intervals' widths by rows that `fit` never saw. Predictions do not change."""
        before = getattr(self, "intervals_", None)
        shape = Intervals(before and before.noise, None, None, True)

        def with_sizes(x: Array, scores: Array) -> Array:
            scores = self.targets_.encode(self._values(x, scores))
            return np.hstack([scores, shape.sizes(x, scores)])

        scores, sizes = np.hsplit(np.asarray(to_host(self._on_rows(X, with_sizes))), 2)
        coding, y = learn_values(target_array(y, len(scores), type(self).__name__))
        require_outputs(coding.n_outputs, self.targets_)
        ratios = np.abs(self.targets_.encode(y) - scores) / sizes
        self.intervals_, self.waiting_ = Intervals(shape.noise, ratios, None, True), ()
        return self

    def outside_training(self, X: Any) -> Array:
        """Whether each row has what no training row had.

        That is a number beyond their range, a new level, or a gap in a column that had none.
        """
        encoder, span = self._encoder(), self._span()
        table, scaling = self._table(X), encoder.numbers
        count, is_outside = len(scaling.columns), np.zeros(table.n_rows, bool)
        low, high = span.low[:count], span.high[:count]
        whole = ~np.isin(np.arange(count), scaling.gaps)
        step = max(2**20 // max(encoder.width, 1), 1)
        for rows in even_slices(slice(0, table.n_rows), step):
            x = dense(scaling.encode(table, rows, "float64"))[:, :count]
            gaps = np.isnan(dense(table.numbers(rows, scaling.columns)).astype(float))
            is_outside[rows] = np.where(gaps, whole, (x < low) | (x > high)).any(axis=1)
        is_outside[Queries(encoder, table).rows] = True
        return is_outside

    def _note_errors(self, encoder: Encoder, rows: Any, scores: Array = None) -> None:
        """The errors that new `rows` would have had if left out replace the oldest ones.

        A block of a few comes with the `scores` that it had before it was learnt. It waits in
        `waiting_`, since measuring many errors costs no more than measuring one.
        """
        if (intervals := getattr(self, "intervals_", None)) is None:
            return
        if intervals.is_strict:
            intervals = replace(intervals, is_strict=False)
        if (noise := intervals.noise) and encoder is not self.encoder_:
            features = places_of(encoder, self.encoder_, noise.features)
            intervals = replace(intervals, noise=replace(noise, features=features))
        if rows is None:
            self.intervals_, self.waiting_ = intervals, ()
            return
        if isinstance(rows, Rows):
            rows = rows.sample(_UNSEEN_ROWS[0], np.random.default_rng(0))
            scores = self._held_out_scores(rows)
        waiting = getattr(self, "waiting_", ()) if encoder is self.encoder_ else ()
        waiting += ((rows if rows.w is None else replace(rows, w=rows.w.copy()), scores),)
        if len(waiting) * len(scores) >= _MEASURED_TOGETHER:
            blocks, scores = zip(*waiting, strict=True)
            block, waiting = Block.stack(blocks), ()
            held_out = self.targets_.encode(self._values(block.x, np.concatenate(scores)))
            ratios = abs(block.t - held_out) / intervals.sizes(block.x, held_out)
            most = np.clip(1 / (1 - self.forgetting + 1e-9), _FEWEST_RECENT, _UNSEEN_ROWS[1])
            intervals = intervals.adding(ratios, block.w, int(most))
        self.intervals_, self.waiting_ = intervals, waiting

    def _calibrate(self, unseen: Callable[[int], Block], rows: Rows, are_logits: bool) -> None:
        with serial_blas():
            found = unseen(int(np.clip(rows.n_rows // 64, *_UNSEEN_ROWS)))
            x = found.inputs() if isinstance(found, Unseen) else np.zeros((len(found), 0))
            some = slice(None, None, -(-len(found) // _UNSEEN_ROWS[1]))
            found, x = found[some], x[some]
            if self._is_limited() or self._is_clipped():
                found = Block(self.targets_.encode(self._values(x, found.x)), found.t, found.w)
            self.intervals_ = learn_intervals(found, x)

    def _on_rows(
        self, X: Any, function: Callable[[Array, Array], Array], finish: Pooled | None = None
    ) -> Array:
        """`function` of each block's features and scores, on the host."""

        def on_block(machine: Machine, x: Array) -> Array:
            return function(to_host(x), to_host(machine(x)))

        width = self.n_nodes_
        return self._apply(X, self.machine_, on_block, width, finish)

    def _is_limited(self) -> bool:
        return bool(self.certificate_ and self.certificate_.limits)

    def _flat(self, values: Array) -> Array:
        return values[:, 0] if self.targets_.is_flat else values

    def _details(self) -> list[str]:
        if (intervals := getattr(self, "intervals_", None)) is None:
            return super()._details()
        source = "fresh" if intervals.is_strict else "held-out"
        return [*super()._details(), f"Intervals: from {len(intervals.ratios):,} {source} rows"]
