"""From encoded features back to the columns of a raw table."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.rows import Index
from elmwood._data.encoding.cells import kind_of, level_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.numbers import fixed_sample
from elmwood._data.encoding.table import FrameTable, Table

_MICROSECONDS_A_DAY = 86_400e6
_OFFSET = re.compile(r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)\s*$")


@dataclass(frozen=True, eq=False)
class Restorer:
    """What the encoder left out: the `constants` of numeric columns, and `texts` of others.

    A text column that did not repeat itself cannot be rebuilt, and is None. `zones` names the
    time zone of each date column that has one.
    """

    constants: Array
    texts: dict[int, str | None]
    zones: dict[int, str]

    def __call__(self, encoder: Encoder, features: Array) -> Array:
        """Numbers or, if any column is a category or a date, objects."""
        numbers, count = encoder.numbers, len(encoder.numbers.columns)
        values = np.tile(self.constants, (len(features), 1))
        scale = np.where(np.isfinite(numbers.scale), numbers.scale, 0)
        values[:, numbers.columns] = features[:, :count] * scale + numbers.centre
        if not (encoder.categories or encoder.dates or self.texts):
            return values
        cells, start = values.astype(object), count + len(numbers.missing_indicators)
        for column in encoder.dates:
            cells[:, column] = _dates(values[:, column], self.zones.get(column))
        for column, text in self.texts.items():
            cells[:, column] = text
        for category in encoder.categories:
            likeliest = features[:, start : start + category.n_indicators].argmax(axis=1)
            cells[:, category.column] = np.array(category.levels, object)[likeliest]
            start += category.width
        return cells


def learn_restorer(table: Table, encoder: Encoder, counted: Array | None) -> Restorer:
    is_ignored, constants = np.ones(table.n_columns, bool), np.zeros(table.n_columns)
    is_ignored[encoder.owners()] = False
    # What a wide sparse matrix leaves out is zero.
    if encoder.numbers.stays_sparse or not (is_ignored.any() or encoder.dates):
        return Restorer(constants, {}, {})
    ignored, rows, texts = np.flatnonzero(is_ignored), fixed_sample(table, 256, counted), {}
    for column in ignored.tolist():
        if (kind := table.storage(column)) in ("category", "mixed"):
            cells = table.cells(rows, column)
            if kind == "category" or kind_of(cells, table.name(column)) == "category":
                levels = set(map(level_of, cells))
                texts[column] = levels.pop() if len(levels) == 1 else None
    if len(columns := np.setdiff1d(ignored, np.array(list(texts), int))):
        constants[columns] = dense(table.numbers(fixed_sample(table, 1, counted), columns))[0]
    zones = {column: zone for column in encoder.dates if (zone := _zone(table, rows, column))}
    return Restorer(constants, texts, zones)


def _zone(table: Table, rows: Index, column: int) -> str | None:
    """A column's own zone. Dates that each bring an offset were read as UTC."""
    if isinstance(table, FrameTable) and getattr(table.dtypes[column], "time_zone", None):
        return str(table.frame.get_column(table.labels[column])[:1].to_arrow().type.tz)
    if table.storage(column) == "mixed" and any(map(_has_offset, table.cells(rows, column))):
        return "UTC"
    return None


def _has_offset(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(_OFFSET.search(cell))
    return getattr(cell, "tzinfo", None) is not None


def _dates(days: Array, zone: str | None) -> Any:
    moments = np.rint(days * _MICROSECONDS_A_DAY).astype("M8[us]")
    if zone is None:
        return moments
    import pyarrow as pa

    return pa.array(moments, pa.timestamp("us", zone)).to_pylist()
