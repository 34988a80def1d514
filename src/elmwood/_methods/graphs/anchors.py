"""The hidden layer of a graph: nodes among its rows, of which each row uses the nearest few."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import CSR, HOST, Array, Backend, namespace, to_host
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.memory import require_memory
from elmwood._basis.centres import FEWEST_ROWS, pooled_means
from elmwood._data.blocks.rows import Block, Rows, sample_index
from elmwood._methods.graphs.graph import NeighbourGraph, sparse_rows
from elmwood._methods.graphs.nearest import smallest
from elmwood._methods.graphs.space import MetricSpace
from elmwood._tracing.traced import as_traced, is_traced

_MOST_USED = 10
_FAR_SHARE = 0.2
# Each node is farther than the last by this share, so that rounding never decides a tie.
_TIE_BREAK = 1e-11
_LEAST_MARGIN = 1e-30
# The ties between all nodes together weigh as much as the edges of this many rows.
_TIES = 0.05
_LEAST_ALPHA = 1e-8


@dataclass(frozen=True, eq=False)
class Anchors:
    """z @ weights + biases is a point's squared distance from each node, less ‖z‖².

    A node's output is the square of how much nearer it is than the first unused node, divided by
    the sum of these. So outputs are continuous, and even a far point has nearest nodes.
    `on_rows` if a node may stand on a training row.
    """

    weights: Array
    biases: Array
    on_rows: bool

    @property
    def size(self) -> int:
        return len(self.biases)

    @property
    def n_used(self) -> int:
        """In few dimensions, more would reach across the gaps between thin groups."""
        return min(max(self.size // 4, 1), 2 * len(self.weights) + 1, _MOST_USED)

    def squares(self, z: Array) -> Array:
        squares = z @ self.weights
        squares += self.biases
        return squares

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The outputs that are not zero, and the numbers of their nodes."""
        xp, count = namespace(z), self.n_used
        squares, nodes = smallest(self.squares(z), min(count + 1, self.size))
        margins = squares[:, -1:] - squares[:, :count] + _LEAST_MARGIN
        shares = (margins / margins.sum(1)[:, None]) ** 2
        return shares / xp.sum(shares, axis=1, keepdims=True), nodes[:, :count]

    def matrix(self, z: Array) -> CSR:
        """H, as a sparse matrix on the host."""
        shares, nodes = self(z)
        return sparse_rows(to_host(shares), to_host(nodes), self.size)


@dataclass(frozen=True, eq=False)
class GraphMachine:
    """Hβ. The outputs of the nodes sum to 1, so it needs no intercept."""

    space: MetricSpace
    anchors: Anchors
    beta: Array

    def __call__(self, x: Array) -> Array:
        shares, nodes = self.anchors(self.space(x))
        beta = as_traced(self.beta, x.dtype) if is_traced(x) else self.beta
        return (shares[:, None, :] @ beta[nodes])[:, 0]


@dataclass(frozen=True)
class QuadraticForms:
    """For outputs f = Hβ on the graph's rows, where H is `hidden`.

    βᵀ roughness β is Σ edge × (fᵢ - fⱼ)², βᵀ spread β is Σ degree × f², and mean β is f's mean.
    """

    hidden: CSR
    roughness: Array
    spread: Array
    mean: Array


def require_graph_room(n_nodes: int) -> None:
    require_memory(48.0 * n_nodes**2, f"A graph's {n_nodes:,} nodes", "Lower n_nodes.")


def draw_anchors(
    graph: NeighbourGraph, n_nodes: int, rng: np.random.Generator, fewest: int = 1
) -> Anchors:
    """Rows, each moved to the mean of those nearest to it, which takes out much of its noise.

    The last few are drawn by their squared distance from the others, so that a small group
    has nodes of its own. A node with under `fewest` rows joins its nearest.
    """
    cells = _cells(graph, n_nodes, rng) if n_nodes < len(graph.x) else np.arange(len(graph.x))
    anchors = _at(pooled_means(graph.x, cells, fewest))
    return replace(anchors, on_rows=min(fewest, len(graph.x)) < FEWEST_ROWS)


def _cells(graph: NeighbourGraph, n_nodes: int, rng: np.random.Generator) -> Array:
    n_far = int(_FAR_SHARE * n_nodes)
    centres = graph.x[sample_index(len(graph.x), n_nodes - n_far, rng)]
    squares, cells = _nearest(graph, centres)
    if n_far:
        distances = np.maximum(squares + squared_norms(graph.x), 0)
        far = graph.x[np.argsort(-distances / rng.exponential(size=len(distances)))[:n_far]]
        new_squares, new_cells = _nearest(graph, far)
        cells = np.where(new_squares < squares, new_cells + len(centres), cells)
    return cells


def _nearest(graph: NeighbourGraph, centres: Array) -> tuple[Array, Array]:
    anchors = _at(centres)

    def on_block(z: Array) -> tuple[Array, Array]:
        squares = anchors.squares(z)
        nodes = squares.argmin(axis=1)
        return squares[np.arange(len(z)), nodes], nodes

    return _in_blocks(graph, anchors, HOST, on_block)


def forms_of(graph: NeighbourGraph, anchors: Anchors, backend: Backend) -> QuadraticForms:
    """The nodes run on the device, and the sparse products on the host."""
    shares, nodes = _in_blocks(graph, anchors, backend, backend.put(anchors))
    hidden = sparse_rows(shares, nodes, anchors.size)
    scaled = sparse_rows(shares * graph.edges.sum(axis=1)[:, None], nodes, anchors.size)
    across = sparse.csr_array(hidden.T)
    spread, roughness = (across @ scaled).toarray(), (across @ (graph.edges @ hidden)).toarray()
    masses = spread.sum(axis=0)
    return QuadraticForms(
        hidden, np.subtract(spread, roughness, out=roughness), spread, masses / masses.sum()
    )


def penalty(forms: QuadraticForms, anchors: Anchors, alpha: float) -> Array:
    """The roughness, a ridge, and faint ties between all nodes.

    Where the graph falls into parts, the ties make a part go with the nearest others.
    """
    centres, n_rows = anchors.weights.T / -2, forms.hidden.shape[0]
    # A node that no row uses still needs a value.
    shares = forms.mean + 1e-6 / anchors.size
    cost = anchors.squares(centres)
    cost += squared_norms(centres)[:, None]
    cost *= -4 / (cost.mean() or 1)
    np.exp(cost, out=cost)
    cost *= -_TIES * shares
    cost *= shares[:, None]
    cost.flat[:: anchors.size + 1] += max(alpha, _LEAST_ALPHA) * n_rows * shares - cost.sum(axis=1)
    cost += forms.roughness
    return cost


def _at(centres: Array) -> Anchors:
    norms = squared_norms(centres)
    steps = _TIE_BREAK * np.median(norms) * np.arange(len(norms))
    return Anchors(np.ascontiguousarray(-2 * centres.T), norms + steps, on_rows=True)


def _in_blocks(
    graph: NeighbourGraph, anchors: Anchors, backend: Backend, function: Callable[[Array], Any]
) -> tuple[Array, Array]:
    """The two arrays that `function` gives for a block of rows, joined on the host."""
    rows, size = Rows.of(Block(graph.x), backend), anchors.size
    work = size * (rows.n_inputs + 30)
    parts = rows.map(lambda block: HOST.put(function(block.x)), work_per_row=work, width=4 * size)
    first, second = map(np.concatenate, zip(*parts, strict=True))
    return first, second
