"""The ELM autoencoder: random nodes rebuild the inputs, and their readout becomes the encoder."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import HOST, Array, double
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.base import Group
from elmwood._basis.centres import FEWEST_ROWS, distinct, pooled_means
from elmwood._basis.dense import Projection, Radial
from elmwood._basis.draw import Source
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import direct
from elmwood._basis.types import type_of
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._methods.hierarchy.reconstruction import products_of, require_room
from elmwood._methods.hierarchy.subspace import mean_of, principal_subspace
from elmwood._methods.k_means import nearest_centres

ALIGNING_ROUNDS = 5
_SAMPLE = 2048
# A value is an outlier if it is this many times the largest in nearly every row.
_OUTLYING = 10
# With this many rows for each node, a decoder's error is within about 1% of that with all rows.
_ROWS_A_NODE, _LEAST_DECODED = 100, 50_000
# Nodes that seldom saturate lose little of their input.
GAIN_TO_COMPRESS = 0.2


@dataclass(frozen=True)
class Coding:
    """A `sparsity` of None asks for the ridge readout with `alpha`, which None chooses."""

    node: str
    sparsity: float | None = None
    alpha: float | None = None
    rounds: int = ALIGNING_ROUNDS
    gain: float = 0.5


def centred_nodes(weights: Array, mean: Array, node: str = "linear") -> Layer:
    # A sine rises through the mean, where a cosine could not tell its two sides apart.
    biases = -mean @ weights - (np.pi / 2 if node == "fourier" else 0)
    return Layer((Projection(node, weights, biases, False),))


def without_outliers(rows: Rows) -> Rows:
    """The rows with outliers clipped, since one would leave all other rows the same code."""
    if sparse.issparse(rows.glimpse()):
        return rows
    sizes = abs(rows.sample(256, np.random.default_rng(0)).x).max(axis=1, initial=0)
    if not sizes.any():
        return rows
    limit, source = (
        _OUTLYING * float(np.quantile(sizes[sizes > 0], 0.98, method="lower")),
        rows.source,
    )

    def clipped(index: Index, dtype: str) -> Block:
        block = source(index, dtype)
        return replace(block, x=block.x.clip(-limit, limit))

    return replace(rows, source=clipped)


def learn_codes(
    rows: Rows, count: int, coding: Coding, rng: np.random.Generator
) -> tuple[Layer, int]:
    """g((x - mean) βᵀ) on the host, and the rounds that it took."""
    require_room(count, rows.n_inputs, "Use fewer components.")
    sample, kind = rows.sample(_SAMPLE, rng).x, type_of(coding.node)
    hidden: Group
    if count <= rows.n_inputs and coding.rounds > 1:
        found = principal_subspace(rows, count, coding.rounds - 1, 1e-2, rng)
        # A node for each axis: in a mixture, bending the strong ones would drown the weak.
        spreads = (sample @ found.axes).std(axis=0)
        weights = found.axes * (coding.gain * kind.gain / (spreads + 1e-6 * spreads.max() + 1e-30))
        (hidden,) = centred_nodes(weights, found.mean, coding.node).groups
        mean, n_rounds = double(rows.backend.put(found.mean)), found.n_rounds
    else:
        hidden = Source(Block(sample), rng, "orthogonal", coding.gain, 1).group(coding.node, count)
        mean, n_rounds = mean_of(rows), 0
    products = products_of(rows, Layer((hidden,)), mean)
    if coding.sparsity is None:
        beta = products.ridge(coding.alpha)[0]
    else:
        beta = products.lasso(coding.sparsity)
    weights, mean = HOST.put((beta.T, products.mean))
    lengths = np.linalg.norm(weights, axis=0)
    weights = weights / np.where(lengths > 0, lengths, 1)
    if coding.node != "linear":
        variances = (sample @ weights).var(axis=0)
        spread = np.sqrt(max(variances.mean(), variances.max() / 2))
        weights *= coding.gain * kind.gain / (spread or 1)
    return centred_nodes(weights, mean, coding.node), n_rounds + 1


def explained(sample: Block, codes: Callable[[Array], Array], decoder: Machine) -> float:
    """The share of the sample's variance that is rebuilt. All are in float64."""
    x, hidden = sample.x, decoder.layer(codes(sample.x))
    shares = (
        np.full(len(sample), 1 / len(sample)) if sample.w is None else sample.w / sample.w.sum()
    )
    mean = shares @ x
    if sparse.issparse(x):
        hidden = np.column_stack([hidden, np.ones(len(sample))])
        beta, energy = np.vstack([decoder.beta, decoder.intercept]), shares @ squared_norms(x)
        error = energy + shares @ ((hidden @ (beta @ beta.T) - 2 * (x @ beta.T)) * hidden).sum(1)
        spread = energy - mean @ mean
    else:
        error = shares @ squared_norms(x - hidden @ decoder.beta - decoder.intercept)
        spread = shares @ squared_norms(x - mean)
    return float(1 - error / spread) if spread > 0 else 1.0


def _radial_nodes(codes: Array, most: int, rng: np.random.Generator) -> list[Group]:
    """Nodes that fade away from the rows, where projections would swing wildly.

    A row's own code would decode to that row, so each is centred on the mean of several.
    """
    points = codes[rng.permutation(distinct(codes)[0])]
    if len(points) < FEWEST_ROWS:
        return []
    seeds = points[:most]
    centres = pooled_means(points, nearest_centres(points, seeds))
    drawn = Source(Block(codes), rng, "rows", 1.0, most).group("laplacian", len(centres))
    return [Radial("laplacian", centres.T, drawn.biases, False)]


def learn_decoder(rows: Rows, codes: Layer, n_nodes: int, rng: np.random.Generator) -> Machine:
    """An ELM from the codes back to the inputs, with the codes among its nodes."""
    require_room(codes.size + n_nodes, rows.n_inputs, "Lower decoder_nodes or n_components.")
    groups: list[Group] = [direct(np.arange(codes.size))]
    if n_nodes:
        most = max(_ROWS_A_NODE * (codes.size + n_nodes), _LEAST_DECODED)
        if rows.n_rows > most:
            rows = rows.subset(np.sort(rows.shuffled(most, rng)))
        groups += _radial_nodes(codes(rows.sample(max(_SAMPLE, 8 * n_nodes), rng).x), n_nodes, rng)
    products = products_of(rows, Layer(tuple(groups), codes), mean_of(rows))
    return HOST.put(Machine(Layer(tuple(groups)), *products.ridge()))
