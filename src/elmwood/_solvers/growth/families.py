"""The families of candidate nodes. Each gives a shortlist of about the length asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, Backend, Matrix, dense, is_sparse
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.base import Group
from elmwood._basis.centres import squared_distances
from elmwood._basis.dense import Projection, Radial
from elmwood._basis.draw import NodeSampler
from elmwood._basis.narrow import direct
from elmwood._basis.transforms import QuantileTransform, learn_quantile_transform
from elmwood._basis.types import Node
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.targets import MARGIN
from elmwood._solvers.growth import local
from elmwood._solvers.growth.screening import Screen, draw_index
from elmwood._solvers.growth.tuning import TUNING

type Family = Callable[[Screen, int], Group]

EXTRA_SHARES = {"spikes": 1 / 3}
"""Families that do not compete for the shortlist: their candidates for each node to be added."""

_FLOAT32 = Backend(dtype="float32")


def default_families(x: Matrix) -> tuple[dict[str, Family], QuantileTransform | None]:
    """The families that compete, and the transform that all but direct connections see."""
    low, high = ranges_of(x)
    # A direct connection goes on some way past the training range, but not out to an outlier.
    ends = np.clip([low - MARGIN * (high - low), high + MARGIN * (high - low)], -1000, 1000)
    families: dict[str, Family] = {"hinges": hinges, "bumps": bumps, "direct": DirectFamily(*ends)}
    if is_sparse(x):
        return families, None
    families = {"local": local.FAMILY, **families}
    if len(x) >= 2000:
        families["spikes"] = local.spikes
    return families, learn_quantile_transform(x, low, high)


def hinges(screen: Screen, count: int) -> Group:
    """Rectifiers between near prototypes whose gradients point opposite ways."""
    x, rng, drawn = screen.inputs.transformed, screen.rng, TUNING.draws * count
    found = screen.prototypes
    first, others = (draw_index(found.odds, size, rng) for size in (drawn, 128))
    start, ends = found.points[first], found.points[others]
    distances = squared_distances(start, ends)
    agree = found.gradients[:, first].T @ found.gradients[:, others] >= 0
    distances = np.where(agree | (distances < 1e-6), np.inf, distances)
    steps = ends[(distances * (rng.random(agree.shape) + 0.3)).argmin(axis=1)] - start
    if not is_sparse(x):
        # Most see only the features that have mattered so far.
        odds = screen.feature_odds / screen.feature_odds.max()
        probabilities = odds * screen.log_uniform(1, 100, (drawn, 1))
        steps *= rng.random(steps.shape, np.float32) < probabilities
    spreads = dense(x[:: max(x.shape[0] // 128, 1)] @ steps.T).std(axis=0)
    scales = rng.choice([-0.5, 0.5], drawn) / np.maximum(spreads, 1e-2)
    biases = -scales * ((steps * start).sum(axis=1) + rng.random(drawn) * squared_norms(steps))
    weights = (steps * scales[:, None].astype(np.float32)).T
    weights = sparse.csr_array(weights) if is_sparse(x) else weights
    return screen.best(_FLOAT32.put(Projection("relu", weights, biases, False)), count)[0]


def bumps(screen: Screen, count: int) -> Group:
    """Gaussians centred on prototypes."""
    x, drawn = screen.inputs.transformed, TUNING.draws * count
    centres = screen.prototypes.points[draw_index(screen.prototypes.odds, drawn, screen.rng)]
    spread = np.sqrt(squared_norms(x[screen.rows(64)] - x[screen.rows(64)]).mean()) + 1e-3
    rates = screen.log_uniform(*TUNING.bump_rates, drawn) / spread
    weights = sparse.csr_array(centres.T) if is_sparse(x) else centres.T
    return screen.best(_FLOAT32.put(Radial("gaussian", weights, rates, False)), count)[0]


@dataclass(frozen=True)
class DirectFamily:
    """Direct connections: features as they are, between `low` and `high`."""

    low: Array
    high: Array

    def __call__(self, screen: Screen, count: int) -> Group:
        x = screen.inputs.plain
        spreads = (x * x).T @ screen.curvatures + screen.readout.alpha
        features = np.argsort(-squared_norms(x.T @ screen.gradients.T) / spreads)[:count]
        return direct(features, self.low[features], self.high[features], dtype="float32")


@dataclass(frozen=True)
class NamedFamily:
    """Nodes of the user's type, drawn by the user's method, at several scales."""

    node: Node
    init: str
    scale: float

    def __call__(self, screen: Screen, count: int) -> Group:
        rows = screen.rows(512)
        sample = Block(screen.inputs.plain[rows], screen.targets[:, rows].T)
        source = NodeSampler(sample, screen.rng, self.init, self.scale, 1000)
        factors = (1, 1) if self.init == "uniform" else (0.5, 1, 2, 4)
        first, *rest = (
            replace(source, scale=self.scale * factor).group(self.node, 2 * count)
            for factor in factors
        )
        return screen.best(first.join(rest), count)[0]
