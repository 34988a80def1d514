"""The rows that nodes are chosen on: a bounded sample, dealt into folds."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Array, Backend
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import originals, with_rare_classes

_ROWS_OF_A_RARE_CLASS = 500
_MOST_PER_HOLDOUT = 8
# Float32 would round lighter rows to zero, and left-out errors are divided by a weight's root.
_LEAST_WEIGHT = 1e-20
_SINGLE = Backend(dtype="float32")


def working_rows(
    rows: Rows, most: int, has_classes: bool, rng: np.random.Generator
) -> tuple[Block, Array]:
    """Rows on the host in float32, with weights that average 1, and each class's excess.

    That is how many times too often it is drawn, so that a rare class has enough rows.
    """
    source = replace(rows, backend=_SINGLE)
    is_whole = rows.n_rows <= most and rows.parts is None
    chosen = source if is_whole else source.subset(rows.sample_index(most, rng))
    block = Block.stack(chosen.map(lambda block: block, work_per_row=100 * rows.n_inputs))
    excess = np.ones(rows.n_outputs)
    if has_classes and rows.n_rows > most:
        wanted = min(_ROWS_OF_A_RARE_CLASS, -(-len(block) // (2 * rows.n_outputs)))
        block, excess = with_rare_classes(block, source, wanted, rng)
    weights = HOST.put(block.weights())
    weights = np.maximum(weights / weights.mean(), _LEAST_WEIGHT)
    return Block(block.x, block.t, weights.astype(np.float32)), excess


def held_out(
    block: Block, n_folds: int, has_classes: bool, rng: np.random.Generator
) -> list[Array]:
    """Row numbers for each fold, even in the targets. One fold holds out only an eighth."""
    firsts, sets = originals(block)
    key = block.t.argmax(axis=1) if has_classes else block.t[:, 0]
    stride = n_folds if n_folds > 1 else min(_MOST_PER_HOLDOUT, len(firsts))
    folds = np.empty(len(firsts), np.intp)
    folds[np.lexsort((rng.random(len(firsts)), key[firsts]))] = ~np.arange(len(firsts)) % stride
    return [np.flatnonzero(folds[sets] == fold) for fold in range(n_folds)]
