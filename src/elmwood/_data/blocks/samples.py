"""The one sampler: a bounded sample to choose a model on, with enough rows of rare classes."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array, Backend
from elmwood._data.blocks.rows import Block, Rows

type RowSample = tuple[Block, Array]
"""Rows on the host, and how many times too often each class was drawn."""

type _RareRows = tuple[Block, Array, Array]
"""Rows with their random keys, and how many rows of each class they were drawn from."""


def draw_sample(
    rows: Rows,
    most: int,
    rng: np.random.Generator,
    *,
    least_per_class: int = 0,
    dtype: str = "float64",
) -> RowSample:
    """All rows, or `most` drawn uniformly, with their own weights.

    It is then topped up until each class has `least_per_class` rows, or all of its own.
    """
    rows = replace(rows, backend=Backend(dtype=dtype))
    is_whole = rows.n_rows <= most and rows.parts is None
    chosen = rows if is_whole else rows.subset(rows.sample_index(most, rng))
    block = Block.stack(chosen.map(lambda block: block, work_per_row=100 * rows.n_inputs))
    if len(block) < rows.n_rows and least_per_class:
        return _topped_up(block, rows, least_per_class, rng)
    return block, np.ones(rows.n_outputs)


def _topped_up(sample: Block, rows: Rows, wanted: int, rng: np.random.Generator) -> RowSample:
    """A rare class's rows give way to those of least random key among all of its rows."""
    is_rare = sample.t.sum(axis=0) < wanted
    if not is_rare.any():
        return sample, np.ones(len(is_rare))
    projection = rng.normal(size=rows.n_inputs)

    def rare_rows(block: Block) -> _RareRows:
        rare = block[np.flatnonzero(block.t @ is_rare)]
        return rare, random_keys(rare.x, projection), rare.t.sum(axis=0, dtype=float)

    def merge(*parts: _RareRows) -> _RareRows:
        blocks, keys, totals = zip(*parts, strict=True)
        block, key = Block.stack(blocks), np.concatenate(keys)
        lowest = np.flatnonzero(_ranks_in_class(block.t.argmax(axis=1), key) < wanted)
        return block[lowest], key[lowest], np.sum(totals, axis=0)

    width = rows.n_inputs + rows.n_outputs
    drawn = rows.fold(rare_rows, merge, work_per_row=100 * width, width=width, is_sum=False)
    rare, _, totals = merge(drawn)
    ratios = rare.t.sum(axis=0) / np.maximum(totals, 1) * rows.n_rows / len(sample)
    common = sample[np.flatnonzero(sample.t @ is_rare == 0)]
    return Block.stack([common, rare]), ratios.clip(1)


def random_keys(x: Array, projection: Array) -> Array:
    """A number from 0 up to 1 for each row. Its own values decide it, the same on any worker."""
    return np.asarray(np.sin(x @ projection + np.arange(x.shape[0])) * 1e6 % 1)


def _ranks_in_class(labels: Array, keys: Array) -> Array:
    """Each row's place, from 0, among the rows with its label in the order of their keys."""
    order, ranks = np.lexsort((keys, labels)), np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
