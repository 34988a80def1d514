"""What a column means: a number, a date, a category, or nothing to learn from."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Column
from elmwood._data.readers.columns.categories import learn_categories
from elmwood._data.readers.columns.convert import Converter, is_numeric, parser
from elmwood._data.readers.columns.dates import BIRTHS, SERIAL, TIMESTAMP, are_serials
from elmwood._data.readers.columns.digits import names_births, names_dates, names_postcodes
from elmwood._data.readers.columns.numbers import common_unit
from elmwood._data.readers.columns.text import Text
from elmwood._data.readers.sheet import is_text

_SAMPLE = 2**15
_CLASS_NAME = re.compile(r"(?i)(.*[\W_])?(class|label|category|digit)")


def meaning_of(converter: Converter, name: str, kind: str | None, *, is_target: bool) -> Column:
    """What a column's cells are. `kind` is the user's choice, which may also be "exact"."""
    cells, missing = converter.cells[name], list(converter.layout.missing)
    if kind == "ignored":
        return Column(name, "ignored", "as asked")
    if not (is_text(cells.type) or is_numeric(cells) or cells.type == TIMESTAMP):
        return Column(name, "ignored", f"holds values of type {cells.type}")
    may_be_dates = kind == "date" or (not (kind or is_target) and names_dates(name))
    if kind in ("category", "exact"):
        exact = kind == "exact"
        column = learn_categories(
            name, converter.text(name).trimmed(missing, exact=exact), exact=exact
        )
    elif may_be_dates and (dates := _dates_in_digits(converter, name)):
        column = dates
    elif is_text(cells.type) and not (kind or is_target) and names_postcodes(name):
        return codes_of(converter, name, "postcodes, by its name; --number reads numbers")
    elif is_text(cells.type):
        if not kind and (column := _by_sample(name, cells, missing)).kind == "ignored":
            return column
        column = _text_column(
            name, converter.text(name).trimmed(missing), kind, is_target=is_target
        )
    elif cells.null_count == len(cells):
        column = Column(name, "ignored", "empty")
    else:
        column = Column(name, kind or ("number" if is_numeric(cells) else "date"))
    column.missing += missing
    return column


def codes_of(converter: Converter, name: str, remark: str) -> Column:
    """Codes in digits are read as codes in letters are."""
    missing = list(converter.layout.missing)
    column = _words_column(name, converter.text(name).trimmed(missing), remark)
    return replace(column, missing=missing)


def _dates_in_digits(converter: Converter, name: str) -> Column | None:
    """The column, if it holds dates of which some are like 20240131 or a spreadsheet's 45322."""
    if converter.cells[name].type == TIMESTAMP:
        return None
    text = converter.text(name).trimmed(converter.layout.missing).as_values()
    is_digits = pc.match_substring_regex(text.spellings, r"^\d+([.,]\d+)?$")
    if not len(digits := text.spellings.filter(is_digits)):
        return None
    unit = SERIAL * are_serials(digits)
    column = Column(name, "date", "in a spreadsheet's serial days" * bool(unit), unit)
    return None if len(_strays(column, text.spellings)) else column


def _by_sample(name: str, cells: pa.ChunkedArray, missing: list[str]) -> Column:
    """Tells a long column of identifiers from a sample without repeats, and saves counting it."""
    if len(cells) > 4 * _SAMPLE and cells.type == pa.string():
        rows = np.sort(np.random.default_rng(0).choice(len(cells), _SAMPLE, replace=False))
        if (sample := Text.of(cells.take(rows))).counts.max() == 1:
            return _text_column(name, sample.trimmed(missing), None, is_target=False)
    return Column(name, "category")


def _text_column(name: str, text: Text, kind: str | None, *, is_target: bool) -> Column:
    if not text.n_filled:
        return Column(name, "ignored", "empty")
    filled = text.as_values()
    sample = filled.sample()
    unit = common_unit(sample[:200].to_pylist())
    remark = ""
    dates = Column(name, "date", unit=BIRTHS * names_births(name))
    for column in (Column(name, "number", f"in {unit!r}" * bool(unit), unit), dates):
        if kind not in (None, column.kind):
            continue
        strays = _strays(column, sample)
        if not kind and not _are_few(strays, sample):
            continue
        strays = _strays(column, filled.spellings)
        n_strays = filled.count(pc.is_in(filled.spellings, strays))
        words = sorted(pc.unique(strays).to_pylist())
        if not words:
            return column
        # Levels such as 0, 1, 2, "3+", or codes of which only some are all digits.
        is_mixed = len(pc.unique(sample)) - len(words) <= 5 or len(words) > 10
        if not kind and is_mixed and (n_strays >= filled.n_filled / 10 or is_target):
            remark = f"mixes {column.kind}s with {quoted(words, 2)}"
            break
        # A word such as "refused" is missing. A cell with a digit holds a value that would be
        # lost, so it is left for the conversion to refuse.
        column.missing = [word for word in words if not re.search(r"\d", word)]
        if column.missing:
            column.remark = f"{quoted(column.missing, 3)} read as missing ({n_strays:,} cells)"
        return column
    return _words_column(name, text, remark)


def _words_column(name: str, text: Text, remark: str) -> Column:
    _, counts = text.tally()
    # The share of cells seen once estimates how often a new row would hold an unknown value.
    if len(counts) >= 10 and 2 * np.sum(counts == 1) > counts.sum():
        reason = f"mostly unique {remark}" if remark.startswith("codes") else None
        return Column(name, "ignored", reason or "mostly unique: an identifier or free text")
    column = learn_categories(name, text, exact=False)
    return replace(column, remark="; ".join(filter(None, [remark, column.remark])))


def _strays(column: Column, text: pa.Array) -> pa.Array:
    """The cells that are not of the column's kind under either convention."""
    parse = parser(column.kind, column.unit)
    text = text.drop_null()
    commas = pc.any(pc.match_substring(text[:200], ",")).as_py() or False
    for continental in (commas, not commas):
        text = text.filter(parse(text, continental).is_null())
    return text


def _are_few(strays: pa.Array, sample: pa.Array) -> bool:
    """Whether most cells are values, or all but a word or two for missing ones."""
    words = len(pc.unique(strays))
    return 2 * len(strays) < len(sample) or (words <= 2 and len(pc.unique(sample)) - words > 10)


def are_labels(name: str, values: pa.ChunkedArray) -> bool:
    """Whether a target written as numbers holds classes."""
    numbers = np.asarray(values.drop_null(), dtype=float)
    if len(np.unique(numbers[:1000])) > 2 and np.any(numbers[:1000] % 1):
        return False
    distinct, counts = np.unique(numbers, return_counts=True)
    if np.any(distinct % 1):
        return len(distinct) == 2 and len(numbers) >= 10
    if len(distinct) <= 2 or (_CLASS_NAME.fullmatch(name) and counts.mean() >= 2):
        return True
    numbered = distinct[0] in (0, 1) and np.all(np.diff(distinct) == 1)
    if len(distinct) <= 10:
        return bool(counts.mean() >= (2 if numbered else 4))
    # Many classes come numbered and in like sizes, whereas counts thin out towards their ends.
    return bool(numbered and len(distinct) <= 50 and counts.min() >= max(5, counts.mean() / 2))
