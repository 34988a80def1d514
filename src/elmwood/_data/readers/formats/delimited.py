"""Delimited text: its encoding, dialect and header, judged from the first lines."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import chardet
import pyarrow as pa

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.formats.dialect import LINE_LIMIT, Dialect, choose_dialect
from elmwood._data.readers.formats.header import Row, body, is_value, locate
from elmwood._data.readers.formats.lines import Lines
from elmwood._data.readers.formats.plain import plain_columns
from elmwood._data.readers.names import complete
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Bytes, NoRowsError, Sheet

# Tables have too few words to tell code pages apart, so only one competes with Unicode.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGE = "cp1252"
JUDGED = 1 << 24  # bytes; the parser checks the rest


def read_delimited(data: Bytes, layout: Layout, earlier: Reading | None) -> Sheet:
    data, encoding, notes = as_utf8(data, layout, earlier)
    sheet, _ = read_cells(data, None, layout, earlier)
    sheet.notes[:0] = notes
    return replace(sheet, encoding=encoding)


def as_utf8(data: Bytes, layout: Layout, earlier: Reading | None) -> tuple[Bytes, str, list[str]]:
    """The text in UTF-8, the encoding that it had, and a note if that is a guess."""
    name, notes = encoding_of(data, layout, earlier)
    if name != "utf-8":
        with decoding(name):
            data = str(data, name).encode()
    return data[3:] if data[:3] == codecs.BOM_UTF8 else data, name, notes


@contextmanager
def decoding(name: str) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it is not {name} text ({error}). Name its --encoding.") from error


def encoding_of(data: Bytes, layout: Layout, earlier: Reading | None) -> tuple[str, list[str]]:
    usual = earlier.encoding if earlier else ""
    page = usual if usual and not usual.startswith("utf") else _CODE_PAGE
    name = (
        layout.encoding
        or chardet.detect(
            data[: JUDGED + 1],
            max_bytes=JUDGED,
            include_encodings=[*_UNICODE, page],
            no_match_encoding=None,
        )["encoding"]
    )
    if name is None:
        raise ValueError("it is a binary file, not a table. If it is text, name its --encoding.")
    with decoding(name):
        name = codecs.lookup(name).name.replace("ascii", "utf-8").removesuffix("-sig")
    guessed = not layout.encoding and not name.startswith("utf") and name != usual
    notes = [f"The text is not Unicode, and was read as {name}. If that is wrong, pass --encoding."]
    return name, notes * guessed


def read_cells(
    data: Bytes, dialect: Dialect | None, layout: Layout, earlier: Reading | None
) -> tuple[Sheet, Lines]:
    """The table in UTF-8 text, below any title, and the lines that it loads."""
    skip = layout.skip or 0
    head = b"".join(_head(data, skip)[skip:])
    dialect = dialect or choose_dialect(head, layout.separator, earlier)
    rows, starts = dialect.rows(head)
    if not body(rows):
        raise NoRowsError("it has no rows.")
    at, first = locate(rows, layout.header, earlier)
    if layout.skip is not None and (first if at is None else at):
        at, first = (None, 0) if at is None else (0, 1)
    sample = body(rows[first:])
    if not sample:
        raise NoRowsError("it has a header but no rows.")
    header = [""] * len(sample[0]) if at is None else _fitted(rows[at], sample, dialect)
    notes = []
    if title := [row for row in rows[: first if at is None else at] if any(row)]:
        notes.append(f"Skipped above the table: {quoted(map(_joined, title), 3)}.")
    if at is not None and first > at + 1:
        notes.append(f"Skipped as a row of units: {quoted([_joined(rows[at + 1])])}.")
    # Empty, nameless columns at the end come from a separator that ends each line.
    used = max(j + 1 for j, name in enumerate(header) if name or any(r[j] for r in sample))
    used = len(header) if at is None and earlier and len(header) <= len(earlier.columns) else used
    names = complete(header)
    data, above = dialect.tidy(data), skip + starts[first]
    plain = plain_columns(sample, names, dialect.separator, layout)
    start, known = sum(map(len, _head(data, above)[:above])), earlier.words if earlier else ()
    lines = Lines(data, start, dialect, names, used, plain, notes, known)
    sheet = Sheet(
        names[:used],
        lines.table,
        at is not None,
        dialect.separator,
        notes=notes,
        empty=lines.empty,
        decimal_comma=plain.decimal_comma,
        continuous=plain.continuous,
    )
    return sheet, lines


def _head(data: Bytes, skip: int) -> list[bytes]:
    """Enough lines to judge by: 200, or as few as 10 if they are long."""
    lines: list[bytes] = []
    size = 0
    stream = io.TextIOWrapper(pa.BufferReader(data), "latin-1", newline="")
    while line := stream.readline(LINE_LIMIT).encode("latin-1"):
        if len(line) >= LINE_LIMIT:
            raise ValueError(f"line {len(lines) + 1} is longer than the limit of 16 MiB.")
        lines.append(line)
        size += len(line)
        if len(lines) - skip >= (200 if size < 1 << 17 else 10):
            break
    return lines


def _joined(row: Row) -> str:
    return " ".join(filter(None, row))


def _fitted(header: Row, sample: list[Row], dialect: Dialect) -> Row:
    """The header with one cell for each column."""
    width = len(sample[0])
    header = [re.sub(r"^# (?!of )", "", header[0]), *header[1:]]
    firsts = [row[0] for row in sample]
    if not any(header[width:]) and not any(any(row[len(header) :]) for row in sample):
        return (header + [""] * width)[:width]
    # Between commas, a count could be the whole part of a number with a decimal comma.
    counts = dialect.separator != "," and all(map(str.isdecimal, firsts))
    row_names = len(set(firsts)) == len(firsts) and (counts or not any(map(is_value, firsts)))
    if len(header) == width - 1 and len(sample) > 1 and row_names:
        return ["", *header]  # as R writes tables
    raise ValueError(
        f"the header has {len(header)} names but the rows have {width} cells. "
        "Put quotes around cells that hold the separator, or pass --separator or --skip."
    )
