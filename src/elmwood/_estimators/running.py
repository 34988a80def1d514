# mypy: disable-error-code="arg-type, no-any-return"
"""Keeping an ELM's readout and probabilities up to date with the sums of its rows."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from elmwood._arrays.backend import HOST, Array, Backend
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._calibration.probabilities import calibrate, uncalibrated
from elmwood._data.blocks.rows import Block, Index, Rows, even_slices
from elmwood._data.blocks.sums import Factor, Moments
from elmwood._data.blocks.updates import Sums, faded, merged, stiffened, without
from elmwood._data.encoding.boxes import span_of
from elmwood._data.encoding.new_classes import in_coding
from elmwood._data.encoding.table import Table
from elmwood._data.encoding.targets import Classes, LabelSets, Values
from elmwood._estimators.elm import ELM
from elmwood._estimators.supervised import Classifier
from elmwood._solvers.growth.policy import Grown
from elmwood._solvers.growth.smooth import Smooth
from elmwood._solvers.ridge.copies import MOST_ROWS_A_NODE
from elmwood._solvers.ridge.primal import from_moments
from elmwood._solvers.ridge.ridge import THREADED_FROM, factor_of, moments_of
from elmwood._solvers.ridge.rounding import smallest_shift
from elmwood._solvers.ridge.solution import Ridge, Solution
from elmwood._solvers.stream.correction import MOST_REMOVED, Correction, Solver, curvature_of
from elmwood._solvers.stream.scores import RecentScores
from elmwood._solvers.stream.seen import Seen
from elmwood._solvers.stream.tracker import Tracker, solver_of

CAUTION = 1.0
# Below this ridge, moments would lose digits that a batch fit keeps.
_FACTOR_BELOW = 1e-5
_CALIBRATION_ROWS = 500
_LEAST_WEIGHT = 1e-100
_SERIAL_CELLS = 2**13
_CORRECTED_CELLS = 2**23
# A row just beyond the range then tilts the trend by at most 16 times its error.
_TREND_RIDGE = 1e-3


class RunningELM(ELM):
    """The rows so far are in `tracker_` if there is one, and otherwise in `sums_`.

    The readout is the ridge solution of those sums, unless there is a `correction_`.
    """

    _resumable: ClassVar[tuple[str, ...]] = (
        *ELM._resumable,
        *("tracker_", "recent_", "seen_", "correction_", "caution_"),
    )

    tracker_: Tracker | None
    recent_: RecentScores | None
    seen_: Seen | None
    correction_: Correction | None

    def _learn(self, rows: Rows, rng: np.random.Generator) -> None:
        """Note the span of the rows on the way."""
        with self._noting_span(rows) as watched:
            super()._learn(watched, rng)

    def _keep_readout(self, rows: Rows, grown: Grown, rng: np.random.Generator) -> None:
        super()._keep_readout(rows, grown, rng)
        self.correction_ = Correction()
        if grown.report.loss == "log":
            curvature = curvature_of(self._unsmoothed(grown.unseen.x))
            self.correction_ = Correction(curvature, self.kept_alpha_ * 2 / curvature)

    def _keep_smooth(self, smooth: Smooth, grown: Grown, unit: float) -> None:
        """The trend's nodes are zero on the rows, and need a ridge of their own to hold them."""
        super()._keep_smooth(smooth, grown, unit)
        self.sums_ = sums = self._sums()
        if smooth.trend is not None:
            noise = np.average(
                np.square(grown.unseen.t - grown.unseen.x).mean(1), 0, grown.unseen.w
            )
            self.sums_ = stiffened(sums, len(smooth.trend), unit * (_TREND_RIDGE + 10 * noise))
        if isinstance(sums, Moments):
            self.kept_alpha_ = max(self.alpha_, smallest_shift(sums.gram, sums.rounding))
        self.correction_ = Correction(None, self.kept_alpha_, caution=CAUTION * unit)

    def _ridge(self) -> Ridge:
        ridge, seen = super()._ridge(), getattr(self, "seen_", None)
        if (correction := getattr(self, "correction_", None)) and correction.alpha:
            return Ridge(correction.alpha, ridge.fit_intercept)
        n_distinct = seen.n_distinct if seen else None
        # A stream that forgets may drift on from the few rows that would choose its ridge.
        is_fading = self.forgetting < 1 and self._has_streamed()
        caution = getattr(self, "caution_", CAUTION * is_fading)
        return Ridge(ridge.alpha, ridge.fit_intercept, n_distinct, caution)

    def _has_streamed(self) -> bool:
        return "tracker_" in vars(self)

    def _resume(self) -> None:
        """Prepare a fitted model for more rows."""
        if self.alpha not in ("auto", self.alpha_) or "correction_" not in vars(self):
            self.correction_ = None
        if not self._has_streamed():
            self._start_stream(self.machine_)
            self.sums_ = sums = self._sums()
            if self._has_least_squares_scores():
                self._start_calibrating(int(sums.count))

    def _start_stream(self, machine: Machine) -> None:
        self.dtype_, self.solver_ = self._backend().dtype, "updated sums"
        self.machine_ = Backend(dtype=self.dtype_).put(machine)
        self.growth_ = self.importances_ = self.tracker_ = self.recent_ = self.seen_ = None

    def _recode(self, coding: Any) -> None:
        """Take up a coding that has more classes, or a wider range."""
        old, self.targets_ = self.targets_, coding
        if not isinstance(old, Classes) or coding is old:
            return
        self.sums_, self.tracker_, self.recent_ = in_coding(self._sums(), old, coding), None, None
        matrix, machine = coding.encode(old.labels, self.dtype_), self.machine_
        beta, intercept = machine.beta @ matrix, machine.intercept @ matrix
        self.correction_ = self.correction_ and self.correction_.recoded(matrix)
        if self._has_least_squares_scores():
            self._start_calibrating(0)
        else:
            # A new class starts with less than one row's share of the probability.
            is_new = ~matrix.any(axis=0)
            beta[:, is_new] = machine.beta.mean(axis=1, keepdims=True)
            intercept[is_new] = machine.intercept.mean() - np.log(self.sums_.count + 1)
        self.machine_ = Machine(machine.layer, beta, intercept)

    def _continue(self, rows: Rows | None, count: float, fading: float) -> None:
        """Learn rows that count as `count`, as the earlier ones fade, by solving afresh."""
        size = self.layer_.size
        if rows is None:
            if fading < 1:
                self._settle(faded(self._sums(), fading))
        elif self.correction_ and rows.n_rows * size > _CORRECTED_CELLS:
            for part in even_slices(slice(0, rows.n_rows), _CORRECTED_CELLS // size):
                some = rows.subset(np.r_[part])
                self._continue(some, count * some.n_rows / rows.n_rows, fading)
                fading = 1.0
        else:
            with serial_blas() if size < THREADED_FROM else nullcontext():
                self._note_rows(rows)
                if self.correction_ and self.correction_.is_late is not None:
                    self._count_late(whole_of(rows))
                if hidden := self.correction_ and self._hidden(whole_of(rows)):
                    self._heed(
                        hidden, hidden.x @ self.machine_.beta + self.machine_.intercept, fading
                    )
                new = replace(self._sums_of(rows), count=count)
                self._settle(merged(faded(self._sums(), fading), new), rows)
                if hidden:
                    self._correct(hidden, self._solver())

    def _count_late(self, rows: Block) -> None:
        """A ridge readout that takes over chooses its ridge for all the classes."""
        assert self.correction_
        count = (self.tracker_.spectrum.sums if self.tracker_ else self.sums_).count
        weight = (self.tracker_ or self.sums_).weight
        self.correction_ = self.correction_.counting(rows, weight, count)
        if not self.correction_:
            self.__dict__.pop("kept_alpha_", None)
            self._settle(self._sums())

    def _heed(self, rows: Block, scores: Array, fading: float = 1.0) -> None:
        """Strengthen a cautious correction's ridge for the errors of rows that are to come."""
        if self.correction_ and self.correction_.caution:
            weight = fading * (self.tracker_ or self.sums_).weight
            self.correction_ = self.correction_.heeding(rows.t - scores, rows.weights(), weight)

    def _correct(self, hidden: Block, solve: Solver) -> None:
        """For rows that have just joined the sums."""
        assert self.correction_
        weight = (self.tracker_ or self.sums_).weight
        self.machine_, self.correction_ = self.correction_.adding(
            self.machine_, _with_ones(hidden), solve, self._unsmoothed, weight
        )

    def _remove(self, rows: Rows) -> None:
        size, are_values = self.layer_.size, isinstance(self.targets_, Values)
        whole = self._sums()
        rest, share = without(whole, self._sums_of(rows), size, are_values=are_values)
        if self.correction_:
            removed = self.correction_.removed + 1 - rest.weight / whole.weight
            is_small = share < 0.5 and removed <= max(MOST_REMOVED, 2 / whole.count)
            self.correction_ = replace(self.correction_, removed=removed) if is_small else None
        self._settle(rest)
        if self.correction_:
            design = _with_ones(self._hidden(whole_of(rows)))
            self.machine_ = self.correction_.removing(
                self.machine_, design, self._solver(), self._unsmoothed
            )

    def _note_rows(self, rows: Rows, *, are_first: bool = False) -> None:
        """Their span, and their copies until the nodes can no longer memorise a stream's rows."""
        if rows.is_sparse:
            self.__dict__.pop("span_", None)
        elif are_first or "span_" in vars(self):
            self.span_ = span_of(rows) if are_first else self._span().hull(span_of(rows))
        seen, self.seen_ = getattr(self, "seen_", None), None
        if self.alpha != "auto" or not (are_first or seen):
            return
        if rows.n_rows + (len(seen.keys) if seen else 0) <= MOST_ROWS_A_NODE * self.layer_.size:
            self.seen_ = seen.adding(whole_of(rows)) if seen else Seen.of(whole_of(rows))

    def _is_tracked(self, n_rows: int) -> bool:
        """Whether a batch is so small that an update costs less than solving afresh."""
        if n_rows <= 16:
            return True
        ridge, tracker = self._ridge(), self.tracker_
        if tracker is not None and len(tracker.rows) + n_rows <= tracker.room(ridge, 1.0):
            return True
        return bool(n_rows <= 16 + self.layer_.size // (8 if ridge.alpha is None else 24))

    def _track(self, block: Block, count: float, fading: float) -> Array:
        """`_continue` for a few rows, by an update. It gives the scores that they had before."""
        size = self.layer_.size
        if seen := getattr(self, "seen_", None):
            is_young = len(seen.keys) + len(block) <= MOST_ROWS_A_NODE * size
            self.seen_ = seen.adding(block) if is_young and self.alpha == "auto" else None
        with serial_blas() if size * size >= _SERIAL_CELLS else nullcontext():
            if self.correction_ and self.correction_.is_late is not None:
                self._count_late(block)
            hidden = self._hidden(block)
            scores = hidden.x.dot(self.machine_.beta) + self.machine_.intercept
            self._heed(block, scores, fading)
            tracker, ridge = self.tracker_, self._ridge()
            if tracker is None or ridge.alpha not in (None, tracker.spectrum.alpha):
                self._settle(self._sums())
                tracker = self.tracker_ or Tracker.of(self._sums(), size, ridge)
                self.sums_ = None
            if self._has_least_squares_scores():
                self._note_scores(Block(scores, block.t, block.w))
            self.tracker_ = tracker = tracker.learn(hidden, ridge, count, fading)
            self._set_readout(tracker, tracker.spectrum.alpha)
            if self.correction_:
                self._correct(hidden, tracker.solve_latest if len(scores) == 1 else tracker.solve)
        return scores

    def _settle(self, sums: Sums, latest: Rows | None = None) -> None:
        """Solve afresh. The `latest` rows, if they are among the sums, serve for calibration."""
        layer, ridge, solution = HOST.put(self.layer_), self._ridge(), None
        kept = None if self.correction_ else self.__dict__.pop("kept_rows_", None)
        if kept and (kept.x.shape[1], kept.t.shape[1]) == self._shape():
            latest = latest if latest and latest.n_rows > len(kept) else Rows.of(kept)
        is_determined = ridge.alpha or (sums.count > 2 * layer.size and not ridge.caution)
        if latest and is_determined and not isinstance(sums, Factor):
            solution = from_moments(sums, replace(latest, backend=HOST), layer, ridge)
        if solution is None:
            self.sums_, self.tracker_ = None, Tracker.of(sums, layer.size, ridge)
            self._set_readout(self.tracker_, self.tracker_.spectrum.alpha)
        else:
            self.sums_, self.tracker_ = sums, None
            self._set_readout(solution, solution.alpha)
        if self._has_least_squares_scores():
            if self.recent_ is None:
                self._start_calibrating(0)
            if latest:
                self._note_scores(self._left_out(latest, layer, solution))

    def _set_readout(self, solved: Tracker | Solution, alpha: float) -> None:
        self.alpha_ = alpha
        if not self.correction_:
            beta, intercept = (
                solved.solution()
                if isinstance(solved, Tracker)
                else (solved.beta, solved.intercept)
            )
            if self.dtype_ != "float64":
                beta, intercept = beta.astype(self.dtype_), intercept.astype(self.dtype_)
            self.machine_ = Machine(self.layer_, beta, intercept)

    def _left_out(self, rows: Rows, layer: Layer, solution: Solution | None) -> Block:
        rng = np.random.default_rng(0)
        if solution is not None:
            return solution.left_out(_CALIBRATION_ROWS, rng)
        assert self.tracker_
        block = rows.sample(_CALIBRATION_ROWS, rng)
        return self.tracker_.spectrum.left_out(replace(block, x=layer(block.x)))

    def _has_logits(self) -> bool:
        """A correction under log loss keeps them, and the link that `fit` gave them."""
        return bool(self.correction_ and self.correction_.curvature)

    def _has_least_squares_scores(self) -> bool:
        return isinstance(self, Classifier) and not self._has_logits()

    def _unsmoothed(self, scores: Array) -> Array:
        return replace(self.calibration_, smoothing=0.0)(scores)

    def _start_calibrating(self, n_before: int) -> None:
        """A link for least-squares scores still holds. One for a grown model's logits does not."""
        n_labels = self.targets_.n_outputs if isinstance(self.targets_, LabelSets) else None
        usual, known = uncalibrated(n_labels), getattr(self, "calibration_", None)
        if known is None or known.mixes.shape != usual.mixes.shape:
            self.calibration_, n_before = usual, 0
        self.recent_ = RecentScores(n_before=n_before)

    def _note_scores(self, unseen: Block) -> None:
        assert self.recent_
        weights = None if unseen.w is None or self.forgetting < 1 else unseen.w + 1e-30
        self.recent_ = self.recent_.adding(Block(unseen.x, unseen.t, weights))
        multilabel = isinstance(self.targets_, LabelSets)
        if self.recent_.is_due:
            self.recent_ = self.recent_.settle()
            if self.targets_.n_outputs > 1:
                self.calibration_ = calibrate(
                    *self.recent_.settled, multilabel=multilabel, are_logits=False
                )

    def _few_rows(self, table: Table, y: Array, weights: Array | None) -> Block | None:
        """The rows that have some weight, if there are any and an update is best for them."""
        index: Index = slice(0, len(y))
        if weights is not None and np.count_nonzero(weights > _LEAST_WEIGHT) < len(y):
            index = np.flatnonzero(weights > _LEAST_WEIGHT)
            y, weights = y[index], weights[index]
        if not (len(y) and self._is_tracked(len(y))):
            return None
        x = self.encoder_.encode(table, index, "float64")
        return Block(x, self.targets_.encode(y), weights)

    def _stream_rows(self, table: Table, y: Array, weights: Array | None) -> Rows | None:
        """The rows that have some weight, if any have."""
        self._check_parameters()
        coding = self.targets_
        rows = self._rows(
            table, self.encoder_, lambda i, d: coding.encode(y[i], d), coding.n_outputs, weights
        )
        if weights is None or (is_counted := weights > _LEAST_WEIGHT).all():
            return rows
        return rows.subset(np.flatnonzero(is_counted)) if is_counted.any() else None

    def _held_out_scores(self, block: Block) -> Array:
        """Of rows that are among the sums, as if each were not."""
        design = _with_ones(self._hidden(block))
        leverages = block.weights() * np.einsum("ij,ji->i", design.x, self._solver()(design.x.T))
        errors = block.t - design.x[:, 1:] @ self.machine_.beta - self.machine_.intercept
        return block.t - errors / np.maximum(1 - leverages, 1e-6)[:, None]

    def _shape(self) -> tuple[int, int]:
        return self.encoder_.width, self.targets_.n_outputs

    def _hidden(self, block: Block) -> Block:
        return Block(self.layer_(block.x.astype(self.dtype_, copy=False)), block.t, block.w)

    def _solver(self) -> Solver:
        if self.tracker_:
            return self.tracker_.solve
        return solver_of(self.sums_, self.layer_.size, Ridge(self.alpha_, self.fit_intercept))

    def _sums_of(self, rows: Rows) -> Sums:
        needs_factor = (alpha := self._ridge().alpha) is not None and alpha < _FACTOR_BELOW
        sums: Sums = (factor_of if needs_factor else moments_of)(
            rows, rows.backend.put(self.layer_)
        )
        return HOST.put(sums)

    def _sums(self) -> Sums:
        if (tracker := getattr(self, "tracker_", None)) is not None:
            return tracker.sums()
        if (sums := HOST.put(getattr(self, "sums_", None))) is None:
            raise ValueError(
                "This model does not hold what further learning needs. After fit, save it with "
                "elmwood.save(model, path, resumable=True), and use the ridge readout."
            )
        return self._sums_of(Rows.of(sums)) if isinstance(sums, Block) else sums


def _with_ones(hidden: Block) -> Block:
    """With [1, h] as inputs."""
    return Block(np.concatenate([np.ones((len(hidden), 1)), hidden.x], axis=1), hidden.t, hidden.w)


def whole_of(rows: Rows) -> Block:
    """On the host, in float64."""
    return rows.source(slice(0, rows.n_rows), "float64")
