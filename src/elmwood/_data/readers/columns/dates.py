"""Dates as people write them, as timestamps in UTC."""

import datetime
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

TIMESTAMP = pa.timestamp("us")
# The units of a column of dates.
SERIAL, BIRTHS = "serial days", "births"
_SERIAL_OF_1970, _POSIX_PIVOT = 25569, 69
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{4}|\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/., ]+)"
    r"(?P<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]+(?P<c>\d{4}|\d\d?)"
    r"(?:[t, ]+(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<rest>\d\d)?)?)?$"
)


def parse_dates(text: pa.Array, day_first: bool, unit: str = "") -> pa.Array:
    """Timestamps, with nulls where a cell is no date. `day_first` settles 01/02/2024 alone.

    Numbers count as serial days if they are recent, or if there is a `unit`.
    """
    with suppress(pa.ArrowInvalid):
        text[:50].cast(TIMESTAMP)
        return text.cast(TIMESTAMP)
    lower = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
    lower = pc.replace_substring_regex(lower, r"^((?:19|20)\d\d-\d\d)$", r"\1-01")
    lower = pc.replace_substring_regex(lower, r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3")
    parts = pc.extract_regex(lower, _DATE)
    days = _serial_days(text)
    is_serial = np.isfinite(days) if unit else _are_recent(days)
    seconds = np.rint(86400 * np.nan_to_num(days - _SERIAL_OF_1970)).astype(np.int64)
    serials = pa.array(seconds * 10**6, TIMESTAMP, mask=~is_serial)
    if parts.null_count == len(parts):
        return serials
    named = dict(zip(parts.type.names, parts.flatten(), strict=True))
    pivot = datetime.date.today().year % 100 + 1 if unit == BIRTHS else _POSIX_PIVOT
    return pc.coalesce(serials, _assemble(named, day_first, pivot))


def are_serials(text: pa.Array) -> bool:
    """Whether these are a spreadsheet's counts of days, of which the latest is recent."""
    return bool(_are_recent(_serial_days(text).max()))


def _serial_days(text: pa.Array) -> NDArray[np.float64]:
    """NaN for other cells. With four digits, a number could be a year."""
    days = pc.if_else(pc.match_substring_regex(text, r"^[1-9]\d{4}([.,]\d+)?$"), text, None)
    return np.asarray(pc.replace_substring(days, ",", ".").cast(pa.float64()), dtype=float)


def _are_recent(days: Any) -> Any:
    """From 1982 to 2050. Counts from 1960 or 1970, as other programs write, stay below this."""
    return (days >= 30_000) & (days < 55_000)


def _assemble(parts: dict[str, pa.Array], day_first: bool, pivot: int) -> pa.Array:
    """Two-digit years from `pivot` on are of the 1900s."""

    def holds(part: str, pattern: str) -> NDArray[np.bool_]:
        found = pc.match_substring_regex(parts[part], pattern).fill_null(False)
        return np.asarray(found, dtype=bool)

    def number(part: str) -> NDArray[np.float64]:
        """The part's value, a month's number, or 0."""
        digits = pc.if_else(holds(part, r"^\d"), parts[part], "0").cast(pa.float64())
        names, numbers = zip(*_MONTH_NUMBERS.items(), strict=True)
        months = pc.take(numbers, pc.index_in(parts[part], pa.array(names))).fill_null(0)
        return np.asarray(pc.add(digits, months), dtype=float)

    a, b, c = (number(part).astype(np.int64) for part in "abc")
    year_first = holds("a", r"\d{4}")
    month_first = holds("a", "[a-z]") | ~(year_first | holds("b", "[a-z]") | day_first)
    year = np.where(year_first, a, c)
    month = np.where(month_first, a, b)
    day = np.where(year_first, c, np.where(month_first, b, a))
    short_year = ~year_first & ~holds("c", r"\d{4}")
    year += short_year * np.where(year < pivot, 2000, 1900)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    # 1.2.10 is a version, and 1-2-3 a code.
    dotted = holds("mark", r"^[. ]$") & holds("b", r"^\d$")
    valid &= ~(short_year & (holds("c", r"^\d$") | dotted))

    hour = np.where(
        holds("half", "m"), number("hour") % 12 + 12 * holds("half", "p"), number("hour")
    )
    zone = (60 * number("zone") + number("rest")) * np.where(holds("sign", "-"), -1, 1)
    seconds = 60 * (60 * hour + number("minute") - zone) + number("second")
    times = days + np.rint(seconds * 1e6).astype(np.int64).astype("timedelta64[us]")
    return pa.array(times, TIMESTAMP, mask=~valid)
