"""`elmwood.read_table`: the command line's reader, for Python."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from elmwood._data.encoding.reading import carrying
from elmwood._data.readers.again import new_categories, read_again
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.fitted import arranged_for, reading_of
from elmwood._data.readers.options import Layout, Roles, in_keywords
from elmwood._data.readers.training import read_training

Columns = str | int | Sequence[str | int]


def read_table(
    source: str | os.PathLike[str],
    target: Columns = (),
    *,
    like: Any = None,
    task: Literal["classify", "regress"] | None = None,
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
    sheet: str | None = None,
    decimal_comma: bool | None = None,
    day_first: bool | None = None,
    missing: str | Sequence[str] = (),
) -> Dataset:
    """Read a file, and decide what each column means. The result has `X` and `y`.

    The keywords are the command line's options. A column is a name, "first", "last" or a
    position counted from 1. With `like`, a fitted model or an earlier result, the file is read
    as that one's training table was, and `y` is None unless `target` is given.
    """
    kinds = (listed(ignore), listed(number), listed(category), listed(exact), listed(date))
    if like is not None and (task or any(kinds)):
        raise ValueError("With like=, the task and the columns' kinds are already decided.")
    try:
        roles = Roles(listed(target), task, *kinds, skip_unlabelled=skip_unlabelled)
        layout = Layout(
            separator, encoding, header, skip, sheet, decimal_comma, day_first, listed(missing)
        )
        if like is None:
            data = read_training(os.fspath(source), layout, roles)
        else:
            data = _read_like(os.fspath(source), layout, roles, like)
    except ValueError as error:
        raise ValueError(in_keywords(str(error))) from error.__cause__
    data.notes = [in_keywords(line) for line in data.notes]
    data.X = carrying(data.X, data.reading)
    return data


def _read_like(source: str, layout: Layout, roles: Roles, like: Any) -> Dataset:
    reading = like.reading if isinstance(like, Dataset) else reading_of(like)
    data = read_again(source, layout, reading, roles, labelled=bool(roles.targets))
    data.notes += new_categories(data.X, reading.inputs)
    data.X = data.X if isinstance(like, Dataset) else arranged_for(like, data.X)
    return data


def listed(given: Columns) -> list[str]:
    return [str(given)] if isinstance(given, str | int | float) else list(map(str, given))
