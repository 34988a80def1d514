"""Tables in files as a source of parts, read here or by a Dask cluster's workers."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.progress import Progress, silent
from elmwood._data.encoding.reading import Column, Reading
from elmwood._data.readers import names
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.files import File, Notes, with_disk_cache
from elmwood._data.readers.fitted import arranged_for, reading_of
from elmwood._data.readers.options import Layout, Roles, in_keywords
from elmwood._data.readers.stream import datasets_of, read_sample
from elmwood._data.sources.dask import in_a_tree
from elmwood._data.sources.source import (
    Batches,
    Partition,
    PartitionTask,
    Pass,
    Source,
    column_names,
)

_TASKS = {"labels": "classify", "values": "regress"}


@dataclass(frozen=True, repr=False)
class Files(Source):
    """`reading` says what the columns mean, once a fit has decided it or a `model` has told.

    `keeps` picks the rows of each chunk that count. `notes` gathers what the passes remarked,
    and the command line has each said by `announce`.
    """

    name: str
    files: Sequence[File]
    layout: Layout
    roles: Roles
    checkpoint: Any = None
    is_remote: bool = False
    reading: Reading | None = None
    model: Any = None
    is_labelled: bool = False
    weights: str | None = None
    keeps: Callable[[Dataset], Array] | None = None
    notes: list[str] = field(default_factory=list)
    announce: Callable[[str], None] | None = None
    _decided: dict[str, tuple[Reading, Sequence[File]]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return "\n".join([f"scan({self.name!r}), files: {len(self.files):,}", *self.notes])

    def like(self, model: Any) -> Files:
        return replace(self, reading=reading_of(model), model=model)

    def labelled(
        self, y: Any, weights: Any, kind: str | None = None, progress: Progress = silent
    ) -> Files:
        if (y is not None and not column_names(y)) or not isinstance(weights, str | None):
            raise ValueError("For data in files, y and sample_weight are names of columns.")
        roles, files = replace(self.roles, targets=column_names(y)), self.files
        if (reading := self.reading) is None:
            if kind and y is None:
                raise ValueError("Name the target's column: fit(data, 'price').")
            numbers = [*roles.numbers, *column_names(weights)]
            reading, files = self._decide(
                replace(roles, task=_TASKS.get(kind or ""), numbers=numbers), progress
            )
            roles = replace(roles, targets=())
        if weights is not None:
            known = [column.name for column in reading.columns]
            weights = names.match([weights], known).get(weights, weights)
        if weights is not None and self.model is None:
            reading = _with_kind(reading, weights, "ignored")
        is_labelled = bool(reading.target_names)
        found = replace(self, files=files, reading=reading, roles=roles, weights=weights)
        return replace(found, is_labelled=is_labelled)

    def identity(self) -> Any:
        return [(file.stamp, file.keys) for file in self.files]

    def fold[Sum](
        self, task: PartitionTask[Sum], merge: Callable[[Sum, Sum], Sum], how: Pass
    ) -> Sum | None:
        if not self.is_remote:
            return Batches(partial(self._parts, how.needs_inputs)).fold(task, merge, how)
        light = replace(self, files=(), is_remote=False, announce=lambda _: None, notes=[])
        serial = Pass(is_threaded=False, needs_inputs=how.needs_inputs)

        def on_piece(number: int, file: File) -> Sum | None:
            def renumbered(parts: Sequence[Partition]) -> Sum:
                return task([replace(part, number=(number << 32) + part.number) for part in parts])

            return replace(light, files=[file]).fold(renumbered, merge, serial)

        return in_a_tree(on_piece, merge, [[each] for file in self.files for each in file.pieces()])

    def outputs(self, function: Callable[[Any], Array], example: Array) -> Array:
        return Batches(self._parts).outputs(function, example)

    def mapped[Sum](self, function: Callable[[Dataset], Sum]) -> list[Sum]:
        """`function` of each chunk, in order, wherever the chunks are read."""
        found = self.fold(lambda parts: [function(part.origin) for part in parts], add, Pass())
        return found or []

    def datasets(self, *, needs_inputs: bool = True) -> Iterator[tuple[str, Dataset]]:
        """Each chunk, and where it lies."""
        assert self.reading is not None
        reading, notes = _with_kind(self.reading, self.weights, "number"), Notes()
        only = None if needs_inputs or not self.is_labelled else column_names(self.weights)
        settings = self.layout, reading, self.roles, notes
        with self._wording():
            for file in self.files:
                yield from datasets_of(file, *settings, labelled=self.is_labelled, only=only)
        # A training table's sample need not hold every category.
        found = notes.lines(with_files=len(self.files) > 1)
        self.remark([line for line in found if self.model or not line.startswith("Not seen")])

    def remark(self, lines: Sequence[str]) -> None:
        lines = lines if self.announce else [*map(in_keywords, lines)]
        for line in (line for line in lines if line not in self.notes):
            self.notes.append(line)
            if self.announce is not None:
                self.announce(line)
            elif line.startswith("Left out ragged"):
                warnings.warn(f"{self.name}: {line}", stacklevel=2)

    @contextmanager
    def _wording(self) -> Iterator[None]:
        """Messages name the command line's options, which in Python are keywords."""
        try:
            yield
        except ValueError as error:
            if self.announce:
                raise
            raise ValueError(in_keywords(str(error))) from error.__cause__

    def _decide(self, roles: Roles, progress: Progress) -> tuple[Reading, Sequence[File]]:
        """Only the latest decision is kept, since each has a cache."""
        if (found := self._decided.get(key := repr(roles))) is None:
            self._decided.clear()

            def report(n_rows: int) -> None:
                progress("Judging the columns", n_rows, 0)

            files = with_disk_cache(list(self.files))
            given = self.name, files, self.layout, roles, report
            with self._wording():
                sample = read_sample(*given, labelled=bool(roles.targets), skims=True)[0]
            self.remark(sample.notes)
            found = self._decided[key] = sample.reading, files
        return found

    def _parts(self, needs_inputs: bool = True) -> Iterator[Partition]:
        needs_inputs = needs_inputs or self.keeps is not None
        for place, data in self.datasets(needs_inputs=needs_inputs):
            X, y, weights = data.X, data.y, None
            if self.weights is not None:
                weights = np.asarray(X[self.weights], float)
                X = X if self.model is not None else X.drop_columns(self.weights)
            if not X.shape[1]:
                X = data.targets
            elif self.model is not None:
                X = arranged_for(self.model, X)
            if self.keeps is not None:
                kept = self.keeps(data)
                X = X.filter(kept)
                y, weights = (None if each is None else each[kept] for each in (y, weights))
            yield Partition(X, y, weights, place, origin=data)


def _with_kind(reading: Reading, name: str | None, kind: str) -> Reading:
    if name is None:
        return reading
    columns = {column.name: column for column in reading.columns}
    columns[name] = replace(columns.get(name, Column(name, kind)), kind=kind)
    return replace(reading, columns=list(columns.values()))
