"""The unsupervised ELM: the outputs that change least along edges, and their clusters."""

import numpy as np
import scipy.linalg

from elmwood._arrays.backend import Array
from elmwood._basis.centres import cell_means
from elmwood._methods.graphs.anchors import Anchors, QuadraticForms, penalty
from elmwood._methods.graphs.space import unit
from elmwood._methods.k_means import k_means, k_means_from, nearest_centres


def smoothest(forms: QuadraticForms, anchors: Anchors, width: int, alpha: float) -> Array:
    """The β of least penalty whose outputs are centred and uncorrelated."""
    size, total = anchors.size, forms.hidden.shape[0]
    count = min(width, size - 1)
    beta = np.zeros((size, width))
    if not count:
        return beta
    spread = forms.spread - np.outer(total * forms.mean, forms.mean)
    # Adding the spread changes no eigenvector, and keeps the cost definite through any rounding.
    cost = penalty(forms, anchors, alpha) + 1e-2 * forms.spread
    vectors = scipy.linalg.eigh(spread, cost, subset_by_index=(size - count, size - 1))[1][:, ::-1]
    vectors = vectors - forms.mean @ vectors
    variances = (vectors * (spread @ vectors)).sum(axis=0) / total
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), np.arange(count)])
    beta[:, :count] = vectors * signs / np.sqrt(np.maximum(variances, 1e-12 / total))
    return beta


def cluster_directions(
    forms: QuadraticForms, beta: Array, weights: Array, n_clusters: int, rng: np.random.Generator
) -> Array:
    """The clusters' centres, among embedded rows brought to length 1. The largest comes first.

    k-means runs first on the means of the nodes' rows.
    """
    points, hidden = _directions(forms.hidden @ beta), forms.hidden
    shares, nodes = (part.reshape(len(points), -1) for part in (hidden.data, hidden.indices))
    cells = nodes[np.arange(len(points)), shares.argmax(axis=1)]
    start = k_means(*cell_means(points, cells, weights), n_clusters, rng)
    centres, members = k_means_from(points, weights, start.centres)
    return centres[np.argsort(-members.sum(axis=1), kind="stable")]


def nearest_direction(directions: Array, embedded: Array) -> Array:
    return nearest_centres(_directions(embedded), directions)


def _directions(embedded: Array) -> Array:
    """With the constant output, separate clusters point at right angles, whatever their sizes."""
    return unit(np.column_stack([np.ones(len(embedded)), embedded]))
