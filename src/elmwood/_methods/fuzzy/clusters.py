# mypy: disable-error-code="assignment, no-any-return"
"""Rules to start from: one for each cluster within each class."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._methods.fuzzy.gaussians import Gaussians
from elmwood._methods.fuzzy.loss import row_losses
from elmwood._methods.fuzzy.sample import thinned

_ROUNDS = 6
_ROWS_A_CLUSTER = 200
_TEMPERING_ROWS = 1024
_FIRST_DOUBT = 0.002
_FAR = 4.0
# Variances, in the scaled units. The first only keeps a width above 0.
_LEAST_VARIANCE, _ADDED_VARIANCE = 1e-4, 0.2
# A mark's own variance would make rare levels the quickest to be fitted to noise.
_MARK_VARIANCE = 1.5
# A cluster of this many rows trusts its own variances half as much as a large one.
_TRUSTED_ROWS = 10


def clustered(
    sample: Block,
    n_numbers: int,
    counts: Array,
    rng: np.random.Generator,
    *,
    loss: str,
    wide: bool = True,
    hedges: Array = 1.0,
) -> Gaussians:
    """`counts[k]` rules for class k, or as many as it has distinct rows.

    Centres are the clusters' means, and weights their shares of the rows. Widths are their
    deviations, as in the paper, unless `wide`. `hedges` say how much each feature matters.
    """
    z, weights, labels = sample.x[:, n_numbers:-1], sample.weights(), sample.t.argmax(axis=1)
    parts = []
    for k in np.flatnonzero(counts):
        rows = np.flatnonzero(labels == k)
        # A few rows will do, unless nearly all of them are the same.
        for chosen in (rng.permutation(rows)[: _ROWS_A_CLUSTER * (counts[k] + 4)], rows):
            points, masses = _tamed(z[chosen]) if wide else z[chosen], weights[chosen]
            members = _k_means(points * np.sqrt(hedges), masses, counts[k], rng)
            if len(members) == counts[k]:
                break
        mass = members.sum(axis=1, keepdims=True)
        means = members @ points / mass
        variances = np.maximum(members @ points**2 / mass - means**2, 0)
        shares = mass[:, 0] / masses.sum() * weights[rows].sum() / weights.sum()
        parts.append((means, variances, shares, (members > 0).sum(axis=1), np.full(len(mass), k)))
    means, variances, shares, sizes, classes = map(np.concatenate, zip(*parts, strict=True))
    if wide:
        own = (0.5 * sizes / (sizes + _TRUSTED_ROWS))[:, None]
        variances = own * variances + (1 - own) * (shares @ variances) + _ADDED_VARIANCE
    variances[:, n_numbers:] = _MARK_VARIANCE
    if wide:
        # Rounded by up to its standard error, a mean loses little, and gives no row away.
        steps = 2 * np.sqrt(variances / sizes[:, None])
        means = np.round(means / steps) * steps
    precisions = hedges / np.maximum(variances, _LEAST_VARIANCE)
    # Doubt bounds the log loss of a mislabelled row. The squared error is bounded already.
    # Few rows leave more of it: by Laplace's rule, a row's worth for each class.
    laplace = len(counts) / (len(counts) + len(sample)) if wide else 0.0
    doubt = max(_FIRST_DOUBT, laplace) if loss == "log" else 0.0
    rules = Gaussians(means, precisions, np.log(shares), classes, n_numbers, len(counts), doubt)
    return _tempered(rules, sample, loss) if wide else rules


def _tamed(z: Array) -> Array:
    """Far values pulled in, but kept distinct, so that they do not decide a mean or a width."""
    near = np.clip(z, -_FAR, _FAR)
    return near + np.arcsinh(z - near) if (near != z).any() else z


def _tempered(rules: Gaussians, sample: Block, loss: str) -> Gaussians:
    """Widen all memberships alike, since a product of many is too sure to learn from.

    They are widened the more, the fewer the rows for each feature, and further while that
    lowers the loss.
    """
    part = thinned(sample, _TEMPERING_ROWS)
    d = max(rules.centres.shape[1], 1)
    power = min(0.25 * (len(sample) / (50 * d)) ** 0.25, 1.0)
    best, least = rules, np.inf
    for halvings in range(12):
        wider = rules.hedged(power / 2**halvings)
        total = row_losses(wider, part, loss) @ part.weights()
        if total > 0.99 * least:
            break
        best, least = wider, total
    return best


def _k_means(points: Array, masses: Array, count: int, rng: np.random.Generator) -> Array:
    """A row for each cluster, with the masses of its points and 0 for the others.

    A fit clusters every class several times, so scikit-learn's set-up cost would dominate.
    """
    if count == 1:
        return masses[None, :]
    nearest, distances = np.zeros(len(points), np.intp), np.full(len(points), np.inf)
    odds = masses
    for cluster in range(count):
        offsets = points - points[rng.choice(len(points), p=odds / odds.sum())]
        new = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        nearest[new < distances] = cluster
        distances = np.minimum(distances, new)
        # Drawing by distance, not by its square, spends fewer seeds on outliers.
        odds = masses * distances
        if not odds.any():
            break
    clusters = np.arange(nearest.max() + 1)[:, None]
    members = (nearest == clusters) * masses
    for _ in range(_ROUNDS):
        means = members @ points / members.sum(axis=1, keepdims=True)
        nearest = ((means**2).sum(axis=1) - 2 * points @ means.T).argmin(axis=1)
        moved = (nearest == clusters) * masses
        if not moved.any(axis=1).all():
            break
        members = moved
    return members
