"""Finding copied rows, where there are enough of them to mislead."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.samples import keys_of, originals_by

_HARMLESS_SHARE = 1 / 8
# Where equal inputs often have other targets, rows agree by chance and each is evidence.
_MOST_DISSENT = 0.02


def many_copies(block: Block) -> tuple[Array, Array] | None:
    """The first of each set of copies and each row's set, if there are enough to mislead."""
    return sets_of_copies(keys_of(block))


def sets_of_copies(keys: Array) -> tuple[Array, Array] | None:
    firsts, sets = originals_by(keys[:, 0])
    if len(firsts) >= (1 - _HARMLESS_SHARE) * len(keys):
        return None
    n_inputs = len(np.unique(keys[:, 1]))
    return None if n_inputs < (1 - _MOST_DISSENT) * len(firsts) else (firsts, sets)
