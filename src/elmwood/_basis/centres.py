"""Centres for nodes that are means of several rows, so that no row can be read back from them."""

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense
from elmwood._arrays.linalg import squared_norms

FEWEST_ROWS = 3
"""A centre is the mean of at least this many distinct rows."""


def cell_means(points: Array, cells: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """The mean of the points in each cell that has any, and their number or total weight."""
    cells = np.unique(cells, return_inverse=True)[1]
    masses = np.bincount(cells, weights)
    shares = (1 if weights is None else weights) / masses[cells]
    return sparse.csr_array((shares, (cells, np.arange(len(cells))))) @ points, masses


def pooled_means(points: Array, cells: Array, fewest: int = FEWEST_ROWS) -> Array:
    """The mean of the distinct `points` in each cell, after small cells have joined their nearest.

    No point is in two means, since means that overlap could be solved for their points.
    """
    means, counts = cell_means(points, cells)
    norms = squared_norms(means)
    for size in range(1, min(fewest, len(points))):
        for cell in np.flatnonzero(counts == size).tolist():
            if counts[cell] != size:
                continue
            norms[cell] = np.inf
            near = (norms - 2 * (means @ means[cell])).argmin()
            counts[near], counts[cell] = counts[near] + size, 0
            means[near] += (means[cell] - means[near]) * (size / counts[near])
            norms[near] = means[near] @ means[near]
    pooled: Array = means[counts > 0]
    return pooled


def squared_distances(first: Array, second: Array) -> Array:
    """From each row of `first` to each row of `second`. Both may be sparse."""
    squares: Array = squared_norms(second) - 2 * dense(first @ second.T)
    squares += squared_norms(first)[:, None]
    return squares


def distinct(points: Array) -> tuple[Array, Array]:
    """The number of each different point's first row, and which of those each row is."""
    mix = np.random.default_rng(0).standard_normal(points.shape[1])
    # Unlike a matrix product, this rounds equal rows alike.
    _, first, places = np.unique((points * mix).sum(axis=1), return_index=True, return_inverse=True)
    return first, places
