"""A model's predictions in the form of `Dataset.truth`, and the figures that commands show."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmwood._arrays.backend import Array
from elmwood._cli.choices import METRICS
from elmwood._cli.terminal import note, say
from elmwood._data.blocks.scores import Predictions
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.account import figure
from elmwood._data.readers.dataset import Dataset

type Figures = dict[str, Any]
"""Scores and counts, under their keys in the JSON output."""
TITLES = {name: metric.title for name, metric in METRICS.items()} | {
    "without_copies": "Without the copies of training rows",
    "baseline": "Trivial baseline",
}


@dataclass(frozen=True)
class Trial:
    """A model's figures and the trivial baseline's on the same rows. Reports need `predictions`."""

    figures: Figures
    baseline: Figures
    predictions: Predictions | None = None


def metric_for(asked: str | None, task: str) -> str:
    fitting = [name for name, metric in METRICS.items() if metric.task == task]
    if asked is not None and asked not in fitting:
        kind = "holds classes" if task == "classify" else "is continuous"
        raise ValueError(f"The target {kind}, so --metric is one of {', '.join(fitting)}.")
    return str(asked or fitting[0])


def predicted(
    model: Any, X: Any, reading: Reading, *, with_probabilities: bool
) -> tuple[Array, Array | None]:
    """The `values` and `probabilities` of `Predictions`."""
    if reading.task == "regress":
        return model.predict(X).reshape(X.shape[0], -1), None
    if len(reading.targets) > 1:
        if not with_probabilities:
            return model.predict(X), None
        given = model.predict_proba(X)
        # scikit-learn's MultiOutputClassifier gives a matrix for each label.
        present = np.array(given)[..., 1].T if isinstance(given, list) else given
        return model.predict(X), np.stack([1 - present, present], axis=2)
    place = {label: at for at, label in enumerate(reading.targets[0].categories)}
    known = np.array([place[str(label)] for label in model.classes_.tolist()])
    if not with_probabilities:
        found = pc.index_in(pa.array(model.predict(X)), pa.array(model.classes_))
        return known[np.asarray(found), None], None
    probabilities = np.zeros((X.shape[0], 1, len(place)))
    probabilities[:, 0, known] = given = model.predict_proba(X)
    return known[given.argmax(axis=1), None], probabilities


def trivial(truth: Array, known: Array, reading: Reading) -> Predictions:
    """What ignores the inputs: the mean of the `known` targets, or their classes' shares."""
    if reading.task == "regress":
        return Predictions(truth, np.tile(known.mean(axis=0), (len(truth), 1)))
    n_classes = len(reading.targets[0].categories)
    shares = np.array([np.bincount(column, minlength=n_classes) for column in known.T]) / len(known)
    values = np.tile(shares.argmax(axis=1), (len(truth), 1))
    return Predictions(truth, values, np.broadcast_to(shares, (len(truth), *shares.shape)))


def figures_of(metric: str, folds: Sequence[Predictions]) -> Figures:
    """The `score` of all folds' rows together, and the figures that are always given beside it."""
    is_regression, pooled = METRICS[metric].task == "regress", Predictions.stack(folds)
    beside = ("r2", "rmse") if is_regression else ("accuracy", "balanced_accuracy")
    # Ranking rows against those of another fold's model would be unfair to both.
    scores = [each.score(metric) for each in (folds if metric == "auc" else [pooled])]
    defined = [score for score in scores if score is not None]
    return {
        "score": statistics.mean(defined) if defined else pooled.score(metric),
        **{name: pooled.score(name) for name in beside if name != metric},
        "scored_rows": len(pooled),
    }


def averaged(trials: Sequence[Figures]) -> Figures:
    """Each figure's mean, and with several trials their scores and standard deviation."""
    result: Figures = {}
    for name in trials[0] if trials else ():
        values = [trial[name] for trial in trials]
        result[name] = None if None in values else statistics.mean(values)
    if len(trials) > 1:
        result["trials"] = [trial["score"] for trial in trials]
        result["deviation"] = deviation(result["trials"])
    return result


def deviation(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return statistics.stdev(defined) if len(defined) == len(values) > 1 else None


def remark(data: Dataset, *lines: str) -> None:
    """Show each note once, and keep it for the JSON."""
    for line in lines:
        if line not in data.notes:
            data.notes.append(line)
            note(line)


def facts(data: Dataset, metric: str) -> dict[str, Any]:
    reading = data.reading
    return {
        "rows": data.n_rows,
        "task": reading.task,
        "targets": reading.target_names,
        "columns": {column.name: column.kind for column in reading.others}
        | dict.fromkeys(reading.sparse, "number"),
        "notes": data.notes,
        "metric": metric,
    }


def describe_score(result: dict[str, Any], where: str) -> list[str]:
    score = figure(result["score"])
    if result.get("deviation") is not None:
        score += f" ± {figure(result['deviation'])} over {len(result['trials'])} trials"
    shown = [(title, result[key]) for key, title in TITLES.items() if result.get(key) is not None]
    beside = [f"  {title}: {figure(value)}" for title, value in shown]
    return [f"{TITLES[result['metric']]}: {score} ({where})", *beside]


def show(result: dict[str, Any], lines: list[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        say(*lines)
