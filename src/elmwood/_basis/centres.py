# mypy: disable-error-code="no-any-return"
"""Centres for nodes that are means of several rows, so that no row can be read back from them."""

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms

FEWEST_ROWS = 3
"""A centre is the mean of at least this many distinct rows."""


def pooled_means(points: Array, cells: Array, fewest: int = FEWEST_ROWS) -> Array:
    """The mean of the distinct `points` in each cell, after small cells have joined their nearest.

    No point is in two means, since means that overlap could be solved for their points.
    """
    _, cells, counts = np.unique(cells, return_inverse=True, return_counts=True)
    members = sparse.csr_array((1 / counts[cells], (cells, np.arange(len(cells)))))
    means = members @ points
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
    return means[counts > 0]


def distinct(points: Array) -> tuple[Array, Array]:
    """The number of each different point's first row, and which of those each row is."""
    mix = np.random.default_rng(0).standard_normal(points.shape[1])
    # Unlike a matrix product, this rounds equal rows alike.
    _, first, places = np.unique((points * mix).sum(axis=1), return_index=True, return_inverse=True)
    return first, places
