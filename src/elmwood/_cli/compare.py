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

from elmwood._arrays.backend import Array
from elmwood._cli.choices import METRICS, MODELS
from elmwood._cli.models import new_model, roles_for
from elmwood._cli.options import Trials
from elmwood._cli.scoring import (
    Figures,
    averaged,
    deviation,
    facts,
    figures_of,
    metric_for,
    remark,
    show,
)
from elmwood._cli.terminal import StatusLine, explain, note, working
from elmwood._cli.training import InMemory
from elmwood._cli.validation import FOLDS, Validation
from elmwood._data.readers.account import aligned, figure
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.wide import InputTable, rows_of

_MOST_LEVELS = 255  # of a category, in scikit-learn's boosting
_MOST_KERNEL_ROWS = 10_000  # its time grows as their cube
_WARMING_ROWS = 100


def compare(
    source: str,
    layout: Layout,
    roles: Roles,
    chosen: Sequence[str],
    trials: Trials,
    *,
    as_json: bool,
) -> None:
    with working() as status:
        roles = roles_for(chosen, roles)
        data = InMemory.read(source, layout, roles, status, is_semi="semi" in chosen).data
        task, seeds = data.reading.task, trials.seeds
        metric = metric_for(trials.metric, task)
        try:
            validations = [Validation.of(data, seed) for seed in seeds]
        except ValueError as error:
            raise ValueError(f"{source}: {error}") from None
        rivals: dict[str, list[Any]] = {
            str(name): [new_model(name, task, seed).set_params(verbose=status) for seed in seeds]
            for name in chosen or _usual_models(data)
        }
        peer, new_peer = ("linear", _linear) if data.reading.sparse else ("boosting", _boosting)
        rivals[peer] = [new_peer(data, seed) for seed in seeds]
        rivals["baseline"] = [None] * len(seeds)
        results = [_result(name, rivals[name], validations, metric, status) for name in rivals]
    over, description = "trials" if len(seeds) > 1 else "folds", validations[0].description
    rows = [("Model", METRICS[metric].title, f"Over {over}", "Fit time"), *map(_row, results)]
    if not any(row[2] for row in rows[1:]):
        rows = [(*row[:2], *row[3:]) for row in rows]
    summary = facts(data, metric) | {"validation": description, "models": results}
    show(summary, [f"{description}:", *aligned(rows)], as_json=as_json)


def _usual_models(data: Dataset) -> list[str]:
    names = [name for name in MODELS if data.reading.task in MODELS[name] and name != "semi"]
    if data.n_rows > _MOST_KERNEL_ROWS:
        names.remove("kernel")
        remark(data, "The kernel model is slow on this many rows. Pass --model kernel to try it.")
    if data.reading.sparse:
        names.remove("network")
        remark(data, "The network is slow on this many columns. Pass --model network to try it.")
    return names


def _row(result: Figures) -> tuple[str, ...]:
    spread, seconds = result.get("deviation"), result.get("fit_seconds")
    return (
        result["model"],
        "failed" if "error" in result else figure(result["score"]),
        "" if spread is None else f"± {figure(spread)}",
        "" if seconds is None else f"{seconds:.3f} s",
    )


def _result(
    name: str, models: list[Any], validations: list[Validation], metric: str, status: StatusLine
) -> Figures:
    """A model and a validation for each trial. None stands for the trivial baseline."""
    data, is_needed = validations[0].data, METRICS[metric].needs_probabilities
    X = _as_matrix(data.X) if name == "boosting" else data.X
    trials, seconds = [], []
    try:
        if len(models) == len(validations[0].splits) == 1:
            _warm_up(models[0], X, data)
        for model, validation in zip(models, validations, strict=True):
            if model is None:
                folds = validation.baseline()
            else:
                steps = status.steps(name)
                folds, times = validation.run(model, X, steps, with_probabilities=is_needed)
                seconds += times
            trials.append(figures_of(metric, folds))
    except (ValueError, MemoryError) as error:
        note(f"{name} cannot be fitted to this table: {explain(error)}")
        return {"model": name, "score": None, "error": explain(error)}
    return {
        "model": name,
        "deviation": deviation([fold.score(metric) for fold in folds]),
        **averaged(trials),
        # The median leaves out what only a first fit pays: imports and compiling.
        "fit_seconds": statistics.median(seconds) if seconds else None,
    }


def _warm_up(model: Any, X: InputTable, data: Dataset) -> None:
    """A single timed fit must not pay for imports and compiling."""
    if model is not None and data.y is not None:
        rows = np.linspace(0, X.shape[0] - 1, _WARMING_ROWS).astype(int)
        # So few rows may well be of one class.
        with suppress(ValueError):
            clone(model).fit(rows_of(X, rows), data.y[rows])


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


def _as_matrix(inputs: pa.Table) -> Array:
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
