"""What estimators that learn from y share: coded targets, `predict` and its gradients."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from elmwood._arrays.backend import HOST, Array, is_tensor, to_host
from elmwood._calibration.intervals import Intervals
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.encoder import Encoder, for_training_again, learn_encoder
from elmwood._data.encoding.queries import Mixture
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.targets import (
    Classes,
    Values,
    target_array,
)
from elmwood._data.encoding.weights import checked_weights, counted_rows, with_class_weights
from elmwood._data.sources.scores import score
from elmwood._data.sources.training import parted_rows, source_of
from elmwood._estimators.base import Estimator
from elmwood._estimators.gradients import column_gradients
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
        if source_of(X) is not None or is_tensor(X):
            self._require_fitted()
            outputs = () if self._has_flat_output() else (self.targets_.n_outputs,)
            empty = np.zeros((0, *outputs, self.n_features_in_))
            return self._in_form_of(X, "input_gradients", empty)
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
