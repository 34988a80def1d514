"""Cells into values, given what their column means. Training and prediction both come here."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Column, Reading
from elmwood._data.readers.columns.categories import respell
from elmwood._data.readers.columns.dates import TIMESTAMP, parse_dates
from elmwood._data.readers.columns.numbers import parse_numbers
from elmwood._data.readers.columns.text import Text
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Sheet, is_text

# Cells that could be read in two ways, by kind of column.
_TWO_WAYS = {"number": r"[.,]", "date": r"^\D*\d\d?[-/. ]+\d\d?[-/. ]"}


def is_numeric(cells: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _simplified(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells as text, numbers or timestamps, where their type allows."""
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return cells if kind.value_type == pa.string() else _simplified(cells.cast(kind.value_type))
    if types.is_large_string(kind) or types.is_string_view(kind) or types.is_null(kind):
        return cells.cast(pa.string())
    if types.is_boolean(kind) or types.is_time(kind):
        return cells.cast(pa.string())
    if types.is_decimal(kind) or types.is_float16(kind):
        return cells.cast(pa.float64())
    if types.is_duration(kind):
        ticks = np.timedelta64(1, "s") / np.timedelta64(1, kind.unit)
        return pc.divide(cells.cast(pa.int64()).cast(pa.float64(), safe=False), ticks)
    return cells.cast(TIMESTAMP, safe=False) if types.is_temporal(kind) else cells


def parser(kind: str, unit: str = "") -> Callable[[pa.Array, bool], pa.Array]:
    return partial(parse_dates if kind == "date" else parse_numbers, unit=unit)


class Converter:
    """Converts the columns of one table, which settle each other's ambiguous cells."""

    def __init__(
        self, table: pa.Table, layout: Layout, sheet: Sheet, earlier: Reading | None = None
    ) -> None:
        if not len(table):
            raise ValueError("it has no rows.")
        self.cells = dict(zip(table.column_names, map(_simplified, table.columns), strict=True))
        self.layout, self.sheet, self.earlier = layout, sheet, earlier
        self.separator = sheet.separator
        self.kinds: dict[str, str] | None = None  # where training has decided them
        self._habits: dict[str, bool | None] = {}
        self._texts: dict[str, Text] = {}

    def text(self, name: str) -> Text:
        if name not in self._texts:
            self._texts[name] = Text.of(self.cells[name])
        return self._texts[name]

    def convert(self, column: Column, name: str) -> tuple[pa.ChunkedArray, bool | None]:
        """The values of the table's column `name`, and the `Column.continental` that applied."""
        cells, missing = self.cells[name], [*column.missing, *self.layout.missing]
        if column.kind == "category":
            text = self.text(name).trimmed(missing, exact=column.exact, known=column.categories)
            return respell(column, text), None
        if column.kind == "date" and cells.type == TIMESTAMP:
            return cells, None
        if column.kind == "number" and is_numeric(cells):
            return self._finite(column, _without(cells, missing)), self.sheet.decimal_comma
        text = self.text(name).trimmed(missing).as_values()
        continental = self._convention(column, text)
        values = parser(column.kind, column.unit)(text.spellings, bool(continental))
        if values.null_count > text.spellings.null_count:
            advice = "Correct it, or pass it to --missing to read it as a missing value"
            if self.earlier is None:
                advice += ", or the column to --category or --ignore"
            stray = pc.and_(values.is_null(), text.spellings.is_valid())
            raise self._bad_cells(column, text, stray, f"is not a {column.kind}. {advice}.")
        values = _without(values, missing) if column.kind == "number" else values
        return self._finite(column, text.rows(values)), continental

    def _finite(self, column: Column, values: pa.ChunkedArray) -> pa.ChunkedArray:
        # A finite sum shows that every term is, and is the quickest test.
        is_float = pa.types.is_floating(values.type)
        if not is_float or np.isfinite(pc.sum(values, min_count=0).as_py()):
            return values
        if (at := pc.index(pc.is_inf(values), True).as_py()) >= 0:
            raise ValueError(
                f"row {self.sheet.row_number(at)} of column {column.name!r} is infinite. Correct "
                "it, or pass it to --missing to read it as a missing value."
            )
        return pc.if_else(pc.is_nan(values), None, values)

    def _convention(self, column: Column, text: Text) -> bool | None:
        is_date = column.kind == "date"
        given = self.layout.day_first if is_date else self.layout.decimal_comma
        if given is not None:
            return given
        proven, ambiguous = _evidence(column.kind, column.unit, text)
        if proven is not None or ambiguous is None:
            return proven
        # Another separator suggests another program, whose decimal mark may differ too.
        same_source = self.earlier is not None and self.earlier.separator == self.separator
        others = self.earlier.columns if self.earlier and same_source else []
        trained = {other.continental for other in others if other.kind == column.kind} - {None}
        habit = self._habit(column.kind)
        # So does a habit that no column had in training.
        if column.continental is not None and same_source and habit in (None, *trained):
            return column.continental
        if habit is not None:
            return habit
        if is_date and (column.continental is not None or "." in ambiguous[:3]):
            return column.continental is not False
        if not is_date and (self.separator == "," or ("." in ambiguous and self.separator != ";")):
            return False
        if not is_date and len(trained) == 1:
            return trained.pop()
        fix = "--day-first or --month-first" if is_date else "--decimal-comma or --decimal-point"
        problem = f"can be read in two ways. Pass {fix}."
        raise self._bad_cells(
            column, text, pc.equal(text.spellings, ambiguous).fill_null(False), problem, count=False
        )

    def _bad_cells(
        self, column: Column, text: Text, bad: pa.Array, problem: str, count: bool = True
    ) -> ValueError:
        at, others = int(np.asarray(bad)[text.codes].argmax()), text.count(bad) - 1
        more = f" (and {others:,} more)" if count and others else ""
        where = f"row {self.sheet.row_number(at)}{more} of column {column.name!r}"
        return ValueError(f"{where}: {quoted([text.spellings[text.codes[at]].as_py()])} {problem}")

    def _habit(self, kind: str) -> bool | None:
        """The convention of the other columns, if they agree on one."""
        if kind not in self._habits:
            alike = [n for n in self.cells if self.kinds is None or self.kinds.get(n) == kind]
            texts = (
                self.text(name).trimmed(()) for name in alike if is_text(self.cells[name].type)
            )
            proven = {_habit_of(kind, text) for text in texts}
            parsed = (self.cells[name] for name in alike if is_numeric(self.cells[name]))
            if kind == "number" and any(np.any(np.modf(c[:1000].drop_null())[0]) for c in parsed):
                proven.add(self.sheet.decimal_comma)
            proven.discard(None)
            self._habits[kind] = proven.pop() if len(proven) == 1 else None
        return self._habits[kind]


def _without(numbers: pa.ChunkedArray, missing: list[str]) -> pa.ChunkedArray:
    """With nulls for the `missing` that are numbers, so that -999 finds -999.0 too."""
    for spelling in missing:
        with suppress(ValueError):
            is_missing = pc.equal(numbers.cast(pa.float64(), safe=False), float(spelling))
            numbers = pc.if_else(is_missing, None, numbers)
    return numbers


def _habit_of(kind: str, text: Text) -> bool | None:
    """The convention that a column shows, if most of its cells are of this kind."""
    proven, sample = _evidence(kind, "", text)[0], text.sample(200)
    is_kind = proven is not None and 2 * parser(kind)(sample, proven).null_count < len(sample)
    return proven if is_kind else None


def _evidence(kind: str, unit: str, text: Text) -> tuple[bool | None, str | None]:
    """The convention that reads more cells, or else a cell that the two read differently."""
    parse = parser(kind, unit)
    cells = text.sample(200)
    for everything in (False, True):
        if everything:
            cells = text.spellings.filter(pc.match_substring_regex(text.spellings, _TWO_WAYS[kind]))
        plain, continental = parse(cells, False), parse(cells, True)
        if plain.null_count != continental.null_count:
            return bool(continental.null_count < plain.null_count), None
        if plain.null_count == len(cells):
            break
    at = pc.index(pc.not_equal(plain, continental), True).as_py()
    return None, cells[at].as_py() if at >= 0 else None
