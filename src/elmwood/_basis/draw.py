"""Drawing nodes, on the host, to suit a sample of the rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, Backend, dense
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import Team
from elmwood._basis.base import Group
from elmwood._basis.dense import Damped, Fuzzy, Projection, Radial
from elmwood._basis.layer import Layer
from elmwood._basis.types import TYPES, Node, NodeType, name_of, type_of
from elmwood._data.blocks.rows import Block, Rows

INITS = ("random", "uniform", "orthogonal", "covariance", "pairs", "rows", "plasticity")
_SAMPLE = 512
_PAIRS_PER_NODE = 8
_MEAN_ACTIVITY = 0.2
# The greatest bias, in deviations of the projection. Small ones leave tanh nodes nearly odd.
_BIAS = 2.1
# With this many features, random directions lose much of what the features share.
_WIDE = 100
_MOST_LEAN = 0.7
_BAND = 512
_SINGLE = Backend(dtype="float32")


def shares_of(node: Any) -> dict[Node, float]:
    """A type, a list of types or a dict from type to share, as the last."""
    if isinstance(node, Mapping):
        return dict(node)
    listed = [node] if isinstance(node, str) or not isinstance(node, Sequence) else list(node)
    return {kind: listed.count(kind) for kind in listed}


def draw_layer(
    rows: Rows, n_nodes: int, node: Any, init: str, scale: float, rng: np.random.Generator
) -> Layer:
    require_memory(
        16.0 * n_nodes * (rows.n_inputs + 4), f"The weights of {n_nodes:,} nodes", "Lower n_nodes."
    )
    shares = shares_of(node)
    needs_few_rows = init not in ("pairs", "rows", "plasticity") and all(
        type_of(kind).form == "projection" for kind in shares
    )
    sample = rows.sample(_SAMPLE if needs_few_rows else max(4 * _SAMPLE, n_nodes), rng)
    source = NodeSampler(sample, rng, init, scale, n_nodes)
    ends = np.rint(np.cumsum([0, *shares.values()]) * n_nodes / sum(shares.values())).astype(int)
    counts = zip(shares, np.diff(ends).tolist(), strict=True)
    return Layer(tuple(source.group(kind, count) for kind, count in counts if count))


@dataclass(frozen=True)
class NodeSampler:
    """Draws groups by the method `init`, for a layer that will have `n_nodes` in all."""

    sample: Block
    rng: np.random.Generator
    init: str
    scale: float
    n_nodes: int

    def group(self, node: Node, count: int) -> Group:
        kind = type_of(node)
        if self.init == "plasticity" and kind.inverse is None:
            able = " and ".join(name for name, other in TYPES.items() if other.inverse)
            raise ValueError(f"init='plasticity' suits {able} nodes, not {name_of(node)}.")
        on_rows = self.init in ("pairs", "rows")
        group: Group
        if kind.form == "projection":
            group = Projection(node, *self._planes(kind, count), on_rows)
        elif kind.form == "damped":
            damping, offsets = self._planes(kind, count)
            group = Damped(node, *self._planes(kind, count), on_rows, damping / 4, offsets / 4)
        else:
            on_rows = on_rows or self.init == "auto"
            centres, rates = self._centres(kind, count)
            if kind.form == "radial":
                group = Radial(node, centres, rates, on_rows)
            else:
                # Rules compete, so one much wider than the others would win nearly everywhere.
                typical = np.exp(np.log(rates).mean()) * self._sharpest**0.5
                each = typical * self.rng.uniform(0.8, 1.25, centres.shape)
                group = Fuzzy(node, dense(centres), each.mean(axis=0), on_rows, each)
        # Values that float32 can hold give the same nodes in either precision.
        return _SINGLE.put(group)

    @cached_property
    def _mean(self) -> Array:
        return self.sample.x.mean(axis=0)

    @cached_property
    def _spread(self) -> float:
        """The root mean square distance of the rows from their mean."""
        x = self.sample.x
        if sparse.issparse(x):
            # Sparse rows share few features, so a lone one's length says how far apart they lie.
            variance = squared_norms(x).mean() - self._mean @ self._mean * (x.shape[0] > 1)
        else:
            variance = squared_norms(x - self._mean).mean()
        return float(variance**0.5) if variance > 0 else 1.0

    @cached_property
    def _sharpest(self) -> float:
        """Many nodes on few features can afford finer detail."""
        return float(self.n_nodes ** (0.5 / max(self.sample.x.shape[1], 1)))

    def _gains(self, kind: NodeType, count: int) -> Array:
        """Spread over a range, so that some nodes suit the data whatever its detail."""
        exponents = self.rng.uniform(np.log(0.5), np.log(1.5 * self._sharpest), count)
        return self.scale * kind.gain * np.exp(exponents)

    def _directions(self, count: int) -> Array:
        """Columns whose entries have a mean square of 1."""
        size = self.sample.x.shape[1]
        normal = self.rng.standard_normal((size, count), np.float32)
        if self.init != "orthogonal" or not size:
            return normal
        tall, triangle = np.linalg.qr((normal if size >= count else normal.T).astype(float))
        tall *= np.sign(triangle.diagonal()) * np.sqrt(len(tall))
        return tall if size >= count else tall.T

    def _leaning(self, directions: Array) -> Array:
        """Turned towards where the rows vary most, with their projections' spread kept.

        "auto" turns them part of the way, the further the more the features are correlated.
        """
        x, (n_rows, size) = _SINGLE.put(self.sample.x), self.sample.x.shape
        turned, total = np.empty_like(directions), n_rows * self._spread**2
        # The bands are the same for any number of threads, and so is the rounding.
        starts = range(0, directions.shape[1], _BAND)

        def turn(share: slice) -> None:
            for start in starts[share]:
                projections = x @ directions[:, start : start + _BAND]
                projections -= projections.mean(axis=0)
                turned[:, start : start + _BAND] = x.T @ (projections / total)

        with Team() as team:
            team.map(turn, len(starts), 2 * n_rows * directions.size)
        if not (spread := float((x @ turned[:, :32]).std(axis=0).mean())) > 0:
            return directions
        correlation = float(squared_norms(turned[:, :32].T).mean()) / (1 / size + 1 / n_rows)
        lean = 1.0 if self.init == "covariance" else _MOST_LEAN * (1 - 1 / max(correlation, 1))
        turned *= lean**0.5 * self._spread / spread
        turned += (1 - lean) ** 0.5 * directions
        return turned

    def _rows(self, count: int) -> Array:
        """Rows as columns, with none repeated until all are used."""
        return self.sample.x[np.resize(self.rng.permutation(len(self.sample)), count)].T

    def _planes(self, kind: NodeType, count: int) -> tuple[Array, Array]:
        if self.init == "uniform":
            drawn = self.rng.uniform(-self.scale, self.scale, (len(self._mean) + 1, count))
            return drawn[:-1], drawn[-1]
        if self.init == "pairs":
            start, step, lengths = self._pairs(count)
            weights = step * (2 * self.scale * kind.gain / lengths**2)
            return _stored(weights), -(weights * (start + step / 2)).sum(axis=0)
        gains = self._gains(kind, count)
        if self.init == "rows":
            weights = self._rows(count)
            weights = weights if sparse.issparse(weights) else weights - self._mean[:, None]
            deviations = dense(self.sample.x[:_SAMPLE] @ weights).std(axis=0)
            weights = weights * (gains / np.where(deviations > 0, deviations, 1))
        else:
            weights = self._directions(count)
            if self.init == "covariance" or (self.init == "auto" and len(weights) >= _WIDE):
                weights = self._leaning(weights)
            # One gain for all keeps orthogonal rows orthogonal.
            weights *= (gains.mean() if self.init == "orthogonal" else gains) / self._spread
        if self.init == "plasticity":
            return self._adapted(kind, weights)
        centring = self._mean.astype(weights.dtype) @ weights
        return _stored(weights), self.rng.uniform(-_BIAS, _BIAS, count) * gains - centring

    def _adapted(self, kind: NodeType, weights: Array) -> tuple[Array, Array]:
        """Batch intrinsic plasticity: the slope and bias that make outputs exponential."""
        assert kind.inverse
        projections = np.sort(self.sample.x[:_SAMPLE] @ weights, axis=0)
        # Draws from an exponential distribution that is cut off at 1.
        uniform = np.sort(self.rng.uniform(1e-3, 1 - 1e-3, projections.shape), axis=0)
        wanted = kind.inverse(-_MEAN_ACTIVITY * np.log1p(uniform * np.expm1(-1 / _MEAN_ACTIVITY)))
        means = projections.mean(axis=0)
        projections -= means
        variances = squared_norms(projections.T)
        slopes = (projections * wanted).sum(axis=0) / np.where(variances > 0, variances, 1)
        slopes *= self.scale
        return weights * slopes, wanted.mean(axis=0) - slopes * means

    def _centres(self, kind: NodeType, count: int) -> tuple[Array, Array]:
        if self.init == "uniform":
            centres = self.rng.uniform(-1, 1, (len(self._mean), count))
            return centres, self.scale * (1 - self.rng.random(count))
        if self.init == "pairs":
            start, _, lengths = self._pairs(count)
            return _stored(start), self.scale * kind.gain / lengths
        if self.init in ("auto", "rows"):
            centres = _stored(self._rows(count))
        else:
            reach = self._spread / np.sqrt(max(len(self._mean), 1))
            centres = self._mean[:, None] + reach * self._directions(count)
        return centres, self._gains(kind, count) / (np.sqrt(2) * self._spread)

    def _pairs(self, count: int) -> tuple[Array, Array, Array]:
        """First rows, steps to second rows and their lengths, favouring steep changes of target."""
        x, targets = self.sample.x, self.sample.t
        first, second = self.rng.integers(len(self.sample), size=(2, _PAIRS_PER_NODE * count))
        lengths = np.sqrt(squared_norms(x[second] - x[first]))
        rise = 1.0 if targets is None else np.abs(targets[second] - targets[first]).max(axis=1)
        odds = rise * (lengths > 0) / (lengths + 0.01 * self._spread) + 1e-12 / self._spread
        chosen = self.rng.choice(len(odds), count, replace=False, p=odds / odds.sum())
        start = x[first[chosen]].T
        return start, x[second[chosen]].T - start, np.maximum(lengths[chosen], 1e-3 * self._spread)


def _stored(matrix: Array) -> Array:
    return sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
