# mypy: disable-error-code="index"
"""The graph's inputs, and the encoder: raw columns in, scaled features out."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.encoding.categories import Category
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.numbers import LARGEST_FEATURE, Numbers
from elmwood._data.encoding.table import Table
from elmwood._io.exports.onnx.graph import Graph
from elmwood._io.exports.onnx.mixture import Mixture, imputed, mixture_of
from elmwood._io.exports.outcome import NotExactError

# Text in ONNX has no null. The last three are what Python's gaps become on their way in.
_GAPS = ("", "nan", "None", "<NA>")
_MATRIX = "X"


def input_names(encoder: Encoder) -> dict[str, int | None]:
    """Each input's column. A table without categories is one matrix, which has None."""
    if not encoder.categories:
        return {_MATRIX: None}
    names: dict[str, int | None] = {}
    for column in np.unique(encoder.owners()).tolist():
        # To ONNX an empty name means no input, and to C a name ends at a null character.
        name = encoder.name(column).replace("\0", "") or f"x{column}"
        while name in names or (name != encoder.name(column) and name in (encoder.names or ())):
            name += "_"
        names[name] = column
    return names


def gap_spellings(category: Category) -> list[str]:
    if spellings := [gap for gap in _GAPS if gap not in category.levels]:
        return spellings
    raise NotExactError(f"a column has all of {_GAPS} as categories, so no text can mark a gap.")


def encoded(graph: Graph, encoder: Encoder, dtype: str) -> tuple[Any, Mixture | None]:
    """Declares the inputs. If there is a mixture, the features are those of its stand-ins.

    Numbers are scaled in float64, whatever the model's precision.
    """
    numbers, texts = encoder.numbers, {category.column for category in encoder.categories}
    used, imputer = [each for each in encoder.categories if each.width], encoder.imputer
    raw: Any = None
    codes: Any = None
    n_gaps: Any = None
    if not texts:
        raw = graph.input(_MATRIX, np.float64, [encoder.n_columns])
        if len(numbers.columns) < encoder.n_columns:
            raw = raw.take(numbers.columns, 1)
    else:
        given: dict[Any, Any] = {
            column: graph.input(name, object if column in texts else np.float64, [1])
            for name, column in input_names(encoder).items()
        }
        if used:
            codes = graph.apply("Concat", *(_codes(given[c.column], c) for c in used), axis=1)
        if len(numbers.columns):
            raw = np.hstack([given[column] for column in numbers.columns.tolist()])
    numeric = None if raw is None else _scaled(raw, numbers).astype(dtype)
    if imputer is None and codes is None:
        return numeric, None
    if imputer is not None:
        is_gap, fillable = np.isnan(raw).astype(np.float64), imputer.places[imputer.fillable]
        n_gaps = is_gap @ np.isin(np.arange(len(numbers.columns)), fillable)[:, None]
    mixture, found = mixture_of(codes, used, n_gaps)
    parts = [] if numeric is None else [numeric.take(mixture.owners, 0)]
    parts += [_coded(found.take(k, 1), each, dtype) for k, each in enumerate(used)]
    x: Any = np.hstack(parts) if used else parts[0]
    if imputer is None:
        return x, mixture

    def filled() -> list[Any]:
        return [imputed(x, is_gap.take(fillable, 1), n_gaps, mixture, imputer, encoder.width)]

    has_gap = graph.apply("ReduceSum", n_gaps, keepdims=0) > 0
    return graph.either(has_gap, filled, lambda: [x])[0], mixture


def fed(encoder: Encoder, table: Table, rows: slice) -> dict[str, Array]:
    """Rows of a table as the graph takes them."""
    columns = encoder.numbers.columns
    numbers = dense(table.numbers(rows, columns))
    matrix: Array = np.zeros((len(numbers), encoder.n_columns))
    matrix[:, columns] = numbers
    inputs: dict[int | None, Array] = {None: matrix}
    for category in encoder.categories:
        gap = gap_spellings(category)[0]
        texts = [gap if level is None else level for level in category.levels]
        texts.append(max(texts, key=len, default="") + "?")
        codes = category.codes(*table.distinct(rows, category.column))
        inputs[category.column] = np.array(texts, dtype=object)[codes, None]
    return {
        name: inputs[column] if column in inputs else matrix[:, [column]]
        for name, column in input_names(encoder).items()
    }


def _scaled(raw: Any, numbers: Numbers) -> Any:
    values = (raw - numbers.centre) / numbers.scale
    values = np.clip(np.where(np.isnan(values), 0.0, values), -LARGEST_FEATURE, LARGEST_FEATURE)
    return np.hstack([values, np.isnan(raw.take(numbers.gaps, 1))]) if len(numbers.gaps) else values


def _codes(cells: Any, category: Category) -> Any:
    """Each cell's place among the levels. That after the last stands for any other."""
    graph, levels = cells.graph, category.levels
    codes = {level: code for code, level in enumerate(levels) if level is not None}
    if None in levels:
        codes |= dict.fromkeys(gap_spellings(category), levels.index(None))
    return graph.apply(
        "LabelEncoder",
        cells,
        dtype=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=len(levels),
    )


def _coded(places: Any, category: Category, dtype: str) -> Any:
    """Each level's row of a table of features."""
    graph = places.graph
    marks = np.eye(category.n_marked + 1, category.n_marked)
    last = graph.value(category.n_marked, np.int64)
    parts = [graph.value(marks, dtype).take(graph.apply("Min", places, last), 0)]
    if category.means.size:
        parts.append(graph.value(category.means, dtype).take(places, 0))
    return np.hstack(parts if category.n_marked else parts[1:])
