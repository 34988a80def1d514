"""Finding a column by what the user calls it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from elmwood._data.encoding.messages import nearest, quoted
from elmwood._data.encoding.spellings import fold

COLUMN_LIMIT, SPARSE_LIMIT = 100_000, 2_000_000
_JOINTS = re.compile(r"(?<=[^\W\d_])[ _.]+(?=[^\W_])|(?<=\d)[ _.]+(?=[^\W\d_])")


def likeness(name: str) -> str:
    """The same for "Bill Length", "bill_length" and "bill.length", but not for "x1.1" and "x11"."""
    return _JOINTS.sub("", fold(name))


def check_count(count: int, limit: int = COLUMN_LIMIT) -> None:
    if count > limit:
        raise ValueError(f"it has {count:,} columns, and the limit is {limit:,}.")


def complete(header: Sequence[str]) -> list[str]:
    """Column names from a header's cells, with `column1` and so on where a cell is empty."""
    check_count(len(header))
    names = [cell.strip() or f"column{at}" for at, cell in enumerate(header, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"more than one column is named {quoted(repeated)}. Give each its own name, "
            "or pass --no-header if the first row is data."
        )
    return names


def match(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """The name in `names` for each wanted one that is there, exactly or as its only likeness."""
    exact = set(wanted) & set(names)
    found = {name: name for name in exact}
    if exact.issuperset(wanted):
        return found
    likenesses: dict[str, list[str]] = {}
    for name in names:
        if name not in exact:
            likenesses.setdefault(likeness(name), []).append(name)
    claims = Counter(likeness(name) for name in wanted if name not in exact)
    for name in set(wanted) - exact:
        if len(likenesses.get(likeness(name), ())) == 1 == claims[likeness(name)]:
            found[name] = likenesses[likeness(name)][0]
    return found


def find(reference: str, names: Sequence[str]) -> str:
    """The column meant by a name, `first`, `last` or a position counted from 1."""
    if found := match([reference], names):
        return found[reference]
    if (end := fold(reference)) in ("first", "last"):
        return names[0 if end == "first" else -1]
    if reference.isdecimal():
        if 1 <= int(reference) <= len(names):
            return names[int(reference) - 1]
        raise ValueError(f"there is no column {reference}: positions run from 1 to {len(names)}.")
    raise ValueError(absent(reference, names))


def absent(name: str, names: Sequence[str], taken: Iterable[str] = ()) -> str:
    """That `name` is not among `names`, with the nearest one that is not `taken`."""
    folded = {fold(other): other for other in set(names).difference(taken)}
    if near := nearest(fold(name), folded):
        return f"there is no column {name!r}. The nearest name is {folded[near]!r}."
    return f"there is no column {name!r}. The columns are {quoted(names, 12)}."
