"""What the ELM classifier and regressor share: encode, fit a machine, calibrate, and go on."""

import math
import numbers
import operator
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from elmwood._arrays.backend import Array, Backend
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.ranges import rounded_outwards
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.boxes import Box
from elmwood._data.encoding.extension import constants_of
from elmwood._data.encoding.queries import Queries
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.targets import Values
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._data.sources.rows import PartedRows
from elmwood._data.sources.training import source_of
from elmwood._estimators.combinations import refuse_conflicts
from elmwood._estimators.hidden_layer import HiddenLayer, WithNodes
from elmwood._estimators.parameters import (
    AUTO,
    FLAG,
    NONE,
    POSITIVE,
    Allowed,
    between,
    one_of,
    unless_auto,
    whole,
)
from elmwood._estimators.supervised import Supervised
from elmwood._solvers.fit import fit_machine
from elmwood._solvers.growth.importance import column_importances
from elmwood._solvers.growth.report import Growth
from elmwood._solvers.interface import FitSettings, MachineFit
from elmwood._solvers.proofs.certificate import Certificate
from elmwood._solvers.settings import LOSS_NAMES, MAX_ORDER, PENALTY_NAMES, ReadoutSettings
from elmwood._solvers.stream import saving, updates
from elmwood._solvers.stream.buffer import Batch
from elmwood._solvers.stream.columns import integer_columns
from elmwood._solvers.stream.learner import Learner
from elmwood._solvers.stream.settings import StreamSettings
from elmwood._solvers.stream.start import statistics_after
from elmwood._solvers.stream.state import Predictor
from elmwood._solvers.stream.stream import Stream
from elmwood.constraints import Constraint

CONSTRAINTS = NONE | Allowed(
    "a list of constraints from elmwood.constraints",
    lambda value: isinstance(value, list | tuple) and all(isinstance(c, Constraint) for c in value),
)
_ORDER = between(0, MAX_ORDER) | Allowed(
    "'inf'", lambda value: isinstance(value, str | numbers.Real) and value in ("inf", math.inf)
)


class ELM(WithNodes, Supervised):
    _allowed: ClassVar[Mapping[str, Allowed]] = {
        **WithNodes._allowed,
        "constraints": CONSTRAINTS,
        "penalty_norm": _ORDER | one_of(*PENALTY_NAMES),
        "loss_norm": _ORDER | one_of(*LOSS_NAMES),
        "penalty_power": AUTO | POSITIVE,
        "loss_power": AUTO | POSITIVE,
        "l1_ratio": between(0, 1),
        "huber_threshold": AUTO | POSITIVE,
        "sparse_by": one_of("weight", "node"),
        "tol": POSITIVE,
        "max_iter": whole(1),
        "grow": AUTO | FLAG,
        "effort": POSITIVE,
        "forgetting": Allowed(
            "a number above 0 and at most 1", lambda value: POSITIVE.contains(value) and value <= 1
        ),
    }
    _resumable = ("stream_", "undo_")

    machine_: Machine
    growth_: Growth | None = None
    importances_: Array | None = None
    huber_threshold_: Array | None = None
    certificate_: Certificate | None = None
    stream_: Stream | None = None
    undo_: tuple[Batch, dict[str, Any]] | None = None
    """The latest batch, and the fitted attributes as they were before it."""

    _checked: tuple[tuple[Any, ...], StreamSettings] | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose the nodes and solve for the readout, starting afresh."""
        with self._fitting(X):
            refuse_conflicts(self, "fit")
            rng, encoder = self._rng(), self._inherited_encoder()
            with serial_blas():
                rows = self._training_rows(
                    X, y, sample_weight, scaling=self.scaling, encoder=encoder
                )
            with self._noting_span(rows) as rows:
                fit = fit_machine(rows, self._fit_settings(), rng)
                self.encoder_, self.machine_, self.dtype_ = fit.encoder, fit.machine, fit.dtype
                self.alpha_, self.solver_, self.n_iter_ = fit.alpha, fit.solver, fit.n_iter
                self.growth_, self.importances_ = fit.report, fit.importances
                self.certificate_, self.huber_threshold_ = fit.certificate, fit.huber_threshold
                self._learn_calibration(fit.held_out, rows.n_rows, are_logits=fit.are_logits)
            self.span_ = fit.span or self.span_
            if fit.sums is not None:
                self.stream_ = self._stream_after(fit, rows, X, sample_weight, rng)
            if fit.report and fit.report.is_swamped and fit.kind == "grown":
                advice = "If they are errors, correct them or use loss_norm='huber'."
                warnings.warn(f"{self._outliers_line(fit.report)}. {advice}", stacklevel=2)
        return self

    @available_if(lambda self: self._can_stream())
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, after `fit` or from nothing. New classes may come at any time.

        `classes` lists labels that have yet to come, and is for classifiers.
        """
        before, is_from_file = vars(self) | {"undo_": None}, hasattr(self, "reading_")
        with self._updating("partial_fit", X) as learner:
            X = self._as_read(X)
            batch = updates.learn(learner, X, y, sample_weight, classes, is_from_file=is_from_file)
        self.undo_ = None if batch is None else (batch, before)
        return self

    def forget(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Remove rows that were learnt, with the weights that they had, from the readout."""
        self._require_fitted()
        X, undo, learner = self._as_read(X), self.undo_, self._learner("forget")
        if undo and updates.is_batch(learner, undo[0], X, y, sample_weight):
            parameters = {name: own for name, own in vars(self).items() if name[-1] != "_"}
            self.__dict__ = undo[1] | parameters
            return self
        with self._updating("forget") as learner:
            updates.forget(learner, X, y, sample_weight)
        return self

    def merge(self, other: Self) -> Self:
        """Learn the rows that `other` has learnt, which is left as it is."""
        if type(other) is not type(self):
            raise TypeError(f"merge takes another {type(self).__name__}.")
        self._require_fitted()
        other._require_fitted()
        with self._updating("merge") as learner:
            updates.merge(learner, other._learner("merge"))
        return self

    def importances(self, X: Any) -> Array:
        """Each column's share in how much the outputs change when its values are shuffled."""
        encoder, rng = self._encoder(), np.random.default_rng(0)
        rows = self._rows(self._table(X), encoder)
        x = Backend(dtype=self.dtype_).put(rows.sample(4096, rng).x)
        return column_importances(self.machine_, encoder, x, 2**15, rng)

    def outside_certified(self, X: Any) -> Array:
        """Whether each row lies outside the region of any of the constraints."""
        queries = Queries(self._encoder(), self._table(X))
        if (certificate := self.certificate_) is None:
            raise ValueError("The model was fitted without constraints, so nothing is certified.")

        def on_block(block: Block) -> Array:
            is_inside = np.ones(len(block), bool)
            for region in certificate.regions:
                is_inside &= region.holds(block.x)
            return ~is_inside

        rows = self._on_host(queries.table)
        is_outside: Array = np.concatenate(rows.map(on_block, work_per_row=30 * rows.n_inputs))
        for some, mixture, x in queries.stand_ins("float64", 1):
            is_imputed = mixture.is_imputed
            is_outside[some[is_imputed]] = (mixture.mean(on_block(Block(x))) > 0)[is_imputed]
        return is_outside

    @property
    def layer_(self) -> Layer:
        self._require_fitted()
        return self.machine_.layer

    @property
    def hidden_layer_(self) -> HiddenLayer:
        """The fitted nodes, as a transformer of raw rows."""
        layer = HiddenLayer(self.n_nodes_, scaling=self.scaling, device=self.device)
        layer.encoder_, layer.machine_, layer.dtype_ = self.encoder_, self.layer_, self.dtype_
        layer.span_ = self.span_
        if hasattr(self, "reading_"):
            layer.reading_ = self.reading_
        return layer

    @property
    def feature_importances_(self) -> Array:
        """`importances` on the training rows. Only a grown model keeps them."""
        self._require_fitted()
        if self.importances_ is None:
            raise AttributeError(
                "Only a grown model has feature_importances_. Call importances(X)."
            )
        return self.importances_

    def _width(self) -> int:
        return self.machine_.layer.size

    def _fit_settings(self) -> FitSettings:
        return FitSettings(
            encoder=self.encoder_,
            targets=self.targets_,
            readout=self._readout_settings(self.targets_),
            grow=unless_auto(self.grow, bool),
            effort=self.effort,
            constraints=self.constraints or (),
            **self._node_settings(),
        )

    def _node_settings(self) -> dict[str, Any]:
        return {
            "n_nodes": unless_auto(self.n_nodes, int),
            "node": None if AUTO.contains(self.node) else self.node,
            "init": self.init.layer_ if isinstance(self.init, WithNodes) else self.init,
            "weight_scale": self.weight_scale,
        }

    def _readout_settings(self, targets: Any = None) -> ReadoutSettings:
        return ReadoutSettings(
            alpha=unless_auto(self.alpha, float),
            fit_intercept=bool(self.fit_intercept),
            loss_norm=self.loss_norm,
            penalty_norm=self.penalty_norm,
            loss_power=unless_auto(self.loss_power, float),
            penalty_power=unless_auto(self.penalty_power, float),
            l1_ratio=self.l1_ratio,
            huber_threshold=unless_auto(self.huber_threshold, float),
            sparse_by=self.sparse_by,
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            has_classes=self._kind == "labels",
            target_scales=targets.scale if isinstance(targets, Values) else 1.0,
            any_precision=AUTO.contains(self.dtype),
        )

    def _is_ridge(self) -> bool:
        """Of parameters that may not have been checked."""
        are_squared = self.penalty_power in ("auto", 2) and self.loss_power in ("auto", 2)
        return bool(are_squared and self.penalty_norm == self.loss_norm == 2)

    def _can_stream(self) -> bool:
        """scikit-learn hides the method if this raises, and shows the error as the cause."""
        if not self._is_ridge():
            refuse_conflicts(self, "partial_fit")
        return True

    def _rows_in_parts(self, parts: PartedRows) -> Rows:
        """Only a squared loss is a sum over blocks. The others revisit each row's error."""
        rows = super()._rows_in_parts(parts)
        if self.loss_norm == 2:
            return rows
        require_memory(
            16.0 * rows.n_rows * (rows.n_inputs + 8 * rows.n_outputs),
            f"loss_norm={self.loss_norm!r} holds all {rows.n_rows:,} rows, which",
            "Use loss_norm=2, or fewer rows.",
        )
        return rows.in_memory()

    def _stream_after(
        self, fit: MachineFit, rows: Rows, X: Any, sample_weight: Any, rng: np.random.Generator
    ) -> Stream:
        encoder = self.encoder_
        stream = Stream(statistics_after(fit, rows, self._predictor().calibration, rng))
        is_fixed = isinstance(self.init, WithNodes) or encoder.numbers.stays_sparse
        if not is_fixed and source_of(X) is None:
            stream.integer_columns = integer_columns(rows, encoder, self._span())
            if len(np.unique(encoder.owners())) < encoder.n_columns:
                table = as_table(X)
                counted = counted_rows(checked_weights(sample_weight, table.n_rows))
                stream.statistics.constants = constants_of(encoder, table, counted)
        return stream

    def _predictor(self) -> Predictor:
        parts = self.encoder_, self.targets_, self.machine_, self.alpha_, self.span_
        return Predictor(*parts, self.calibration_)

    def _learner(self, method: str) -> Learner:
        settings = self._stream_settings(method)
        if not self.__sklearn_is_fitted__():
            return Learner(settings, Stream())
        if self.certificate_ is not None:
            raise ValueError(
                "This model takes no further learning, which would void the proof of its "
                "constraints. Use fit."
            )
        if self.stream_ is None:
            raise ValueError(
                "This model does not hold what further learning needs. After fit, save it with "
                "elmwood.save(model, path, resumable=True), and use the ridge readout."
            )
        return Learner(settings, self.stream_, self._predictor(), self.intervals_)

    def _stream_settings(self, method: str) -> StreamSettings:
        """Checking the parameters takes a good part of a row's update, so only new ones are."""
        given = (
            method,
            *(own for name, own in vars(self).items() if "_" not in (name[0], name[-1])),
        )
        if self._checked and all(map(operator.is_, given, self._checked[0], strict=False)):
            return self._checked[1]
        self._check_parameters()
        refuse_conflicts(self, method)
        settings = StreamSettings(
            owner=type(self).__name__,
            has_classes=self._kind == "labels",
            class_weight=getattr(self, "class_weight", None),
            clips_targets=self._is_bounded(),
            encoder=self._inherited_encoder(),
            grow=bool(self.grow),
            effort=self.effort,
            scaling=self.scaling,
            alpha=unless_auto(self.alpha, float),
            fit_intercept=self.fit_intercept,
            forgetting=self.forgetting,
            random_state=self.random_state,
            backend=self._backend(),
            verbose=self.verbose,
            **self._node_settings(),
        )
        self._checked = given, settings
        return settings

    @contextmanager
    def _updating(self, method: str, X: Any = None) -> Iterator[Learner]:
        """A learner, whose model becomes this one's if the body succeeds."""
        with self._changing(X):
            yield (learner := self._learner(method))
            model = learner.model
            self.encoder_, self.targets_, self.machine_ = (
                model.encoder,
                model.targets,
                model.machine,
            )
            self.span_, self.calibration_ = model.span, model.calibration
            self.alpha_, self.intervals_ = model.alpha, learner.intervals
            self.stream_, self.dtype_ = learner.stream, learner.settings.backend.dtype
            self.solver_, self.n_iter_ = "updated sums", 1
            self.growth_ = self.importances_ = self.undo_ = None

    def _saved(self, *, resumable: bool) -> dict[str, Any]:
        saved, stream = super()._saved(resumable=False), self.stream_
        if stream and resumable:
            saved["stream_"] = saving.with_rows(stream)
        elif stream and stream.has_begun:
            saved["stream_"] = saving.without_rows(stream, self._predictor())
            if span := self.span_:
                # Batches of one or two rows have set ends that may spell out one of them.
                saved["span_"] = Box(*rounded_outwards(np.array([span.low, span.high])))
        return saved

    def _n_kept_rows(self) -> int:
        return super()._n_kept_rows() + (saving.n_kept_rows(self.stream_) if self.stream_ else 0)

    def _rows_in_sums(self) -> list[str]:
        if not (self.stream_ and self.stream_.has_begun):
            return []
        return saving.disclosures(self.stream_, self._predictor())

    def _outliers_line(self, growth: Growth) -> str:
        shifts = ", ".join(f"{each:,.4g}" for each in (growth.shift * self.targets_.scale)[:8])
        return (
            f"Targets far beyond the rest: {growth.n_outliers:,}, of which what no column "
            f"explains adds {shifts} to a typical prediction"
        )

    def _details(self) -> list[str]:
        lines = super()._details()
        if growth := self.growth_:
            lines += growth.describe(self.n_nodes_)
            is_own = AUTO.contains(self.alpha) and self.fit_intercept and self._is_ridge()
            lines += [self._outliers_line(growth)] if growth.n_outliers and is_own else []
        elif self.importances_ is not None and self.certificate_ is None:
            lines.append("Growth: these smooth nodes did better on held-out rows than grown ones")
        if (shares := self.importances_) is not None:
            top = [j for j in np.argsort(-shares)[:8] if shares[j] >= 0.005]
            listed = ", ".join(f"{self.encoder_.name(j)} {shares[j]:.0%}" for j in top)
            lines.append(f"Most important columns: {listed or 'none'}")
        proof = [] if self.certificate_ is None else str(self.certificate_).splitlines()
        return [*lines, self._readout_line(), *proof]
