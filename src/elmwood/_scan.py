"""`elmwood.scan`: data that is read a part at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from elmwood._data.readers.files import files_in
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.public import Columns, listed
from elmwood._data.sources.files import Files
from elmwood._data.sources.source import Batches, Source
from elmwood._io.model_file.checkpoint import Checkpoint

_Path = str | os.PathLike[str]


def scan(
    source: _Path | Sequence[_Path] | Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    checkpoint: _Path | None = None,
    ignore: Columns = (),
    number: Columns = (),
    category: Columns = (),
    exact: Columns = (),
    date: Columns = (),
    skip_unlabelled: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    decimal_comma: bool | None = None,
    day_first: bool | None = None,
    missing: str | Sequence[str] = (),
) -> Source:
    """Data for `fit`, `predict` and `score` that is never held in memory whole.

    `source` is a file, a folder or a list of them, read as `read_table` reads with these
    keywords. Or it gives batches of X, (X, y) or (X, y, weights): an iterable, or a function
    that returns one. `checkpoint` is a folder in which a fit keeps its progress.
    """
    kinds = (listed(ignore), listed(number), listed(category), listed(exact), listed(date))
    roles = Roles((), None, *kinds, skip_unlabelled)
    layout = Layout(
        separator, encoding, header, skip, None, decimal_comma, day_first, listed(missing)
    )
    saved = None if checkpoint is None else Checkpoint(checkpoint)
    given: Any = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(given, list | tuple) and given and isinstance(given[0], str | os.PathLike):
        paths = [os.fspath(path) for path in given]
        name = paths[0] + f" and {len(paths) - 1:,} more" * (len(paths) > 1)
        return Files(name, files_in(paths), layout, roles, saved)
    if any(kinds) or skip_unlabelled or layout != Layout(missing=[]):
        raise ValueError("Batches are taken as they are. Only files take keywords for reading.")
    if hasattr(given, "shape") or isinstance(given, dict):
        raise TypeError("scan takes files or batches. Give an array or a frame to fit directly.")
    if isinstance(given, Iterator):
        return Batches(_once(given), saved, is_one_shot=True)
    if isinstance(given, Iterable):
        return Batches(lambda: given, saved)
    if callable(given):
        return Batches(given, saved)
    raise TypeError(f"scan takes paths, an iterable or a function, not {type(given).__name__}.")


def _once(batches: Iterator[Any]) -> Callable[[], Iterator[Any]]:
    unused = [batches]

    def read() -> Iterator[Any]:
        if not unused:
            raise ValueError("The iterator is used up. Give scan a function that makes a new one.")
        return unused.pop()

    return read
