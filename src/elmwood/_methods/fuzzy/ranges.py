"""The training range of each number. Beyond it the widest rule would win, whatever it says."""

from dataclasses import replace
from functools import reduce

import numpy as np

from elmwood._arrays.backend import HOST, Array, dense
from elmwood._data.blocks.rows import Block, Rows, block_rows_for
from elmwood._methods.fuzzy.space import InputSpace

# What data in parts gives a row of weight 0.
_NO_WEIGHT = 1e-30


def with_ranges(space: InputSpace, rows: Rows, n_columns: int) -> InputSpace:
    """`space` with ranges that cover the encoded `rows`, and those that it had.

    The ends that one row sets in most of the table's `n_columns` would spell out that row, so
    they move part of the way to the next values.
    """
    ranges, numbers = np.tile([[-np.inf], [np.inf]], len(space)), space.features[space.is_number]
    if len(numbers):
        first, second, keys = replace(rows, backend=HOST).reduce(
            lambda blocks: reduce(_merged, (_outermost(block, numbers) for block in blocks)),
            _merged,
            block_rows=block_rows_for(rows.input_cells + 2 * len(numbers)),
            work_per_row=32 * rows.n_inputs,
        )
        own = np.flatnonzero((first > second) & np.isfinite(second))
        _, owners, counts = np.unique(keys[own], return_inverse=True, return_counts=True)
        telling = own[counts[owners] > n_columns / 2]
        ends = first.copy()
        ends[telling] = _between(first[telling], second[telling])
        ranges[:, : len(numbers)] = ends.reshape(2, -1) * [[-1], [1]]
    return covering(replace(space, ranges=ranges), space.ranges)


def covering(space: InputSpace, ranges: Array | None) -> InputSpace:
    """`space` with its ranges widened to cover these, if there are any."""
    if ranges is None or space.ranges is None:
        return space
    return replace(space, ranges=np.sort(np.vstack([ranges, space.ranges]), axis=0)[[0, -1]])


def _outermost(block: Block, features: Array) -> Array:
    """For -x and then x: each column's two largest values, and a key to the first one's row."""
    x = dense(block.x[:, features])
    keys, both = x @ np.sqrt(2 + np.arange(len(features))), np.vstack([-x.T, x.T])
    if block.w is not None:
        both[:, block.w <= _NO_WEIGHT] = -np.inf
    each = np.arange(len(both))
    rows = both.argmax(axis=1)
    firsts = both[each, rows]
    both[each, rows] = -np.inf
    return np.stack([firsts, both.max(axis=1), keys[rows]])


def _merged(one: Array, other: Array) -> Array:
    merged: Array = np.where(one[0] >= other[0], one, other)
    merged[1] = np.maximum(merged[1], np.minimum(one[0], other[0]))
    return merged


def _between(first: Array, second: Array) -> Array:
    """About a third of the way, and rounded so that the move cannot be undone."""
    step = 2.0 ** np.floor(np.log2((first - second) / 4))
    return np.asarray(np.round((first + (second - first) / 3) / step) * step)
