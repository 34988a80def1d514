"""The user's overrides. Whatever is left at its default is worked out from the file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}

_KEYWORDS = {
    "--task": "task=",
    "--no-header": "header=False",
    "--decimal-comma": "decimal_comma=True",
    "--decimal-point": "decimal_comma=False",
    "--day-first": "day_first=True",
    "--month-first": "day_first=False",
    "--skip-unlabelled": "skip_unlabelled=True",
}
_FLAG = re.compile(r"(?<= )--([a-z]+(?:-[a-z]+)?)")


@dataclass
class Layout:
    """How a file is written."""

    separator: str | None = None  # " " stands for any run of spaces and tabs
    encoding: str | None = None
    header: bool | None = None
    skip: int | None = None
    sheet: str | None = None
    decimal_comma: bool | None = None
    day_first: bool | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.separator is not None:
            mark = self.separator = _SEPARATORS.get(self.separator.lower(), self.separator)
            if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
                raise ValueError(f"The --separator is one ASCII mark, tab or space, not {mark!r}.")
        if (self.skip or 0) < 0:
            raise ValueError("The number of lines for --skip cannot be negative.")


@dataclass(frozen=True)
class Roles:
    """What columns are for. A column is a name, `first`, `last` or a position from 1."""

    targets: Sequence[str] = ()
    task: str | None = None
    ignored: Sequence[str] = ()
    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    exact: Sequence[str] = ()
    dates: Sequence[str] = ()
    skip_unlabelled: bool = False
    group: str | None = None
    time: str | None = None
    carried: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.task not in (None, "classify", "regress"):
            raise ValueError(f"The --task is 'classify' or 'regress', not {self.task!r}.")


def in_keywords(message: str) -> str:
    """With the command line's options named as Python has them."""
    return _FLAG.sub(lambda flag: _KEYWORDS.get(flag[0], f"{flag[1]}="), message)
