"""`elmwood compare`: our models and gradient boosting, or a linear model, on the same folds."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from elmwood._cli.choices import METRICS, MODELS, Trials
from elmwood._cli.fit import ROWS_FOR_ONE_FOLD, training_data
from elmwood._cli.models import new_model, roles_for
from elmwood._cli.scoring import Matrix, metric_for
from elmwood._cli.summary import facts, remark, show
from elmwood._cli.terminal import Status, explain, note, working
from elmwood._cli.validation import FOLDS, Folds, averaged, deviation, held_out, make_folds
from elmwood._data.readers.account import aligned, figure
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.options import Layout, Roles

_MOST_LEVELS = 255  # of a category, in scikit-learn's boosting
_MOST_KERNEL_ROWS = 10_000  # its time grows as their cube
_WARMING_ROWS = 100


def compare(
    source: str, layout: Layout, roles: Roles, chosen: Sequence[str], trials: Trials, as_json: bool
) -> None:
    with working() as status:
        data = training_data(source, layout, roles_for(chosen, roles), status, "semi" in chosen)
        task, seeds = data.reading.task, trials.seeds
        metric = metric_for(trials.metric, task)
        n_tested = FOLDS if data.n_rows < ROWS_FOR_ONE_FOLD else 1
        folds = [make_folds(data, seed, n_tested) for seed in seeds]
        remark(data, *folds[0].notes)
        if not any(True for _ in folds[0].splits()):
            raise ValueError(
                f"{source} has too few distinct rows, groups or times to hold any out."
            )
        rivals: dict[str, list[Any]] = {
            str(name): [new_model(name, task, seed).set_params(verbose=status) for seed in seeds]
            for name in chosen or _usual_models(data)
        }
        peer, new_peer = ("linear", _linear) if data.reading.sparse else ("boosting", _boosting)
        rivals[peer] = [new_peer(data, seed) for seed in seeds]
        rivals["baseline"] = [None] * len(seeds)
        results = [_result(name, rivals[name], data, folds, metric, status) for name in rivals]
    over = "trials" if len(seeds) > 1 else "folds"
    rows = [("Model", METRICS[metric].title, f"Over {over}", "Fit time"), *map(_row, results)]
    if not any(row[2] for row in rows[1:]):
        rows = [(*row[:2], *row[3:]) for row in rows]
    summary = {"validation": folds[0].describe(), "models": results}
    show(facts(data, metric) | summary, [f"{folds[0].describe()}:", *aligned(rows)], as_json)


def _usual_models(data: Dataset) -> list[str]:
    names = [name for name in MODELS if data.reading.task in MODELS[name] and name != "semi"]
    if data.n_rows > _MOST_KERNEL_ROWS:
        names.remove("kernel")
        remark(data, "The kernel model is slow on this many rows. Pass --model kernel to try it.")
    if data.reading.sparse:
        names.remove("network")
        remark(data, "The network is slow on this many columns. Pass --model network to try it.")
    return names


def _row(result: dict[str, Any]) -> tuple[str, ...]:
    spread, seconds = result.get("deviation"), result.get("fit_seconds")
    return (
        result["model"],
        "failed" if "error" in result else figure(result["score"]),
        "" if spread is None else f"± {figure(spread)}",
        "" if seconds is None else f"{seconds:.3f} s",
    )


def _result(
    name: str, models: list[Any], data: Dataset, folds: list[Folds], metric: str, status: Status
) -> dict[str, Any]:
    X = _as_matrix(data.X) if name == "boosting" else data.X
    try:
        if len(models) == len(folds[0].tested) == 1:
            _warm_up(models[0], X, data)
        pairs = zip(models, folds, strict=True)
        trials = [
            held_out(model, X, data, each, metric, status.steps(name)) for model, each in pairs
        ]
    except (ValueError, MemoryError) as error:
        note(f"{name} cannot be fitted to this table: {explain(error)}")
        return {"model": name, "score": None, "error": explain(error)}
    seconds = [each for trial in trials for each in trial.seconds]
    return {
        "model": name,
        "deviation": deviation(trials[0].by_fold),
        **averaged(trials),
        # The median leaves out what only a first fit pays: imports and compiling.
        "fit_seconds": statistics.median(seconds) if seconds else None,
    }


def _warm_up(model: Any, X: Any, data: Dataset) -> None:
    """A single timed fit must not pay for imports and compiling."""
    if model is not None and data.y is not None:
        rows = np.linspace(0, X.shape[0] - 1, _WARMING_ROWS).astype(int)
        # So few rows may well be of one class.
        with suppress(ValueError):
            clone(model).fit(X.take(rows) if isinstance(X, pa.Table) else X[rows], data.y[rows])


def _boosting(data: Dataset, seed: int) -> Any:
    categorical = [column.kind == "category" for column in data.reading.inputs]
    settings = {"categorical_features": categorical, "random_state": seed}
    if data.reading.task == "regress":
        model, several = HistGradientBoostingRegressor(**settings), MultiOutputRegressor
    else:
        # Its early stopping splits by class, and fails on a class with one row.
        rare = min(np.bincount(column).min() for column in data.truth.T) < FOLDS
        model = HistGradientBoostingClassifier(**settings, early_stopping=False if rare else "auto")
        several = MultiOutputClassifier
    return several(model) if data.truth.shape[1] > 1 else model


def _linear(data: Dataset, seed: int) -> Any:
    """scikit-learn's fast boosting takes no sparse input, for which a linear model is usual."""
    if data.reading.task == "regress":
        return make_pipeline(MaxAbsScaler(), Ridge(random_state=seed))
    model = make_pipeline(MaxAbsScaler(), LogisticRegression(max_iter=1000, random_state=seed))
    return MultiOutputClassifier(model) if data.truth.shape[1] > 1 else model


def _as_matrix(inputs: pa.Table) -> Matrix:
    """Numbers for boosting: dates as times, and the commonest categories by their rank."""
    matrix = np.empty((len(inputs), inputs.num_columns), order="F")
    for at, cells in enumerate(inputs.columns):
        if pa.types.is_dictionary(cells.type):
            text = cells.cast(pa.string())
            levels, counts = pc.value_counts(text.drop_null()).flatten()
            common = levels.take(np.argsort(-np.asarray(counts), kind="stable")[:_MOST_LEVELS])
            cells = pc.index_in(text, common)
        elif pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.int64())
        matrix[:, at] = np.asarray(cells, dtype=float)
    return matrix
