"""Refusing a column that holds another kind of value than it did in training."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.cells import level_of
from elmwood._data.encoding.spellings import value_of

_REMEDIES = {
    "numbers": "Pass the numbers, in the units that training had.",
    "dates": "Pass dates, or ISO text. pandas.to_datetime(column, unit=...) converts counts.",
    "durations": "Pass durations. pandas.to_timedelta(column, unit=...) converts counts.",
}
_AS_LEVELS = "Pass the levels themselves, as training had them."
_FULL, _SIGNIFICANCE = 0.9, 0.05


def require_quantity(name: str, expected: str, found: str | None) -> None:
    """Each is as `Table.quantity` tells it. Text is left to the conversion, which shows it."""
    if found not in (expected, "text", None):
        raise _changed(name, expected, str(found), _REMEDIES[expected])


def require_levels(
    name: str, levels: Sequence[str | None], values: Sequence[Any], cells: Sequence[Any]
) -> None:
    """`cells` are a column's different values, none of them a level. `values` are the levels'."""
    known, found = set(map(_kind, values)), [value_of(level_of(cell) or "") for cell in cells]
    kinds = set(map(_kind, found))
    # One word may well be a new level, whatever the others are.
    if not known or not cells or (len(cells) == 1 and isinstance(cells[0], str)):
        return
    is_code = range(-1, len(levels) + 1).__contains__
    are_codes = len(cells) > 1 and all(isinstance(v, int) and is_code(v) for v in found)
    if are_codes and not any(isinstance(value, int) and is_code(value) for value in values):
        changed = "integer codes"
    elif known.isdisjoint(kinds):
        changed = " and ".join(sorted(kinds))
    else:
        return
    example = next(level for level in levels if level is not None)
    raise _changed(
        name, f"levels such as {example!r}", f"{changed}, such as {cells[0]!r}", _AS_LEVELS
    )


def refuse_codes(
    name: str,
    levels: Sequence[str | None],
    counts: Sequence[int],
    cells: Sequence[Any],
    sizes: Array,
) -> None:
    """Refuse the codes 0, 1, 2 for levels of which some are such digits themselves.

    Training had `counts` rows of the levels. The column now has `sizes` rows of its different
    `cells`, of which some are no level. Codes fill their range, and displace the other levels.
    """
    if not 1 < len(cells) <= len(levels) + 1:
        return
    given = [value_of(level_of(cell) or "-1") for cell in cells]
    if not all(isinstance(value, int) for value in given):
        return
    values = {level: value_of(level) for level in levels if level is not None}
    known, filled = set(values.values()), set(given) - {-1}
    # Among levels that are all numbers, a run from 1 is as likely to be the next one.
    first = int(None in known and 0 not in filled)
    codes = set(range(first, first + len(levels)))
    shares = np.array(counts) + 1e-9
    shares, n_rows = shares / shares.sum(), sizes.sum()
    is_displaced = [level is not None and values[level] not in filled for level in levels]
    n_new = sizes[[value in filled - known for value in given]].sum()
    if (
        filled <= codes
        and len(cells) >= _FULL * (1 - (1 - shares) ** n_rows).sum()
        and n_new >= n_rows * shares.min() / 2
        and (1 - shares[is_displaced].sum()) ** n_rows < _SIGNIFICANCE
    ):
        example, new = levels[is_displaced.index(True)], min(filled - known)
        raise _changed(
            name, f"levels such as {example!r}", f"integer codes, such as {new}", _AS_LEVELS
        )


def _kind(value: Any) -> str:
    return "text" if value is None else "dates" if isinstance(value, datetime.date) else "numbers"


def _changed(name: str, before: str, now: str, remedy: str) -> ValueError:
    return ValueError(f"Column {name!r} held {before} in training, but now holds {now}. {remedy}")
