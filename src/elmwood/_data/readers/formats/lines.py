"""The lines below the header, as cells. No row is left out without a note."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from elmwood._data.encoding.cells import MISSING
from elmwood._data.encoding.messages import quoted
from elmwood._data.readers.formats.dialect import LINE_LIMIT, Dialect
from elmwood._data.readers.formats.header import is_comment, is_value
from elmwood._data.readers.formats.plain import SPELLINGS, Plain
from elmwood._data.readers.sheet import Bytes, is_text

_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)

# A few ragged lines in a long file are blemishes. More mean that the file is misunderstood.
_ROWS_PER_RAGGED, _MOST_RAGGED = 1000, 100


@dataclass
class Lines:
    data: Bytes
    start: int
    dialect: Dialect
    names: list[str]
    used: int  # the columns after these have no name and must be empty
    plain: Plain
    notes: list[str]
    known_words: Collection[str] = ()
    empty: list[int] = field(default_factory=list)
    continues: bool = False  # whether the file goes on after `data`
    lines_above: int = 0
    _n_ragged: int = 0

    def table(self, spelled: Collection[str]) -> pa.Table:
        """All rows: plain columns as numbers or dates unless `spelled`, and the others as text."""
        types = {name: self.plain.types.get(name, pa.string()) for name in self.names}
        types |= dict.fromkeys(spelled, SPELLINGS)
        converted = {name: kind for name, kind in types.items() if not is_text(kind)}
        if converted and (table := self._rows(types, hopeful=True)) is not None:
            return table
        table = self._rows(types | dict.fromkeys(converted, pa.string()), hopeful=False)
        assert table is not None
        columns = dict(zip(table.column_names, table.columns, strict=True))
        for name in converted.keys() & columns.keys():
            with suppress(pa.ArrowInvalid):
                columns[name] = self._converted(columns[name], converted[name])
        return pa.table(columns)

    def _converted(self, text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
        text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, pc.ascii_trim(text, " "))
        if self.plain.decimal_comma and kind == pa.float64():
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        return text.cast(kind)

    def _rows(self, types: dict[str, pa.DataType], *, hopeful: bool) -> pa.Table | None:
        """If `hopeful`, None when the cells must be seen as text after all."""
        comments: list[str] = []
        ragged: list[csv.InvalidRow] = []
        try:
            table = self._parse(types, comments, ragged)
        except pa.ArrowInvalid as error:
            if len(ragged) > _MOST_RAGGED:
                self._blank_out(ragged, n_rows=0)
            if hopeful:
                return None
            if "invalid UTF8" in str(error):
                raise ValueError("it is not UTF-8 throughout. Name its --encoding.") from error
            raise ValueError(
                f"it cannot be parsed. Is a quote left open, or a line over 4 MiB? ({error})"
            ) from error
        if ragged:
            self._blank_out(ragged, len(table))
            return None if hopeful else self._rows(types, hopeful=False)
        last = table.column(-1)[-1:].to_pylist()
        closed = self.data[-4096:].rstrip().endswith(self.dialect.quote.encode())
        if last and "\n" in str(last[0]) and not (closed or self.continues):
            raise ValueError(f"a quote in row {len(table)} is never closed.")
        blank = _rows_where(table, lambda cells, name: _is_blank(cells))
        if hopeful and blank.any():  # as floats, a row of NA looks like an empty one
            return None
        # Files that were joined end to end repeat their header.
        headers = _rows_where(table.select(range(self.used)), _is_name)
        if headers.any():
            self.notes.append(f"Skipped repeats of the header: {headers.sum():,}.")
        if len(places := np.flatnonzero(blank | headers)):
            table = table.filter(~(blank | headers))
            inside = places - np.arange(len(places)) < len(table) + self.continues
            self.empty += places[inside].tolist()
            if (n_empty := blank[self.empty].sum() - self._n_ragged) > 0:
                self.notes.append(f"Skipped empty rows: {n_empty:,}.")
        if comments:
            self.notes.append(f"Skipped as comments: {quoted(sorted(comments), 3)}.")
        for name in self.names[self.used :]:
            if not pc.all(_is_blank(table[name]), min_count=0).as_py():
                raise ValueError(f"{name} holds values far down but has no name. Give it one.")
        if not self.continues and _ends_with_total(table, self.known_words):
            table = table[:-1]
            self.notes.append("Skipped the last row, which holds totals.")
        return table.select(range(self.used))

    def _parse(
        self, types: dict[str, pa.DataType], comments: list[str], ragged: list[csv.InvalidRow]
    ) -> pa.Table:
        def handle(row: csv.InvalidRow) -> str:
            if is_comment([row.text + " "]):
                comments.append(row.text)
            elif row.text.strip(f" \t\x1a{self.dialect.separator}"):
                ragged.append(row)
            return "error" if len(ragged) > _MOST_RAGGED else "skip"

        block = max(1 << 22, min(len(self.names) << 14, 2 * LINE_LIMIT))
        return csv.read_csv(
            pa.BufferReader(pa.py_buffer(self.data)[self.start :]),
            csv.ReadOptions(column_names=self.names, block_size=block),
            csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char=self.dialect.quote,
                escape_char=self.dialect.escape or False,
                newlines_in_values=self.data.find(self.dialect.quote.encode()) >= 0,
                # In a lone column, an empty line is an empty cell.
                ignore_empty_lines=len(self.names) > 1,
                invalid_row_handler=handle,
            ),
            csv.ConvertOptions(
                column_types=types,
                null_values=MISSING,
                decimal_point="," if self.plain.decimal_comma else ".",
            ),
        )

    def _blank_out(self, ragged: list[csv.InvalidRow], n_rows: int) -> None:
        """Put an empty row in place of each ragged line, or refuse the file."""
        # The parser's threads count no lines, so each is found again by its text.
        found = sorted((self._place(row.text.encode()), at) for at, row in enumerate(ragged))
        first, texts = ragged[found[0][1]], {row.text.encode() for row in ragged}
        line = 1 + max(self.data[: found[0][0]].count(end) for end in (b"\n", b"\r"))
        line += self.lines_above
        problem = f"line {line} has {first.actual_columns} cells, not {first.expected_columns}"
        is_cut = self.data[-LINE_LIMIT:].rstrip(b"\r\n").endswith(tuple(texts))
        is_cut = is_cut and not self.continues
        runs_on = any(b"\n" in text or b"\r" in text for text in texts)
        if is_cut or runs_on or self._n_ragged or len(ragged) * _ROWS_PER_RAGGED > n_rows:
            raise ValueError(f"{problem}: {quoted([first.text])}. Check its separators and quotes.")
        self._n_ragged = len(ragged)
        self.notes.append(f"Left out ragged rows: {len(ragged)} ({problem}).")
        blank = (self.dialect.separator * (len(self.names) - 1)).encode()
        lines = self.data[self.start :].splitlines(keepends=True)
        self.data = b"".join(
            blank + b"\n" if line.rstrip(b"\r\n") in texts else line for line in lines
        )
        self.start = 0

    def _place(self, text: bytes) -> int:
        """Where `text` first stands as a whole line."""
        at = self.data.find(text, self.start)
        while at > 0 and (
            self.data[at - 1 : at] + self.data[at + len(text) : at + len(text) + 1]
        ).strip(b"\r\n"):
            at = self.data.find(text, at + 1)
        return max(at, self.start)


def _is_blank(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type == SPELLINGS:
        parts = [_is_blank(part.dictionary).take(part.indices) for part in cells.chunks]
        return pa.chunked_array(parts, pa.bool_())
    return pc.equal(pc.utf8_trim_whitespace(cells), "") if is_text(cells.type) else cells.is_null()


def _is_name(cells: pa.ChunkedArray, name: str) -> pa.ChunkedArray | None:
    return pc.is_in(cells, pa.array([name])) if is_text(cells.type) else None


def _rows_where(table: pa.Table, test: Callable[[pa.ChunkedArray, str], Any]) -> NDArray[np.bool_]:
    """A mask of the rows in which every cell passes."""
    rows = np.ones(len(table), dtype=bool)
    # Numbers are the quickest to test, and usually settle it.
    for at in sorted(range(table.num_columns), key=lambda at: is_text(table.field(at).type)):
        passed = test(table.column(at), table.field(at).name)
        rows &= False if passed is None else np.asarray(passed)
        if not rows.any():
            break
    return rows


def _ends_with_total(table: pa.Table, known_words: Collection[str]) -> bool:
    """Whether the last row has no word but "Total" or the like, seen nowhere else in its column."""
    if len(table) < 3:
        return False
    last = {name: cell for name, cell in table[-1:].to_pylist()[0].items() if isinstance(cell, str)}
    words = [(name, cell) for name, cell in last.items() if cell.strip() and not is_value(cell)]
    if len(words) != 1 or not _TOTAL.fullmatch(words[0][1].strip()):
        return False
    [(name, label)] = words
    return label not in known_words and pc.sum(pc.equal(table[name], label)).as_py() == 1
