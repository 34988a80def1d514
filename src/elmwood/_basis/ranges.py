"""Clipping features to their training ranges, for nodes that say nothing useful beyond them."""

import numpy as np

from elmwood._arrays.backend import to_host
from elmwood._basis.layer import Layer
from elmwood._basis.narrow import direct
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Rows


def clip_to_ranges(rows: Rows) -> Layer:
    """A layer that passes on each feature of these dense rows, held within its range."""
    found = np.vstack(
        rows.map(lambda block: ranges_of(to_host(block.x)), work_per_row=32 * rows.n_inputs),
        dtype=float,
    )
    return Layer((direct(np.arange(rows.n_inputs), found.min(0), found.max(0)),))
