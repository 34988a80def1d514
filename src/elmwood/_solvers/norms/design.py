"""The design matrix of hidden outputs, for many passes. It is held only if it is small enough."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Index, Rows, block_rows_for

_MAX_BYTES = 2**30
# Fewer multiplications than this repay neither blocks nor threads.
_SMALL_WORK = 2**24
# Below this share of the greatest eigenvalue, a weighted Gram matrix would lose a direction.
_WELL_CONDITIONED = 1e-8


@dataclass(frozen=True)
class DesignMatrix:
    """D = [(H - centre) rotation, 1] on the host. Without an intercept, the last column is 0.

    `read(index)` gives some of its rows. A `rotation` of None leaves the nodes as they are.
    """

    read: Callable[[Index], Array]
    n_rows: int
    width: int
    centre: Array
    rotation: Array | None = None
    is_held: bool = False

    @staticmethod
    def of(rows: Rows, layer: Layer, *, fit_intercept: bool) -> DesignMatrix:
        layer = HOST.put(layer)

        def hidden(index: Index) -> Array:
            return layer(HOST.put(rows.source(index, "float64").x))

        centre = hidden(slice(0, min(rows.n_rows, 256))).mean(axis=0) * fit_intercept

        def read(index: Index) -> Array:
            nodes = hidden(index)
            out = np.empty((len(nodes), layer.size + 1), order="F")
            np.subtract(nodes, centre, out=out[:, :-1])
            out[:, -1] = fit_intercept
            return out

        return DesignMatrix(read, rows.n_rows, layer.size + 1, centre).held()

    def times(self, point: Array) -> Array:
        return np.concatenate(self._add_up(lambda block: [block.x @ point], 4 + point.shape[1]))

    def transpose_times(self, columns: Array) -> Array:
        return self._add_up(lambda block: block.t.T @ block.x, 4 + columns.shape[1], columns).T

    def gram(self, weights: Array) -> Array:
        """Dᵀ diag(weights) D."""
        return self.normal_equations(weights, np.zeros((self.n_rows, 0)))[0]

    def normal_equations(self, weights: Array, columns: Array) -> tuple[Array, Array]:
        """Dᵀ diag(weights) D and Dᵀ columns, in one pass."""

        def on_block(block: Block) -> Array:
            weighted = block.x * np.sqrt(block.weights())[:, None]
            return np.vstack([weighted.T @ weighted, block.t.T @ block.x])

        both = self._add_up(on_block, self.width // 2, columns, weights)
        return both[: self.width], both[self.width :].T

    def kernel(self, weights: Array) -> Array:
        """D diag(weights) Dᵀ."""
        whole = self.read(slice(0, self.n_rows))
        if np.ptp(weights[:-1]):
            weighted = whole * np.sqrt(weights)
            return np.asarray(weighted @ weighted.T)
        return np.asarray(weights[0] * self._even_kernel + weights[-1] * whole[0, -1] ** 2)

    @cached_property
    def _even_kernel(self) -> Array:
        nodes = self.read(slice(0, self.n_rows))[:, :-1]
        return np.asarray(nodes @ nodes.T)

    @cached_property
    def sum_of_squares(self) -> float:
        """Of all nodes' outputs."""
        return float(self._add_up(lambda block: squared_norms(block.x[:, :-1]).sum(), 4))

    def rotated(self, ridge: float) -> DesignMatrix:
        """Onto H's own axes if it is nearly singular, where even the faint ones keep their digits.

        Only a `ridge` may use this, since no rotation changes it. A strong one has no need to.
        """
        if ridge > _WELL_CONDITIONED * self.sum_of_squares:
            return self
        squares, vectors = np.linalg.eigh(self.gram(np.ones(self.n_rows))[:-1, :-1])
        if squares[0] > _WELL_CONDITIONED * squares[-1]:
            return self
        axes = np.eye(self.width)
        axes[:-1, :-1] = vectors
        squares = self._add_up(lambda block: squared_norms((block.x @ axes).T), self.width)[:-1]
        # A direction that rounding in H could have made is none.
        floor = 1e-24 * (squares.max() + self.n_rows * self.centre @ self.centre)
        axes = axes[:, np.append(squares >= min(floor, squares.max()), True)]
        shape = self.n_rows, axes.shape[1]
        return DesignMatrix(
            lambda i: self.read(i) @ axes, *shape, self.centre, axes[:-1, :-1]
        ).held()

    def held(self) -> DesignMatrix:
        if 8 * self.n_rows * self.width > _MAX_BYTES:
            return self
        whole = np.empty((self.n_rows, self.width))

        def fill(block: Block) -> list[Array]:
            whole[block.t] = block.x
            return []

        self._add_up(fill, 30, np.arange(self.n_rows))
        return replace(self, read=whole.__getitem__, is_held=True)

    def _add_up[Sum: (Array, list[Array])](
        self, function: Callable[[Block], Sum], work_per_cell: int, *beside: Array
    ) -> Sum:
        """`function` of each block of D and of the arrays `beside` it, joined by +."""
        if self.is_held and self.n_rows * self.width * work_per_cell < _SMALL_WORK:
            return function(Block(self.read(slice(None)), *beside))

        def source(index: Index, _: str) -> Block:
            return Block(self.read(index), *(part[index] for part in beside))

        return Rows(source, self.n_rows, self.width, 0).reduce(
            lambda blocks: reduce(add, map(function, blocks)),
            add,
            block_rows=max(block_rows_for(self.width), 2 * self.width),
            work_per_row=self.width * work_per_cell,
        )
