"""Several files or chunks as one sheet: all of their rows, or a fair sample."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers import names
from elmwood._data.readers.columns.digits import is_telling
from elmwood._data.readers.files import File, Notes, files_in
from elmwood._data.readers.formats.detect import whole_sheet
from elmwood._data.readers.formats.parquet import is_parquet
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import TEXTS, Sheet, blamed, is_text

_SAMPLE_CELLS, _SAMPLE_ROWS = 1 << 21, (1 << 11, 1 << 16)
_MOST_SPELLINGS = 1 << 11


@contextmanager
def opened(source: str, layout: Layout, earlier: Reading | None = None) -> Iterator[Sheet]:
    """The cells of a file, a folder or an `example:NAME`. `earlier` is how training was read."""
    with blamed(source):
        if Path(source).is_dir():
            sheet: Sheet = JoinedSheet.over(files_in([source]), layout, earlier)
        else:
            sheet = whole_sheet(source, layout, earlier)
    with blamed(source, sheet):
        yield sheet


@dataclass
class JoinedSheet(Sheet):
    """Loading reads every file, and sets `n_rows`. A sample's rows are chosen with no regard to
    order, and joined by one row for each rare class, category and word for "missing"."""

    files: Sequence[File] = ()
    n_rows: int = 0
    origins: Any = None  # each row's file and its number there

    @staticmethod
    def over(
        files: Sequence[File],
        layout: Layout,
        earlier: Reading | None,
        *,
        is_sample: bool = False,
        skims: bool = False,
        report: Callable[[int], None] = lambda n_rows: None,
    ) -> JoinedSheet:
        """If it `skims`, Parquet's floats that can only be numbers are not read, and are 0."""
        firsts = (
            (file, sheet)
            for file in files
            for sheet in file.each_sheet(lambda sheet: sheet, layout, earlier, Notes())
        )
        first, sheet = next(firsts, (None, None))
        if first is None or sheet is None:
            raise ValueError("it has no rows.")
        if sheet.matrix is not None:
            raise ValueError(
                "a wide sparse table is read whole, from one file, and not in parts. Join a "
                "folder's files, and drop --stream or the like. In Python, use read_table."
            )
        joined = JoinedSheet(**vars(replace(sheet, notes=[], empty=[], is_part=False)), files=files)
        most = min(max(_SAMPLE_CELLS // len(sheet.names), _SAMPLE_ROWS[0]), _SAMPLE_ROWS[1])
        stored = sheet.load([]).schema if skims and is_parquet(first.path) else []
        floats = {f.name for f in stored if pa.types.is_floating(f.type) and not is_telling(f.name)}

        def load(spelled: Collection[str]) -> pa.Table:
            notes, rows = Notes(), _Rows(most if is_sample else None, set(spelled))
            wanted = [name for name in joined.names if name in spelled or name not in floats]
            for number, file in enumerate(files):
                read = partial(joined._loaded, first.path, spelled)
                for table, numbers in file.each_sheet(read, layout, earlier, notes, wanted):
                    rows.add(table, number, numbers)
                    report(rows.n_seen)
            # A column that some chunk could not convert is text in all, as it is in a whole file.
            if joined.separator and (mixed := rows.mixed().difference(spelled)):
                return load({*spelled, *mixed})
            table, joined.origins = rows.joined()
            joined.n_rows = rows.n_seen
            joined.notes += notes.lines(with_files=len(files) > 1)
            return table

        joined.load = load
        return joined

    def row_number(self, at: int) -> int | str:
        file, number = self.origins[at].tolist()
        return f"{number} ({self.files[file].path})" if len(self.files) > 1 else int(number)

    def _loaded(self, first: str, spelled: Collection[str], sheet: Sheet) -> tuple[pa.Table, Any]:
        """The sheet's cells under these names, and its rows' numbers."""
        if sheet.separator != self.separator:
            raise ValueError(
                f"its format or separator differs from that of {first}. The files of one table "
                "must be written alike, with no others among them."
            )
        own = names.match(self.names, sheet.names)
        if not sheet.named and len(sheet.names) == len(self.names):
            own = dict(zip(self.names, sheet.names, strict=True))
        lacking = [name for name in self.names if name not in own]
        extra = [name for name in sheet.names if name not in own.values()]
        if lacking or extra:
            found = (("it lacks", lacking), ("it alone has", extra))
            said = " and ".join(f"{words} {quoted(each)}" for words, each in found if each)
            raise ValueError(f"its columns differ from those of {first}: {said}.")
        table = sheet.load([own[name] for name in spelled])
        numbers = np.delete(np.arange(len(table) + len(sheet.empty)), sheet.empty)
        loaded, zeros = set(table.column_names), np.zeros(len(table), np.float32)
        columns = [table[own[name]] if own[name] in loaded else zeros for name in self.names]
        table = pa.table(columns, self.names)
        return table, sheet.rows_above + numbers + 1


@dataclass
class _Rows:
    """The `most` rows of least random key, which are a fair sample of all that were added."""

    most: int | None
    labels: set[str]  # columns whose rare values count even if they are numbers
    n_seen: int = 0
    bar: float = 1.0
    kept: list[tuple[pa.Table, Any, Any]] = field(default_factory=list)
    types: dict[str, set[pa.DataType]] = field(default_factory=dict)
    seen: dict[str, set[Any]] = field(default_factory=dict)
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def add(self, table: pa.Table, file: int, numbers: Any) -> None:
        self.n_seen += len(table)
        for name, kind in zip(table.column_names, table.schema.types, strict=True):
            self.types.setdefault(name, set()).add(kind)
        origins = np.column_stack([np.full(len(table), file), numbers])
        if self.most is None:
            self.kept.append((table, origins, None))
            return
        keys = self.rng.random(len(table))
        for name, cells in zip(table.column_names, table.columns, strict=True):
            keys[self._novel(name, cells)] = -1
        self.kept += self._below_bar([(table, origins, keys)])
        if sum(len(table) for table, _, _ in self.kept) > 2 * self.most:
            self._thin(self.most)

    def mixed(self) -> set[str]:
        return {name for name, kinds in self.types.items() if len({*map(is_text, kinds)}) > 1}

    def joined(self) -> tuple[pa.Table, Any]:
        if self.most is not None:
            self._thin(self.most)
        texts = self.mixed() | {
            name for name, kinds in self.types.items() if kinds & TEXTS and len(kinds) > 1
        }
        tables = []
        for table, _, _ in self.kept:
            kinds = [(f.name, pa.string() if f.name in texts else f.type) for f in table.schema]
            tables.append(table.cast(pa.schema(kinds)) if texts else table)
        try:
            table = pa.concat_tables(tables, promote_options="permissive")
        except pa.ArrowTypeError as error:
            raise ValueError(f"the files differ in a column's type ({error}).") from error
        return table, np.concatenate([origins for _, origins, _ in self.kept])

    def _thin(self, most: int) -> None:
        keys = np.concatenate([keys[keys >= 0] for _, _, keys in self.kept])
        if len(keys) > most:
            self.bar = np.partition(keys, most)[most]
            self.kept = self._below_bar(self.kept)

    def _below_bar(self, parts: list[tuple[pa.Table, Any, Any]]) -> list[tuple[pa.Table, Any, Any]]:
        chosen = ((part, np.flatnonzero(part[2] < self.bar)) for part in parts)
        return [(_taken(t, at), o[at], k[at]) for (t, o, k), at in chosen if len(at)]

    def _novel(self, name: str, cells: pa.ChunkedArray) -> Any:
        """The first row of each value not seen before. Among very many, only words count."""
        seen, has_text = self.seen.setdefault(name, set()), is_text(cells.type)
        is_label = name in self.labels and not pa.types.is_nested(cells.type)
        if len(seen) > _MOST_SPELLINGS or not (has_text or is_label):
            return []
        cells = cells.cast(pa.string()) if has_text else cells
        values = pc.unique(cells).drop_null()
        if has_text and len(values) > _MOST_SPELLINGS:
            values = values.filter(pc.invert(pc.match_substring_regex(values, r"\d")))
        new = [value for value in values[: _MOST_SPELLINGS + 1].to_pylist() if value not in seen]
        seen.update(new)
        if not new or len(seen) > _MOST_SPELLINGS:
            return []
        return np.asarray(pc.index_in(pa.array(new, values.type), cells))


def _taken(table: pa.Table, rows: Any) -> pa.Table:
    """A copy of some rows that does not keep the whole chunk's dictionaries alive."""
    plain = (c.cast(pa.string()) if c.type == pa.string_view() else c for c in table.columns)
    taken = (cells.take(rows) for cells in plain)
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in taken]
    return pa.table(columns, table.column_names)
