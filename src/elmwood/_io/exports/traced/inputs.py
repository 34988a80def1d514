"""The graph's inputs, and the encoder: raw columns in, scaled features out."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.encoding.categories import Category
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.numbers import LARGEST_FEATURE, Numbers
from elmwood._data.encoding.table import Table
from elmwood._io.exports.outcome import NotExactError
from elmwood._io.exports.traced.mixture import TracedMixture, imputed, mixture_of
from elmwood._tracing.graph import Op
from elmwood._tracing.traced import as_traced, either, op_of, primitive, variable

# A runtime's text has no null. The last three are what Python's missing values become there.
_MISSING = ("", "nan", "None", "<NA>")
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


def missing_spellings(category: Category) -> list[str]:
    if spellings := [text for text in _MISSING if text not in category.levels]:
        return spellings
    raise NotExactError(
        f"a column has all of {_MISSING} as categories, so no text can mark a missing value."
    )


def encoded(
    encoder: Encoder, dtype: str
) -> tuple[dict[str, Op], Array, TracedMixture | None, Array | None]:
    """The inputs and the features. If those are of stand-ins, their mixture and if it is in use.

    Numbers are scaled in float64, whatever the model's precision.
    """
    numbers, imputer, names = encoder.numbers, encoder.imputer, input_names(encoder)
    used = [category for category in encoder.categories if category.width]
    given = {column: variable(_example(encoder, column)) for column in names.values()}
    inputs = {name: op_of(given[column]) for name, column in names.items()}
    parts, codes = [], None
    if not encoder.categories:
        is_whole = len(numbers.columns) == encoder.n_columns
        raw = given[None] if is_whole else given[None][:, numbers.columns]
        parts.append(_scaled(raw, numbers).astype(dtype))
    elif len(numbers.columns):
        raw = np.hstack([given[column] for column in numbers.columns.tolist()])
        parts.append(_scaled(raw, numbers).astype(dtype))
    if used:
        codes = np.hstack([_codes(given[category.column], category) for category in used])
    if imputer is not None:
        is_missing = np.isnan(raw[:, imputer.places[imputer.fillable]]).astype(np.float64)
    elif codes is not None:
        is_missing = codes[:, :1] * 0.0
    else:
        return inputs, parts[0], None, None
    mixture, is_mixed, found = mixture_of(codes, used, is_missing.sum(1, keepdims=True))
    parts = [part[mixture.owners] for part in parts]
    parts += [_coded(places, each, dtype) for places, each in zip(found, used, strict=True)]
    x = plain = np.hstack(parts)
    if imputer is not None:
        (x,) = either(
            is_missing.sum() > 0,
            lambda: [imputed(plain, is_missing, mixture, imputer)],
            lambda: [plain],
        )
    return inputs, x, mixture, is_mixed


def _example(encoder: Encoder, column: int | None) -> Array:
    """One row of an input, which needs no stand-ins."""
    for category in encoder.categories:
        if category.column == column:
            return np.array([[_texts(category)[0]]], dtype=object)
    return np.zeros((1, encoder.n_columns if column is None else 1))


def fed(encoder: Encoder, table: Table, rows: slice) -> dict[str, Array]:
    """Rows of a table as the graph takes them."""
    columns = encoder.numbers.columns
    numbers = dense(table.numbers(rows, columns))
    matrix: Array = np.zeros((len(numbers), encoder.n_columns))
    matrix[:, columns] = numbers
    inputs: dict[Any, Array] = {None: matrix}
    for category in encoder.categories:
        codes = category.codes(*table.distinct(rows, category.column))
        inputs[category.column] = np.array(_texts(category), dtype=object)[codes, None]
    return {
        name: inputs[column] if column in inputs else matrix[:, column, None]
        for name, column in input_names(encoder).items()
    }


def _texts(category: Category) -> list[str]:
    """For each level, and then one that is no level."""
    missing = missing_spellings(category)[0]
    texts = [missing if level is None else level for level in category.levels]
    return [*texts, max(texts, key=len, default="") + "?"]


def _scaled(raw: Array, numbers: Numbers) -> Array:
    values = (raw - numbers.centre) / numbers.scale
    values = np.clip(np.where(np.isnan(values), 0.0, values), -LARGEST_FEATURE, LARGEST_FEATURE)
    return (
        np.hstack([values, np.isnan(raw[:, numbers.missing_indicators])])
        if len(numbers.missing_indicators)
        else values
    )


def _codes(cells: Array, category: Category) -> Array:
    """Each cell's place among the levels. That after the last stands for any other."""
    levels = category.levels
    codes = {level: code for code, level in enumerate(levels) if level is not None}
    if None in levels:
        codes |= dict.fromkeys(missing_spellings(category), levels.index(None))
    return primitive("lookup", cells, codes=codes, default=len(levels))


def _coded(places: Array, category: Category, dtype: str) -> Array:
    """Each level's row of a table of features."""
    parts, count = [], category.n_indicators
    if count:
        parts.append(as_traced(np.eye(count + 1, count), dtype)[np.minimum(places, count)])
    if category.means.size:
        parts.append(as_traced(category.means, dtype)[places])
    return np.hstack(parts)
