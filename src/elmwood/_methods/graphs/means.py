# mypy: disable-error-code="no-any-return"
"""Weighted k-means from several starts at once. scikit-learn's hangs in a forked child."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms

_STARTS, _TRIALS = 6, 4
_MOST_ROUNDS = 50
_SETTLED = 1e-4


def k_means(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """The centres of the best of several runs."""
    centres, _, costs = refined(points, weights, _seeds(points, weights, count, rng))
    return centres[costs.argmin()]


def refined(points: Array, weights: Array, centres: Array) -> tuple[Array, Array, Array]:
    """Lloyd's rounds for each set of centres: the centres, their rows' weights, and the costs."""
    n_runs, count, _ = centres.shape
    clusters, total = np.arange(count)[:, None], weights @ squared_norms(points)
    costs = np.full(n_runs, np.inf)
    for _ in range(_MOST_ROUNDS):
        scores = points @ centres.mT - (centres**2).sum(axis=2)[:, None] / 2
        members = (scores.argmax(axis=2)[:, None] == clusters) * weights
        masses = members.sum(axis=2, keepdims=True)
        centres = np.divide(members @ points, masses, out=centres.copy(), where=masses > 0)
        before, costs = costs, total - (masses * centres**2).sum(axis=(1, 2))
        if (before - costs <= _SETTLED * abs(costs)).all():
            break
    return centres, masses[:, :, 0], costs


def _seeds(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++: each centre is the best of a few points, drawn by squared distance."""
    norms, runs = squared_norms(points), np.arange(_STARTS)
    # No squared distance is above this, so the first centre is drawn by weight alone.
    squares, seeds = np.full((_STARTS, 1, len(points)), 4 * norms.max()), []
    for draws in rng.random((count, _STARTS, _TRIALS, 1)):
        odds = (squares * weights).cumsum(axis=2)
        tried = (odds >= draws * odds[:, :, -1:]).argmax(axis=2)
        new = (norms[tried][:, :, None] + norms - 2 * points[tried] @ points.T).clip(0, squares)
        best = (new @ weights).argmin(axis=1)
        squares = new[runs, best, None]
        seeds.append(tried[runs, best])
    return points[np.transpose(seeds)]
