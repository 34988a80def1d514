"""Using a saved model, whether it was trained here or in Python: `evaluate` and `inspect`."""

from collections.abc import Iterator
from typing import Any

import elmwood
from elmwood._cli.choices import METRICS
from elmwood._cli.large import chunks_for, is_large
from elmwood._cli.scoring import (
    describe_score,
    facts,
    figures_of,
    metric_for,
    predicted,
    remark,
    show,
)
from elmwood._cli.terminal import StatusLine, note, say, working
from elmwood._data.blocks.scores import Predictions
from elmwood._data.encoding.queries import Queries, Tally
from elmwood._data.readers.account import describe_columns
from elmwood._data.readers.again import read_again
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.fitted import arranged_for, reading_of
from elmwood._data.readers.options import Layout, Roles
from elmwood._io.model_file.model import kept_rows_lines


def evaluate(
    path: str, source: str, layout: Layout, roles: Roles, asked: str | None, *, as_json: bool
) -> None:
    with working() as status:
        model = load_predictor(path, status)
        metric = metric_for(asked, reading_of(model).task)
        parts, is_needed = [], METRICS[metric].needs_probabilities
        for data in parts_for(model, source, layout, roles, status, labelled=True):
            outputs = predicted(model, data.X, data.reading, with_probabilities=is_needed)
            parts.append(Predictions(data.truth, *outputs))
    result = facts(data, metric) | figures_of(metric, [Predictions.stack(parts)])
    result["rows"] = result.pop("scored_rows")
    show(result, describe_score(result, f"{result['rows']:,} rows"), as_json=as_json)


def inspect(path: str, report: str | None) -> None:
    from elmwood._cli.report import check_report, write_report

    check_report(report, None, path)
    model = elmwood.load(path)
    if report is not None:
        write_report(model, report)
        note(f"Wrote {report}")
    say(*model.describe().split("\n"), *kept_rows_lines(model))
    say("", "Reads:", *describe_columns(reading_of(model), everything=True))


def load_predictor(path: str, status: StatusLine) -> Any:
    status.step(f"Loading {path}")
    model = elmwood.load(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which does not predict.")
    return model.set_params(verbose=status)


def parts_for(
    model: Any, source: str, layout: Layout, roles: Roles, status: StatusLine, *, labelled: bool
) -> Iterator[Dataset]:
    """After the last, a note says how many rows had levels that the model does not know."""
    given, tally = (model, source, layout, roles, status), Tally()
    is_whole = not is_large(source)
    parts = (
        [data_for(*given, labelled=labelled)] if is_whole else chunks_for(*given, labelled=labelled)
    )
    for data in parts:
        tally.add(Queries(model.encoder_, model._table(data.X)))
        yield data
    remark(data, *tally.lines())


def data_for(
    model: Any, source: str, layout: Layout, roles: Roles, status: StatusLine, *, labelled: bool
) -> Dataset:
    status.step(f"Reading {source}")
    data = read_again(source, layout, reading_of(model), roles, labelled=labelled)
    note(*data.notes)
    data.X = arranged_for(model, data.X)
    status.step(f"Predicting {data.n_rows:,} rows")
    return data
