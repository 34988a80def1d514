"""Patches of the rows, and how well a kernel and a ridge suit them.

A local patch holds all the rows of one region, so it is as crowded as the whole table. A sample
of the same size would be sparser, and would ask for too wide a kernel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import get_lapack_funcs

from elmwood._arrays.backend import HOST, Array, Backend, dense
from elmwood._arrays.elementwise import DECAY_FLOOR
from elmwood._arrays.linalg import squared_norms
from elmwood._data.blocks.rows import Block
from elmwood._methods.kernel.exact import least_alpha
from elmwood._methods.kernel.kernel import RADIAL, Kernel

_SLOPES = np.float32(2) ** np.arange(0, 6, 0.5, dtype=np.float32)
_CACHED_CELLS = 2**16
# So wide a kernel is far from its floor, and its logarithm gives the distances.
_WIDE = 1e-4


@dataclass(frozen=True)
class PatchFactor:
    """L Lᵀ = K + alpha / w. `ones` is L⁻¹ 1, or zero without an intercept, at unit length.

    `whitened` is L⁻¹ (T - intercept), and `log_size` the log determinant of their covariance.
    """

    rows: Block
    factor: Array
    ones: Array
    whitened: Array
    log_size: float

    def left_out(self) -> Block:
        inverse = get_lapack_funcs("trtri", (self.factor,))(self.factor, lower=1, overwrite_c=1)[0]
        diagonal = np.einsum("ij,ij->j", inverse, inverse) - (self.ones @ inverse) ** 2
        residuals = inverse.T @ self.whitened / np.where(diagonal > 0, diagonal, np.inf)[:, None]
        return Block(self.rows.t - residuals, self.rows.t, self.rows.w)


class Patch:
    """Rows that are solved at many settings of one kernel, with their distances found once."""

    def __init__(self, rows: Block, kernel: Kernel, fit_intercept: bool) -> None:
        self.rows, self.fit_intercept = rows, fit_intercept
        self.right = np.column_stack([rows.t, np.full(len(rows), float(fit_intercept))])
        self.variances = 1 / rows.weights()
        self.distances: dict[str, Array] = {}
        self.for_rounding = rows
        if kernel.name in RADIAL:
            # Only the rows' lengths bear on the rounding of a distance.
            self.for_rounding = Block(squared_norms(rows.x)[:, None] ** 0.5, w=rows.weights())
            wide = replace(kernel, gamma=kernel.gamma * _WIDE)
            double = np.log(wide.layer(rows.x, HOST)(rows.x)) / -wide.gamma
            self.distances = {"float64": double, "float32": double.astype("float32")}

    def factored(self, kernel: Kernel, alpha: float, dtype: str) -> PatchFactor | None:
        """None unless the matrix is positive definite."""
        if self.distances:
            matrix = self.distances[dtype] * -kernel.gamma
            np.exp(np.maximum(matrix, -DECAY_FLOOR, out=matrix), out=matrix)
        else:
            matrix = kernel.matrix(self.rows.x, Backend(dtype=dtype))
        np.einsum("ii->i", matrix)[:] += alpha * self.variances
        factorise, solve = get_lapack_funcs(("potrf", "trtrs"), (matrix,))
        factor, failed = factorise(matrix, lower=1, overwrite_a=1)
        if failed:
            return None
        solved = solve(factor, self.right, lower=1)[0]
        whitened, ones = solved[:, :-1], solved[:, -1]
        energy = float(ones @ ones) or 1.0
        ones = ones / energy**0.5
        log_size = 2 * float(np.log(factor.diagonal(), dtype=float).sum()) + np.log(energy)
        return PatchFactor(
            self.rows, factor, ones, whitened - ones[:, None] * (ones @ whitened), log_size
        )


def error_on(patches: Sequence[Patch], kernel: Kernel, alpha: float, has_classes: bool) -> float:
    """For classes, the left-out error. For regression, its geometric mean with the likelihood.

    The marginal likelihood, as a variance, is steadier. But it assumes even, normal noise, and
    alone it would excuse huge errors at a few rows.
    """
    first = patches[0].for_rounding
    # Even a ridge fixed at zero needs a gamma.
    alpha = max(alpha, 4 * least_alpha(kernel, first, "float64"))
    is_single = alpha >= least_alpha(kernel, first, "float32")
    found = []
    for patch in patches:
        factored = patch.factored(kernel, alpha, "float32") if is_single else None
        if not (factored := factored or patch.factored(kernel, alpha, "float64")):
            return np.inf
        found.append(factored)
    error = error_of(Block.stack([each.left_out() for each in found]), has_classes)
    if has_classes:
        return error
    freedom = max(sum(len(patch.rows) - patch.fit_intercept for patch in patches), 1)
    energy = sum(float(np.square(each.whitened, dtype=float).sum()) for each in found)
    return math.sqrt(error * energy * np.exp(sum(each.log_size for each in found) / freedom))


def error_of(held_out: Block, has_classes: bool) -> float:
    """Squared error. For classes, that of a softmax at its best slope: size does not count."""
    weights = held_out.weights()
    if not has_classes:
        return float(weights @ np.square(held_out.x - held_out.t).sum(1))
    margins, targets = (part.T.astype("float32", order="C") for part in (held_out.x, held_out.t))
    margins -= margins.max(0)

    def least(slopes: Array) -> float:
        odds = np.exp(np.maximum(slopes[:, None, None] * margins, -20))
        odds /= odds.sum(1, keepdims=True)
        odds -= targets
        return float((np.einsum("skn,skn->sn", odds, odds) @ weights).min())

    step = max(_CACHED_CELLS // margins.size, 1)
    return min(least(_SLOPES[i : i + step]) for i in range(0, len(_SLOPES), step))


def without_copies(rows: Block, rng: np.random.Generator) -> Block:
    """A row that repeats another's inputs and targets would pass for proof of no noise."""
    keys = sum(part @ rng.standard_normal(part.shape[1]) for part in (rows.x, rows.t))
    return rows[np.sort(np.unique(keys, return_index=True)[1])]


def cut(rows: Block, size: int, most: int, is_local: bool, rng: np.random.Generator) -> list[Block]:
    """Up to `most` of the parts left by halving the rows until each has at most `size`."""
    parts = [rng.permutation(len(rows))]
    while len(parts[0]) > size:
        ordered = [part[_along_spread(rows.x[part], rng)] if is_local else part for part in parts]
        parts = [half for part in ordered for half in np.array_split(part, 2)]
    return [
        rows[parts[i]]
        for i in np.linspace(0, len(parts), min(most, len(parts)), endpoint=False, dtype=int)
    ]


def _along_spread(x: Array, rng: np.random.Generator) -> Array:
    """The rows' order along a direction in which they vary much."""
    places = rng.standard_normal((x.shape[0],))
    for _ in range(3):
        places = dense(x @ (x.T @ (places - places.mean())))
        places /= np.abs(places).max() or 1
    return np.argsort(places, kind="stable")
