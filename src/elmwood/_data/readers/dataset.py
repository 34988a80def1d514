"""A table as inputs and targets, and the steps that training and prediction share."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.account import describe_columns, describe_file
from elmwood._data.readers.sheet import Sheet
from elmwood._data.readers.wide import InputTable, rows_of

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass
class Dataset:
    """A table that was read. `X` holds the inputs, and `reading` what was decided about each."""

    X: InputTable
    targets: pa.Table
    reading: Reading
    notes: list[str]
    kept: NDArray[np.bool_]  # which of the file's rows these are
    carried: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    groups: pa.ChunkedArray | None = None
    times: pa.ChunkedArray | None = None
    unlabelled: InputTable | None = None  # the inputs of the rows that were left out for no target

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @cached_property
    def truth(self) -> NDArray[Any]:
        """A column for each target: its values, or a class's place, with -1 for a new class."""
        columns = []
        for column in self.reading.targets:
            cells = self.targets[column.name]
            if column.kind == "category":
                found = cells.combine_chunks()
                places = pc.index_in(found.dictionary, pa.array(column.categories, pa.string()))
                cells = places.fill_null(-1).take(found.indices)
            columns.append(np.asarray(cells, dtype=int if column.kind == "category" else float))
        return np.column_stack(columns)

    @cached_property
    def y(self) -> NDArray[Any] | None:
        """What an estimator is fitted to. Labels are integers if they are all spelled so."""
        if not self.targets.num_columns:
            return None
        if self.targets.num_columns > 1:
            return self.truth
        if self.reading.task == "regress":
            return self.truth[:, 0]
        found = self.targets.column(0).combine_chunks()
        labels = found.dictionary.to_pylist()
        are_integers = all(map(_INTEGER.fullmatch, [*labels, *self.reading.targets[0].categories]))
        distinct = np.array([*map(int, labels)]) if are_integers else np.array(labels, dtype=object)
        return distinct.take(np.asarray(found.indices))

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        raise TypeError("Give the table's parts: fit(table.X, table.y), or predict(table.X).")

    def __repr__(self) -> str:
        return "\n".join(
            [describe_file(self.n_rows, self.reading), *describe_columns(self.reading), *self.notes]
        )


def each_column[Result](read: Callable[[str], Result], names: Sequence[str]) -> dict[str, Result]:
    pool = ThreadPoolExecutor(pa.cpu_count())
    try:
        return dict(zip(names, pool.map(read, names), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def assemble(
    values: Mapping[str, pa.ChunkedArray], reading: Reading, sheet: Sheet, *, skip_unlabelled: bool
) -> Dataset:
    """The dataset of the converted columns, among which the targets are optional."""
    inputs = _inputs(values, reading, sheet)
    targets = pa.table({name: values[name] for name in reading.target_names if name in values})
    kept = np.ones(max(inputs.shape[0], len(targets)), dtype=bool)
    for name in targets.column_names:
        unlabelled = np.flatnonzero(kept & np.asarray(targets[name].is_null()))
        if not len(unlabelled):
            continue
        if not skip_unlabelled or (len(unlabelled) == kept.sum() and not sheet.is_part):
            raise ValueError(
                f"the target {name!r} is missing in {len(unlabelled):,} of {len(kept):,} rows"
                f"{' of one part' * sheet.is_part}, "
                f"first in row {sheet.row_number(unlabelled[0])}. Fill it in, or pass "
                "--skip-unlabelled to leave those rows out."
                + (" If NA or the like is a class, pass --exact." * (reading.task == "classify"))
            )
        kept[unlabelled] = False
        sheet.notes.append(f"Left out rows with no {name!r}: {len(unlabelled):,}.")
    rest = None
    if not kept.all():
        own = kept[: inputs.shape[0]]
        rest, inputs = rows_of(inputs, np.flatnonzero(~own)), rows_of(inputs, np.flatnonzero(own))
        targets = targets.filter(kept)
    before = np.array(sheet.empty, dtype=int) - np.arange(len(sheet.empty))
    kept = np.insert(kept, before, False)
    return Dataset(inputs, targets, reading, sheet.notes, kept, unlabelled=rest)


def _inputs(values: Mapping[str, pa.ChunkedArray], reading: Reading, sheet: Sheet) -> InputTable:
    columns = {column.name: values[column.name] for column in reading.inputs}
    if not reading.sparse:
        return pa.table(columns)
    if sheet.matrix is None:
        raise ValueError(
            "the model was trained on a wide sparse file, so it reads only LIBSVM or MATLAB files."
        )
    if columns:
        raise ValueError(
            "the inputs of a wide sparse file are the numbers in its matrix, so "
            f"{quoted(columns)} cannot be one as asked. Pass it to --ignore instead."
        )
    return sheet.matrix.inputs(reading.sparse, sheet.notes)
