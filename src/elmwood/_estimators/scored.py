"""Labels, probabilities and margins, for a classifier whose scores are fitted to 0/1 targets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import serial_blas
from elmwood._calibration.probabilities import Calibration, calibrate
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.targets import LabelSets
from elmwood._estimators.supervised import Classifier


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
