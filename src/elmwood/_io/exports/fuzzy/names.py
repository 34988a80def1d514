"""Names that every engine accepts, and comments that keep the real ones."""

import json
import re
import unicodedata
from collections.abc import Iterable

from elmwood._data.encoding.messages import visible

# FuzzyLite reads these in a rule as its keywords, hedges and functions, and x as a term's argument.
_RESERVED = frozenset(
    """
    x if is then and or with any extremely not seldom somewhat very
    abs acos acosh asin asinh atan atan2 atanh ceil cos cosh eq exp fabs floor fmod ge gt le log
    log10 log1p lt max min neq pow round sin sinh sqrt tan tanh
    """.split()  # noqa: SIM905
)
# MATLAB's names end at 63 characters, and a number may follow.
_LONGEST = 56


class Identifiers:
    """Turns any text into letters, digits and underscores, and gives no name twice."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._counts = {*_RESERVED, *taken}, dict[str, int]()

    def __call__(self, text: str) -> str:
        letters = unicodedata.normalize("NFKD", text.replace("ß", "ss"))
        words = re.findall(r"[A-Za-z0-9]+", letters.encode("ascii", "ignore").decode())
        stem = "_".join(words)
        name = stem = (stem if stem[:1].isalpha() else f"x{stem}")[:_LONGEST]
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name


def as_text(value: object) -> str:
    """A JSON string that stays on one line."""
    quoted = json.dumps(str(value), ensure_ascii=False)
    return "".join(c if visible(c) == c else f"\\u{ord(c):04x}" for c in quoted)
