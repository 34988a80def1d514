"""The ELM autoencoder: random nodes rebuild the inputs, and their readout becomes the encoder."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import HOST, Array, double, is_sparse
from elmwood._basis.base import Group
from elmwood._basis.dense import Projection
from elmwood._basis.draw import NodeSampler
from elmwood._basis.layer import Layer
from elmwood._basis.types import type_of
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._methods.hierarchy.reconstruction import products_of, require_room
from elmwood._methods.hierarchy.subspace import mean_of, principal_subspace

ALIGNING_ROUNDS = 5
SAMPLE_ROWS = 2048
# A value is an outlier if it is this many times the largest in nearly every row.
_OUTLYING = 10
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
    return Layer((Projection(node, weights, biases, on_rows=False),))


def without_outliers(rows: Rows) -> Rows:
    """The rows with outliers clipped, since one would leave all other rows the same code."""
    if is_sparse(rows.sample_inputs()):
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
    sample, kind = rows.sample(SAMPLE_ROWS, rng).x, type_of(coding.node)
    hidden: Group
    if count <= rows.n_inputs and coding.rounds > 1:
        found = principal_subspace(rows, count, coding.rounds - 1, 1e-2, rng)
        # A node for each axis: in a mixture, bending the strong ones would drown the weak.
        spreads = (sample @ found.axes).std(axis=0)
        weights = found.axes * (coding.gain * kind.gain / (spreads + 1e-6 * spreads.max() + 1e-30))
        (hidden,) = centred_nodes(weights, found.mean, coding.node).groups
        mean, n_rounds = double(rows.backend.put(found.mean)), found.n_rounds
    else:
        hidden = NodeSampler(Block(sample), rng, "orthogonal", coding.gain, 1).group(
            coding.node, count
        )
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
