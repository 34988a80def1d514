"""Finding duplicate rows, with which memorising would pass for learning."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block

_MOST_COPIES, _LEAST_DISTINCT = 16, 8
_COMMON_SHARE = 0.1
_HARMLESS_SHARE = 1 / 8
# Where equal inputs often have other targets, rows agree by chance and each is evidence.
_MOST_DISSENT = 0.02


class CopySets(NamedTuple):
    """The first row of each set of equal rows, and each row's set."""

    firsts: Array
    sets: Array


def copy_sets(block: Block) -> CopySets:
    """The sets of rows that must be held out together.

    Where nearly all rows are copies, new rows will be copies too, so each is its own set. The same
    goes for inputs that a large share of the rows have, or that many have with differing targets.
    """
    keys, inputs = keys_of(block).T
    _, places, counts = np.unique(inputs, return_inverse=True, return_counts=True)
    if counts.max() > _MOST_COPIES:
        _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
        has_dissent = np.bincount(places[firsts]) > 1
        is_common = (counts > _MOST_COPIES) & (has_dissent | (counts > _COMMON_SHARE * len(keys)))
        keys = np.where(is_common[places], -1 - np.arange(len(keys)), sets)
    return _sets_by(keys)


def many_copies(block: Block) -> CopySets | None:
    """The sets of equal rows, if there are enough copies to mislead."""
    return sets_of_copies(keys_of(block))


def sets_of_copies(keys: Array) -> CopySets | None:
    """`many_copies`, from the rows' `keys_of`."""
    found = _sets_by(keys[:, 0])
    if len(found.firsts) >= (1 - _HARMLESS_SHARE) * len(keys):
        return None
    n_inputs = len(np.unique(keys[:, 1]))
    return None if n_inputs < (1 - _MOST_DISSENT) * len(found.firsts) else found


def _sets_by(keys: Array) -> CopySets:
    _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) < max(len(keys) / _MOST_COPIES, _LEAST_DISTINCT):
        firsts = sets = np.arange(len(keys))
    return CopySets(firsts, sets)


def keys_of(block: Block) -> Array:
    """For each row, a key of the whole and a key of its inputs."""
    parts = block, Block(block.x, block.t[:, :0])
    return np.column_stack([row_keys(part, np.random.default_rng(0)) for part in parts])


def row_keys(block: Block, rng: np.random.Generator) -> Array:
    """A number for each row, which only its copies share."""

    def projected(part: Array) -> Array:
        direction = rng.normal(size=part.shape[1])
        # Unlike BLAS, these products round the same way for every row.
        keys = part @ direction if sparse.issparse(part) else np.einsum("ij,j", part, direction)
        return np.asarray(keys)

    return np.asarray(projected(block.t) + projected(block.x))
