"""The first two passes over data in parts: counting rows and classes, then taking a fair sample."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.progress import Progress
from elmwood._data.blocks.rows import sample_index
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.new_classes import joint_coding
from elmwood._data.encoding.table import Table, as_table
from elmwood._data.encoding.targets import (
    Classes,
    checked_values,
    learn_labels,
    range_of,
    target_array,
)
from elmwood._data.encoding.weights import checked_weights
from elmwood._data.sources.source import NO_ROWS, Partition, Pass, Source

_POOL_ROWS = (4096, 2**16)
_POOL_CELLS = 2**25


@dataclass(frozen=True)
class Census:
    """Each part's number of rows, the labels' coding if there are labels, and their weights.

    `ends` are rows of continuous targets that span their range.
    """

    sizes: dict[int, int]
    coding: Any
    totals: Counter[Any]
    ends: Array

    def __add__(self, other: Census) -> Census:
        coding = self.coding and joint_coding(self.coding, other.coding)
        ends = self.ends
        # Parts that differ in their outputs are refused by name, in the next pass.
        if ends.shape[1] == other.ends.shape[1] and len(other.ends):
            ends = range_of(np.vstack([ends, other.ends]))
        return Census(self.sizes | other.sizes, coding, self.totals + other.totals, ends)


@dataclass(frozen=True)
class Survey:
    """`starts` has each part's first row number. The sampled rows are numbered in `pool`."""

    source: Source
    census: Census
    starts: dict[int, int]
    n_rows: int
    names: tuple[str, ...] | None
    pool: Array
    sample: Partition


def survey(source: Source, kind: str | None, progress: Progress) -> Survey:
    """`kind` is that of the targets: "labels", "values", or None if there are none."""
    if source.is_one_shot:
        raise ValueError(
            "Fitting reads the data several times, and an iterator can be read only once. Give "
            "scan a function that makes the iterator, or feed its batches to partial_fit."
        )
    how = Pass(needs_inputs=False, report=lambda _, done, __: progress("Counting rows", done, 0))
    census = source.fold(lambda parts: reduce(add, (_census(p, kind) for p in parts)), add, how)
    if census is None:
        raise ValueError(NO_ROWS)
    sizes = list(census.sizes.values())
    starts = dict(zip(census.sizes, np.cumsum([0, *sizes[:-1]]).tolist(), strict=True))
    n_rows = sum(sizes)
    # Any first rows of a shuffled sample are a fair sample too, so the width need not be known.
    rng = np.random.default_rng(0)
    order = rng.permutation(np.r_[sample_index(n_rows, _POOL_ROWS[1], rng)])
    # Solvers look at the first row for shapes, which must not take a pass.
    order = np.r_[0, order[order != 0]][: len(order)]
    ranks = np.argsort(order)
    numbers = order[ranks]

    def take(parts: Sequence[Partition]) -> list[Any]:
        return [_taken(part, kind, census.sizes, starts, numbers, ranks) for part in parts]

    def report(_: int, done: int, __: Any) -> None:
        progress("Sampling rows", done, n_rows)

    pieces = source.fold(take, add, Pass(report=report)) or []
    require_all_rows(sum(piece.n_rows for piece in pieces), n_rows)
    for piece in pieces:
        _require_same_columns(piece, pieces[0])
    kept = KeptRows.joined([piece.kept.arranged(pieces[0].kept.names) for piece in pieces])
    y = _joined([piece.y for piece in pieces])
    weights = _joined([piece.weights for piece in pieces])
    pool = np.concatenate([piece.numbers for piece in pieces])
    return Survey(
        source, census, starts, n_rows, kept.names, pool, Partition(kept.table(), y, weights)
    )


def checked_targets(part: Partition, kind: str | None) -> tuple[Array | None, Array | None]:
    """A part's targets and weights as arrays."""
    weights = checked_weights(part.weights, len(part))
    if kind is None:
        return None, weights
    y = target_array(part.y, len(part), "The model")
    return checked_values(y) if kind == "values" else learn_labels(y, multilabel=True)[1], weights


def part_table(part: Partition, names: tuple[str, ...] | None, sizes: dict[int, int]) -> Table:
    require_all_rows(len(part), sizes.get(part.number, 0))
    table = as_table(part.X)
    if names and set(table.names or ()) != set(names):
        raise ValueError("Its columns have changed since the first pass.")
    return table


def require_all_rows(found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(
            f"A later pass found {found:,} rows where the first found {expected:,}. Fitting "
            "reads the data several times, so it must give the same batches each time."
        )


def _joined(arrays: Sequence[Array | None]) -> Array | None:
    given = [array for array in arrays if array is not None]
    return np.concatenate(given) if given else None


def _census(part: Partition, kind: str | None) -> Census:
    coding, totals, ends = None, Counter[Any](), np.zeros((0, 0))
    with part.blamed():
        y, weights = checked_targets(part, kind)
        if y is not None and kind == "labels":
            coding = learn_labels(y, multilabel=True)[0]
            if isinstance(coding, Classes):
                sums = np.bincount(coding.codes(y), weights)
                totals.update(dict(zip(coding.labels.tolist(), sums.tolist(), strict=True)))
        elif y is not None:
            counted = y.reshape(len(y), -1)[slice(None) if weights is None else weights > 0]
            ends = range_of(counted) if len(counted) else counted
    return Census({part.number: len(part)}, coding, totals, ends)


@dataclass(frozen=True)
class _Piece:
    name: str
    n_rows: int
    numbers: Array
    kept: KeptRows
    y: Array | None
    weights: Array | None


def _taken(
    part: Partition,
    kind: str | None,
    sizes: dict[int, int],
    starts: dict[int, int],
    numbers: Array,
    ranks: Array,
) -> _Piece:
    """The part's rows among the sorted `numbers`, less those of late rank if the table is wide."""
    with part.blamed():
        table, (y, weights) = part_table(part, None, sizes), checked_targets(part, kind)
        start = starts[part.number]
        inside = slice(*numbers.searchsorted([start, start + len(part)]))
        most = max(_POOL_ROWS[0], _POOL_CELLS // (1 if table.is_sparse else table.n_columns))
        chosen = numbers[inside][ranks[inside] < most]
        rows = chosen - start
        y, weights = (None if each is None else each[rows] for each in (y, weights))
        return _Piece(part.name, len(part), chosen, KeptRows.of(table, rows), y, weights)


def _require_same_columns(piece: _Piece, first: _Piece) -> None:
    def columns(of: _Piece) -> set[str]:
        names = of.kept.names or [f"x{j}" for j in range(len(of.kept.storages))]
        outputs = [] if of.y is None else [f"targets of shape {of.y.shape[1:]}"]
        return {*names, *outputs, *["weights"] * (of.weights is not None)}

    if differing := sorted(columns(piece) ^ columns(first)):
        raise ValueError(
            f"{piece.name} and {first.name} differ in their columns: {differing[:10]}."
        )
