"""The training range of each number. Beyond it the widest rule would win, whatever it says."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Array, dense
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.fuzzy.space import InputSpace

# What data in parts gives a row of weight 0.
_NO_WEIGHT = 1e-30


def with_ranges(space: InputSpace, rows: Rows) -> InputSpace:
    """`space` with ranges that cover the encoded `rows`, and those that it had."""
    numbers = space[space.is_number]

    def ends_of(block: Block) -> Array:
        x = dense(block.x[:, numbers.features])[block.weights() > _NO_WEIGHT]
        if not len(x):
            return np.tile([[np.inf], [-np.inf]], len(numbers))
        # An end that would give a row away is rounded on the scale that the rules read.
        exact = np.array([x.min(axis=0), x.max(axis=0)])
        hidden = ranges_of(numbers.placed(x))
        return np.where(hidden == numbers.placed(exact.copy()), exact, numbers.encoded(hidden))

    ranges = np.tile([[-np.inf], [np.inf]], len(space))
    if len(numbers):
        on_host = replace(rows, backend=HOST)
        ranges[:, : len(numbers)] = on_host.fold(ends_of, _hull, work_per_row=32 * rows.n_inputs)
    return covering(replace(space, ranges=ranges), space.ranges)


def covering(space: InputSpace, ranges: Array | None) -> InputSpace:
    """`space` with its ranges widened to cover these, if there are any."""
    if ranges is None or space.ranges is None:
        return space
    return replace(space, ranges=_hull(ranges, space.ranges))


def _hull(one: Array, other: Array) -> Array:
    return np.array([np.minimum(one[0], other[0]), np.maximum(one[1], other[1])])
