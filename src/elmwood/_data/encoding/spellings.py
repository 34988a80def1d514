"""Which level a cell stands for. The encoder and the reader of files both ask here."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from elmwood._data.encoding.cells import MISSING, PADDING, TRUTH_VALUES, iso_date, level_of

# With what pandas reads as missing too. These are missing only where they are no level.
_LIKE_MISSING = frozenset([*MISSING, "None", "#NA", "-NaN", "-nan", "NaT"])
_LOST_BY_PANDAS = _LIKE_MISSING - {"", "?", "\\N", "<null>", "NaT"}
_PLAIN_PUNCTUATION = str.maketrans("‘’“”–—−", "''\"\"---", "\u200b\ufeff\0")
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,14})([.,]0*|\.\d+e[-+]\d\d)?", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,99}", re.ASCII)
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]\d+)?", re.ASCII)


def fold(text: str) -> str:
    """`text` without the differences that typing makes: case, spacing, and forms of a letter."""
    plain = unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION)
    return " ".join(plain.casefold().split())


def identity(spelling: str) -> str:
    """What a spelling stands for: the same for "Yes" and "yes.", and for "+1" and "1.0"."""
    folded = fold(spelling)
    if _WHOLE.fullmatch(folded):
        return repr(float(folded.replace(",", ".")) + 0.0)
    return folded.removesuffix(".") or folded


def value_of(spelling: str) -> Any:
    """The number or date that a spelling such as "007", "1.50" or "True" holds, or else None."""
    text = spelling.strip().lower()
    if _INTEGER.fullmatch(text):
        return int(text)
    if not _DECIMAL.fullmatch(text):
        return TRUTH_VALUES.get(text, iso_date(spelling.strip()))
    if not math.isfinite(number := float(text)):
        return None
    # A fraction is the same level in either precision.
    return int(number) if number.is_integer() else float(np.float32(number))


class Spellings:
    """Finds a cell among `levels`: as it is, or else by the only one that means the same.

    Text is taken letter for letter if `exact`, or if some levels differ by their typing alone.
    """

    def __init__(self, levels: Sequence[str | None], *, exact: bool) -> None:
        self._places = {level: place for place, level in enumerate(levels)}
        self._is_exact, self._unknown = exact, len(levels)

    def places(self, cells: Sequence[Any]) -> list[int]:
        """Each cell's place among the levels. That after the last stands for any other."""
        places = [self._places.get(level_of(cell)) for cell in cells]
        if None not in places:
            return cast(list[int], places)
        return [self._alike(c) if p is None else p for c, p in zip(cells, places, strict=True)]

    @cached_property
    def values(self) -> list[Any]:
        """`value_of` each level but the missing one."""
        return [value_of(level) for level in self._places if level is not None]

    @cached_property
    def lost_by_pandas(self) -> list[str]:
        """The levels that pandas reads as missing, if a missing value is a level too."""
        return sorted(_LOST_BY_PANDAS & self._places.keys()) if None in self._places else []

    def _alike(self, cell: Any) -> int:
        text = (level_of(cell) or "").strip(PADDING)
        if (place := self._places.get(text)) is not None:
            return place
        if not text or (text in _LIKE_MISSING and not self._is_exact):
            return self._places.get(None, self._unknown)
        if not self._is_exact and (place := self._by_identity.get(identity(text))) is not None:
            # The number 3 may have been "03" as well as "3.0".
            value = None if isinstance(cell, str) else value_of(text)
            is_ambiguous = (
                value is not None and value not in self._by_value and value in self.values
            )
            return self._unknown if is_ambiguous else place
        # Whatever made a number of "007" has lost its spelling, so exact levels match too.
        is_spelled = self._is_exact and isinstance(cell, str)
        return self._unknown if is_spelled else self._by_value.get(value_of(text), self._unknown)

    @cached_property
    def _by_identity(self) -> dict[Hashable, int]:
        found = self._unambiguous(identity)
        return found if len(found) == len(self._places) - (None in self._places) else {}

    @cached_property
    def _by_value(self) -> dict[Hashable, int]:
        return self._unambiguous(value_of)

    def _unambiguous(self, key: Callable[[str], Hashable]) -> dict[Hashable, int]:
        keys = {place: key(level) for level, place in self._places.items() if level is not None}
        counts = Counter(keys.values())
        return {k: place for place, k in keys.items() if k is not None and counts[k] == 1}
