"""The separator and quotes of delimited text: the user's, the model's, or CleverCSV's."""

import csv
import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.formats.header import (
    Row,
    body,
    familiar_cells,
    familiar_header,
    is_comment,
)
from elmwood._data.readers.sheet import Bytes

LINE_LIMIT = 1 << 24
_FIELD_LIMIT_LOCK = threading.Lock()
_SEPARATORS = ",;\t| "
_SAMPLE_LINES, _SAMPLE_SIZE = 100, 30_000
# The detector's time grows with the square of a cell's length.
_LONG_CELL = re.compile(r'(?<![^,;\t| ])"(?:[^"]|""){200,}+"|[^,;\t|" ]{200,}| {200,}')
_SPACED_NUMBERS = re.compile(r"[-+\d.?]+( +[-+\d.?e]+){2,}|[-+]?\d*\.\d+ +[-+\d.e]+")


@dataclass(frozen=True)
class Dialect:
    separator: str  # " " stands for any run of spaces and tabs
    quote: str = '"'
    escape: str | None = None

    def tidy(self, data: Bytes, like: bytes = b"") -> Bytes:
        """The same lines, with the padding removed that a CSV parser would trip on.

        `like` is the start of the file, if `data` is not.
        """
        mark, quote = self.separator.encode(), self.quote.encode()
        if self.separator == " " and data.find(quote) < 0:
            return _single_spaced(data)
        if self.separator == " ":
            token = re.compile(rb'"(?:[^"]|"")*+"(?!\S)|\S+'.replace(b'"', quote))
            return b"".join(b" ".join(token.findall(line)) + b"\n" for line in data[:].splitlines())
        padded = mark + b" " + quote
        is_padded = padded in (like or data)[: 1 << 16]
        return data[:].replace(padded, mark + quote) if is_padded else data

    def rows(self, head: bytes) -> tuple[list[Row], list[int]]:
        """The rows of the file's first lines, and the line on which each starts."""
        lines = io.StringIO(str(self.tidy(head), "utf-8").replace("\0", ""), newline="")
        reader = csv.reader(
            lines, delimiter=self.separator, quotechar=self.quote, escapechar=self.escape
        )
        rows, starts = [], [0]
        with _long_fields():
            for row in reader:
                # numpy.savetxt writes its header as "# x y", and "#" is no column.
                if self.separator == " " and row[:1] == ["#"]:
                    row[:2] = [" ".join(row[:2]) + " "]
                rows.append([cell.strip() for cell in row])
                starts.append(reader.line_num)
        return rows, starts


@contextmanager
def _long_fields() -> Iterator[None]:
    """The csv module's limit on a field's length is the whole process's."""
    with _FIELD_LIMIT_LOCK:
        before = csv.field_size_limit(max(csv.field_size_limit(), 2 * LINE_LIMIT))
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _single_spaced(data: Bytes) -> bytes:
    parts, start = [], 0
    while start < len(data):
        end = data.find(b"\n", start + (1 << 18)) + 1 or len(data)
        codes = np.frombuffer(b"\n" + data[start:end].replace(b"\t", b" ") + b"\n", np.uint8)
        # First the spaces at a line's start or after another, then those at a line's end.
        codes = codes[1:].compress((codes[1:] != 32) | (codes[:-1] > 32))
        last = (codes[:-1] == 32) & (codes[1:] < 32)
        parts.append((codes[:-1].compress(~last) if last.any() else codes[:-1]).tobytes())
        start = end
    return b"".join(parts)


def choose_dialect(head: bytes, separator: str | None, earlier: Reading | None) -> Dialect:
    usual = earlier.separator if earlier else ""
    if earlier and not separator and _is_as_before(head, earlier):
        separator = usual or ","
    dialect = _detect(head, separator, usual)
    # Numbers that are lined up with spaces, and a tab before a last column.
    if dialect.separator == "\t" and not separator:
        firsts = [row[0] for row in body(dialect.rows(head)[0])]
        if all(map(_SPACED_NUMBERS.fullmatch, firsts)):
            return replace(dialect, separator=" ")
    return dialect


def _is_as_before(head: bytes, earlier: Reading) -> bool:
    rows = Dialect(earlier.separator or ",").rows(head)[0]
    # No detector can tell "New York" or "1,5" in a lone column from two columns.
    is_lone = len(earlier.inputs) == 1 and earlier.separator != " "
    if is_lone and any(len(row) == 1 and familiar_cells(row, earlier) for row in body(rows)):
        return True
    return familiar_header(rows, earlier) is not None


def _detect(head: bytes, separator: str | None, usual: str) -> Dialect:
    if separator and b"'" not in head and b"\\" not in head:  # nothing is left to detect
        return Dialect(separator)
    from clevercsv import Detector

    lines = [line.decode().replace("\0", "") for line in head.splitlines()]
    lines = [line.strip(" ") for line in lines if line.strip() and not is_comment([line])]
    count = min(_SAMPLE_LINES, max(3, _SAMPLE_SIZE * len(lines) // (len(head) + 1)))
    sample = "\n".join(_LONG_CELL.sub("x", line)[:_SAMPLE_SIZE] for line in lines[:count])
    found = Detector().detect(sample, sorted(set(separator or _SEPARATORS + usual)))
    if found is None:
        return Dialect(separator or ",")
    quote = "'" if found.quotechar == "'" else '"'
    escapes = found.escapechar == "\\" and f"\\{quote}".encode() in head
    return Dialect(separator or found.delimiter or ",", quote, "\\" if escapes else None)
