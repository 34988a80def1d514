"""Data in parts as `Rows`, so that every solver reads it as it reads an array."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block, Index, Rows, even_slices
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.table import FrameTable, Table
from elmwood._data.sources.source import Partition, Pass
from elmwood._data.sources.survey import Survey, checked_targets, part_table, require_all_rows


@dataclass(frozen=True)
class _InPart:
    """An index that brings its own rows, so that whoever holds a part can encode it."""

    part: Partition
    rows: Index


def _as_numbers(table: Table) -> Table:
    """A frame of numbers as one array, since slicing a frame costs time for every column."""
    if not isinstance(table, FrameTable) or not all(dtype.is_float() for dtype in table.dtypes):
        return table
    values = np.stack([column.to_numpy() for column in table.frame.iter_columns()]).T
    return KeptRows(values, {}, table.names, tuple(table.storages())).table()


@dataclass(frozen=True)
class PartedRows:
    """The source and the reduction of `Rows` for surveyed data.

    `factors` weighs each class. Only the small fields travel to a cluster's workers.
    """

    survey: Survey
    kind: str | None
    encoder: Encoder
    coding: Any
    factors: Array | None
    journal: Any = None

    @property
    def pool(self) -> Array:
        return self.survey.pool

    @property
    def must_stream(self) -> bool:
        """Whether passes must read the parts, even if all rows would fit in memory."""
        return self.survey.source.is_remote or self.journal is not None

    def journalled(self, *fit: Any) -> PartedRows:
        """With the passes of this `fit` kept in the source's checkpoint, if it has one."""
        source, sample = self.survey.source, self.survey.sample
        if source.checkpoint is None:
            return self
        data = source.identity(), self.survey.census.sizes, self(self.pool, "float32")
        columns = source.reading, self.factors, sample.weights
        return replace(self, journal=source.checkpoint.journal(fit, data, columns))

    def __getstate__(self) -> dict[str, Any]:
        large: dict[str, Any] = dict.fromkeys(["source", "pool", "sample"])
        return vars(self) | {"survey": replace(self.survey, **large)}

    def __call__(self, index: Index, dtype: str) -> Block:
        if isinstance(index, _InPart):
            with index.part.blamed():
                return self._encoded(index.part, index.rows, dtype)
        numbers = np.r_[index]
        places = self.pool.searchsorted(numbers).clip(max=len(self.pool) - 1)
        if (self.pool[places] == numbers).all():
            return self._encoded(self.survey.sample, places, dtype)
        return self._gathered(numbers, dtype)

    def reduce[Sum](
        self,
        rows: Rows,
        task: Callable[[Iterator[Block]], Sum],
        merge: Callable[[Sum, Sum], Sum],
        block_rows: int,
        stage: str | None,
        *,
        is_threaded: bool,
        is_sum: bool,
    ) -> Sum:
        def on_parts(parts: Sequence[Partition]) -> tuple[int, Sum]:
            first, *others = map(self._opened, parts)
            n_rows = sum(map(len, parts))
            slices = even_slices(slice(0, n_rows), block_rows)
            if not others:
                return n_rows, task(rows.read(_InPart(first, each)) for each in slices)
            wholes = (_InPart(part, slice(0, part.X.n_rows)) for part in (first, *others))
            whole = Block.stack(list(map(rows.read, wholes)))
            return n_rows, task(whole[each] for each in slices)

        def merge_counted(first: tuple[int, Sum], second: tuple[int, Sum]) -> tuple[int, Sum]:
            return first[0] + second[0], merge(first[1], second[1])

        def report(_: int, done: int, __: Any) -> None:
            if stage:
                rows.progress(stage, done, rows.n_rows)

        source, how = self.survey.source, Pass(is_threaded=is_threaded, report=report)
        if self.journal is not None and is_sum:
            spread = self.pool[:: -(-len(self.pool) // min(block_rows, 256))]
            how = self.journal.resumed(how, rows.n_rows, task(iter([rows.read(spread)])))
        counted: tuple[int, Sum] | None = how.total
        if counted is None or counted[0] != rows.n_rows:
            counted = source.fold(on_parts, merge_counted, how)
        require_all_rows(0 if counted is None else counted[0], rows.n_rows)
        assert counted is not None
        return counted[1]

    def _opened(self, part: Partition) -> Partition:
        with part.blamed():
            table: Table = part_table(part, self.survey.names, self.survey.census.sizes)
            table = _as_numbers(table)
            table.positions = self.survey.starts[part.number]
            return Partition(table, *checked_targets(part, self.kind), part.name, part.number)

    def _encoded(self, part: Partition, rows: Index, dtype: str) -> Block:
        x = self.encoder.encode(self.encoder.table(part.X, "The model"), rows, dtype)
        block = Block(x) if self.kind is None else Block(x, self.coding.encode(part.y[rows], dtype))
        weights = None if part.weights is None else part.weights[rows]
        if self.factors is not None:
            factors = self.factors[self.coding.codes(part.y[rows])]
            weights = factors if weights is None else factors * weights
        # Rows are numbered already, so one of zero weight stays, with a weight that cannot tell.
        return block if weights is None else replace(block, w=np.maximum(weights, 1e-30))

    def _gathered(self, numbers: Array, dtype: str) -> Block:
        """Rows outside the pool take a pass."""
        wanted, places = np.unique(numbers, return_inverse=True)

        def take(parts: Sequence[Partition]) -> list[Block]:
            found = []
            for part in parts:
                start = self.survey.starts[part.number]
                rows = wanted[slice(*wanted.searchsorted([start, start + len(part)]))] - start
                found += [self(_InPart(self._opened(part), rows), dtype)] if len(rows) else []
            return found

        return Block.stack(self.survey.source.fold(take, add, Pass()) or [])[places]
