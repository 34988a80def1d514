"""The linear autoencoder, whose rounds converge to the principal subspace.

With orthonormal weights A and covariance C, the readout of a linear autoencoder spans C A.
Making that the next round's weights is subspace iteration. Where its limit is quicker to solve for
than to approach, the rounds start there.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from elmwood._arrays.backend import HOST, Array, dense, double, like, namespace, to_host
from elmwood._arrays.linalg import cholesky, squared_norms
from elmwood._blocks.rows import Block, Rows

# Up to this width, one pass for the covariance costs less than a pass for each round.
_WIDEST_COVARIANCE = 2048
_LEAST_SPARE = 16
# A matrix is solved outright if it is no wider than this for each round after the first.
_WIDTH_A_ROUND = 80
_MOST_PAIRED_ROWS = 512
# Beyond this many rounds the aim is convergence, and not a rough alignment.
_FEW_ROUNDS = 10
_MOST_HELD_CELLS = 2**27


@dataclass(frozen=True)
class Subspace:
    """Orthonormal `axes` as columns, in falling order of their `variances`, which are sums."""

    axes: Array
    variances: Array
    mean: Array
    n_rounds: int
    converged: bool


def weighted(block: Block, values: Array) -> Array:
    return values if block.w is None else values * block.w[:, None]


def glimpse(rows: Rows) -> Array:
    """The inputs of a few rows, the same whatever the model's seed."""
    return rows.sample(64, np.random.default_rng(0)).x


def mean_of(rows: Rows) -> Array:
    def on_block(block: Block) -> list[Array]:
        weights = rows.backend.put(np.ones(len(block))) if block.w is None else block.w
        return [double(weights @ block.x), float(weights.sum())]

    total, weight = rows.sum(on_block, width=4, stage="Centring")
    return total / weight


def centred(x: Array, mean: Array) -> Array:
    """Sparse rows stay as they are, so use this only against columns that sum to zero."""
    return x if sparse.issparse(x) else x - like(mean, x)


def principal_subspace(
    rows: Rows, count: int, most_rounds: int, tol: float, rng: np.random.Generator
) -> Subspace:
    """Spare axes make the rounds converge as fast as the variance falls past all of them."""
    widest, start = _WIDTH_A_ROUND * (most_rounds - 1), None
    spread: Callable[[Array], Array]
    if rows.n_inputs <= min(_WIDEST_COVARIANCE, max(rows.n_rows, 2 * count)):
        scatter, mean = _scatter(rows)
        if rows.n_inputs <= widest:
            variances, axes = (like(part, mean) for part in _leading(to_host(scatter), count))
            return Subspace(_signed(axes), variances, mean, 1, True)
        spread = scatter.__matmul__
    else:
        if rows.parts is None and _cells(rows) <= _MOST_HELD_CELLS:
            block = HOST.put(rows.source(slice(0, rows.n_rows), "float64"))
            rows = Rows.of(block, rows.backend, rows.progress)
            if count < rows.n_rows <= min(widest, _MOST_PAIRED_ROWS):
                start = _by_pairs(block, count)
            elif most_rounds > _FEW_ROUNDS and 4 * count < min(block.x.shape):
                start = _by_lanczos(block, count, tol, rng)
        mean = mean_of(rows)
        spread = functools.partial(_spread, rows, mean)
    if start is None:
        spare = max(_LEAST_SPARE, count * (most_rounds > _FEW_ROUNDS))
        start = rng.standard_normal((rows.n_inputs, min(count + spare, rows.n_inputs)), np.float32)
    start = like(start, mean)
    xp, rounding = namespace(start), float(np.finfo(rows.backend.dtype).eps)
    for n_rounds in range(1, most_rounds + 1):  # noqa: B007
        axes = _orthonormal(start)
        start = spread(axes)
        variances, turn = xp.linalg.eigh(-(axes.T @ start))
        variances, axes, start = -variances[:count], axes @ turn[:, :count], start @ turn
        misfits = squared_norms((start[:, :count] - axes * variances).T) ** 0.5
        allowed = tol * abs(variances) + 100 * rounding * variances[0]
        if converged := bool((misfits <= allowed).all()):
            break
    return Subspace(_signed(axes), variances, mean, n_rounds, converged)


def _cells(rows: Rows) -> float:
    some = glimpse(rows)
    return float(rows.n_rows * some.size / some.shape[0])


def _signed(axes: Array) -> Array:
    xp = namespace(axes)
    each = xp.arange(axes.shape[1], device=axes.device)
    return axes * xp.sign(axes[xp.argmax(abs(axes), axis=0), each])


def _orthonormal(columns: Array) -> Array:
    """Columns that are nearly at right angles need only their products, which is far quicker."""
    xp, gram = namespace(columns), columns.T @ columns
    factor = cholesky(gram)
    if factor is None or not (factor.diagonal() ** 2 > 1e-3 * gram.diagonal()).all():
        return xp.linalg.qr(columns)[0]
    return columns @ xp.linalg.inv(factor).T


def _leading(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues, falling, and their vectors."""
    size = len(matrix)
    if 6 * count > size:
        values, vectors = np.linalg.eigh(matrix)
    else:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - count, size - 1))
    return values[::-1][:count].copy(), vectors[:, ::-1][:, :count].copy()


def _scatter(rows: Rows) -> tuple[Array, Array]:
    """The sum of the rows' outer products about their mean, and that mean."""
    shift = rows.backend.put(dense(glimpse(rows)).mean(axis=0))

    def on_block(block: Block) -> list[Array]:
        x = dense(block.x) - shift
        scaled, ones = weighted(block, x), namespace(x).ones_like(x[:, 0])
        weight = len(block) if block.w is None else float(block.w.sum())
        return [double(scaled.T @ x), double(ones @ scaled), weight]

    scatter, total, weight = rows.sum(on_block, width=rows.n_inputs, stage="Summing rows")
    scatter -= total[:, None] * (total / weight)
    return scatter, double(shift) + total / weight


def _spread(rows: Rows, mean: Array, axes: Array) -> Array:
    """The rows' scatter matrix times `axes`."""
    axes, middle = rows.backend.put((axes, mean @ axes))
    if rows.parts is None and rows.backend.is_numpy and sparse.issparse(rows.read(slice(0, 1)).x):
        # A block's product is as large as the axes, so sparse rows go in few blocks.
        size = 2**24 // axes.shape[1]
    else:
        size = rows.block_rows(rows.n_inputs)

    def task(blocks: Iterator[Block]) -> Array:
        return functools.reduce(
            operator.add,
            (double(centred(b.x, mean).T @ weighted(b, b.x @ axes - middle)) for b in blocks),
        )

    work = 2 * axes.shape[1] * rows.n_inputs
    return rows.reduce(task, operator.add, block_rows=size, work_per_row=work, stage="Aligning")


def _centring(block: Block) -> tuple[Array, Array, Callable[[Array], Array]]:
    """The rows, near their mean if dense; the roots of their weights; and C, which centres.

    The scatter matrix is xᵀ Cᵀ C x, for columns that C is given.
    """
    weights = np.ones(len(block)) if block.w is None else block.w
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    return centred(block.x, shares @ block.x), roots, lambda z: roots * (z - shares @ z)


def _by_pairs(block: Block, count: int) -> Array:
    """With few rows, the axes are sums of them, found from the products of their pairs."""
    x, roots, centre = _centring(block)
    return x.T @ (roots * _leading(centre(centre(dense(x @ x.T)).T), count)[1])


def _by_lanczos(block: Block, count: int, tol: float, rng: np.random.Generator) -> Array | None:
    """Where variances are close, rounds on single vectors that recall the others take far fewer."""
    x, roots, centre = _centring(block)
    across, width = x.T, x.shape[1]
    scatter = LinearOperator(
        (width, width), lambda v: across @ (roots * centre(x @ v.reshape(-1, 1))), dtype=float
    )
    try:
        return eigsh(scatter, count, v0=rng.standard_normal(width), tol=tol / 10)[1]
    except ArpackError:
        return None
