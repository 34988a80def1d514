"""Predictions in the form of `Dataset.truth`, and their scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from elmwood._cli.choices import METRICS
from elmwood._data.encoding.reading import Reading

Matrix = NDArray[Any]


@dataclass
class Guess:
    values: Matrix  # rows × targets
    chances: Matrix | None = None  # rows × targets × classes

    def of_rows(self, rows: Matrix) -> Guess:
        return Guess(self.values[rows], None if self.chances is None else self.chances[rows])

    @classmethod
    def joined(cls, parts: list[Guess]) -> Guess:
        chances = [part.chances for part in parts if part.chances is not None]
        values = np.concatenate([part.values for part in parts])
        return cls(values, np.concatenate(chances) if len(chances) == len(parts) else None)


def metric_for(asked: str | None, task: str) -> str:
    fitting = [name for name, metric in METRICS.items() if metric.task == task]
    if asked is not None and asked not in fitting:
        held = "classes" if task == "classify" else "amounts"
        raise ValueError(f"The target holds {held}, so --metric is one of {', '.join(fitting)}.")
    return str(asked or fitting[0])


def guess_of(model: Any, X: Any, reading: Reading, with_chances: bool = False) -> Guess:
    if reading.task == "regress":
        return Guess(model.predict(X).reshape(X.shape[0], -1))
    if len(reading.targets) > 1:
        if not with_chances:
            return Guess(model.predict(X))
        chances = model.predict_proba(X)
        # scikit-learn's MultiOutputClassifier gives a matrix for each label.
        present = np.array(chances)[..., 1].T if isinstance(chances, list) else chances
        return Guess(model.predict(X), np.stack([1 - present, present], axis=2))
    place = {label: at for at, label in enumerate(reading.targets[0].categories)}
    known = np.array([place[str(label)] for label in model.classes_.tolist()])
    if not with_chances:
        found = pc.index_in(pa.array(model.predict(X)), pa.array(model.classes_))
        return Guess(known[np.asarray(found), None])
    chances = np.zeros((X.shape[0], 1, len(place)))
    chances[:, 0, known] = given = model.predict_proba(X)
    return Guess(known[given.argmax(axis=1), None], chances)


def trivial(truth: Matrix, reading: Reading, n_rows: int) -> Guess:
    """The prediction that ignores the inputs: the mean, or the classes' shares."""
    if reading.task == "regress":
        return Guess(np.tile(truth.mean(axis=0), (n_rows, 1)))
    n_classes = len(reading.targets[0].categories)
    shares = np.array([np.bincount(column, minlength=n_classes) for column in truth.T]) / len(truth)
    values = np.tile(shares.argmax(axis=1), (n_rows, 1))
    return Guess(values, np.broadcast_to(shares, (n_rows, *shares.shape)))


def score(metric: str, truth: Matrix, guess: Guess) -> float | None:
    """The mean over targets, or None where the rows do not define it."""
    if metric == "accuracy":
        return float((truth == guess.values).all(axis=1).mean())
    if metric == "rmse":
        return float(np.sqrt(np.mean((truth - guess.values) ** 2)))
    predicted = guess.chances if METRICS[metric].needs_chances else guess.values
    assert predicted is not None
    each = [_score_one(metric, true, predicted[:, k]) for k, true in enumerate(truth.T)]
    defined = [value for value in each if value is not None]
    return float(np.mean(defined)) if defined else None


def _score_one(metric: str, true: Matrix, predicted: Matrix) -> Any:
    if metric == "mae":
        return abs(true - predicted).mean()
    if metric == "r2":
        return 1 - np.mean((true - predicted) ** 2) / true.var() if np.ptp(true) else None
    # A class may be absent from these rows, or new (-1), which the rest must allow.
    classes, places, counts = np.unique(true, return_inverse=True, return_counts=True)
    if metric == "balanced_accuracy":
        return np.mean(np.bincount(places, true == predicted) / counts)
    if metric == "log_loss":
        given = np.where(true < 0, 0, predicted[np.arange(len(true)), true])
        return -np.log(np.maximum(given, np.finfo(float).eps)).mean()
    from sklearn import metrics  # slow to import, so the usual metrics do without

    if metric == "f1":
        return metrics.f1_score(true, predicted, average="macro", zero_division=0)
    if len(classes) < 2:
        return None
    return np.mean(
        [metrics.roc_auc_score(true == k, predicted[:, k]) for k in classes[classes >= 0]]
    )


def scores(metric: str, truth: Matrix, guess: Guess) -> dict[str, Any]:
    """`score`, and the figures that are always given beside it."""
    is_regression = METRICS[metric].task == "regress"
    beside = ("r2", "rmse") if is_regression else ("accuracy", "balanced_accuracy")
    figures = {name: score(name, truth, guess) for name in dict.fromkeys([metric, *beside])}
    return {"score": figures.pop(metric), **figures}
