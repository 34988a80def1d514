"""The rows in memory on which the rules' structure is chosen."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import originals, ranks_in_class, row_keys, with_rare_classes
from elmwood._methods.fuzzy.space import MOST_FEATURES

_MOST_ROWS = 2**14
_MOST_CELLS = 2**23


def sample_of_every_class(rows: Rows, least: int, rng: np.random.Generator) -> Block:
    """A fair sample, topped up so that each class has `least` rows, or all that there are."""
    width = min(rows.n_inputs, MOST_FEATURES) + rows.n_outputs
    sample = rows.sample(min(_MOST_ROWS, _MOST_CELLS // width), rng)
    return with_rare_classes(sample, replace(rows, backend=HOST), least, rng)[0]


def in_fixed_order(sample: Block, rng: np.random.Generator) -> Block:
    """The rows in an order that their values decide, so that the order given has no effect."""
    return sample[np.argsort(row_keys(sample, rng), kind="stable")]


def folds(sample: Block, count: int, rng: np.random.Generator) -> Array:
    """Each row's fold. A class is dealt out from fold 0, and copies of a row stay together."""
    firsts, sets = originals(sample)
    return ranks_in_class(sample.t.argmax(axis=1)[firsts], rng.random(len(firsts)))[sets] % count


def split(sample: Block, every: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The numbers of the rows to train on, and of one in `every` of each class to hold out."""
    is_held_out = folds(sample, every, rng) == every - 1
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def thinned(sample: Block, most: int) -> Block:
    return sample[:: -(-len(sample) // most)]


def taken(block: Block, index: Array) -> Block:
    """These rows, with each column contiguous, as a pass reads them fastest."""
    weights = None if block.w is None else block.w[index]
    return Block(block.x.T.take(index, axis=1).T, block.t.T.take(index, axis=1).T, weights)
