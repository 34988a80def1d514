"""The rows in memory on which the rules' structure is chosen."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.copies import row_keys
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import draw_sample
from elmwood._methods.fuzzy.space import MOST_FEATURES

LEAST_OF_A_CLASS = 64
_MOST_ROWS = 2**14
_MOST_CELLS = 2**23


def sample_for(rows: Rows, counts: Array | None, rng: np.random.Generator) -> Block:
    """Enough rows of each class for `counts` rules, in an order that only their values decide."""
    most = min(_MOST_ROWS, _MOST_CELLS // (min(rows.n_inputs, MOST_FEATURES) + rows.n_outputs))
    least = LEAST_OF_A_CLASS + (0 if counts is None else 8 * counts.max())
    sample, _ = draw_sample(rows, most, rng, least_per_class=least)
    return sample[np.argsort(row_keys(sample, rng), kind="stable")]


def thinned(sample: Block, most: int) -> Block:
    return sample[:: -(-len(sample) // most)]


def taken(block: Block, index: Array) -> Block:
    """These rows, with each column contiguous, as a pass reads them fastest."""
    weights = None if block.w is None else block.w[index]
    return Block(block.x.T.take(index, axis=1).T, block.t.T.take(index, axis=1).T, weights)
