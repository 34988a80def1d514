"""What row weights mean to a fit whose penalties and clusters depend on how many rows it has."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block, Index, Rows

_MOST_REPEATED_ROWS = 2**14


def as_repeats(weights: Array) -> Array | None:
    """How often each row counts, if the weights are small whole multiples of the least."""
    least = weights.min(where=weights > 0, initial=np.inf)
    if not 0 < weights.sum() / _MOST_REPEATED_ROWS <= least:
        return None
    repeats = np.rint(weights / least)
    return repeats.astype(np.intp) if np.allclose(repeats, weights / least, rtol=1e-9) else None


def reweighted(rows: Rows, weights: Array) -> Rows:
    """`rows`, which have the `weights` above 0, repeated or with weights that float32 can hold."""
    repeats, largest = as_repeats(weights), weights.max()

    def source(index: Index, dtype: str) -> Block:
        block = rows.source(index, dtype)
        scaled = np.maximum(block.weights() / largest, 1e-20) if repeats is None else None
        return replace(block, w=scaled)

    if repeats is None:
        return replace(rows, source=source)
    chosen = np.repeat(np.arange(rows.n_rows), repeats[repeats > 0])
    return replace(rows, source=source).subset(chosen)
