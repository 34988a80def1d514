"""`elmwood predict`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from elmwood._cli.options import ExtraColumns
from elmwood._cli.output import check_output, write_tables
from elmwood._cli.saved import load_predictor, parts_for
from elmwood._cli.scoring import predicted
from elmwood._cli.terminal import note, working
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.wide import InputTable

_EXPLAINED_AT_ONCE = 2**15  # an explanation takes over a kilobyte
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".gz", ".zip")


def predict(
    path: str,
    source: str,
    layout: Layout,
    output: str | None,
    extra: ExtraColumns,
    *,
    verbatim: bool,
) -> None:
    check_output(output, path, source)
    if output is not None and output.lower().endswith(_OTHER_FORMATS):
        raise ValueError(f"Predictions are written as CSV or Parquet, so {output} is misnamed.")
    with working() as status:
        model = load_predictor(path, status)
        if extra.proba and not hasattr(model, "predict_proba"):
            raise ValueError("--proba needs a classifier, and this model predicts numbers.")
        if extra.rule and not hasattr(model, "rules_"):
            raise ValueError("--rule needs a model with rules. Fit one with --model fuzzy.")
        if extra.interval is not None and not hasattr(model, "predict_interval"):
            raise ValueError(f"--interval needs a regressor, not this {type(model).__name__}.")
        roles = Roles(carried=extra.keep or ())
        parts = parts_for(model, source, layout, roles, status, labelled=False)
        write_tables((_table(model, data, extra) for data in parts), output, verbatim=verbatim)


def _table(model: Any, data: Dataset, extra: ExtraColumns) -> pa.Table:
    columns = _predictions(model, data, with_probabilities=extra.proba)
    if extra.rule:
        columns |= _rules(model, data)
    if extra.interval is not None:
        columns |= _intervals(model, data, extra.interval)
    columns |= _outside(model, data, is_asked=extra.outside)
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


def _outside(model: Any, data: Dataset, *, is_asked: bool) -> dict[str, Any]:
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
        raise ValueError(
            f"--outside needs training ranges, which this {type(model).__name__} lacks."
        )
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


def _cells_of(rows: InputTable, sparse_names: list[str]) -> Callable[[int, str], Any]:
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


def _predictions(model: Any, data: Dataset, *, with_probabilities: bool) -> dict[str, Any]:
    targets, columns = data.reading.targets, {}
    values, probabilities = predicted(
        model, data.X, data.reading, with_probabilities=with_probabilities
    )
    for target, own in zip(targets, values.T, strict=True):
        name = "prediction" if len(targets) == 1 else f"prediction_{target.name}"
        labels = pa.array(target.categories, pa.string())
        columns[name] = labels.take(own.astype(int)) if len(labels) else pa.array(own)
    if probabilities is not None and len(targets) == 1:
        of_label = dict(zip(targets[0].categories, probabilities[:, 0].T, strict=True))
        columns |= {f"probability_{c}": of_label[str(c)] for c in model.classes_.tolist()}
    elif probabilities is not None:
        for target, own in zip(targets, probabilities[..., 1].T, strict=True):
            columns[f"probability_{target.name}_{target.categories[1]}"] = own
    return columns
