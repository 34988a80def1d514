# mypy: disable-error-code="arg-type, no-any-return"
"""Samples to choose a model on: with enough rows of rare classes, and with copies found."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block, Rows

_MOST_COPIES, _LEAST_DISTINCT = 16, 8
_COMMON_SHARE = 0.1


class _Drawn(NamedTuple):
    """Rows with their lots, and how many rows of each class they were drawn from."""

    block: Block
    lots: Array
    totals: Array


def with_rare_classes(
    sample: Block, rows: Rows, wanted: int, rng: np.random.Generator
) -> tuple[Block, Array]:
    """A fair `sample` of `rows` on the host, in which each class has `wanted` rows, or all its own.

    Also gives each class's excess: how many times too often it is now drawn.
    """
    is_rare = sample.t.sum(axis=0) < wanted
    if len(sample) == rows.n_rows or not is_rare.any():
        return sample, np.ones(len(is_rare))
    projection = rng.normal(size=rows.n_inputs)

    def rare_rows(block: Block) -> _Drawn:
        rare = block[np.flatnonzero(block.t @ is_rare)]
        return _Drawn(rare, lots_of(rare.x, projection), rare.t.sum(axis=0, dtype=float))

    def merge(*parts: _Drawn) -> _Drawn:
        blocks, lots, totals = zip(*parts, strict=True)
        block, lot = Block.stack(blocks), np.concatenate(lots)
        lowest = np.flatnonzero(ranks_in_class(block.t.argmax(axis=1), lot) < wanted)
        return _Drawn(block[lowest], lot[lowest], sum(totals))

    def task(blocks: Iterator[Block]) -> _Drawn:
        return reduce(merge, map(rare_rows, blocks))

    width = rows.n_inputs + rows.n_outputs
    drawn = rows.reduce(task, merge, block_rows=rows.block_rows(width), work_per_row=100 * width)
    rare, _, totals = merge(drawn)
    excess = rare.t.sum(axis=0) / np.maximum(totals, 1) * rows.n_rows / len(sample)
    return Block.stack([sample[np.flatnonzero(sample.t @ is_rare == 0)], rare]), excess.clip(1)


def lots_of(x: Array, projection: Array) -> Array:
    """A number from 0 up to 1 for each row. Its own values decide it, the same on any worker."""
    return np.sin(x @ projection + np.arange(x.shape[0])) * 1e6 % 1


def ranks_in_class(labels: Array, lots: Array) -> Array:
    """Each row's place, from 0, among the rows with its label in the order of their lots."""
    order, ranks = np.lexsort((lots, labels)), np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def originals(block: Block) -> tuple[Array, Array]:
    """The first of each set of equal rows, and each row's set.

    Copies must be held out together, or memorising would pass for learning. But where nearly
    all rows are copies, new rows will be copies too. So they will for inputs that a large share of
    the rows have, or that many have with differing targets.
    """
    keys, inputs = keys_of(block).T
    _, places, counts = np.unique(inputs, return_inverse=True, return_counts=True)
    if counts.max() > _MOST_COPIES:
        _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
        has_dissent = np.bincount(places[firsts]) > 1
        is_common = (counts > _MOST_COPIES) & (has_dissent | (counts > _COMMON_SHARE * len(keys)))
        keys = np.where(is_common[places], -1 - np.arange(len(keys)), sets)
    return originals_by(keys)


def originals_by(keys: Array) -> tuple[Array, Array]:
    each = np.arange(len(keys))
    _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
    is_mostly_copies = len(firsts) < max(len(keys) / _MOST_COPIES, _LEAST_DISTINCT)
    return (each, each) if is_mostly_copies else (firsts, sets)


def keys_of(block: Block) -> Array:
    """For each row, a key of the whole and a key of its inputs."""
    parts = block, Block(block.x, block.t[:, :0])
    return np.column_stack([row_keys(part, np.random.default_rng(0)) for part in parts])


def row_keys(block: Block, rng: np.random.Generator) -> Array:
    """A number for each row, which only its copies share."""

    def projected(part: Array) -> Array:
        direction = rng.normal(size=part.shape[1])
        # Unlike BLAS, these products round the same way for every row.
        return part @ direction if sparse.issparse(part) else np.einsum("ij,j", part, direction)

    return projected(block.t) + projected(block.x)
