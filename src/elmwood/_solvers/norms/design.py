# mypy: disable-error-code="no-any-return"
"""The hidden outputs as a matrix for many passes, which is held only if it is small enough."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Index, Rows, block_rows_for

_MOST_BYTES = 2**30
# Fewer multiplications than this repay neither blocks nor threads.
_SMALL_WORK = 2**24
# Below this share of the greatest eigenvalue, a weighted Gram matrix would lose a direction.
_WELL_CONDITIONED = 1e-8


@dataclass(frozen=True)
class Design:
    """[(H - centre) basis, 1] on the host, or with a last column of 0 if there is no intercept.

    `read(index)` gives some of its rows. A `basis` of None is the nodes themselves.
    """

    read: Callable[[Index], Array]
    n_rows: int
    width: int
    centre: Array
    basis: Array | None = None
    is_held: bool = False

    def times(self, point: Array) -> Array:
        work = 4 + point.shape[1]
        return np.concatenate(self._each(lambda block: [block.x @ point], work, list.__add__))

    def pulls(self, columns: Array) -> Array:
        """Dᵀ columns."""
        work = 4 + columns.shape[1]
        return self._each(lambda block: [(block.t.T @ block.x).T], work, _added, columns)[0]

    def gram(self, weights: Array) -> Array:
        """Dᵀ diag(weights) D."""
        return self.sums(np.zeros((self.n_rows, 0)), weights)[0]

    def kernel(self, weights: Array) -> Array:
        """D diag(weights) Dᵀ."""
        whole = self.read(slice(0, self.n_rows))
        if np.ptp(weights[:-1]):
            weighted = whole * np.sqrt(weights)
            return weighted @ weighted.T
        return weights[0] * self._even_kernel + weights[-1] * whole[0, -1] ** 2

    @cached_property
    def _even_kernel(self) -> Array:
        nodes = self.read(slice(0, self.n_rows))[:, :-1]
        return nodes @ nodes.T

    @cached_property
    def squares(self) -> float:
        """The sum of all nodes' squared outputs."""
        return float(self._each(lambda b: [squared_norms(b.x[:, :-1]).sum()], 4, _added)[0])

    def sums(self, columns: Array, weights: Array) -> tuple[Array, Array]:
        """Dᵀ diag(weights) D and Dᵀ columns."""

        def on_block(block: Block) -> list[Array]:
            weighted = block.x * np.sqrt(block.w)[:, None]
            return [weighted.T @ weighted, block.x.T @ block.t]

        gram, products = self._each(on_block, self.width // 2, _added, columns, weights)
        return gram, products

    def rotated(self, ridge: float) -> Design:
        """Onto H's own axes if it is nearly singular, where even the faint ones keep their digits.

        Only a `ridge` may use this, since no rotation changes it. A strong one has no need to.
        """
        if ridge > _WELL_CONDITIONED * self.squares:
            return self
        squares, vectors = np.linalg.eigh(self.gram(np.ones(self.n_rows))[:-1, :-1])
        if squares[0] > _WELL_CONDITIONED * squares[-1]:
            return self
        basis = np.eye(self.width)
        basis[:-1, :-1] = vectors
        squares = self._each(lambda b: [np.square(b.x @ basis).sum(axis=0)], self.width, _added)[0]
        # A direction that rounding in H could have made is none.
        floor = 1e-24 * (squares[:-1].max() + self.n_rows * self.centre @ self.centre)
        is_kept = np.append(squares[:-1] >= min(floor, squares[:-1].max()), True)
        basis = basis[:, is_kept]
        turned = Design(
            lambda index: self.read(index) @ basis,
            self.n_rows,
            basis.shape[1],
            self.centre,
            basis[:-1, :-1],
        )
        return turned.held()

    def held(self) -> Design:
        if 8 * self.n_rows * self.width > _MOST_BYTES:
            return self
        whole = np.empty((self.n_rows, self.width))

        def fill(block: Block) -> list[Array]:
            whole[block.t] = block.x
            return []

        self._each(fill, 30, _added, np.arange(self.n_rows))
        return replace(self, read=whole.__getitem__, is_held=True)

    def _each(
        self,
        function: Callable[[Block], list[Array]],
        work_per_cell: int,
        merge: Callable[[list[Array], list[Array]], list[Array]],
        *beside: Array,
    ) -> list[Array]:
        if self.is_held and self.n_rows * self.width * work_per_cell < _SMALL_WORK:
            return function(Block(self.read(slice(None)), *beside))

        def task(blocks: Any) -> list[Array]:
            total = function(next(blocks))
            for block in blocks:
                total = merge(total, function(block))
            return total

        def source(index: Index, _: str) -> Block:
            return Block(self.read(index), *(part[index] for part in beside))

        return Rows(source, self.n_rows, self.width, 0).reduce(
            task,
            merge,
            block_rows=max(block_rows_for(self.width), 2 * self.width),
            work_per_row=self.width * work_per_cell,
        )


def design_of(rows: Rows, layer: Layer, fit_intercept: bool) -> Design:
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

    return Design(read, rows.n_rows, layer.size + 1, centre).held()


def _added(first: list[Array], second: list[Array]) -> list[Array]:
    return [a + b for a, b in zip(first, second, strict=True)]
