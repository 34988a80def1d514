"""A ridge on random features, to blend with the grown nodes of small or sparse tables.

Choosing nodes misses a signal that is spread thinly over more features than the rows can judge.
A ridge finds it, and the held-out rows say how far to trust each of the two.
"""

import math
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy.optimize

from elmwood._arrays.backend import Array, is_sparse
from elmwood._basis.base import Group
from elmwood._basis.dense import Projection
from elmwood._basis.draw import NodeSampler
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.splits import Split
from elmwood._solvers.conjugate import conjugate_gradients
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from elmwood._solvers.ridge.cautious import MIN_FLOAT32_RIDGE, cautious_ridge, probes_of

_SHARES = np.linspace(0, 1.2, 13)
# Near a probability of ½, the logit is about this many times a least-squares score.
_USUAL_SLOPE = 6.0
# The log likelihood by which the ridge must beat the constant.
_EVIDENCE = 3.0
_SPARSE_STEPS = 12


@dataclass(frozen=True)
class BlendedRidge:
    """The `share` of the whole that this readout makes up, and the whole's held-out `scores`."""

    nodes: Group
    beta: Array
    intercept: Array
    share: float
    scores: Array


def blended_ridge(
    rows: Block, splits: list[Split], rival: Array, loss: Loss, rng: np.random.Generator
) -> BlendedRidge | None:
    """None if it adds little to the scores `rival`, which are of the splits' test rows."""
    is_squared = isinstance(loss, SquaredLoss)
    if not (is_squared or isinstance(loss, LogisticLoss | SoftmaxLoss)):
        return None
    tested = np.concatenate([split.test for split in splits])
    targets, weights = rows.t[tested].T, rows.weights()[tested]
    found = _linear(rows, splits) if is_sparse(rows.x) else _random(rows, tested, rng)
    nodes, beta, intercept, own = found
    usual_share, prior = TUNING.blend_prior

    def cost(scores: Array) -> float:
        """The negative log likelihood, up to a constant."""
        total = float(loss.value(scores, targets) @ weights)
        return len(tested) / 2 * math.log(total + 1e-30) if is_squared else total

    slope, middle = 1.0, 0.0
    if not is_squared:
        # Least-squares scores estimate probabilities, and a slope turns them into logits.
        middle = 0.5
        slope = scipy.optimize.minimize_scalar(
            lambda s: cost(s * (own.T - middle)) + prior * np.log(s / _USUAL_SLOPE) ** 2,
            bounds=(1, 30),
            options={"xatol": 0.3},
        ).x
    own = slope * (own.T - middle)
    if cost(own) > cost(loss.intercept(targets, weights)[:, None] + 0 * own) - _EVIDENCE:
        return None
    step = own - rival
    costs = [cost(rival + s * step) + prior * (s - usual_share) ** 2 for s in _SHARES]
    if (share := TUNING.blend_discount * _SHARES[np.argmin(costs)]) < TUNING.min_blend_share:
        return None
    return BlendedRidge(
        nodes, slope * beta, slope * (intercept - middle), share, rival + share * step
    )


def _random(
    rows: Block, tested: Array, rng: np.random.Generator
) -> tuple[Group, Array, Array, Array]:
    """Nodes, their readout and intercept, and held-out scores."""
    source = NodeSampler(Rows.of(rows).sample(512, rng), rng, "covariance", 1.0, 1)
    nodes = source.group("tanh", min(TUNING.blend_nodes, 3 * len(rows)))
    probes = probes_of(rows.x, rows.x.min(axis=0), rows.x.max(axis=0), rng)
    fit = cautious_ridge(rows, Layer((nodes,)), probes, least=MIN_FLOAT32_RIDGE)
    return nodes, fit.machine.beta, fit.machine.intercept, fit.scores[tested]


def _linear(rows: Block, splits: list[Split]) -> tuple[Group, Array, Array, Array]:
    """The same for sparse rows. A weight on each of their features adds up to a node an output."""
    scores = []
    for train, test in splits:
        weights, intercept = _sparse_ridge(rows[train])
        scores.append(rows.x[test] @ weights + intercept)
    weights, intercept = _sparse_ridge(rows)
    nodes = Projection("linear", weights, np.zeros_like(intercept), False)
    return nodes, np.eye(len(intercept)), intercept.astype(float), np.vstack(scores)


def _sparse_ridge(rows: Block) -> tuple[Array, Array]:
    """Weights and intercepts, by a few conjugate-gradient steps for all outputs at once."""
    x, w = rows.x, rows.w[:, None]
    shares, squares = rows.w / rows.w.sum(), x * x
    mean, target_mean = x.T @ shares, shares @ rows.t
    alpha = float(np.median(squares.sum(axis=1))) + 1e-6
    diagonal = (squares.T @ rows.w + alpha)[:, None]

    def multiply(weights: Array) -> Array:
        return np.asarray(x.T @ (w * (x @ weights - mean @ weights)) + alpha * weights)

    steps = conjugate_gradients(
        multiply, x.T @ (w * (rows.t - target_mean)), lambda r: r / diagonal
    )
    weights, _ = next(islice(steps, _SPARSE_STEPS - 1, None))
    return weights, target_mean - mean @ weights
