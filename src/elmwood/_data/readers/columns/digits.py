"""Digits that are no quantities: identifiers, codes and dates. Names and spellings tell them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmwood._data.readers.columns.text import Text

_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|#|no\.?|nr\.?|idx|index|row[\W_]?(names?|num(ber)?|id)?"
    r"|unnamed: \d+|__index_level_\d+__)|.*[a-z](Id|ID)"
)
# These match a name's `_words`.
# A quantity may be about a code, as in "orders by zip".
_NOT_ABOUT = r"(?!.*\b(of|per|has|is|lines|by|\w+ (?<!ship )(?<!bill )(to|in|from)) )"
_POSTCODE = re.compile(
    _NOT_ABOUT + r"(.* )?(zip|zip ?code|post(al)? ?code|plz|postleitzahl|code postal)( 5)?"
)
_CODE = re.compile(_NOT_ABOUT + r"(.* )?(id|code)")
_DATE = re.compile(
    r"(?!.*\b(to date|per|days|foreign|valued|priced|(at|on) \w+)\b)"
    r"((.* )?(\w*datum|(birth|start|end|due)?date|fecha|dob|birthday|born)( .*)?|day|.+ed (on|at))"
)
_BIRTH = re.compile(r"birth|\bdob\b|\bborn\b|geburt|naissance|nacimiento")
_MEASURE = re.compile(
    r"(.* )?(\w*time|hhmm|hour|day|doy|year|age|amount|amt|price|cost|total|sum|balance|salary"
    r"|income|count|qty|quantity|score|weight|height|value|direction|heading|distance|odometer"
    r"|mileage|revenue|wage|duration|pressure|depth|speed|temp|temperature|length|width|size"
    r"|population|volume|rate)s?( .*)?"
)
_AMOUNT_LAST = re.compile(r".* (amount|price|cost|total|balance|count|height|value|score)s?")
_LEADING_ZERO = r"^0\d{2,}$"
_PHONE_DIGITS = 8


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_telling(name: str) -> bool:
    """Whether numbers under this name may be something else, so that their values matter."""
    named = any(pattern.fullmatch(_words(name)) for pattern in (_POSTCODE, _CODE, _DATE))
    may_count = name == "column1" or name.lower().endswith("id")
    return named or may_count or bool(_IDENTIFIER.fullmatch(name))


def names_postcodes(name: str) -> bool:
    words = _words(name)
    return bool(_POSTCODE.fullmatch(words)) and not _MEASURE.fullmatch(words)


def names_dates(name: str) -> bool:
    """Not "datum height", but "value date"."""
    words = _words(name)
    return bool(_DATE.fullmatch(words)) and not _AMOUNT_LAST.fullmatch(words)


def names_births(name: str) -> bool:
    return bool(_BIRTH.search(_words(name)))


def identifier_remark(name: str, values: pa.ChunkedArray, nameless_first: bool) -> str:
    """Why a column of numbers is an identifier, or "" if it is a measurement."""
    named = _IDENTIFIER.fullmatch(name) is not None
    may_count = nameless_first or name.lower().endswith("id")  # PASSENGERID, but also "paid"
    if not (named or may_count) or len(values) < 3 or values.null_count:
        return ""
    numbers = np.asarray(values, dtype=float)
    distinct = np.unique(numbers)
    if np.any(numbers % 1) or len(distinct) < 0.9 * len(numbers):
        return ""
    if named:
        return "an identifier, by its name and unique values"
    if len(numbers) >= 10 and distinct[0] in (0, 1) and np.all(np.diff(distinct) == 1):
        return "numbers the rows"
    is_long = nameless_first and np.median(numbers) >= 1e5
    return "an identifier: long, unique whole numbers" if is_long else ""


def has_leading_zeros(cells: pa.ChunkedArray) -> bool:
    """Judged from the first cells, which are text."""
    return bool(pc.any(pc.match_substring_regex(cells[:200].cast("string"), _LEADING_ZERO)).as_py())


def code_remark(name: str, values: pa.ChunkedArray, text: Text | None) -> str:
    """Why a column of numbers holds codes, or "". `text` is its spelling, if that can tell."""
    words = _words(name)
    if names_postcodes(name) or (_CODE.fullmatch(words) and not _POSTCODE.fullmatch(words)):
        reason = "by its name"
    elif text is not None and not _MEASURE.fullmatch(words) and _is_padded(text):
        reason = "by their leading zeros"
    else:
        return ""
    are_whole = not np.any(np.asarray(values.drop_null(), dtype=float) % 1)
    return f"codes, {reason}; --number reads numbers" * are_whole


def _is_padded(text: Text) -> bool:
    """One cell typed as 012 among numbers of any length is not enough."""
    spellings = text.spellings.fill_null("")
    padded = spellings.filter(pc.match_substring_regex(spellings, _LEADING_ZERO))
    if not len(padded):
        return False
    width = len(padded[0].as_py())
    n_alike = text.count(pc.match_substring_regex(spellings, rf"^\d{{{min(width, 99)}}}$"))
    return width >= _PHONE_DIGITS or n_alike >= 0.9 * text.n_filled
