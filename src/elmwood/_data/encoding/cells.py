"""What a cell of no fixed type is: a number, a date, a missing value or a category.

The encoder and the readers of files both go by the spellings here.
"""

import datetime
import math
import numbers
from collections import Counter
from decimal import Decimal
from typing import Any, Literal

import numpy as np

from elmwood._arrays.backend import Array

# Missing values in any column, spelled exactly so: "Na" may be sodium, and "None" an answer.
MISSING = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"]
MISSING += ["\\N", "<null>"]
# Missing values among numbers and dates, in any letter case.
MISSING_NUMBERS = frozenset(map(str.lower, MISSING)).union(
    ["-", "--", "–", "—", ".", "..", "n.a.", "#na", "nat", "-nan", "none", "missing"],
    ["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"],
)
PADDING = " \t\r\n\0\u00a0\u200b"
TRUTH_VALUES = {"false": 0, "true": 1}
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_NUMBER = (float, numbers.Real, Decimal, np.bool_)
# A column with fewer distinct numbers than this may well be codes, such as 1, 2, 3, "4+".
FEWEST_MEASUREMENTS = 20


def is_missing(cell: Any) -> bool:
    # pandas' NA refuses to be compared.
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def iso_date(text: str) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromisoformat(text) if text[4:5] == "-" else None
    except ValueError:
        return None


def _text(cell: object) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _is_date(cell: Any) -> bool:
    if isinstance(cell, str | bytes):
        return iso_date(_text(cell).strip(PADDING)) is not None
    return isinstance(_start(cell), datetime.date)


def _start(cell: Any) -> Any:
    """A pandas period, such as a month, stands for its first moment."""
    return getattr(cell, "start_time", cell)


def _number(cell: Any) -> float | None:
    """The cell's number, NaN if it is missing, or None for text."""
    if isinstance(cell, str | bytes):
        try:
            return float(cell)
        except ValueError:
            text = _text(cell).strip(PADDING)
            if text.lower() in MISSING_NUMBERS:
                return math.nan
            if (cell := iso_date(text)) is None:
                return None
    if isinstance(cell, _NUMBER):
        return float(cell)
    if is_missing(cell):
        return math.nan
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell := _start(cell), datetime.date):
        if not isinstance(cell, datetime.datetime):
            cell = datetime.datetime.combine(cell, datetime.time())
        moment: datetime.datetime = cell.replace(tzinfo=cell.tzinfo or datetime.UTC)
        return (moment - _EPOCH) / datetime.timedelta(days=1)
    return None


def numbers_from(cells: list[Any], column: str) -> Array:
    values = [_number(cell) for cell in cells]
    if None in values:
        raise ValueError(
            f"Column {column!r} holds numbers, but also {cells[values.index(None)]!r}. "
            "Correct that value, or fit with the column as a categorical one."
        )
    return np.array(values, dtype=float)


def level_of(cell: Any) -> str | None:
    """A category's name, the same for 1, 1.0 and "1". None stands for a missing value."""
    if isinstance(cell, str):
        return str(cell)
    if is_missing(cell):
        return None
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return _text(cell)


def quantity_of(cell: Any) -> str | None:
    """What a cell measures: "numbers", "dates", "durations" or "text". None if it is missing."""
    if (value := _number(cell)) is None:
        return "text"
    if math.isnan(value):
        return None
    if isinstance(cell, datetime.timedelta):
        return "durations"
    return "dates" if _is_date(cell) else "numbers"


def kind_of(cells: list[Any], column: str) -> Literal["number", "date", "category"]:
    try:
        counts = Counter(cells)
    except TypeError as error:
        raise TypeError(
            f"Each cell of the X argument must be a string, a number or a date, but column "
            f"{column!r} holds an {error}."
        ) from None
    if any(isinstance(cell, complex) for cell in counts):
        raise ValueError(f"Complex data not supported, but column {column!r} holds some.")
    values = {cell: _number(cell) for cell in counts}
    text = [cell for cell, value in values.items() if value is None]
    read = [cell for cell, value in values.items() if value is not None and not math.isnan(value)]
    if not read:
        # With no number beside them, words such as "none" and "missing" are answers.
        words = (_text(cell).strip(PADDING) for cell in counts if not is_missing(cell))
        return "category" if text or any(word not in MISSING for word in words) else "number"
    if not text:
        if any(map(_is_date, read)):
            return "date"
        has_codes = any(isinstance(c, str) and c[:1] == "0" and c[1:].isdigit() for c in read)
        return "category" if has_codes else "number"
    mostly_numbers = sum(counts[cell] for cell in read) > 9 * sum(counts[cell] for cell in text)
    # Reading it as numbers then fails, naming the stray value.
    return "number" if mostly_numbers and len(read) >= FEWEST_MEASUREMENTS else "category"
