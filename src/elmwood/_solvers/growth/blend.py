# mypy: disable-error-code="attr-defined"
"""A ridge on random features, to blend with the grown nodes of small or sparse tables.

Choosing nodes misses a signal that is spread thinly over more features than the rows can judge.
A ridge finds it, and the held-out rows say how far to trust each of the two.
"""

from dataclasses import dataclass

import numpy as np
import scipy.optimize
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._basis.dense import Group, Projection
from elmwood._basis.draw import Source
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.growth.losses import Loss, Squared
from elmwood._solvers.ridge.cautious import LEAST_SINGLE_RIDGE, cautious_ridge, probes_of

_NODES = 300
_SAMPLE = 512
_STEPS = 12
_SHARES = np.linspace(0, 1.2, 13)
_USUAL_SHARE, _PRIOR = 0.4, 3.0
# Each held-out score is from one grown model, and their mean is better than that.
_CAUTION = 0.8
_LEAST_SHARE = 0.15
_USUAL_SLOPE = 6.0
_EVIDENCE = 3.0


@dataclass(frozen=True)
class BlendedRidge:
    """The `share` of the whole that this readout makes up, and the whole's held-out `scores`."""

    nodes: Group
    beta: Array
    intercept: Array
    share: float
    scores: Array


def blended_ridge(
    rows: Block, folds: list[Array], rival: Array, loss: Loss, rng: np.random.Generator
) -> BlendedRidge | None:
    """None if it adds little to the scores `rival`, which are of the rows in `folds`."""
    unseen = rows[held := np.concatenate(folds)]
    is_sparse = sparse.issparse(rows.x)
    nodes, beta, intercept, own = _linear(rows, folds) if is_sparse else _random(rows, held, rng)

    def surprise(scores: Array) -> float:
        """The negative log likelihood, up to a constant."""
        total = float(loss.evaluate(scores, unseen.t.T)[0] @ unseen.w)
        return len(held) / 2 * np.log(total + 1e-30) if isinstance(loss, Squared) else total

    slope, middle = 1.0, 0.0
    if not isinstance(loss, Squared):
        # Least-squares scores estimate probabilities, and a slope turns them into logits.
        middle = 0.5
        slope = scipy.optimize.minimize_scalar(
            lambda s: surprise(s * (own.T - middle)) + _PRIOR * np.log(s / _USUAL_SLOPE) ** 2,
            bounds=(1, 30),
            options={"xatol": 0.3},
        ).x
    own = slope * (own.T - middle)
    constant = loss.constant(np.average(unseen.t, axis=0, weights=unseen.w))[:, None] + 0 * own
    if surprise(own) > surprise(constant) - _EVIDENCE:
        return None
    step = own - rival
    costs = [surprise(rival + s * step) + _PRIOR * (s - _USUAL_SHARE) ** 2 for s in _SHARES]
    if (share := _CAUTION * _SHARES[np.argmin(costs)]) < _LEAST_SHARE:
        return None
    return BlendedRidge(
        nodes, slope * beta, slope * (intercept - middle), share, rival + share * step
    )


def _random(
    rows: Block, held: Array, rng: np.random.Generator
) -> tuple[Group, Array, Array, Array]:
    """Nodes, their readout and intercept, and held-out scores."""
    source = Source(Rows.of(rows).sample(_SAMPLE, rng), rng, "covariance", 1.0, 1)
    nodes = source.group("tanh", min(_NODES, 3 * len(rows)))
    probes = probes_of(rows.x, rows.x.min(axis=0), rows.x.max(axis=0), rng)
    fit = cautious_ridge(rows, Layer((nodes,)), probes, least=LEAST_SINGLE_RIDGE)
    return nodes, fit.machine.beta, fit.machine.intercept, fit.scores[held]


def _linear(rows: Block, folds: list[Array]) -> tuple[Group, Array, Array, Array]:
    """The same for sparse rows. A link to each of their features adds up to a node an output."""
    scores = []
    for held in folds:
        weights, intercept = _sparse_ridge(rows[np.setdiff1d(np.arange(len(rows)), held)])
        scores.append(rows.x[held] @ weights + intercept)
    weights, intercept = _sparse_ridge(rows)
    nodes = Projection("linear", weights, np.zeros_like(intercept), False)
    return nodes, np.eye(len(intercept)), intercept.astype(float), np.vstack(scores)


def _sparse_ridge(rows: Block) -> tuple[Array, Array]:
    """Weights and intercepts, by a few conjugate-gradient steps for all outputs at once."""
    x, w = rows.x, rows.w[:, None]
    shares, squares = rows.w / rows.w.sum(), x.power(2)
    mean, target_mean = x.T @ shares, shares @ rows.t
    alpha = float(np.median(squares.sum(axis=1))) + 1e-6
    diagonal = (squares.T @ rows.w + alpha)[:, None]
    residual = x.T @ (w * (rows.t - target_mean))
    weights, direction, before = np.zeros_like(residual), 0.0, np.float32(1)
    for _ in range(_STEPS):
        size = np.einsum("ij,ij->j", residual, newton := residual / diagonal) + 1e-20
        direction, before = newton + size / before * direction, size
        pushed = x.T @ (w * (x @ direction - mean @ direction)) + alpha * direction
        length = size / (np.einsum("ij,ij->j", direction, pushed) + 1e-10)
        weights += length * direction
        residual -= length * pushed
    return weights, target_mean - mean @ weights
