"""Users' text in messages: shown in short, and unable to steer a terminal."""

import difflib
import re
from collections.abc import Iterable
from itertools import islice

# Characters that steer a terminal, reorder the text around them, or are barred from SVG.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    """With control characters spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def quoted(values: Iterable[object], limit: int = 5) -> str:
    """A few values for a message, each cut to a readable length."""
    texts = [str(value) for value in islice(values, limit + 1)]
    shown = [repr(text if len(text) <= 40 else text[:37] + "...") for text in texts[:limit]]
    return ", ".join(shown + ["..."] * (len(texts) > limit))


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that a mistyped one most likely stands for."""
    return next(iter(difflib.get_close_matches(name, known, n=1)), None)
