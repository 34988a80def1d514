"""What estimators that learn from y share: coded targets, `predict` and `score`."""

import numbers
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from elmwood._arrays.backend import HOST, Array, to_host
from elmwood._arrays.threads import serial_blas
from elmwood._calibration.imputed import sensitivities, shrinkage_of, spurious_share
from elmwood._calibration.intervals import FEWEST_ERRORS, MOST_ERRORS, Intervals, learn_intervals
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.encoder import Encoder, for_training_again, learn_encoder
from elmwood._data.encoding.queries import Mixture, Pooled
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.targets import (
    Classes,
    LabelSets,
    Values,
    learn_labels,
    learn_values,
    require_outputs,
    target_array,
)
from elmwood._data.encoding.weights import checked_weights, counted_rows, with_class_weights
from elmwood._data.sources.scores import score
from elmwood._data.sources.training import parted_rows, source_of
from elmwood._estimators.base import Estimator
from elmwood._estimators.gradients import column_gradients
from elmwood._solvers.ridge.solution import HeldOut
from elmwood._tracing.gradient import jacobian_of

_JACOBIANS: WeakKeyDictionary[Any, tuple[Any, Callable[[Array], Array]]] = WeakKeyDictionary()


class Supervised(Estimator):
    _kind: ClassVar[str]

    targets_: Any
    machine_: Any
    """From encoded rows to raw scores."""
    calibration_: Any = None
    """From a classifier's scores to its probabilities."""
    intervals_: Intervals | None = None

    def predict(self, X: Any) -> Array:
        """Each row's most probable class, its 0/1 labels, or its outputs in the units of y."""
        self._require_fitted()
        return self._scores(X, self._decoder())

    def input_gradients(self, X: Any) -> Array:
        """The exact derivatives of `predict`, or `decision_function`, in the columns' own units.

        The shape is (rows, columns), or (rows, outputs, columns). A category or a missing value
        has NaN.
        """
        queries = self._queries(X)
        rows, width = self._on_host(queries.table), 8 * self._width()
        found = column_gradients(queries, rows, self._jacobian(), self._sensitivities, width)
        return found[:, 0] if self._has_flat_output() else found

    def _decoder(self) -> Callable[[Array], Array]:
        raise NotImplementedError

    def _has_flat_output(self) -> bool:
        raise NotImplementedError

    def _is_bounded(self) -> bool:
        """Whether predictions are clipped near the targets' range, as a last guard."""
        return False

    def _learn_calibration(
        self, held_out: Callable[[int], Block], n_rows: int, *, are_logits: bool = False
    ) -> None:
        """`held_out(most)` gives rows with the scores that they get when left out of the fit."""
        raise NotImplementedError

    def _width(self) -> int:
        """About how many numbers the machine makes of a row on its way."""
        return int(self.n_nodes_)

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` of the machine's raw scores."""
        self._require_fitted()
        return self._apply(X, self.machine_, operator.call, self._width(), finish)

    def _jacobian(self) -> Callable[[Array], Array]:
        """Tracing takes longer than a row's gradients, so each machine is traced once."""
        targets, jacobian = _JACOBIANS.get(self.machine_, (None, None))
        if jacobian is None or targets is not self.targets_:
            machine = HOST.put(self.machine_)
            jacobian = jacobian_of(lambda x: self._outputs(x, machine(x)), self.encoder_.width)
            _JACOBIANS[self.machine_] = self.targets_, jacobian
        return jacobian

    def _outputs(self, x: Array, scores: Array) -> Array:
        """What `input_gradients` differentiates, as (rows, outputs)."""
        raise NotImplementedError

    def _sensitivities(self, mixture: Mixture, x: Array) -> Array | float:
        return 1.0

    def _training_rows(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        scaling: str = "standard",
        target_means: bool = True,
        encoder: Encoder | None = None,
        targets: Any = None,
    ) -> Rows:
        """Check and encode the data, and set `encoder_` and `targets_`.

        An `encoder` or `targets` coding from an earlier fit is used instead of a new one.
        `target_means=False` codes categories by their levels alone. Rows of zero weight
        are left out. The rows are in float64 unless `dtype` says otherwise.
        """
        owner = type(self).__name__
        if (source := source_of(X)) is not None:
            if source.checkpoint is not None and not isinstance(self.random_state, int):
                raise ValueError(
                    "A checkpoint needs the same nodes again. Give random_state a number."
                )
            found = self._surveyed(source, y, sample_weight, self._kind)
            X, y, sample_weight = found.sample.X, found.sample.y, found.sample.weights
            if len(found.pool) < found.n_rows:
                labels = (
                    found.census.coding.labels if isinstance(found.census.coding, Classes) else y
                )
                coding = self._coding(labels, targets)[0]
                if isinstance(coding, Values):
                    coding = coding.widened(found.census.ends)
                self.targets_ = coding
                class_weight = getattr(self, "class_weight", None)
                settings = class_weight, encoder, scaling, target_means
                return self._rows_in_parts(parted_rows(found, self._kind, coding, *settings))
        table = as_table(X) if encoder is None else encoder.table(X, owner)
        y = target_array(y, table.n_rows, owner)
        weights = checked_weights(sample_weight, table.n_rows)
        coding, y, weights = self._learn_targets(y, weights, targets)
        counted = counted_rows(weights)
        if counted is not None and self._kind == "values":
            coding = self._coding(y[counted], targets)[0]

        def encode(index: Index, dtype: str = "float64") -> Array:
            encoded: Array = coding.encode(y[index], dtype)
            return encoded

        if encoder is None:
            encoder = learn_encoder(table, scaling, encode if target_means else None, counted)
        else:
            encoder = for_training_again(encoder, table, encode, counted)
        self.encoder_, self.targets_ = encoder.for_prediction(), coding
        return self._rows(table, encoder, encode, coding.n_outputs, weights).subset(counted)

    def _score(self, X: Any, y: Any, sample_weight: Any, in_memory: Callable[..., float]) -> float:
        if (source := source_of(X)) is None:
            return float(in_memory(self, to_host(X), to_host(y), to_host(sample_weight)))
        self._require_fitted()
        with self._in_parts() as model:
            return score(source.like(model).labelled(y, sample_weight), model.predict, self._kind)

    def _learn_targets(self, y: Array, weights: Array | None, known: Any) -> tuple[Any, Any, Any]:
        """The targets' coding, y as it encodes it, and the rows' weights."""
        coding, y = self._coding(y, known)
        return (
            coding,
            y,
            with_class_weights(weights, getattr(self, "class_weight", None), coding, y),
        )

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        raise NotImplementedError


class Classifier(ClassifierMixin, Supervised):
    _kind = "labels"
    _multilabel: ClassVar[bool] = False
    targets_: Classes | LabelSets

    @property
    def classes_(self) -> Array:
        self._require_fitted()
        return self.targets_.labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self._multilabel
        return tags

    def _decoder(self) -> Callable[[Array], Array]:
        return Pooled.after(self.targets_.decode, self._link())

    def _has_flat_output(self) -> bool:
        return isinstance(self.targets_, Classes) and self.targets_.n_outputs == 2

    def _outputs(self, x: Array, scores: Array) -> Array:
        return scores @ np.array([[-1.0], [1.0]]) if self._has_flat_output() else scores

    def _link(self) -> Callable[[Array], Array]:
        """From the raw outputs to probabilities."""
        return operator.pos

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the rows that are predicted rightly."""
        return self._score(X, y, sample_weight, ClassifierMixin.score)

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        coding, y = learn_labels(y, multilabel=self._multilabel)
        if known is not None:
            new = set(coding.labels.tolist()) - set(known.labels.tolist())
            if new or type(known) is not type(coding):
                raise ValueError(f"y does not match the model's classes {known.labels.tolist()}.")
            coding = known
        elif coding.n_outputs < 2:
            raise ValueError(
                f"y has only one class, {coding.labels.tolist()[0]!r}. A classifier needs rows "
                "of at least two."
            )
        return coding, y

    def _details(self) -> list[str]:
        labels = [str(label) for label in self.classes_[:20].tolist()]
        more = ", ..." if len(self.classes_) > 20 else ""
        kind = "Labels" if isinstance(self.targets_, LabelSets) else "Classes"
        return [f"{kind}: {len(self.classes_):,} ({', '.join(labels)}{more})"]


class Regressor(RegressorMixin, Supervised):
    _kind = "values"

    targets_: Values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the outputs."""
        return self._score(X, y, sample_weight, RegressorMixin.score)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """`(low, high)`, between which this share of new rows' targets fall, on average.

        After `fit` it rests on held-out errors, and is close. After `calibrate_intervals` it is
        guaranteed for rows that are drawn as those were.
        """
        self._require_fitted()
        if not (isinstance(coverage, numbers.Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a share above 0 and below 1, not {coverage!r}.")
        if (intervals := self.intervals_) is None:
            raise ValueError(
                "This model has measured no errors on held-out rows. Call "
                "calibrate_intervals(X, y) on rows that it has not learnt from."
            )
        factors, count = intervals.factors(float(coverage)), self.targets_.n_outputs

        def ends(found: Array) -> Array:
            values, reach = found[:, :count], factors * found[:, count:]
            return np.hstack([values - reach, values + reach])

        def mixed_ends(mixture: Mixture, found: Array) -> Array:
            values = self._mean_of(mixture, found[:, :count])
            offsets = found[:, :count] - values[mixture.owners]
            reach = intervals.reach(float(coverage), mixture, offsets, found[:, count:])
            return np.hstack([values - reach, values + reach])

        both = self._on_rows(X, partial(self._with_noise, intervals), Pooled(ends, mixed_ends))
        return self._flat(both[:, :count]), self._flat(both[:, count:])

    def calibrate_intervals(self, X: Any, y: Any) -> Self:
        """Set the intervals' widths by rows that `fit` never saw. Predictions do not change."""
        self._require_fitted()
        count = self.targets_.n_outputs
        shape = self.intervals_ or Intervals(None, np.zeros((0, count)), None, is_strict=True)

        def mixed(mixture: Mixture, found: Array) -> Array:
            sizes = mixture.mean(found[:, count:])
            return np.hstack([self._mean_of(mixture, found[:, :count]), sizes])

        found = self._on_rows(X, partial(self._with_noise, shape), Pooled(np.asarray, mixed))
        values, sizes = np.hsplit(np.asarray(to_host(found)), 2)
        coding, y = learn_values(target_array(y, len(values), type(self).__name__))
        require_outputs(coding.n_outputs, self.targets_)
        ratios = np.abs(y.reshape(values.shape) - values) / sizes
        self.intervals_ = Intervals(shape.noise, ratios, None, is_strict=True)
        return self

    def _learn_calibration(
        self, held_out: Callable[[int], Block], n_rows: int, *, are_logits: bool = False
    ) -> None:
        """Learn intervals from `held_out(most)`, the scores of rows that had no part in them."""
        with serial_blas():
            found = held_out(int(np.clip(n_rows // 64, FEWEST_ERRORS, MOST_ERRORS)))
            x = found.inputs() if isinstance(found, HeldOut) else np.zeros((len(found), 0))
            some = slice(None, None, -(-len(found) // MOST_ERRORS))
            found, x = found[some], x[some]
            scores = self.targets_.encode(self._predictions(x, found.x))
            self.intervals_ = learn_intervals(Block(scores, found.t, found.w), x)

    def _decoder(self) -> Callable[[Array], Array]:
        return Pooled(self.targets_.decode, self._decode_mixture)

    def _decode_mixture(self, mixture: Mixture, scores: Array) -> Array:
        return self._flat(self._mean_of(mixture, self.targets_.values(scores)))

    def _predictions(self, x: Array, scores: Array) -> Array:
        """Predictions as (rows, outputs), within any bounds."""
        return self.targets_.values(scores)

    def _mean_of(self, mixture: Mixture, values: Array) -> Array:
        """Each row's prediction, from those of its stand-ins."""
        mean = mixture.mean(values)
        if mixture.is_imputed.any():
            change = shrinkage_of(mixture, self.targets_.encode(values), self._spurious_share())
            mean += change * self.targets_.scale
        return mean

    def _sensitivities(self, mixture: Mixture, x: Array) -> Array | float:
        values = self._predictions(x, HOST.put(self.machine_)(x))
        return sensitivities(mixture, self.targets_.encode(values), self._spurious_share())

    def _spurious_share(self) -> Array:
        """Of the variance of predictions over imputed numbers, for each output."""

        def pool(mixture: Mixture, scores: Array) -> Array:
            return spurious_share(mixture, self.targets_.encode(self.targets_.values(scores)))

        nothing = as_table(np.full((1, self.encoder_.n_columns), np.nan))
        return self._scores(nothing, Pooled(np.zeros_like, pool))

    def _outputs(self, x: Array, scores: Array) -> Array:
        return self._predictions(x, scores)

    def _with_noise(self, intervals: Intervals, x: Array, scores: Array) -> Array:
        """Predictions, and beside them the size of their noise."""
        values = self._predictions(x, scores)
        sizes = intervals.sizes(x, self.targets_.encode(values))
        return np.hstack([values, sizes * self.targets_.scale])

    def _on_rows(
        self, X: Any, function: Callable[[Array, Array], Array], finish: Pooled | None = None
    ) -> Array:
        """`function` of each block's features and scores, on the host."""

        def on_block(machine: Callable[[Array], Array], x: Array) -> Array:
            return function(to_host(x), to_host(machine(x)))

        return self._apply(X, self.machine_, on_block, self._width(), finish)

    def _has_flat_output(self) -> bool:
        return self.targets_.is_flat

    def _flat(self, values: Array) -> Array:
        return values[:, 0] if self.targets_.is_flat else values

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        coding, y = learn_values(y, centred=getattr(self, "fit_intercept", True))
        if known is not None:
            require_outputs(coding.n_outputs, known)
            return known.widened(y), y
        return coding.bounded(y) if self._is_bounded() else coding, y

    def _details(self) -> list[str]:
        lines = [f"Outputs: {self.targets_.n_outputs:,}"]
        if intervals := self.intervals_:
            source = "fresh" if intervals.is_strict else "held-out"
            lines.append(f"Intervals: from {len(intervals.ratios):,} {source} rows")
        return lines
