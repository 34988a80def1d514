"""The families of candidate nodes. Each gives a shortlist of about the length asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, Backend, dense
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.dense import Group, Projection, Radial
from elmwood._basis.draw import Source
from elmwood._basis.narrow import Link, Local
from elmwood._basis.types import Node
from elmwood._data.blocks.rows import Block
from elmwood._solvers.growth import local
from elmwood._solvers.growth.guide import Guide, draw_index
from elmwood._solvers.growth.prototypes import squared_distances

type Family = Callable[[Guide, int], Group]

_DRAWN_PER_PLACE = 4
_VARIED, _MOVED = 2, 6
_PARTNERS = 128
_BUMP_RATES = (0.7, 4.0)
_MASK = 100
_SINGLE = Backend(dtype="float32")


def fresh_local(guide: Guide, count: int) -> Group:
    return local.evolved(guide, *guide.best(local.fresh(guide, _DRAWN_PER_PLACE * count), count))


@dataclass
class Offspring:
    """Variations on the local nodes that were kept, favouring those that gained most."""

    parents: Local
    odds: Array

    def adopt(self, nodes: Local, gains: Array) -> None:
        self.parents = self.parents.join([nodes])
        self.odds = np.concatenate([0.95 * self.odds, np.sqrt(gains)])

    def __call__(self, guide: Guide, count: int) -> Group:
        first, second = (
            self.parents.take(draw_index(self.odds, max(1, int(share * count)), guide.rng))
            for share in (_VARIED, _MOVED)
        )
        children = local.varied(guide, first).join([local.moved(guide, second)])
        return local.evolved(guide, *guide.best(children, count))


def hinges(guide: Guide, count: int) -> Group:
    """Rectifiers between near prototypes whose residuals point opposite ways."""
    x, rng, drawn = guide.inputs.warped, guide.rng, _DRAWN_PER_PLACE * count
    found = guide.prototypes
    first, others = (draw_index(found.odds, size, rng) for size in (drawn, _PARTNERS))
    start, ends = found.points[first], found.points[others]
    distances = squared_distances(start, ends)
    agree = found.residuals[:, first].T @ found.residuals[:, others] >= 0
    distances = np.where(agree | (distances < 1e-6), np.inf, distances)
    steps = ends[(distances * (rng.random(agree.shape) + 0.3)).argmin(axis=1)] - start
    if not sparse.issparse(x):
        # Most see only the features that have mattered so far.
        chances = guide.odds / guide.odds.max() * guide.log_uniform(1, _MASK, (drawn, 1))
        steps *= rng.random(steps.shape, np.float32) < chances
    spreads = dense(x[:: max(x.shape[0] // 128, 1)] @ steps.T).std(axis=0)
    scales = rng.choice([-0.5, 0.5], drawn) / np.maximum(spreads, 1e-2)
    biases = -scales * ((steps * start).sum(axis=1) + rng.random(drawn) * squared_norms(steps))
    weights = (steps * scales[:, None].astype(np.float32)).T
    weights = sparse.csr_array(weights) if sparse.issparse(x) else weights
    return guide.best(_SINGLE.put(Projection("relu", weights, biases, False)), count)[0]


def bumps(guide: Guide, count: int) -> Group:
    """Gaussians centred on prototypes."""
    x, drawn = guide.inputs.warped, _DRAWN_PER_PLACE * count
    centres = guide.prototypes.points[draw_index(guide.prototypes.odds, drawn, guide.rng)]
    spread = np.sqrt(squared_norms(x[guide.rows(64)] - x[guide.rows(64)]).mean()) + 1e-3
    rates = guide.log_uniform(*_BUMP_RATES, drawn) / spread
    weights = sparse.csr_array(centres.T) if sparse.issparse(x) else centres.T
    return guide.best(_SINGLE.put(Radial("gaussian", weights, rates, False)), count)[0]


@dataclass(frozen=True)
class Links:
    """Features as they are, between `low` and `high`."""

    low: Array
    high: Array

    def __call__(self, guide: Guide, count: int) -> Group:
        x = guide.inputs.plain
        spreads = (x * x).T @ guide.curvatures + guide.alpha
        features = np.argsort(-squared_norms(x.T @ guide.residuals.T) / spreads)[:count]
        ones = np.ones(len(features), np.float32)
        low, high = self.low[features], self.high[features]
        return Link("linear", ones, 0 * ones, False, features, low, high)


@dataclass(frozen=True)
class Requested:
    """Nodes of the user's type, drawn by the user's method, at several scales."""

    node: Node
    init: str
    scale: float

    def __call__(self, guide: Guide, count: int) -> Group:
        rows = guide.rows(512)
        sample = Block(guide.inputs.plain[rows], guide.targets[:, rows].T)
        source = Source(sample, guide.rng, self.init, self.scale, 1000)
        factors = (1, 1) if self.init == "uniform" else (0.5, 1, 2, 4)
        first, *rest = (
            replace(source, scale=self.scale * factor).group(self.node, 2 * count)
            for factor in factors
        )
        return guide.best(first.join(rest), count)[0]
