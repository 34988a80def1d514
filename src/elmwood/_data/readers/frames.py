"""Reading a table in memory as a model's training file was read."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from elmwood._data.encoding.cells import level_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.queries import warn_caller
from elmwood._data.encoding.reading import Column, Reading
from elmwood._data.encoding.table import FrameTable, Table, as_table
from elmwood._data.readers import names
from elmwood._data.readers.again import converted
from elmwood._data.readers.fitted import arranged_for, reading_of
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.sheet import Sheet


def as_read(X: Any, model: Any) -> Any:
    """X as the model's training file was read, if another reader has left that undone.

    That is names in another case, numbers and dates as text, and the file's own missing values.
    """
    table, reading = as_table(X), model.reading_
    own = model.encoder_.names or ()
    given = table.names or (own if table.n_columns == len(own) else ())
    if isinstance(table, FrameTable) and table.frame.implementation.is_pandas():
        _warn_of_lost_levels(table, given, model.encoder_)
    if table.is_sparse or reading.sparse or _is_read(table, given, reading):
        return X
    found = names.match([column.name for column in reading.inputs], given)
    reading = reading_of(model, found)
    if not found.keys() >= set(wanted := [column.name for column in reading.inputs]):
        return X  # for the encoder to say what is missing
    places = {name: j for j, name in enumerate(given)}
    cells = pa.table({name: _in_arrow(table, places[found[name]]) for name in wanted})
    # With its separator, ambiguous numbers and dates are settled as they were in training.
    sheet = replace(Sheet.of(cells), separator=reading.separator)
    try:
        return arranged_for(model, converted(sheet, Layout(), reading, Roles(), labelled=False).X)
    except ValueError as error:
        # The reader's options are no remedy here.
        problem = re.sub(r"(, or pass it to|\. Pass) --.*", ".", str(error))
        raise ValueError(f"In X, {problem}") from None


def _warn_of_lost_levels(table: Table, given: tuple[str, ...], encoder: Encoder) -> None:
    """Once pandas has read "None" and a blank alike, nothing can tell them apart."""
    for category in encoder.categories:
        name, lost = encoder.name(category.column), category.spellings.lost_by_pandas
        if lost and (own := names.match([name], given).get(name)):
            cells, places = table.distinct(slice(0, table.n_rows), given.index(own))
            found = {level_of(cells[place]) for place in np.unique(places)}
            if None in found and found.isdisjoint(lost):
                warn_caller(
                    f"Column {name!r} has missing values and no {lost[0]!r}, which the model tells "
                    f"apart. pandas reads {lost[0]!r} as missing unless keep_default_na=False. "
                    "elmwood.read_table(path, like=model) keeps it."
                )


def _is_read(table: Table, given: tuple[str, ...], reading: Reading) -> bool:
    places, untyped = {name: j for j, name in enumerate(given)}, set(table.not_plain())

    def is_read(column: Column) -> bool:
        if (j := places.get(column.name)) is None or column.missing:
            return False
        if column.kind == "date":
            return table.storage(j) == "date"
        return column.kind == "category" or j not in untyped

    return all(map(is_read, reading.inputs))


def _in_arrow(table: Table, column: int) -> Any:
    try:
        if isinstance(table, FrameTable):
            return table.frame.get_column(table.labels[column]).to_arrow()
        return pa.array(table.cells(slice(0, table.n_rows), column), from_pandas=True)
    except pa.ArrowException:  # Python lets a column mix numbers and text
        return pa.array(map(level_of, table.cells(slice(0, table.n_rows), column)), pa.string())
