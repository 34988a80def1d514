"""A fitted autoencoder: its codes, and the ELM that decodes them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array, is_sparse
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.base import Group
from elmwood._basis.centres import FEWEST_ROWS, distinct, pooled_means
from elmwood._basis.dense import Radial
from elmwood._basis.draw import NodeSampler
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import direct
from elmwood._basis.soundness import check_part
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.hierarchy.codes import SAMPLE_ROWS
from elmwood._methods.hierarchy.nonnegative import NonNegativeCodes
from elmwood._methods.hierarchy.reconstruction import products_of, require_room
from elmwood._methods.hierarchy.restoring import Restorer
from elmwood._methods.hierarchy.subspace import mean_of
from elmwood._methods.k_means import nearest_centres

_MOST_NODES, _MOST_WEIGHTS = 600, 2**22
# With this many rows for each node, a decoder's error is within about 1% of that with all rows.
_ROWS_A_NODE, _LEAST_DECODED = 100, 50_000


@dataclass(frozen=True, eq=False)
class Autoencoder:
    """`codes` is the basis and `decoder` its readout, and `restorer` undoes the encoding."""

    codes: Layer | NonNegativeCodes
    decoder: Machine
    restorer: Restorer

    def __call__(self, x: Array) -> Array:
        return self.codes(x)

    def check_shapes(self, width: int) -> None:
        check_part(self.codes, width)
        check_part(self.decoder, self.codes.size)


def usual_decoder_nodes(rows: Rows) -> int:
    return min(rows.n_rows // 4, _MOST_NODES, _MOST_WEIGHTS // rows.n_inputs)


def linear_decoder(components: Array, mean: Array) -> Machine:
    return Machine(Layer((direct(np.arange(len(components))),)), components, mean)


def learn_decoder(rows: Rows, codes: Layer, n_nodes: int, rng: np.random.Generator) -> Machine:
    """An ELM from the codes back to the inputs, with the codes among its nodes."""
    require_room(codes.size + n_nodes, rows.n_inputs, "Lower decoder_nodes or n_components.")
    groups: list[Group] = [direct(np.arange(codes.size))]
    if n_nodes:
        most = max(_ROWS_A_NODE * (codes.size + n_nodes), _LEAST_DECODED)
        if rows.n_rows > most:
            rows = rows.subset(np.sort(rows.shuffled(most, rng)))
        groups += _radial_nodes(
            codes(rows.sample(max(SAMPLE_ROWS, 8 * n_nodes), rng).x), n_nodes, rng
        )
    products = products_of(rows, Layer(tuple(groups), codes), mean_of(rows))
    return HOST.put(Machine(Layer(tuple(groups)), *products.ridge()))


def _radial_nodes(codes: Array, most: int, rng: np.random.Generator) -> list[Group]:
    """Nodes that fade away from the rows, where projections would swing wildly.

    A row's own code would decode to that row, so each is centred on the mean of several.
    """
    points = codes[rng.permutation(distinct(codes)[0])]
    if len(points) < FEWEST_ROWS:
        return []
    seeds = points[:most]
    centres = pooled_means(points, nearest_centres(points, seeds))
    drawn = NodeSampler(Block(codes), rng, "rows", 1.0, most).group("laplacian", len(centres))
    return [Radial("laplacian", centres.T, drawn.biases, on_rows=False)]


def explained(sample: Block, codes: Callable[[Array], Array], decoder: Machine) -> float:
    """The share of the sample's variance that is rebuilt. All are in float64."""
    x, hidden = sample.x, decoder.layer(codes(sample.x))
    shares = (
        np.full(len(sample), 1 / len(sample)) if sample.w is None else sample.w / sample.w.sum()
    )
    mean = shares @ x
    if is_sparse(x):
        hidden = np.column_stack([hidden, np.ones(len(sample))])
        beta, energy = np.vstack([decoder.beta, decoder.intercept]), shares @ squared_norms(x)
        error = energy + shares @ ((hidden @ (beta @ beta.T) - 2 * (x @ beta.T)) * hidden).sum(1)
        spread = energy - mean @ mean
    else:
        error = shares @ squared_norms(x - hidden @ decoder.beta - decoder.intercept)
        spread = shares @ squared_norms(x - mean)
    return float(1 - error / spread) if spread > 0 else 1.0
