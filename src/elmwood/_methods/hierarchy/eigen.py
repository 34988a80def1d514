"""The leading axes of rows in memory, solved for outright: the axes, variances and mean."""

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from elmwood._arrays.backend import Array, dense, is_sparse
from elmwood._data.blocks.rows import Block


def leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, falling, and their vectors."""
    size = len(matrix)
    if 6 * count > size:
        values, vectors = np.linalg.eigh(matrix)
    else:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - count, size - 1))
    return values[::-1][:count].copy(), vectors[:, ::-1][:, :count].copy()


class _Centred:
    """`x` is the rows, centred unless sparse, and `centre(x @ v)` is √w (rows - mean) @ v."""

    def __init__(self, block: Block) -> None:
        weights = np.ones(len(block)) if block.w is None else block.w
        self.shares, self.roots = weights / weights.sum(), np.sqrt(weights)[:, None]
        self.mean = self.shares @ block.x
        self.x = block.x if is_sparse(block.x) else block.x - self.mean
        self._across = self.x.T

    def centre(self, columns: Array) -> Array:
        centred: Array = self.roots * (columns - self.shares @ columns)
        return centred

    def back(self, columns: Array) -> Array:
        """(rows - mean)ᵀ √w columns."""
        scaled = self.roots * columns
        product: Array = self._across @ (scaled - self.shares[:, None] * scaled.sum(axis=0))
        return product


def by_pairs(block: Block, count: int) -> tuple[Array, Array, Array]:
    """With few rows, the axes are sums of them. They are not brought to length 1."""
    rows = _Centred(block)
    variances, mixes = leading(rows.centre(rows.centre(dense(rows.x @ rows.x.T)).T), count)
    return rows.back(mixes), variances, rows.mean


def by_lanczos(
    block: Block, count: int, tol: float, rng: np.random.Generator
) -> tuple[Array, Array, Array] | None:
    """On the shorter side of the table. None if that does not converge."""
    rows, size = _Centred(block), min(block.x.shape)
    is_wide = size < block.x.shape[1]

    def times(vector: Array) -> Array:
        column = vector.reshape(-1, 1)
        if is_wide:
            return rows.centre(rows.x @ rows.back(column))
        return rows.back(rows.centre(rows.x @ column))

    operator, start = LinearOperator((size, size), times, dtype=float), rng.standard_normal(size)
    try:
        variances, vectors = eigsh(operator, count, v0=start, tol=tol)
    except ArpackError:
        return None
    order = np.argsort(-variances)
    axes = rows.back(vectors[:, order]) if is_wide else vectors[:, order]
    return axes, variances[order], rows.mean
