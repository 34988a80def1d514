"""A copy of some raw rows, to which others can be joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.rows import Index
from elmwood._data.encoding.cells import level_of, numbers_from
from elmwood._data.encoding.table import ArrayTable, Storage, Table

_PRECEDENCE: tuple[Storage, ...] = ("category", "date", "mixed", "number")


@dataclass(frozen=True, eq=False)
class KeptRows:
    """`values` holds numbers, with dates in days, but for the columns whose cells are in `text`."""

    values: Array
    text: dict[int, Array]
    names: tuple[str, ...] | None
    storages: tuple[Storage, ...]
    durations: tuple[int, ...] = ()

    @staticmethod
    def of(table: Table, rows: Index = None) -> KeptRows:
        count = table.n_rows if rows is None else len(rows)
        rows = slice(0, count) if rows is None else rows
        storages, durations = tuple(table.storages()), table.durations()
        if "category" not in storages and "mixed" not in storages:
            values = table.numbers(rows, np.arange(table.n_columns)).astype(float)
            return KeptRows(values, {}, table.names, storages, durations)
        is_text = np.array([storage in ("category", "mixed") for storage in storages])
        values, text = np.zeros((count, table.n_columns)), {}
        if not is_text.all():
            values[:, ~is_text] = table.numbers(rows, np.flatnonzero(~is_text))
        for column in np.flatnonzero(is_text).tolist():
            cells, places = table.distinct(rows, column)
            text[column] = np.array([_plain(cell) for cell in cells], object)[places]
        return KeptRows(values, text, table.names, storages, durations)

    @staticmethod
    def joined(parts: Sequence[KeptRows]) -> KeptRows:
        """A part in which a column is all missing may give it any type."""
        values = [part.values for part in parts]
        kinds = zip(*{part.storages for part in parts}, strict=True)
        text = {
            j: np.concatenate([p.text[j] if j in p.text else p.values[:, j] for p in parts])
            for j in set().union(*(part.text for part in parts))
        }
        is_sparse = sparse.issparse(values[0])
        return KeptRows(
            sparse.vstack(list(map(sparse.csr_array, values)), "csr")
            if is_sparse
            else np.vstack(list(map(dense, values))),
            text,
            parts[0].names,
            tuple(min(set(each), key=_PRECEDENCE.index) for each in kinds),
            tuple(sorted(set().union(*(part.durations for part in parts)))),
        )

    def followed_by(self, table: Table) -> KeptRows:
        """A named column that the table lacks is missing in its rows."""
        ordered = completed(table, self.names) if self.names and table.names else table
        return KeptRows.joined([self, KeptRows.of(ordered)])

    def arranged(self, names: tuple[str, ...] | None) -> KeptRows:
        """With these columns in this order. One that is absent must never be read."""
        if not names or not self.names or names == self.names:
            return self
        position = {name: j for j, name in enumerate(self.names)}
        order = [position.get(name, 0) for name in names]
        text = {j: self.text[old] for j, old in enumerate(order) if old in self.text}
        storages = tuple(self.storages[j] for j in order)
        durations = tuple(j for j, old in enumerate(order) if old in self.durations)
        return KeptRows(self.values[:, order], text, names, storages, durations)

    def widened(self, names: tuple[str, ...]) -> KeptRows:
        """With these further columns, which are empty."""
        values = np.pad(dense(self.values), ((0, 0), (0, len(names))), constant_values=np.nan)
        storages = self.storages + _PRECEDENCE[-1:] * len(names)
        return replace(self, values=values, names=(*(self.names or ()), *names), storages=storages)

    def table(self) -> Table:
        return _KeptTable(self)


def completed(table: Table, names: tuple[str, ...]) -> Table:
    """With these columns in this order. Those that it lacks are empty."""
    given = set(table.names or ())
    if not (absent := tuple(name for name in names if name not in given)):
        return table.arranged(names)
    present = tuple(name for name in names if name in given) or (table.name(0),)
    return KeptRows.of(table.arranged(present)).widened(absent).arranged(names).table()


def _plain(cell: Any) -> Any:
    """As a file can hold it, and so that it still reads as the same level or number."""
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    is_kept = isinstance(cell, bool | np.bool_) or (hasattr(cell, "year") and cell == cell)
    return cell if is_kept else level_of(cell)


class _KeptTable(ArrayTable):
    def __init__(self, kept: KeptRows) -> None:
        super().__init__(kept.values, not isinstance(kept.values, np.ndarray))
        self.names, self.kept = kept.names, kept

    def storage(self, column: int) -> Storage:
        return self.kept.storages[column]

    def storages(self) -> list[Storage]:
        return list(self.kept.storages)

    def durations(self) -> tuple[int, ...]:
        return self.kept.durations

    def arranged(self, names: tuple[str, ...]) -> Table:
        table = _KeptTable(self.kept.arranged(names))
        table.positions = self.positions
        return table

    def numbers(self, rows: Index, columns: Array) -> Array:
        values = super().numbers(rows, columns)
        if not self.kept.text:
            return values
        if written := [(i, j) for i, j in enumerate(columns) if j in self.kept.text]:
            values = values.copy()
        for place, column in written:
            values[:, place] = numbers_from(self.cells(rows, column), self.name(column))
        return values

    def cells(self, rows: Index, column: int) -> list[object]:
        text = self.kept.text.get(column)
        return super().cells(rows, column) if text is None else list(text[rows].tolist())
