"""What classifiers share: labels, and for scores fitted to 0/1 targets, their calibration."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import serial_blas
from elmwood._calibration.probabilities import Calibration, calibrate
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.queries import Pooled
from elmwood._data.encoding.targets import (
    Classes,
    LabelSets,
    learn_labels,
)
from elmwood._estimators.supervised import Supervised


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


class ScoredClassifier(Classifier):
    calibration_: Calibration

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities. The most probable class is the predicted one."""
        self._require_fitted()
        return self._scores(X, self.calibration_)

    def decision_function(self, X: Any) -> Array:
        """Each class's score. With two classes, or labels, a score above 0 means the second."""
        return self._scores(X, self._margins)

    def _link(self) -> Callable[[Array], Array]:
        return self.calibration_

    def _margins(self, scores: Array) -> Array:
        scores = scores.astype(float)
        if isinstance(self.targets_, LabelSets):
            return scores - 0.5
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _learn_calibration(
        self, held_out: Callable[[int], Block], n_rows: int, *, are_logits: bool = False
    ) -> None:
        """Learn probabilities from `held_out(most)`, the scores of rows that were left out."""
        most = int(np.clip(n_rows // 32, 800, max(800, 16_000 // self.targets_.n_outputs)))
        with serial_blas():
            self.calibration_ = calibrate(
                held_out(most),
                multilabel=isinstance(self.targets_, LabelSets),
                are_logits=are_logits,
                n_rows=n_rows,
            )
