"""Which of a file's first rows are a title, the header, units, and data."""

import re
from collections import Counter
from itertools import pairwise

from elmwood._data.encoding.cells import MISSING_NUMBERS
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.names import likeness

Row = list[str]

_VALUE = re.compile(
    r"[-+−(]?[$€£¥]?([.,]?\d+([.,'\u00a0\u202f]\d+| \d{3}(?!\d))*\.?)(e[-+]?\d+)?[-)]?"
    r"( ?[%$€£¥]| [a-zµ°/]{1,4})?|[-+]?inf|true|false"
    r"|\d{1,4}(?P<m>[-/. ])(\d\d?|[a-z]{3,9})(?P=m)\d{1,4}(?<![a-z] \d)"
    r"([t ]\d\d?:[\d:.+z apm-]+)?",
    re.IGNORECASE,
)
_TITLE_LIMIT = 50


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number or a date, and so not like a name."""
    return len(cell) < 100 and _VALUE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_value(cell) and cell.lower() not in MISSING_NUMBERS


def is_comment(row: Row) -> bool:
    return bool(row) and re.match(r"(#|%|//)(\s|#)|```|sep=", row[0]) is not None


def body(rows: list[Row]) -> list[Row]:
    """The later half of the rows, clear of any title, that have the usual number of cells."""
    filled = [row for row in rows if any(row) and not is_comment(row)]
    later = filled[len(filled) // 2 :]
    widths = Counter(map(len, later))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return [row for row in later if len(row) == width]


def familiar_header(rows: list[Row], earlier: Reading | None) -> int | None:
    """The row that names the columns which a model was trained on."""
    if earlier is None or not earlier.named:
        return None
    inputs = {likeness(column.name) for column in earlier.inputs}
    for at, row in enumerate(rows[:_TITLE_LIMIT]):
        shared = inputs.intersection(map(likeness, row))
        if shared == inputs or 2 * sum(map(is_word, shared)) > len(inputs):
            return at
    return None


def familiar_cells(row: Row, earlier: Reading | None) -> bool:
    """Whether a row is made of values, and of categories that a model was trained on."""
    if earlier is None:
        return False
    known = earlier.words
    return 2 * sum(cell in known or not is_word(cell) for cell in row) > len(row)


def locate(rows: list[Row], header: bool | None, earlier: Reading | None) -> tuple[int | None, int]:
    """The positions of the header, if there is one, and of the first row below it and its units."""
    at = None if header is False else familiar_header(rows, earlier)
    sample = body(rows if at is None else rows[at + 1 :])
    columns = list(zip(*sample, strict=True))
    numeric = [j for j, cells in enumerate(columns) if _holds_values(cells)]
    span = sum(map(any, columns))

    def words_over_values(row: Row) -> int:
        return sum(is_word(row[j]) for j in numeric if j < len(row))

    def is_data(row: Row) -> bool:
        if is_comment(row):
            return False
        if not numeric:
            return len(row) >= len(columns) - 1 and 2 * sum(map(bool, row)) > span
        # A short row of values is data too, to be refused as ragged and not dropped as a title.
        cells = [row[j] for j in numeric if j < len(row) and row[j]]
        return 2 * words_over_values(row) < len(cells) and (
            2 * sum(map(bool, row)) > span or not any(map(is_word, row))
        )

    first = next((i for i, row in enumerate(rows[:_TITLE_LIMIT]) if is_data(row)), None)
    if at is None and header is not False:
        above = range(min(len(rows), _TITLE_LIMIT) if first is None else first)
        wide = [i for i in above if 2 * len(set(rows[i]) - {""}) > span]
        wide = [i for i in wide if not is_comment(rows[i]) or len(rows[i]) == len(columns)]
        # The most names win; among equals, the first row after the last empty one.
        at = max(
            wide,
            key=lambda i: (min(len(set(rows[i]) - {""}), span), sum(not any(r) for r in rows[:i])),
            default=None,
        )
        top = rows[first or 0 :]
        could_name = numeric or not familiar_cells(top[0], earlier)
        if at is None and (header or (could_name and _names_columns(top, numeric))):
            at = first or 0
    if at is None:
        return None, first or 0
    units = rows[at + 1] if at + 2 < len(rows) else []
    if earlier and any(map(is_word, earlier.words.intersection(units))):
        return at, at + 1
    named = words_over_values(units)
    # A dash says that a column has no unit.
    others = [cell for cell in units if cell.strip("-–")]
    has_units = named > 1 or (any(units) and named == len(others) and len(units) > 1)
    return at, at + 1 + (has_units and not any(map(is_value, units)) and _is_unique(units, sample))


def _holds_values(cells: tuple[str, ...]) -> bool:
    return sum(map(is_value, cells)) >= max(1, sum(map(is_word, cells)))


def _is_unique(row: Row, others: list[Row]) -> bool:
    """Whether no word of `row` is seen again in its column."""
    columns = zip(*(other for other in others if other != row), strict=False)
    pairs = zip(row, columns, strict=False)
    return not any(is_word(cell) and cell in column for cell, column in pairs)


def _names_columns(rows: list[Row], numeric: list[int]) -> bool:
    """Whether a first row that could be data is a header: of words, years or wavelengths."""
    row, below = rows[0], [other for other in rows[1:] if len(other) == len(rows[0])]
    if not numeric:
        return _is_unique(row, below)
    try:
        values = [float(cell.replace(",", ".")) for cell in row if is_value(cell)]
    except ValueError:
        return False
    steps = {b - a for a, b in pairwise(values)}
    if not steps or (min(steps) <= 0 <= max(steps)) or not _is_unique(row, below):
        return False
    if steps == {1} and ((values[0] == 0 and len(values) > 2) or 1800 < values[0] < 2200):
        return bool(below)
    return any(
        j in numeric or 4 * len({other[j] for other in below}) <= len(below)
        for j, cell in enumerate(row)
        if below and is_word(cell)
    )
