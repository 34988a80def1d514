"""A ridge on random features that stays near the targets where no training row lies.

Leave-one-out error alone can choose weights so large that they cancel only on the training rows.
"""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.copies import copy_sets
from elmwood._data.blocks.rows import Block
from elmwood._solvers.ridge.path import LeaveOneOut

_PROBES = 256
# As shares of the rows' weight. Float64 resolves no less, and float32 needs weights near 1.
_RIDGES = 10 ** np.arange(3, -13.1, -1 / 3)
MIN_FLOAT32_RIDGE = 1e-7


@dataclass(frozen=True)
class CautiousFit:
    """`scores` are each row's, had it been left out.

    `risk` is the squared error to expect, which is theirs times the `magnification`.
    """

    machine: Machine
    alpha: float
    scores: Array
    risk: float
    magnification: float


def probes_of(x: Array, low: Array, high: Array, rng: np.random.Generator) -> Array:
    """Points anywhere between `low` and `high`. A feature with two values takes one of them."""
    least, most = x.min(axis=0), x.max(axis=0)
    is_binary = ((x == least) | (x == most)).all(axis=0)
    shares = rng.random((_PROBES, x.shape[1]))
    return np.where(is_binary, np.where(shares < 0.5, least, most), low + shares * (high - low))


def cautious_ridge(
    rows: Block, layer: Layer, probes: Array, alpha: float | None = None, least: float = 0
) -> CautiousFit:
    """Unless `alpha` is given, the ridge of least risk, from the share `least` of the weight up."""
    firsts, sets = copy_sets(rows)
    weights, nodes = np.bincount(sets, rows.weights()), HOST.put(layer)
    targets = HOST.put(rows.t[firsts])
    path = LeaveOneOut(Block(nodes(HOST.put(rows.x[firsts])), targets, weights))
    alphas = weights.sum() * _RIDGES[least <= _RIDGES]
    alphas = alphas if alpha is None else np.maximum([alpha], alphas[-1])
    magnifications = path.magnifications(alphas, nodes(probes))
    risks = path.errors(alphas) / weights.sum() * magnifications
    alpha = float(alphas[best := int(risks.argmin())])
    machine, scores = Machine(layer, *path.readout(alpha)), targets - path.residuals(alpha)
    return CautiousFit(
        machine, alpha, scores[sets], float(risks[best]), float(magnifications[best])
    )
