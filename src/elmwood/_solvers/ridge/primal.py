"""Ridge and the pseudoinverse when rows outnumber nodes, from sums over the rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from elmwood._arrays.backend import HOST, Array, double, like, namespace
from elmwood._arrays.linalg import cholesky, solve_cholesky, solve_lower, squared_norms
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Factor, Moments
from elmwood._solvers.ridge.alpha import alpha_from_gram
from elmwood._solvers.ridge.path import RidgePath
from elmwood._solvers.ridge.rounding import is_trustworthy, smallest_shift
from elmwood._solvers.ridge.solution import HeldOut, Ridge, Solution

_SKETCH = 24


def from_moments(moments: Moments, rows: Rows, layer: Layer, ridge: Ridge) -> Solution | None:
    """By Cholesky's method, or None if the moments are too coarse for this problem."""
    size = layer.size
    whole = moments.gram if ridge.fit_intercept else moments.about_origin()
    gram, right, totals = whole[:size, :size], whole[:size, size:], whole.diagonal()[size:].real
    alpha = ridge.alpha
    if alpha is None:
        count, low = ridge.free_rows(moments.count), smallest_shift(gram, moments.rounding)
        alpha, wants_less = alpha_from_gram(gram, right, float(totals.sum()), count, low)
        if wants_less:
            return None
    if (factor := cholesky(gram, alpha)) is None:
        return None
    beta = solve_cholesky(factor, right)
    objective = totals - (beta.conj() * right).real.sum(0)
    if not is_trustworthy(gram, factor, beta, objective, moments.rounding):
        return None

    def whitener(rng: np.random.Generator) -> Array:
        # Leverages are small when rows far outnumber nodes, so a rough estimate serves.
        is_rough = size > _SKETCH and moments.count > 4 * size
        signs = rng.choice([-1, 1], (size, _SKETCH)) / _SKETCH**0.5 if is_rough else np.eye(size)
        return solve_lower(factor, like(signs, factor), transposed=True)

    return _solution(moments, rows, layer, ridge, beta, alpha, "Cholesky", whitener)


def from_factor(factor: Factor, rows: Rows, layer: Layer, ridge: Ridge) -> Solution:
    """By the singular values of the QR factor, which resolve all that the precision holds."""
    path = RidgePath.of_sums(
        factor, layer.size, fit_intercept=ridge.fit_intercept, dtype=rows.backend.dtype
    )
    alpha = path.best_alpha(ridge.free_rows(factor.count)) if ridge.alpha is None else ridge.alpha
    path = path.truncated()
    beta, whitened = path.beta(alpha), path.vectors / (path.squares + alpha) ** 0.5
    return _solution(factor, rows, layer, ridge, beta, alpha, "QR and SVD", lambda _: whitened)


def _solution(
    sums: Moments | Factor,
    rows: Rows,
    layer: Layer,
    ridge: Ridge,
    beta: Array,
    alpha: float,
    method: str,
    whitener: Callable[[np.random.Generator], Array],
) -> Solution:
    mean = sums.mean * ridge.fit_intercept
    intercept = mean[layer.size :] - mean[: layer.size] @ beta
    share = ridge.fit_intercept / sums.weight
    left_out = partial(_left_out, rows, layer, beta, mean, share, whitener)
    return Solution(layer, beta, intercept, alpha, rows.backend.dtype, method, sums, left_out)


def _left_out(
    rows: Rows,
    layer: Layer,
    beta: Array,
    mean: Array,
    intercept_share: float,
    whitener: Callable[[np.random.Generator], Array],
    most: int,
    rng: np.random.Generator,
) -> Block:
    """A row's residual grows by 1 / (1 - leverage) when it is left out."""
    xp, n_outputs = namespace(beta), beta.shape[1]
    both, centre = rows.backend.put((xp.concat([beta, whitener(rng)], axis=1), mean[: layer.size]))
    # A rough leverage near 1 would make a residual huge by chance.
    least_rest = 0.2 if both.shape[1] - n_outputs == _SKETCH else 1e-3

    def on_block(block: Block) -> tuple[Block, Block]:
        hidden = layer(block.x)
        hidden -= centre
        products = double(hidden @ both)
        leverage = block.weights() * (squared_norms(products[:, n_outputs:]) + intercept_share)
        residuals = block.t - products[:, :n_outputs] - mean[layer.size :]
        scores = block.t - residuals / xp.clip(1 - leverage, least_rest, None)[:, None]
        return HOST.put(Block(scores, block.t, block.w)), block

    if rows.n_rows > most:
        rows = rows.subset(rows.sample_index(most, rng))
    work = layer.size * (rows.n_inputs + both.shape[1] + 30)
    scored, read = zip(*rows.map(on_block, work_per_row=work, width=layer.size), strict=True)
    found = Block.stack(scored)
    return HeldOut(found.x, found.t, found.w, lambda: HOST.put(Block.stack(read).x))
