"""One view of arrays, sparse matrices and data frames, read a few rows at a time."""

import copy
import itertools
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, cast

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from elmwood._arrays.backend import CSR, Array, dense, to_host
from elmwood._data.blocks.rows import Index
from elmwood._data.encoding.cells import numbers_from, quantity_of

type Storage = Literal["number", "date", "category", "mixed"]
"""What a column's type says of it. The cells of a "mixed" column decide what it is."""

_MICROSECONDS_A_DAY = 86_400e6
# From this many rows, Arrow finds a column's different cells faster than Python does.
_ARROW_FROM = 1000
# Up to this many rows, reading every cell in Python is faster than asking for each column.
_FEW_ROWS = 16
_TRANSLATED: dict[Any, Any] = {}


class Table(ABC):
    """Columns are addressed by position. `names` is None if they have no other."""

    n_rows: int
    n_columns: int
    names: tuple[str, ...] | None = None
    is_sparse = False
    positions: Array | int = 0
    """Where the rows lie in a larger whole: the number of the first, or of each."""

    @abstractmethod
    def storage(self, column: int) -> Storage: ...

    def storages(self) -> list[Storage]:
        return [self.storage(column) for column in range(self.n_columns)]

    @abstractmethod
    def not_plain(self) -> Sequence[int]:
        """The columns that may hold something other than plain numbers."""

    def durations(self) -> tuple[int, ...]:
        untyped = (j for j in self.not_plain() if self.storage(j) != "category")
        return tuple(j for j in untyped if self.quantity(j) == "durations")

    def quantity(self, column: int) -> str | None:
        """What the column's first value measures. If all are missing, their type says nothing."""
        start = 0
        while start < self.n_rows:
            rows = slice(start, min(64 * start + 1, self.n_rows))
            if found := next(filter(None, map(quantity_of, self.cells(rows, column))), None):
                return "dates" if self.storage(column) == "date" else found
            start = rows.stop
        return None

    @abstractmethod
    def numbers(self, rows: Index, columns: Array) -> Array:
        """A matrix of any real dtype, perhaps sparse, with NaN where missing and dates in days."""

    def sparse_rows(self, rows: Index) -> CSR:
        """All columns of a table that `is_sparse`."""
        raise TypeError("The table is dense.")

    @abstractmethod
    def cells(self, rows: Index, column: int) -> list[Any]:
        """One column as Python objects, with None or NaN where missing."""

    def distinct(self, rows: Index, column: int) -> tuple[list[Any], Array]:
        """The different cells of one column, and each row's place among them."""
        cells = self.cells(rows, column)
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        return list(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))

    def arranged(self, names: tuple[str, ...]) -> Table:
        """These columns in this order. One that is absent must never be read."""
        return self

    def row_numbers(self, rows: Index) -> Array:
        known = self.positions
        numbers: Array = known + np.r_[rows] if isinstance(known, int) else known[rows]
        return numbers

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"


class ArrayTable(Table):
    def __init__(self, values: Array, is_sparse: bool = False) -> None:
        self.values = values
        self.n_rows, self.n_columns = values.shape
        self.is_sparse = is_sparse

    def storage(self, column: int) -> Storage:
        kind = self.values.dtype.kind
        return "number" if kind in "biuf" else "date" if kind == "M" else "mixed"

    def storages(self) -> list[Storage]:
        return [self.storage(0)] * self.n_columns

    def not_plain(self) -> Sequence[int]:
        if self.values.dtype.kind != "O":
            return range(0 if self.values.dtype.kind in "biuf" else self.n_columns)
        first = enumerate(self.values[0].tolist())
        return [j for j, cell in first if type(cell) not in (int, float) or cell != cell]

    def numbers(self, rows: Index, columns: Array) -> Array:
        part = self.sparse_rows(rows) if self.is_sparse else self.values[rows]
        if len(columns) != self.n_columns:
            part = part[:, columns] if self.is_sparse else part.take(columns, axis=1)
        if part.dtype.kind in "biuf":
            return part
        if part.dtype.kind == "M":
            return (part - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        if len(part) <= _FEW_ROWS and {*map(type, part.ravel().tolist())} <= {float, int}:
            return part.astype(float)
        read = [numbers_from(part[:, i].tolist(), self.name(j)) for i, j in enumerate(columns)]
        return np.array(read).reshape(part.shape[::-1]).T

    def sparse_rows(self, rows: Index) -> CSR:
        is_whole = isinstance(rows, slice) and rows == slice(0, self.n_rows)
        return cast(CSR, self.values if is_whole else self.values[rows])

    def cells(self, rows: Index, column: int) -> list[Any]:
        part = self.values[rows]
        values = dense(part[:, [column]])[:, 0] if self.is_sparse else part[:, column]
        return list(values.tolist())


class FrameTable(Table):
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        labels: list[Any] = frame.columns
        if all(isinstance(label, str) for label in labels):
            self.names = tuple(labels)
        else:
            # Labels such as 2020 and 2021 are names. Those that pandas gives are mere positions.
            texts = tuple(map(str, labels))
            if labels != list(range(len(labels))) and len(set(texts)) == len(texts):
                self.names = texts
            frame = frame.rename({label: self.name(j) for j, label in enumerate(labels)})
        self.frame = frame
        self.n_rows, self.n_columns = frame.shape
        self.labels = labels if self.names == tuple(labels) else frame.columns
        self.dtypes = _dtypes_of(frame)
        self._plain = [dtype.is_integer() or dtype.is_float() for dtype in self.dtypes]
        self._order = np.arange(self.n_columns)
        self._is_short = self.n_rows <= _FEW_ROWS and not all(self._plain)
        self._selections: dict[bytes, nw.DataFrame[Any]] = {}
        self._coded: dict[int, Any] = {}

    def storage(self, column: int) -> Storage:
        dtype = self.dtypes[column]
        if dtype.is_numeric() or dtype in (nw.Boolean, nw.Duration):
            return "number"
        if dtype in (nw.Date, nw.Datetime):
            return "date"
        return "category" if dtype in (nw.Categorical, nw.Enum) else "mixed"

    def not_plain(self) -> Sequence[int]:
        return [j for j, is_plain in enumerate(self._plain) if not is_plain]

    def quantity(self, column: int) -> str | None:
        dtype = self.dtypes[column]
        if self._is_short or not (dtype.is_temporal() or dtype == nw.Boolean):
            return super().quantity(column)
        if self._series(slice(None), column).null_count() == self.n_rows:
            return None
        kinds = {"date": "dates", "number": "durations" if dtype == nw.Duration else "numbers"}
        return kinds.get(self.storage(column), "text")

    def numbers(self, rows: Index, columns: Array) -> Array:
        if self._is_short:
            return self._objects.numbers(rows, columns)
        if self.n_rows <= _FEW_ROWS and self._matrix:
            return self._matrix.numbers(rows, columns)
        plain = np.array([self._plain[j] for j in columns], dtype=bool)
        if plain.any():
            together: Array = self._cut(self._selection(columns[plain]), rows).to_numpy()
            if plain.all() and together.dtype.kind != "O":
                return together
        values = np.empty((len(columns), self._count(rows))).T
        if plain.any():
            values[:, plain] = together
        for i in np.flatnonzero(~plain):
            values[:, i] = self._converted(rows, columns[i])
        return values

    def cells(self, rows: Index, column: int) -> list[Any]:
        if self._is_short:
            return self._objects.cells(rows, column)
        series = self._series(rows, column)
        if self.dtypes[column] in (nw.Categorical, nw.Enum) and series.implementation.is_pyarrow():
            series = series.cast(nw.String)
        # Arrow and pandas make lists slowly, a scalar at a time.
        values = series.to_numpy().astype(object)
        if series.null_count():
            values[series.is_null().to_numpy()] = None
        return list(values.tolist())

    def distinct(self, rows: Index, column: int) -> tuple[list[Any], Array]:
        is_long_text = self.dtypes[column] == nw.String and self._count(rows) >= _ARROW_FROM
        if self._is_short or not (is_long_text or self.storage(column) == "category"):
            return super().distinct(rows, column)
        if column not in self._coded:
            self._coded[column] = _coded(self._series(slice(None), column))
        if (coded := self._coded[column]) is None:
            return super().distinct(rows, column)
        cells, places = coded[0], coded[1][rows]
        if len(cells) > len(places) // 8:
            present, places = np.unique(places, return_inverse=True)
            cells = cells.take(present)
        return cells.tolist(), places.astype(np.intp)

    @cached_property
    def _objects(self) -> ArrayTable:
        if self.frame.implementation.is_pandas():
            cells = self.frame.to_native().to_numpy(object)
        else:
            each = itertools.chain.from_iterable(self.frame.rows())
            cells = np.fromiter(each, object).reshape(self.frame.shape)
        table = ArrayTable(cells[:, self._order])
        table.names = self.names
        return table

    @cached_property
    def _matrix(self) -> ArrayTable | None:
        """The whole frame, if it is one of plain numbers."""
        is_pandas = self.frame.implementation.is_pandas()
        values = (self.frame.to_native() if is_pandas else self.frame).to_numpy()
        return ArrayTable(values[:, self._order]) if values.dtype.kind in "iuf" else None

    def _count(self, rows: Index) -> int:
        return len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)

    def _cut(self, data: Any, rows: Index) -> Any:
        return data if isinstance(rows, slice) and self._count(rows) == self.n_rows else data[rows]

    def _selection(self, columns: Array) -> nw.DataFrame[Any]:
        if (key := columns.tobytes()) not in self._selections:
            labels = [self.labels[j] for j in columns]
            is_all = labels == self.frame.columns
            self._selections[key] = self.frame if is_all else self.frame.select(labels)
        return self._selections[key]

    def _series(self, rows: Index, column: int) -> Any:
        return self._cut(self.frame.get_column(self.labels[column]), rows)

    def _converted(self, rows: Index, column: int) -> Array:
        series, dtype = self._series(rows, column), self.dtypes[column]
        if self.storage(column) == "date":
            return _as_floats(series.dt.timestamp("us")) / _MICROSECONDS_A_DAY
        if dtype == nw.Duration:
            return _as_floats(series.dt.total_microseconds()) / 1e6
        if self.storage(column) == "number":
            floats: Array = series.cast(nw.Float64).to_numpy()
            return floats
        return numbers_from(self.cells(rows, column), self.name(column))

    def arranged(self, names: tuple[str, ...]) -> FrameTable:
        position = {label: j for j, label in enumerate(self.labels)}
        order = [position.get(name, 0) for name in names]
        table = copy.copy(self)
        table.n_columns, table.names, table._selections, table._coded = len(names), names, {}, {}
        table.labels = [self.labels[j] for j in order]
        table.dtypes = [self.dtypes[j] for j in order]
        table._plain, table._order = [self._plain[j] for j in order], self._order[order]
        for name in ("_objects", "_matrix"):
            vars(table).pop(name, None)
        return table


def _dtypes_of(frame: nw.DataFrame[Any]) -> list[Any]:
    """Narwhals translates the types of pandas slowly, so each simple one is translated once."""
    own = frame.to_native().dtypes.tolist() if frame.implementation.is_pandas() else []
    if not own or not all(each.kind in "biufM" or each.name == "str" for each in own):
        return list(frame.schema.dtypes())
    if not all(each in _TRANSLATED for each in own):
        _TRANSLATED.update(zip(own, frame.schema.dtypes(), strict=True))
    return [_TRANSLATED[each] for each in own]


def _coded(series: Any) -> tuple[Any, Array] | None:
    """A column's different cells, with a null last, and each row's place among them."""
    if series.implementation.is_pandas() and hasattr(native := series.to_native(), "cat"):
        # Arrow would spell some levels in its own way, such as the intervals of pandas.cut.
        levels = np.append(native.cat.categories.to_numpy(object), np.array(None))
        return levels, native.cat.codes.to_numpy(np.intp) % len(levels)
    import pyarrow as pa

    try:
        whole = pa.table([series.to_arrow()], ["cells"])[0]
        coded = whole.dictionary_encode().unify_dictionaries().combine_chunks()
    except pa.ArrowException, UnicodeError:
        # pandas lets a column mix numbers and text, and Arrow does not.
        return None
    cells = pa.concat_arrays([coded.dictionary, pa.nulls(1, coded.dictionary.type)])
    places = coded.indices.cast(pa.int64()).fill_null(len(cells) - 1).to_numpy()
    return cells, places.astype(np.min_scalar_type(len(cells)))


def _as_floats(counts: Any) -> Array:
    """Arrow refuses to cast whole numbers that a float would round."""
    values: Array = counts.fill_null(0).to_numpy().astype(float)
    values[counts.is_null().to_numpy()] = np.nan
    return values


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """`data` as a frame, if it is a frame or a series of a library that narwhals knows."""
    try:
        frame = nw.from_native(data, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError:
        names = Counter(getattr(data, "column_names", data.columns))
        repeated = [name for name, count in names.items() if count > 1]
        raise ValueError(f"Column names are repeated: {repeated}. Rename or drop them.") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("The data is a lazy frame. Collect or compute it first.")
    if isinstance(frame, nw.Series):
        return frame.to_frame()
    return frame if isinstance(frame, nw.DataFrame) else None


def as_array(data: Any) -> Array:
    if np.ma.isMaskedArray(data):
        return np.ma.filled(data.astype(float if data.dtype.kind in "biuf" else object), np.nan)
    values = np.asarray(to_host(data))
    # NumPy turns a list of numbers and text into text alone.
    is_text_list = values.dtype.kind == "U" and isinstance(data, list | tuple)
    return np.asarray(data, dtype=object) if is_text_list else values


def as_table(data: Any) -> Table:
    table: Table
    if type(data) is not np.ndarray and isinstance(data, Table | str | os.PathLike | Iterator):
        if isinstance(data, Table):
            return data
        raise TypeError("X is a path or an iterator. Read it in parts with elmwood.scan(X).")
    is_sparse = type(data) is not np.ndarray and sparse.issparse(data)
    is_matrix = is_sparse or type(data) is np.ndarray
    if not is_matrix and (frame := as_frame(data)) is not None:
        table = FrameTable(frame)
    else:
        values = data if is_matrix else as_array(data)
        if values.dtype.kind == "c":
            raise ValueError("Complex data not supported. Give the two parts a column each.")
        if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] == "ns":
            # As Python objects, nanoseconds would be plain integers.
            values = values.astype(f"{values.dtype.kind}8[us]")
        if values.ndim != 2:
            raise ValueError(
                f"X must be a table of rows and columns, but has shape {values.shape}. Reshape "
                "your data: X.reshape(-1, 1) is one feature, and X.reshape(1, -1) is one row."
            )
        table = ArrayTable(sparse.csr_array(values) if is_sparse else values, is_sparse)
    shape = (table.n_rows, table.n_columns)
    if not table.n_rows:
        raise ValueError(f"X has no rows: 0 sample(s) (shape={shape}), and at least 1 is needed.")
    if not table.n_columns:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return table
