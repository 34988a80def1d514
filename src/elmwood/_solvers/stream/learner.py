"""Keeping an ELM's readout and probabilities up to date with the sums of its rows."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array, Backend
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._calibration.intervals import Intervals
from elmwood._calibration.probabilities import calibrate, uncalibrated
from elmwood._data.blocks.copies import keys_of, sets_of_copies
from elmwood._data.blocks.rows import Block, Index, Rows, even_slices
from elmwood._data.blocks.sums import Factor
from elmwood._data.blocks.updates import Sums, faded, merged, without
from elmwood._data.encoding.boxes import span_of
from elmwood._data.encoding.extension import Known
from elmwood._data.encoding.new_classes import in_coding
from elmwood._data.encoding.rows import encoded_rows
from elmwood._data.encoding.table import Table
from elmwood._data.encoding.targets import Classes, LabelSets
from elmwood._solvers.ridge.copies import MAX_ROWS_PER_NODE
from elmwood._solvers.ridge.primal import from_moments
from elmwood._solvers.ridge.ridge import THREADED_FROM, factor_of, moments_of
from elmwood._solvers.ridge.solution import Ridge, Solution
from elmwood._solvers.stream.correction import MOST_REMOVED, Solver
from elmwood._solvers.stream.scores import RecentScores
from elmwood._solvers.stream.settings import StreamSettings
from elmwood._solvers.stream.state import Predictor, Statistics, copy_of, known_to
from elmwood._solvers.stream.stream import Stream
from elmwood._solvers.stream.tracker import Tracker, solver_of

# Below this ridge, moments would lose digits that a batch fit keeps.
_FACTOR_BELOW = 1e-5
_CALIBRATION_ROWS = 500
_LEAST_WEIGHT = 1e-100
_SERIAL_CELLS = 2**13
_CORRECTED_CELLS = 2**23


class Learner:
    """One update of a stream. It works on copies, so a failure leaves the estimator as it was."""

    model: Predictor

    def __init__(
        self,
        settings: StreamSettings,
        stream: Stream,
        model: Predictor | None = None,
        intervals: Intervals | None = None,
    ) -> None:
        """There is no `model` before the first rows."""
        self.settings, self.stream, self.intervals = settings, copy_of(stream), intervals
        self.statistics = self.stream.statistics = copy_of(stream.statistics)
        self.is_fitted, self.stream.has_begun = model is not None, True
        if model is None:
            return
        self.model = model
        if settings.alpha not in (None, model.alpha):
            self.statistics.correction = None
        if not stream.has_begun:
            self.use(model.machine)
            sums = self.statistics.total()
            self.statistics.sums = self.sums_of(Rows.of(sums)) if isinstance(sums, Block) else sums
            if self._has_least_squares_scores():
                self._start_calibrating(int(self.statistics.sums.count))

    @property
    def layer(self) -> Layer:
        return self.model.machine.layer

    @property
    def can_extend(self) -> bool:
        """Inherited nodes stay as they are, and wide sparse rows have no span."""
        is_own = self.settings.encoder is None and not self.model.encoder.numbers.stays_sparse
        return is_own and self.model.span is not None

    @property
    def has_logits(self) -> bool:
        """A correction under log loss keeps them, and the link that `fit` gave them."""
        return bool(self.statistics.correction and self.statistics.correction.curvature)

    def known(self) -> Known:
        return known_to(self.model, self.statistics)

    def snapshot(self) -> tuple[Predictor, Statistics]:
        return copy_of(self.model), copy_of(self.statistics)

    def restore(self, model: Predictor, statistics: Statistics) -> None:
        self.model = copy_of(model)
        self.statistics = self.stream.statistics = copy_of(statistics)

    def use(self, machine: Machine) -> None:
        self.model.machine = Backend(dtype=self.settings.backend.dtype).put(machine)

    def ridge(self) -> Ridge:
        settings, statistics = self.settings, self.statistics
        if statistics.correction and statistics.correction.alpha:
            return Ridge(statistics.correction.alpha, settings.fit_intercept)
        keys = statistics.row_keys
        return Ridge(
            statistics.fixed_alpha if settings.alpha is None else settings.alpha,
            settings.fit_intercept,
            None if keys is None else partial(_n_distinct, keys),
            # A stream that forgets may drift on from the few rows that would choose its ridge.
            float(statistics.is_cautious or settings.forgetting < 1),
        )

    def rows(self, table: Table, y: Array, weights: Array | None) -> Rows | None:
        """The rows that have some weight, if any have."""
        targets, settings = self.model.targets, self.settings
        rows = encoded_rows(
            table,
            self.model.encoder,
            lambda index, dtype: targets.encode(y[index], dtype),
            targets.n_outputs,
            weights,
            backend=settings.backend,
            verbose=settings.verbose,
        )
        if weights is None or (is_counted := weights > _LEAST_WEIGHT).all():
            return rows
        return rows.subset(np.flatnonzero(is_counted)) if is_counted.any() else None

    def few_rows(self, table: Table, y: Array, weights: Array | None) -> Block | None:
        """The rows that have some weight, if there are any and `add_few` is best for them."""
        index: Index = slice(0, len(y))
        if weights is not None and np.count_nonzero(weights > _LEAST_WEIGHT) < len(y):
            index = np.flatnonzero(weights > _LEAST_WEIGHT)
            y, weights = y[index], weights[index]
        if not (len(y) and self._is_update_cheaper(len(y))):
            return None
        x = self.model.encoder.encode(table, index, "float64")
        return Block(x, self.model.targets.encode(y), weights)

    def add(self, rows: Rows | None, count: float, fading: float) -> None:
        """Learn rows that count as `count`, as the earlier ones fade, by solving afresh."""
        size, statistics = self.layer.size, self.statistics
        if rows is None:
            if fading < 1:
                self.solve(faded(statistics.total(), fading))
        elif statistics.correction and rows.n_rows * size > _CORRECTED_CELLS:
            for part in even_slices(slice(0, rows.n_rows), _CORRECTED_CELLS // size):
                some = rows.subset(np.r_[part])
                self.add(some, count * some.n_rows / rows.n_rows, fading)
                fading = 1.0
        else:
            with serial_blas() if size < THREADED_FROM else nullcontext():
                self.note_rows(rows)
                if statistics.correction and statistics.correction.is_late is not None:
                    self._count_late_classes(whole_of(rows))
                hidden = self._hidden(whole_of(rows)) if statistics.correction else None
                if hidden:
                    self.allow_for_errors(hidden, self._scores(hidden), fading)
                new = replace(self.sums_of(rows), count=count)
                self.solve(merged(faded(statistics.total(), fading), new), rows)
                if hidden:
                    self._correct(hidden, self._solver())

    def add_few(self, block: Block, count: float, fading: float) -> Array:
        """`add` by a low-rank update. It gives the scores that the rows had before."""
        size, statistics = self.layer.size, self.statistics
        if self._counts_copies(len(block)):
            self._note_keys(block)
        with serial_blas() if size * size >= _SERIAL_CELLS else nullcontext():
            self._count_late_classes(block)
            hidden = self._hidden(block)
            scores = self._scores(hidden)
            self.allow_for_errors(block, scores, fading)
            tracker, ridge = statistics.tracker, self.ridge()
            if tracker is None or ridge.alpha not in (None, tracker.spectrum.alpha):
                tracker = self._tracked(statistics.total())
            if self._has_least_squares_scores():
                self._note_scores(Block(scores, block.t, block.w))
            statistics.tracker = tracker = tracker.learn(hidden, ridge, count, fading)
            self._set_readout(tracker.solution, tracker.spectrum.alpha)
            if statistics.correction:
                self._correct(hidden, tracker.solve_latest if len(scores) == 1 else tracker.solve)
        return scores

    def remove(self, rows: Rows) -> None:
        statistics, whole = self.statistics, self.statistics.total()
        are_values = not self.settings.has_classes
        rest, share = without(whole, self.sums_of(rows), self.layer.size, are_values=are_values)
        if correction := statistics.correction:
            removed = correction.removed + 1 - rest.weight / whole.weight
            is_small = share < 0.5 and removed <= max(MOST_REMOVED, 2 / whole.count)
            statistics.correction = replace(correction, removed=removed) if is_small else None
        self.solve(rest)
        if statistics.correction:
            design = _with_ones(self._hidden(whole_of(rows)))
            self.model.machine = statistics.correction.removing(
                self.model.machine, design, self._solver(), self.probabilities
            )

    def solve(self, sums: Sums, latest: Rows | None = None) -> None:
        """Start from these sums. The `latest` rows, if they are among them, serve calibration."""
        statistics, model = self.statistics, self.model
        layer, ridge, solution = HOST.put(self.layer), self.ridge(), None
        if not statistics.correction and (kept := statistics.calibration_rows):
            statistics.calibration_rows = None
            if (kept.x.shape[1], kept.t.shape[1]) == (model.encoder.width, model.targets.n_outputs):
                latest = latest if latest and latest.n_rows > len(kept) else Rows.of(kept)
        is_determined = ridge.alpha or (sums.count > 2 * layer.size and not ridge.caution)
        if latest and is_determined and not isinstance(sums, Factor):
            solution = from_moments(sums, replace(latest, backend=HOST), layer, ridge)
        if solution is None:
            statistics.sums = None
            statistics.tracker = tracker = Tracker.of(sums, layer.size, ridge)
            self._set_readout(tracker.solution, tracker.spectrum.alpha)
        else:
            statistics.sums, statistics.tracker = sums, None
            self._set_readout(lambda: (solution.beta, solution.intercept), solution.alpha)
        if self._has_least_squares_scores():
            if statistics.recent_scores is None:
                self._start_calibrating(0)
            if latest:
                self._note_scores(self._left_out(latest, layer, solution))

    def recode(self, targets: Any) -> None:
        """Take up a coding of the targets that has more classes, or a wider range."""
        model, statistics = self.model, self.statistics
        old, model.targets = model.targets, targets
        if not isinstance(old, Classes) or targets.n_outputs == old.n_outputs:
            return
        statistics.sums = in_coding(statistics.total(), old, targets)
        statistics.tracker = statistics.recent_scores = None
        matrix, machine = targets.encode(old.labels, self.settings.backend.dtype), model.machine
        beta, intercept = machine.beta @ matrix, machine.intercept @ matrix
        statistics.correction = statistics.correction and statistics.correction.recoded(matrix)
        if self._has_least_squares_scores():
            self._start_calibrating(0)
        else:
            # A new class starts with less than one row's share of the probability.
            is_new = ~matrix.any(axis=0)
            beta[:, is_new] = machine.beta.mean(axis=1, keepdims=True)
            intercept[is_new] = machine.intercept.mean() - np.log(statistics.sums.count + 1)
        model.machine = Machine(machine.layer, beta, intercept)

    def note_rows(self, rows: Rows) -> None:
        """Their span, and which are copies."""
        span = None if rows.is_sparse else self.model.span
        self.model.span = span and span.hull(span_of(rows))
        if self._counts_copies(rows.n_rows):
            self._note_keys(whole_of(rows))

    def allow_for_errors(self, rows: Block, scores: Array, fading: float = 1.0) -> None:
        """Strengthen a cautious correction's ridge for the errors of rows that are to come."""
        if (correction := self.statistics.correction) and correction.caution:
            errors, before = rows.t - scores, fading * self.statistics.weight
            self.statistics.correction = correction.allowing_for(errors, rows.weights(), before)

    def probabilities(self, scores: Array) -> Array:
        """Without label smoothing."""
        assert self.model.calibration
        return replace(self.model.calibration, smoothing=0.0)(scores)

    def held_out_scores(self, block: Block) -> Array:
        """Of rows that are among the sums, as if each were not."""
        hidden = self._hidden(block)
        design = _with_ones(hidden).x
        leverages = block.weights() * np.einsum("ij,ji->i", design, self._solver()(design.T))
        errors = (block.t - self._scores(hidden)) / np.maximum(1 - leverages, 1e-6)[:, None]
        scores: Array = block.t - errors
        return scores

    def sums_of(self, rows: Rows) -> Sums:
        needs_factor = (alpha := self.ridge().alpha) is not None and alpha < _FACTOR_BELOW
        layer = rows.backend.put(self.layer)
        sums: Sums = HOST.put((factor_of if needs_factor else moments_of)(rows, layer))
        return sums

    def _is_update_cheaper(self, n_rows: int) -> bool:
        if n_rows <= 16:
            return True
        ridge, tracker = self.ridge(), self.statistics.tracker
        if tracker is not None and len(tracker.rows) + n_rows <= tracker.room(ridge, 1.0):
            return True
        return n_rows <= 16 + self.layer.size // (8 if ridge.alpha is None else 24)

    def _tracked(self, sums: Sums) -> Tracker:
        self.solve(sums)
        self.statistics.sums = None
        return self.statistics.tracker or Tracker.of(sums, self.layer.size, self.ridge())

    def _counts_copies(self, n_new: int) -> bool:
        """It does so until the nodes can no longer memorise the rows."""
        if (keys := self.statistics.row_keys) is None:
            return False
        if self.settings.alpha is None and len(keys) + n_new <= MAX_ROWS_PER_NODE * self.layer.size:
            return True
        self.statistics.row_keys = None
        return False

    def _note_keys(self, block: Block) -> None:
        assert self.statistics.row_keys is not None
        self.statistics.row_keys = np.concatenate([self.statistics.row_keys, keys_of(block)])

    def _count_late_classes(self, rows: Block) -> None:
        """A ridge readout that takes over chooses its ridge for all the classes."""
        statistics = self.statistics
        if not statistics.correction or statistics.correction.is_late is None:
            return
        count = (statistics.tracker.spectrum.sums if statistics.tracker else statistics.sums).count
        statistics.correction = statistics.correction.counting(rows, statistics.weight, count)
        if not statistics.correction:
            statistics.fixed_alpha = None
            self.solve(statistics.total())

    def _correct(self, hidden: Block, solve: Solver) -> None:
        """For rows that have just joined the sums."""
        statistics = self.statistics
        assert statistics.correction
        self.model.machine, statistics.correction = statistics.correction.adding(
            self.model.machine, _with_ones(hidden), solve, self.probabilities, statistics.weight
        )

    def _set_readout(self, solution: Callable[[], tuple[Array, Array]], alpha: float) -> None:
        self.model.alpha = alpha
        if not self.statistics.correction:
            dtype = self.settings.backend.dtype
            beta, intercept = (each.astype(dtype, copy=False) for each in solution())
            self.model.machine = Machine(self.layer, beta, intercept)

    def _left_out(self, rows: Rows, layer: Layer, solution: Solution | None) -> Block:
        rng = np.random.default_rng(0)
        if solution is not None:
            return solution.left_out(_CALIBRATION_ROWS, rng)
        assert self.statistics.tracker
        block = rows.sample(_CALIBRATION_ROWS, rng)
        return self.statistics.tracker.spectrum.left_out(replace(block, x=layer(block.x)))

    def _has_least_squares_scores(self) -> bool:
        return self.settings.has_classes and not self.has_logits

    def _start_calibrating(self, n_before: int) -> None:
        """A link for least-squares scores still holds. One for a grown model's logits does not."""
        targets, known = self.model.targets, self.model.calibration
        usual = uncalibrated(targets.n_outputs if isinstance(targets, LabelSets) else None)
        if known is None or known.mixes.shape != usual.mixes.shape:
            self.model.calibration, n_before = usual, 0
        self.statistics.recent_scores = RecentScores(n_before=n_before)

    def _note_scores(self, held_out: Block) -> None:
        assert self.statistics.recent_scores
        is_even = held_out.w is None or self.settings.forgetting < 1
        weights = None if is_even else held_out.weights() + 1e-30
        recent = self.statistics.recent_scores.adding(Block(held_out.x, held_out.t, weights))
        if recent.is_due:
            recent, targets = recent.settle(), self.model.targets
            if targets.n_outputs > 1:
                self.model.calibration = calibrate(
                    *recent.settled, multilabel=isinstance(targets, LabelSets), are_logits=False
                )
        self.statistics.recent_scores = recent

    def _hidden(self, block: Block) -> Block:
        x = block.x.astype(self.settings.backend.dtype, copy=False)
        return Block(self.layer(x), block.t, block.w)

    def _scores(self, hidden: Block) -> Array:
        scores: Array = hidden.x.dot(self.model.machine.beta) + self.model.machine.intercept
        return scores

    def _solver(self) -> Solver:
        if tracker := self.statistics.tracker:
            return tracker.solve
        ridge = Ridge(self.model.alpha, self.settings.fit_intercept)
        return solver_of(self.statistics.sums, self.layer.size, ridge)


def whole_of(rows: Rows) -> Block:
    """On the host, in float64."""
    return rows.source(slice(0, rows.n_rows), "float64")


def _with_ones(hidden: Block) -> Block:
    """With [1, h] as inputs."""
    return Block(np.concatenate([np.ones((len(hidden), 1)), hidden.x], axis=1), hidden.t, hidden.w)


def _n_distinct(keys: Array) -> int:
    copies = sets_of_copies(keys)
    return len(keys if copies is None else copies[0])
