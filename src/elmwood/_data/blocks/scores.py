"""The one scoring path: for the command line, for its report, and for data in parts.

The usual metrics come from sums that can be merged, which scikit-learn's cannot. They also spare
a short command the import of `sklearn.metrics`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array


@dataclass(frozen=True)
class ErrorSums:
    """Weighted sums for each target: of the errors, and of the truth's squared deviations."""

    weight: float
    absolute: Array
    squared: Array
    mean: Array
    deviations: Array

    @staticmethod
    def of(truth: Array, values: Array, weights: Array | None, *, has_classes: bool) -> ErrorSums:
        """From (rows, targets). With classes, a row's error is 1 if any of its labels is wrong."""
        if has_classes:
            values = (values != truth).any(axis=1, keepdims=True)
            truth = np.zeros(values.shape)
        # A part may weigh nothing, and must still have a mean.
        weights = np.ones(len(truth)) if weights is None else weights + 1e-300
        errors, weight = np.subtract(values, truth, dtype=float), float(weights.sum())
        # Counting from a row keeps a constant target's deviations at exactly zero.
        mean = truth[0] + weights @ np.subtract(truth, truth[0], dtype=float) / weight
        deviations = weights @ (truth - mean) ** 2
        return ErrorSums(weight, weights @ abs(errors), weights @ errors**2, mean, deviations)

    def merge(self, other: ErrorSums) -> ErrorSums:
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        return ErrorSums(
            weight,
            self.absolute + other.absolute,
            self.squared + other.squared,
            self.mean + share * step,
            self.deviations + other.deviations + self.weight * share * step**2,
        )

    def accuracy(self) -> float:
        return 1 - self.mae()

    def mae(self) -> float:
        return float(self.absolute.mean() / self.weight)

    def rmse(self) -> float:
        return float(np.sqrt(self.squared.mean() / self.weight))

    def r2(self) -> Array:
        """For each target. NaN for a constant one."""
        return 1 - self.squared / np.where(self.deviations > 0, self.deviations, np.nan)


@dataclass(frozen=True)
class Predictions:
    """`truth` and `values` are (rows, targets), with a class as its place, or -1 if it is new.

    `probabilities` are (rows, targets, classes).
    """

    truth: Array
    values: Array
    probabilities: Array | None = None

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: Array) -> Predictions:
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Predictions(self.truth[rows], self.values[rows], probabilities)

    @staticmethod
    def stack(parts: Sequence[Predictions]) -> Predictions:
        probabilities = [part.probabilities for part in parts if part.probabilities is not None]
        return Predictions(
            np.concatenate([part.truth for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate(probabilities) if len(probabilities) == len(parts) else None,
        )

    def score(self, metric: str) -> float | None:
        """The mean over the targets, or None if the rows define it for none."""
        if metric in ("accuracy", "mae", "rmse", "r2"):
            sums = ErrorSums.of(self.truth, self.values, None, has_classes=metric == "accuracy")
            scores = np.atleast_1d(getattr(sums, metric)())
        else:
            scores = np.array([self._of_classes(metric, k) for k in range(self.truth.shape[1])])
        return None if np.isnan(scores).all() else float(np.nanmean(scores))

    def _of_classes(self, metric: str, target: int) -> float:
        """A class may be absent from these rows, or new."""
        true, predicted = self.truth[:, target], self.values[:, target]
        classes, places, counts = np.unique(true, return_inverse=True, return_counts=True)
        if metric == "balanced_accuracy":
            return float(np.mean(np.bincount(places, true == predicted) / counts))
        if metric == "f1":
            from sklearn.metrics import f1_score

            return float(f1_score(true, predicted, average="macro", zero_division=0))
        assert self.probabilities is not None
        probabilities = self.probabilities[:, target]
        if metric == "log_loss":
            of_truth = np.where(true < 0, 0, probabilities[np.arange(len(true)), true])
            return float(-np.log(np.maximum(of_truth, np.finfo(float).eps)).mean())
        if len(classes) < 2:
            return np.nan
        from sklearn.metrics import roc_auc_score

        areas = [roc_auc_score(true == k, probabilities[:, k]) for k in classes[classes >= 0]]
        return float(np.mean(areas))
