"""The graph that joins each row to its nearest neighbours."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import CSR, Array
from elmwood._basis.centres import distinct
from elmwood._data.blocks.rows import Block, even_slices
from elmwood._methods.graphs.nearest import neighbours

# An edge to the farthest neighbour weighs exp(-this).
_FALL = 4.0
# What is left of an edge that only one of its two rows asks for.
_ONE_SIDED = 0.2
_MASK_CELLS = 2**21


@dataclass(frozen=True)
class NeighbourGraph:
    """`x` holds distinct rows, `weights` what each counts for, and `edges` is symmetric.

    Both the weights and the degrees have a mean of 1.
    """

    x: Array
    weights: Array
    edges: CSR


def neighbour_graph(rows: Block, n_neighbors: int) -> NeighbourGraph:
    """Each row's edges fall off on its own scale, so sparse regions hold together too.

    A stray edge between two groups is weakened: its ends seldom choose each other, and share
    few neighbours.
    """
    x, weights = _distinct(rows)
    size = x.shape[0]
    count = min(n_neighbors, size - 1)
    if not count:
        return NeighbourGraph(x, weights, sparse.csr_array(np.ones((1, 1))))
    squares, others = neighbours(x, count)
    reach = squares[:, -1:]
    strengths = np.exp(-_FALL * squares / np.where(reach > 0, reach, 1))
    strengths *= (weights / strengths.sum(axis=1))[:, None]
    # Neighbours alone hardly show how crowded a region is, and gaps are where clusters part.
    strengths /= (1 + reach / (np.median(reach) or 1)) ** 2
    chosen = sparse_rows(strengths * _shared(others) ** 2, others, size)
    chosen.sort_indices()
    back = sparse.csr_array(chosen.T)
    edges = chosen + back + (chosen * back).sqrt() * (2 / _ONE_SIDED - 2)
    edges.data *= size / edges.data.sum()
    return NeighbourGraph(x, weights, edges)


def sparse_rows(values: Array, columns: Array, width: int) -> CSR:
    """The matrix that has each row's `values` in its `columns`."""
    size, count = columns.shape
    starts = np.arange(0, size * count + 1, count)
    matrix: CSR = sparse.csr_array((values.flatten(), columns.flatten(), starts), (size, width))
    return matrix


def _shared(others: Array) -> Array:
    """For each edge, how many rows are near both its ends, the ends included."""
    size, count = others.shape
    near = np.column_stack([others, np.arange(size)])
    step = min(_MASK_CELLS // max(size, 8 * count**2) + 1, size)
    is_near, shared = np.zeros(step * size, bool), np.empty(others.shape)
    for rows in even_slices(slice(0, size), step):
        starts = np.arange(rows.stop - rows.start)[:, None] * size
        is_near[near[rows] + starts] = True
        shared[rows] = is_near.take(near.take(others[rows], 0) + starts[:, None]).sum(axis=2)
        is_near[near[rows] + starts] = False
    return shared


def _distinct(rows: Block) -> tuple[Array, Array]:
    """Copies of a row would be one another's only neighbours, so they become one heavy row."""
    first, places = distinct(rows.x)
    order = np.argsort(first)
    weights = np.bincount(places, rows.w)[order]
    return rows.x[first[order]], weights / weights.mean()
