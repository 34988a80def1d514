"""Rules to start from: one for each cluster within each class."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._methods.fuzzy.conclusions import ClassVotes
from elmwood._methods.fuzzy.loss import row_losses
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.sample import thinned
from elmwood._methods.k_means import k_means

# Training moves the rules anyway, so one short run of k-means will do.
_BRIEF = {"n_starts": 1, "n_trials": 1, "max_iter": 6}
_ROWS_A_CLUSTER = 200
_TEMPERING_ROWS = 1024
_LEAST_SMOOTHING = 0.002
_FAR = 4.0
# Variances, in the scaled units. The first only keeps a width above 0.
_LEAST_VARIANCE, _ADDED_VARIANCE = 1e-4, 0.2
# An indicator's own variance would make rare levels the quickest to be fitted to noise.
_INDICATOR_VARIANCE = 1.5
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
    hedges: Array | float = 1.0,
) -> RuleBase:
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
            points, masses = _soft_clipped(z[chosen]) if wide else z[chosen], weights[chosen]
            members = k_means(points * np.sqrt(hedges), masses, counts[k], rng, **_BRIEF).members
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
    variances[:, n_numbers:] = _INDICATOR_VARIANCE
    if wide:
        # Rounded by up to its standard error, a mean loses little, and gives no row away.
        steps = 2 * np.sqrt(variances / sizes[:, None])
        means = np.round(means / steps) * steps
    precisions = hedges / np.maximum(variances, _LEAST_VARIANCE)
    # Label smoothing bounds the log loss of a mislabelled row. The squared error is bounded
    # already. Few rows call for more: by Laplace's rule, a row's worth for each class.
    laplace = len(counts) / (len(counts) + len(sample)) if wide else 0.0
    smoothing = max(_LEAST_SMOOTHING, laplace) if loss == "log" else 0.0
    conclusions = ClassVotes(classes, len(counts), smoothing)
    rules = RuleBase(means, precisions, np.log(shares), n_numbers, conclusions)
    return _tempered(rules, sample, loss) if wide else rules


def _soft_clipped(z: Array) -> Array:
    """Far values pulled in, but kept distinct, so that they do not decide a mean or a width."""
    near = np.clip(z, -_FAR, _FAR)
    return near + np.arcsinh(z - near) if (near != z).any() else z


def _tempered(rules: RuleBase, sample: Block, loss: str) -> RuleBase:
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
        total = float(row_losses(wider, part, loss) @ part.weights())
        if total > 0.99 * least:
            break
        best, least = wider, total
    return best
