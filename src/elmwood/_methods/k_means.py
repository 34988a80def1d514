"""Weighted k-means, from several starts at once.

scikit-learn's hangs in a forked child, and its set-up would dominate the many small runs of a fit.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms

_TOLERANCE = 1e-4


class Clusters(NamedTuple):
    """`members` has a row for each cluster, with the weights of its points and 0 for the others."""

    centres: Array
    members: Array


def k_means(
    points: Array,
    weights: Array,
    count: int,
    rng: np.random.Generator,
    *,
    n_starts: int = 6,
    n_trials: int = 4,
    max_iter: int = 50,
) -> Clusters:
    """The best of `n_starts` runs. It has fewer than `count` clusters only if points repeat."""
    if count == 1:
        return Clusters(weights[None] @ points / weights.sum(), weights[None])
    draws = rng.random((count, n_starts, n_trials, 1))
    return _lloyd(points, weights, *_seeds(points, weights, draws), max_iter)


def k_means_from(points: Array, weights: Array, centres: Array, max_iter: int = 50) -> Clusters:
    return _lloyd(points, weights, centres[None], nearest_centres(points, centres[None]), max_iter)


def _seeds(points: Array, weights: Array, draws: Array) -> tuple[Array, Array]:
    """Greedy k-means++: each run's centres, and the one that is nearest to each point.

    Each centre is the best of a few points, drawn by their squared distance from those before.
    """
    runs, seeds = np.arange(draws.shape[1]), list[Array]()
    squares = np.full((len(runs), 1, len(points)), np.inf)
    labels, odds = np.zeros((len(runs), len(points)), np.intp), weights.cumsum()
    for cluster, draw in enumerate(draws):
        tried = (odds > draw * odds[..., -1:]).argmax(axis=2)
        # Unlike the expanded square, this is exactly 0 between copies.
        new = cdist(points[tried.ravel()], points, "sqeuclidean").reshape(*tried.shape, -1)
        np.minimum(new, squares, out=new)
        best = (new @ weights).argmin(axis=1)
        labels[new[runs, best] < squares[:, 0]] = cluster
        squares = new[runs, best, None]
        seeds.append(tried[runs, best])
        odds = (squares * weights).cumsum(axis=2)
        if not odds[..., -1].all():
            break
    return points[np.transpose(seeds)], labels


def _lloyd(points: Array, weights: Array, centres: Array, labels: Array, max_iter: int) -> Clusters:
    """Lloyd's iterations for each run. A step that would empty a cluster is not taken."""
    clusters, total = np.arange(centres.shape[1])[:, None], weights @ squared_norms(points)
    members, costs = (labels[:, None] == clusters) * weights, np.full(len(centres), np.inf)
    for n_iter in range(max_iter + 1):
        masses = members.sum(axis=2, keepdims=True)
        centres = np.divide(members @ points, masses, out=centres.copy(), where=masses > 0)
        before, costs = costs, total - (masses * centres**2).sum(axis=(1, 2))
        if n_iter == max_iter or (before - costs <= _TOLERANCE * abs(costs)).all():
            break
        moved = (nearest_centres(points, centres)[:, None] == clusters) * weights
        is_emptied = (masses[..., 0] > 0) & ~moved.any(axis=2)
        moved[is_emptied.any(axis=1)] = members[is_emptied.any(axis=1)]
        members = moved
    best = costs.argmin()
    return Clusters(centres[best], members[best])


def nearest_centres(points: Array, centres: Array) -> Array:
    """Each point's, for one set of centres or a stack of sets."""
    scores: Array = points @ centres.mT - (centres**2).sum(axis=-1)[..., None, :] / 2
    return scores.argmax(axis=-1)
