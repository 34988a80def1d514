"""Copied rows as single heavy ones: with a copy left in, leaving a row out would test nothing."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elmwood._data.blocks.copies import many_copies
from elmwood._data.blocks.rows import Block, Rows, sample_index
from elmwood._solvers.ridge.solution import HeldOut, Solution

# Nodes cannot memorise more rows than this, and reading a large table again is dear.
MAX_ROWS_PER_NODE, _MAX_CELLS = 16, 2**18


def with_copies_merged(solve: Callable[[Rows], Solution], rows: Rows, n_nodes: int) -> Solution:
    """For a given ridge, merging changes no weight. It changes its choice, and left-out scores."""
    is_small = rows.n_rows * rows.input_cells <= _MAX_CELLS and rows.parts is None
    if not is_small or rows.n_rows > MAX_ROWS_PER_NODE * n_nodes:
        return solve(rows)
    block = rows.sample(rows.n_rows, np.random.default_rng(0))
    if (copies := many_copies(block)) is None:
        return solve(rows)
    firsts, sets = copies
    merged = replace(block[firsts], w=np.bincount(sets, block.weights()))
    solution = solve(Rows.of(merged, rows.backend, rows.progress))

    def left_out(most: int, rng: np.random.Generator) -> Block:
        chosen = sample_index(len(block), most, rng)
        scores, own = solution.left_out(len(merged), rng).x[sets[chosen]], block[chosen]
        return HeldOut(scores, own.t, own.w, lambda: own.x)

    # A stream counts every row, since each can be forgotten.
    sums = solution.sums
    if isinstance(sums, Block):
        sums = block[np.arange(len(block))]
    elif sums is not None:
        sums = replace(sums, count=len(block))
    return replace(solution, sums=sums, left_out=left_out)
