"""Columns that are written so plainly that the CSV parser can convert them as it reads.

This is judged from the first rows and serves speed alone: a column that later turns out
otherwise is read as text, like all the rest.
"""

import re
from dataclasses import dataclass, field

import pyarrow as pa

from elmwood._data.encoding.cells import MISSING
from elmwood._data.readers.columns.dates import TIMESTAMP
from elmwood._data.readers.columns.numbers import LIKE_THOUSANDS
from elmwood._data.readers.formats.header import Row
from elmwood._data.readers.options import Layout

SPELLINGS = pa.dictionary(pa.int32(), pa.string())
_NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_CODE = re.compile(r"0\d\d|\d{16}")
_MOST_POSTCODES = 4
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII)


@dataclass
class Plain:
    types: dict[str, pa.DataType]  # any other column is plain text
    decimal_comma: bool | None = None  # None if the sample does not show it
    continuous: set[str] = field(default_factory=set)  # too many fractions to be class labels


def plain_columns(sample: list[Row], names: list[str], separator: str, layout: Layout) -> Plain:
    columns = {
        name: set(cells).difference(MISSING)
        for name, cells in zip(names, zip(*sample, strict=True), strict=True)
    }
    plain = Plain({name: SPELLINGS for name, cells in columns.items() if len(cells) < len(sample)})
    if layout.missing:
        return plain
    dates = [
        name for name, cells in columns.items() if cells and all(map(_ISO_DATE.fullmatch, cells))
    ]
    plain.types |= dict.fromkeys(dates, TIMESTAMP)
    numbers = {
        n: cells for n, cells in columns.items() if cells and all(map(_NUMBER.fullmatch, cells))
    }
    shown = {name: _decimal_marks(cells) for name, cells in numbers.items()}
    marks = set().union(*shown.values())
    # With no sign to the contrary, 1.234 has a decimal point.
    is_usual = separator != ";" and not any(re.search(r"\d,\d", " ".join(row)) for row in sample)
    mark = marks.pop() if len(marks) == 1 else "." * is_usual
    if not mark or layout.decimal_comma not in (None, mark == ","):
        return plain
    plain.decimal_comma = mark == "," if any(shown.values()) else None
    for name in _possible_codes(numbers, len(sample)):
        del numbers[name]
    for name, cells in numbers.items():
        if is_usual or shown[name] or not re.search("[.,]", "".join(cells)):
            plain.types[name] = pa.float64()
            if sum(not x.is_integer() for x in {float(c.replace(",", ".")) for c in cells}) > 2:
                plain.continuous.add(name)
    return plain


def _possible_codes(numbers: dict[str, set[str]], n_rows: int) -> set[str]:
    """Columns of which a float could lose something: a leading zero, or the last digits."""
    digits = {name: cells for name, cells in numbers.items() if all(map(str.isdigit, cells))}
    found = {name for name, cells in digits.items() if any(map(_CODE.match, cells))}
    # In a sorted file, the postcodes that start with 0 may all come later.
    repeated = (name for name, cells in digits.items() if len(cells) < n_rows)
    even = {name for name in repeated if set(map(len, digits[name])) in ({4}, {5}, {6})}
    return found | even if len(even) <= _MOST_POSTCODES else found


def _decimal_marks(cells: set[str]) -> set[str]:
    """The marks that cannot be marks of thousands."""
    sure = "".join(cell for cell in cells if not LIKE_THOUSANDS.fullmatch(cell))
    return {mark for mark in ".," if mark in sure}
