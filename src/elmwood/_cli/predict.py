"""`elmwood predict`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from elmwood._cli.output import check_output, write_tables
from elmwood._cli.saved import load_predictor, parts_for
from elmwood._cli.scoring import guess_of
from elmwood._cli.terminal import note, working
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.wide import Inputs

_EXPLAINED_AT_ONCE = 2**15  # an explanation takes over a kilobyte


def predict(
    path: str,
    source: str,
    layout: Layout,
    output: str | None,
    keep: Sequence[str],
    proba: bool,
    rule: bool,
    verbatim: bool,
    interval: float | None,
    outside: bool,
) -> None:
    check_output(output, path, source)
    if output is not None and output.lower().endswith(
        (".xlsx", ".xls", ".ods", ".json", ".gz", ".zip")
    ):
        raise ValueError(f"Predictions are written as CSV or Parquet, so {output} is misnamed.")
    with working() as status:
        model = load_predictor(path, status)
        if proba and not hasattr(model, "predict_proba"):
            raise ValueError("--proba needs a model of classes, and this one predicts amounts.")
        if rule and not hasattr(model, "explain"):
            raise ValueError("--rule needs a model with rules. Fit one with --model fuzzy.")
        if interval is not None and not hasattr(model, "predict_interval"):
            raise ValueError("--interval needs an ELM that predicts amounts.")
        parts = parts_for(model, source, layout, Roles(carried=keep), status, labelled=False)
        tables = (_table(model, data, proba, rule, interval, outside) for data in parts)
        write_tables(tables, output, verbatim)


def _table(
    model: Any, data: Dataset, proba: bool, rule: bool, interval: float | None, outside: bool
) -> pa.Table:
    columns = _predictions(model, data, proba) | (_rules(model, data) if rule else {})
    columns |= {} if interval is None else _intervals(model, data, interval)
    columns |= _outside(model, data, outside)
    for name, cells in data.carried.items():
        if pa.types.is_nested(cells.type):
            raise ValueError(f"--keep cannot carry {name!r}, which holds {cells.type}.")
        while name in columns:
            name = f"input_{name}"
        columns[name] = cells
    table = pa.table(columns)
    if not data.kept.all():  # an empty or ragged row keeps its place, with no prediction
        table = table.take(pa.array(np.cumsum(data.kept) - 1, mask=~data.kept))
    return table


def _intervals(model: Any, data: Dataset, coverage: float) -> dict[str, Any]:
    targets = data.reading.targets
    ends = [end.reshape(data.n_rows, -1) for end in model.predict_interval(data.X, coverage)]
    return {
        word if len(targets) == 1 else f"{word}_{target.name}": end[:, k]
        for k, target in enumerate(targets)
        for word, end in zip(("low", "high"), ends, strict=True)
    }


def _outside(model: Any, data: Dataset, is_asked: bool) -> dict[str, Any]:
    """Rows that a proof does not cover are worth a note even if no one asked."""
    if is_asked and data.reading.sparse:
        raise ValueError("--outside needs a dense table, and this file is wide and sparse.")
    columns = {}
    if is_asked and hasattr(model, "outside_training"):
        columns["outside_training"] = model.outside_training(data.X)
    if getattr(model, "certificate_", None):
        columns["outside_certified"] = beyond = model.outside_certified(data.X)
        if beyond.any():
            note(f"Rows outside the region where the constraints are proved: {beyond.sum():,}.")
    if is_asked and not columns:
        raise ValueError("--outside needs an ELM that predicts amounts, or has constraints.")
    return columns if is_asked else {}


def _rules(model: Any, data: Dataset) -> dict[str, Any]:
    """The deciding rule's number, and the row's values that told most against the next class.

    The rule's own words would not do: a row can meet "is high" badly, and its rival's term worse.
    """
    numbers, reasons = [], []
    for start in range(0, data.n_rows, _EXPLAINED_AT_ONCE):
        rows = data.X[start : start + _EXPLAINED_AT_ONCE]
        cell = _cells_of(rows, data.reading.sparse)
        for row, found in enumerate(model.explain(rows)):
            numbers.append(found.rule.number)
            telling = [reason.column for reason in found.reasons if reason.evidence > 0]
            facts = (f"{name} is {_worded(cell(row, name))}" for name in telling)
            reasons.append(" and ".join(facts) or "no value stands out")
    return {"rule": numbers, "because": reasons}


def _cells_of(rows: Inputs, sparse_names: list[str]) -> Callable[[int, str], Any]:
    places = {name: at for at, name in enumerate(sparse_names or rows.column_names)}
    if sparse_names:
        return lambda row, name: rows[row, places[name]].item()
    columns = rows.columns
    return lambda row, name: columns[places[name]][row].as_py()


def _worded(value: Any) -> str:
    if isinstance(value, str):
        return repr(value)
    if value is None or value != value:
        return "missing"
    return str(value).removesuffix(".0").removesuffix(" 00:00:00")


def _predictions(model: Any, data: Dataset, proba: bool) -> dict[str, Any]:
    targets, guess = data.reading.targets, guess_of(model, data.X, data.reading, proba)
    columns = {}
    for target, values in zip(targets, guess.values.T, strict=True):
        name = "prediction" if len(targets) == 1 else f"prediction_{target.name}"
        labels = pa.array(target.categories, pa.string())
        columns[name] = labels.take(values.astype(int)) if len(labels) else pa.array(values)
    if guess.chances is not None and len(targets) == 1:
        chances = dict(zip(targets[0].categories, guess.chances[:, 0].T, strict=True))
        columns |= {f"probability_{c}": chances[str(c)] for c in model.classes_.tolist()}
    elif guess.chances is not None:
        for target, values in zip(targets, guess.chances[..., 1].T, strict=True):
            columns[f"probability_{target.name}_{target.categories[1]}"] = values
    return columns
