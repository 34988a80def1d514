"""Dask arrays and frames, reduced on the workers in a tree."""

import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add, call
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import serial_blas
from elmwood._data.sources.source import Partition, PartitionTask, Pass, Source, column_names

_FAN_IN = 4


def is_dask(data: object) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and bool(dask.is_dask_collection(data))


def in_a_tree[Sum](
    task: Callable[..., Sum | None],
    merge: Callable[[Sum, Sum], Sum],
    items: Sequence[Sequence[Any]],
) -> Sum | None:
    """`task(number, *item)` for each item, merged in order on the workers.

    An item's members may be delayed. The tree is one layer of a graph, since Dask's time grows
    with the square of the number of layers.
    """
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    name = f"elmwood-{uuid.uuid4().hex}"
    layer: dict[Any, Any] = {}

    def added(kind: str, value: Any) -> tuple[str, int]:
        layer[key := (f"{kind}-{name}", len(layer))] = value
        return key

    def member(value: Any) -> Any:
        return value.key if is_dask(value) else (_Opaque(lambda: value),)

    # As values in the graph, the functions travel once and not with every task.
    work, merging = added("task", member(task)), added("task", member(partial(_merged, merge)))
    level = [added("sum", (_serially, work, i, *map(member, item))) for i, item in enumerate(items)]
    while len(level) > 1:
        starts = range(0, len(level), _FAN_IN)
        level = [added("merge", (call, merging, *level[i : i + _FAN_IN])) for i in starts]
    graphs = {id(each.dask): each for item in items for each in item if is_dask(each)}
    graph = HighLevelGraph.from_collections(name, layer, list(graphs.values()))
    with serial_blas():
        return Delayed(level[0], graph, layer=name).compute() if level else None


def _serially[Sum](work: Callable[..., Sum], *arguments: Any) -> Sum:
    """BLAS's limit may be each thread's own, and then the caller's hold does not reach here."""
    with serial_blas():
        return work(*arguments)


@dataclass(frozen=True)
class DaskSource(Source):
    X: Any
    y: Any = None
    weights: Any = None
    is_remote = True

    @staticmethod
    def of(X: Any) -> DaskSource:
        if X.ndim != 2:
            raise ValueError(f"X must be a table of rows and columns, but has {X.ndim} axes.")
        return DaskSource(X if _is_frame(X) or X.numblocks[1] == 1 else X.rechunk({1: -1}))

    def labelled(self, y: Any, weights: Any, *_: Any, **__: Any) -> DaskSource:
        return replace(self, y=y, weights=weights)

    def fold[Sum](
        self, task: PartitionTask[Sum], merge: Callable[[Sum, Sum], Sum], how: Pass
    ) -> Sum | None:
        names = [given if self._is_names(given) else None for given in (self.y, self.weights)]
        return in_a_tree(partial(_on_part, task, names), merge, self._parts)

    def outputs(self, function: Callable[[Any], Array], example: Array) -> Array:
        apply = _Opaque(partial(_unless_empty, function, example))
        if _is_frame(self.X):
            lazy: Array = self.X.map_partitions(apply, meta=example, enforce_metadata=False)
        elif example.ndim == 1:
            lazy = self.X.map_blocks(apply, drop_axis=1, meta=example)
        else:
            chunks = self.X.chunks[0], example.shape[1:]
            lazy = self.X.map_blocks(apply, chunks=chunks, meta=example)
        return lazy

    @cached_property
    def _parts(self) -> list[Any]:
        inputs = _pieces(self.X)
        y, weights = (
            [None] * len(inputs) if given is None or self._is_names(given) else self._aligned(given)
            for given in (self.y, self.weights)
        )
        return list(zip(inputs, y, weights, strict=True))

    def _is_names(self, given: Any) -> bool:
        names = column_names(given)
        return isinstance(given, str) or (
            bool(names) and names[0] in getattr(self.X, "columns", ())
        )

    def _aligned(self, column: Any) -> list[Any]:
        """Its pieces, cut where X is."""
        import dask.array

        if is_dask(column):
            is_unknown = _is_frame(column) or np.isnan(column.shape[0])
            if is_unknown and len(pieces := _pieces(column)) == self.X.npartitions:
                return pieces
            column = column.to_dask_array(lengths=True) if _is_frame(column) else column
            column = column.compute_chunk_sizes() if np.isnan(column.shape[0]) else column
        else:
            column = dask.array.from_array(np.asarray(column), chunks=-1)
        if column.shape[0] != sum(self._lengths):
            raise ValueError(
                f"X has {sum(self._lengths):,} rows, but y or sample_weight has "
                f"{column.shape[0]:,}. They must match."
            )
        return _pieces(column.rechunk((self._lengths, *column.shape[1:])))

    @cached_property
    def _lengths(self) -> tuple[int, ...]:
        if _is_frame(self.X) or np.isnan(self.X.shape[0]):
            pieces = [[piece] for piece in _pieces(self.X)]
            return in_a_tree(lambda _, piece: (piece.shape[0],), add, pieces) or ()
        return tuple(self.X.chunks[0])


class _Opaque:
    """Keeps Dask from looking inside a function, or hashing all that it refers to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.token = function, uuid.uuid4().hex

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __dask_tokenize__(self) -> str:
        return self.token


def _is_frame(collection: Any) -> bool:
    return hasattr(collection, "map_partitions")


def _pieces(collection: Any) -> list[Any]:
    pieces = collection.to_delayed()
    return list(pieces if isinstance(pieces, list) else pieces.ravel())


def _on_part[Sum](
    task: PartitionTask[Sum], names: list[Any], number: int, X: Any, y: Any, weights: Any
) -> Sum | None:
    part = Partition(X, y, weights, f"Partition {number}", number).with_columns(*names)
    return task([part]) if len(part) else None


def _merged[Sum](merge: Callable[[Sum, Sum], Sum], *sums: Sum | None) -> Sum | None:
    given = [each for each in sums if each is not None]
    return reduce(merge, given) if given else None


def _unless_empty(function: Callable[[Any], Array], example: Array, X: Any) -> Array:
    return function(X) if X.shape[0] else example
