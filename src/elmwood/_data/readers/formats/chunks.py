"""One file as a run of sheets, each small enough for memory."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.formats.delimited import (
    JUDGED,
    decoding,
    encoding_of,
    read_cells,
    read_delimited,
)
from elmwood._data.readers.formats.detect import format_of, whole_sheet
from elmwood._data.readers.formats.dialect import LINE_LIMIT, Dialect
from elmwood._data.readers.formats.packed import streamed
from elmwood._data.readers.formats.parquet import is_parquet, parquet_sheets
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Sheet

_TEXT_BYTES = 1 << 24


def sheets_of(
    path: str,
    layout: Layout,
    earlier: Reading | None,
    wanted: Sequence[str] = (),
    row_groups: range | None = None,
) -> Iterator[Sheet]:
    """Parquet and delimited text come in parts, and other formats whole.

    Of a Parquet file, only the `wanted` columns and the `row_groups` are read, if any are given.
    """
    if is_parquet(path):
        yield from parquet_sheets(path, wanted, row_groups)
        return
    with streamed(path) as stream:
        start = stream.read(JUDGED + 1)
        if len(start) > _TEXT_BYTES and format_of(start).read is read_delimited:
            yield from _text_sheets(start, stream, layout, earlier)
            return
    yield whole_sheet(path, layout, earlier)


def _text_sheets(
    start: bytes, stream: Any, layout: Layout, earlier: Reading | None
) -> Iterator[Sheet]:
    """The header and the dialect are judged once, from the first lines."""
    encoding, notes = encoding_of(start, layout, earlier)
    read = (start[i : i + _TEXT_BYTES] for i in range(0, len(start), _TEXT_BYTES))
    blocks = itertools.chain(read, iter(partial(stream.read, _TEXT_BYTES), b""))
    blocks_of_lines = _cut(blocks if encoding == "utf-8" else _recoded(blocks, encoding), None)
    first = next(blocks_of_lines).removeprefix(codecs.BOM_UTF8)
    sheet, lines = read_cells(first, None, layout, earlier)
    notes, above = notes + sheet.notes, _n_lines(lines.data[: lines.start])
    tidy = (lines.dialect.tidy(block, like=first)[:] for block in blocks_of_lines)
    chunks = _cut(itertools.chain([lines.data[lines.start :]], tidy), lines.dialect)
    for data, continues in _with_ends_joined(chunks, lines.dialect):
        part = replace(
            lines, data=data, start=0, notes=notes, empty=[], continues=continues, lines_above=above
        )
        yield replace(sheet, load=part.table, notes=notes, empty=part.empty, encoding=encoding)
        notes, above = [], above + _n_lines(data)


def _n_lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _recoded(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    with decoding(encoding):
        yield from map(str.encode, codecs.iterdecode(blocks, encoding))


def _cut(blocks: Iterable[bytes], dialect: Dialect | None) -> Iterator[bytes]:
    """The same bytes, cut only at line ends. With a dialect, those within quotes do not count."""
    rest = b""
    for block in blocks:
        data = rest + block
        end = _last_line_end(data, len(data))
        if dialect is not None and dialect.quote.encode() in data:
            closed = _closed_quotes(dialect)
            while (found := closed.match(data, 0, end)) and found.end() < end:
                end = _last_line_end(data, found.end())
        if len(rest := data[end:]) > LINE_LIMIT:
            raise ValueError("a quote is never closed, or a line is over the limit of 16 MiB.")
        if end:
            yield data[:end]
    if rest:
        yield rest


def _last_line_end(data: bytes, stop: int) -> int:
    # A carriage return at the very end may be half of a line end.
    return 1 + max(data.rfind(b"\n", 0, stop), data.rfind(b"\r", 0, min(stop, len(data) - 1)))


def _closed_quotes(dialect: Dialect) -> re.Pattern[bytes]:
    """Matches up to a quote that stays open. As in the parser, only a cell's first one opens."""
    mark, quote = re.escape(dialect.separator), dialect.quote
    escape = re.escape(dialect.escape or "")
    text = f"[^{quote}{escape}]++" + f"|{escape}." * bool(escape)
    inside = f"[^{mark}\r\n]"
    cell = f"(?<!{inside}){quote}(?:{text}|{quote}{quote})*+{quote}"
    return re.compile(f"(?:{text}|{cell}|(?<={inside}){quote})*+".encode(), re.DOTALL)


def _with_ends_joined(chunks: Iterator[bytes], dialect: Dialect) -> Iterator[tuple[bytes, bool]]:
    """Each chunk and whether more follow. One too short or blank to judge joins the one before."""
    filled = re.compile(f"[^\\s\x1a{re.escape(dialect.separator)}{dialect.quote}]".encode())
    waiting = [next(chunks)]
    for chunk in chunks:
        if 2 * len(chunk) > _TEXT_BYTES and filled.search(chunk):
            yield b"".join(waiting), True
            waiting = []
        waiting.append(chunk)
    yield b"".join(waiting), False
