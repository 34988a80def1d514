"""The linear autoencoder, whose rounds converge to the principal subspace.

With orthonormal weights A and covariance C, the readout of a linear autoencoder spans C A.
Making that the next round's weights is subspace iteration. Where its limit is quicker to solve for
than to approach, it is solved for.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array, dense, double, is_sparse, like, namespace, to_host
from elmwood._arrays.linalg import cholesky, squared_norms
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.hierarchy.eigen import by_lanczos, by_pairs, leading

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
    """Orthonormal `axes` as columns, in falling order of their `variances` (sums), on the host."""

    axes: Array
    variances: Array
    mean: Array
    n_rounds: int
    converged: bool


def weighted(block: Block, values: Array) -> Array:
    return values if block.w is None else values * block.w[:, None]


def mean_of(rows: Rows) -> Array:
    def on_block(block: Block) -> list[Array | float]:
        weights = rows.backend.put(np.ones(len(block))) if block.w is None else block.w
        return [double(weights @ block.x), float(weights.sum())]

    total, weight = rows.sum(on_block, width=4, stage="Centring")
    mean: Array = total / weight
    return mean


def centred(x: Array, mean: Array) -> Array:
    """Sparse rows stay as they are, so use this only against columns that sum to zero."""
    return x if is_sparse(x) else x - like(mean, x)


def has_small_scatter(n_rows: int, n_inputs: int, count: int) -> bool:
    return n_inputs <= min(_WIDEST_COVARIANCE, max(n_rows, 2 * count))


def principal_subspace(
    rows: Rows,
    count: int,
    most_rounds: int,
    tol: float,
    rng: np.random.Generator,
    known: tuple[Array, Array] | None = None,
) -> Subspace:
    """Spare axes make the rounds converge as fast as the variance falls past all of them.

    The result of `scatter_of` may be `known` already.
    """
    widest, is_strict = _WIDTH_A_ROUND * (most_rounds - 1), most_rounds > _FEW_ROUNDS
    spread: Callable[[Array], Array]
    if known or has_small_scatter(rows.n_rows, rows.n_inputs, count):
        scatter, mean = known or scatter_of(rows)
        if rows.n_inputs <= widest:
            variances, axes = leading(to_host(scatter), count)
            return Subspace(_signed(axes), variances, to_host(mean), n_rounds=1, converged=True)
        spread = scatter.__matmul__
    else:
        if rows.parts is None and _cells(rows) <= _MOST_HELD_CELLS:
            block, found = HOST.put(rows.source(slice(0, rows.n_rows), "float64")), None
            if count < rows.n_rows <= min(widest, _MOST_PAIRED_ROWS):
                found = by_pairs(block, count)
            elif is_strict and 4 * count < min(block.x.shape):
                found = by_lanczos(block, count, tol, rng)
            if found:
                axes, variances, mean = found
                return Subspace(
                    _signed(_orthonormal(axes)), variances, mean, n_rounds=1, converged=True
                )
            rows = Rows.of(block, rows.backend, rows.progress)
        mean = mean_of(rows)
        spread = functools.partial(_spread, rows, mean)
    size = min(count + max(_LEAST_SPARE, count * is_strict), rows.n_inputs)
    start = like(rng.standard_normal((rows.n_inputs, size), np.float32), mean)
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
    return Subspace(*HOST.put((_signed(axes), variances, mean)), n_rounds, converged)


def _cells(rows: Rows) -> float:
    some = rows.sample_inputs()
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
        return xp.asarray(xp.linalg.qr(columns)[0])
    return xp.matmul(columns, xp.linalg.inv(factor).T)


def scatter_of(rows: Rows) -> tuple[Array, Array]:
    """The sum of the rows' outer products about their mean, and that mean. NaN carries through."""
    with np.errstate(all="ignore"):
        some = dense(rows.sample_inputs())
        middle = some.mean(axis=0)
        # A shift keeps the digits that centring raw sums would cancel, but costs a copy.
        is_far = (middle**2 > 16 * (some**2).mean(axis=0) / 17).any()
    shift = rows.backend.put(middle if is_far else np.zeros(len(middle)))

    @np.errstate(all="ignore")
    def on_block(block: Block) -> list[Array | float]:
        x = dense(block.x) - shift if is_far else dense(block.x)
        scaled, ones = weighted(block, x), namespace(x).ones_like(x[:, 0])
        weight = len(block) if block.w is None else float(block.w.sum())
        products, totals = double(scaled.T @ x), double(ones @ scaled)
        # Unlike infinity, NaN passes through later sums in silence.
        poison = 0 * products.diagonal().sum()
        return [products + poison, totals + poison, weight]

    scatter, total, weight = rows.sum(on_block, width=rows.n_inputs, stage="Summing rows")
    scatter -= total[:, None] * (total / weight)
    return scatter, double(shift) + total / weight


def _spread(rows: Rows, mean: Array, axes: Array) -> Array:
    """The rows' scatter matrix times `axes`."""
    axes, middle = rows.backend.put((axes, mean @ axes))
    if rows.parts is None and rows.backend.is_numpy and is_sparse(rows.read(slice(0, 1)).x):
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
