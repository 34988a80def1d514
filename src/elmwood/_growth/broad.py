"""A second opinion for small tables: blind nodes that each see every feature.

Choosing nodes on few rows misses a signal that is spread thinly over many features. A ridge on
blind nodes finds it, and the held-out rows say how far to trust each of the two.
"""

from dataclasses import dataclass

import numpy as np
import scipy.optimize

from elmwood._arrays.backend import Array
from elmwood._blocks.rows import Block, Rows
from elmwood._growth.losses import Loss, Squared
from elmwood._nodes.dense import Group
from elmwood._nodes.draw import Source
from elmwood._nodes.layer import Layer
from elmwood._readouts.ridge import fit_ridge
from elmwood._readouts.solution import Ridge

_NODES = 300
_SAMPLE = 512
_SHARES = np.linspace(0, 1, 11)
_USUAL_SHARE, _PRIOR = 0.4, 3.0
# Each held-out score is from one grown model, and their mean is better than that.
_CAUTION = 0.8
_LEAST_SHARE = 0.15
_USUAL_SLOPE = 6.0
_EVIDENCE = 3.0


@dataclass(frozen=True)
class Broad:
    """The `share` of the whole that this readout makes up, and the whole's held-out `scores`."""

    nodes: Group
    beta: Array
    intercept: Array
    share: float
    scores: Array


def broad_model(
    rows: Block, held: Array, rival: Array, loss: Loss, rng: np.random.Generator
) -> Broad | None:
    """None if it adds little to the scores `rival`, which are of the rows numbered in `held`."""
    source = Source(Rows.of(rows).sample(_SAMPLE, rng), rng, "covariance", 1.0, 1)
    nodes = source.group("tanh", min(_NODES, 3 * len(rows)))
    solution = fit_ridge(Rows.of(rows), Layer((nodes,)), Ridge(None, True), any_precision=False)
    own, unseen = solution.left_out(len(rows), rng).x[held].T, rows[held]

    def surprise(scores: Array) -> float:
        """The negative log likelihood, up to a constant."""
        total = float(loss.evaluate(scores, unseen.t.T)[0] @ unseen.w)
        return len(held) / 2 * np.log(total + 1e-30) if isinstance(loss, Squared) else total

    slope, middle = 1.0, 0.0
    if not isinstance(loss, Squared):
        # Least-squares scores estimate probabilities, and a slope turns them into logits.
        middle = 0.5
        slope = scipy.optimize.minimize_scalar(
            lambda s: surprise(s * (own - middle)) + _PRIOR * np.log(s / _USUAL_SLOPE) ** 2,
            bounds=(1, 30),
            options={"xatol": 0.3},
        ).x
    own = slope * (own - middle)
    constant = loss.constant(np.average(unseen.t, axis=0, weights=unseen.w))[:, None] + 0 * own
    if surprise(own) > surprise(constant) - _EVIDENCE:
        return None
    step = own - rival
    costs = [surprise(rival + s * step) + _PRIOR * (s - _USUAL_SHARE) ** 2 for s in _SHARES]
    if (share := _CAUTION * _SHARES[np.argmin(costs)]) < _LEAST_SHARE:
        return None
    beta, intercept = slope * solution.beta, slope * (solution.intercept - middle)
    return Broad(nodes, beta, intercept, share, rival + share * step)
