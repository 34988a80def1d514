# mypy: disable-error-code="no-any-return"
"""What estimators that learn from y share: coded targets, `predict` and `score`."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from elmwood._arrays.backend import Array, to_host
from elmwood._basis.layer import Machine
from elmwood._data.blocks.rows import Index, Rows
from elmwood._data.encoding.encoder import Encoder, for_training_again, learn_encoder
from elmwood._data.encoding.queries import Pooled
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


class Supervised(Estimator):
    _kind: ClassVar[str]
    targets_: Any

    def predict(self, X: Any) -> Array:
        """Each row's most probable class, its 0/1 labels, or its outputs in the units of y."""
        self._require_fitted()
        return self._scores(X, self._decoder())

    def _decoder(self) -> Callable[[Array], Array]:
        decode: Callable[[Array], Array] = self.targets_.decode
        return decode

    def _scores(self, X: Any, finish: Callable[[Array], Array]) -> Array:
        """`finish` of the model's raw outputs. Most models are one layer under a readout."""
        width = self.n_nodes_
        return self._apply(X, self.machine_, Machine.__call__, width, finish)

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

        def encoded(index: Index, dtype: str = "float64") -> Array:
            return coding.encode(y[index], dtype)

        if encoder is None:
            encoder = learn_encoder(table, scaling, encoded if target_means else None, counted)
        else:
            encoder = for_training_again(encoder, table, encoded, counted)
        self.encoder_, self.targets_ = encoder.for_prediction(), coding
        return self._rows(table, encoder, encoded, coding.n_outputs, weights).subset(counted)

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
        raise TypeError("A supervised estimator is a Classifier or a Regressor.")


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

    def _link(self) -> Callable[[Array], Array]:
        """From the raw outputs to probabilities."""
        return np.asarray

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

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        coding, y = learn_values(y, centred=getattr(self, "fit_intercept", True))
        if known is not None:
            require_outputs(coding.n_outputs, known)
            return known.widened(y), y
        return coding.bounded(y) if self._is_bounded() else coding, y

    def _is_bounded(self) -> bool:
        """Whether predictions are clipped near the targets' range, as a last guard."""
        return False

    def _details(self) -> list[str]:
        return [f"Outputs: {self.targets_.n_outputs:,}"]
