# mypy: disable-error-code="attr-defined, no-any-return"
"""A sample of the rows and what the model still gets wrong on them, for judging candidates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.threads import Team
from elmwood._basis.dense import Group
from elmwood._basis.narrow import Link, Local
from elmwood._solvers.growth.prototypes import Prototypes, prototypes

type Shape = int | tuple[int, ...]

_CACHED_CELLS = 2**17


def draw_index(odds: Array, shape: Shape, rng: np.random.Generator) -> Array:
    totals = odds.cumsum(dtype=float)
    return np.minimum(totals.searchsorted(rng.random(shape) * totals[-1], "right"), len(odds) - 1)


def focus(needs: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """About `most` row numbers, drawn by need, and the weights that undo that bias."""
    chances = needs * (most / needs.sum())
    for _ in range(2):
        is_sure = chances >= 1
        chances *= min(4, (most - is_sure.sum()) / (chances[~is_sure].sum() + 1e-9))
    rows = np.flatnonzero(rng.random(len(needs), np.float32) < chances)
    return rows, np.maximum(1 / chances[rows], 1).astype(np.float32)


def part_of(group: Group, share: slice) -> Group:
    is_whole = share.stop - share.start == group.size
    return group if is_whole else group.take(np.arange(share.start, share.stop))


def cost_of(group: Group, x: Array) -> float:
    """Multiplications, or their like, for the group's outputs on all of `x`."""
    per_row = x.nnz / x.shape[0] * 10 if sparse.issparse(x) else x.shape[1]
    return float(group.size * x.shape[0] * (50 + per_row * (not isinstance(group, Link | Local))))


@dataclass(frozen=True)
class Inputs:
    """Encoded rows, `plain` and `warped`. The second is the first where there is no warp."""

    plain: Array
    warped: Array

    def __getitem__(self, rows: Array) -> Inputs:
        plain = self.plain[rows]
        return Inputs(plain, plain if self.warped is self.plain else self.warped.T.take(rows, 1).T)

    def of(self, group: Group) -> Array:
        return self.plain if isinstance(group, Link) else self.warped


@dataclass(frozen=True)
class Guide:
    """Weighted `residuals` (outputs, rows) and `curvatures`, and `odds` of drawing each feature."""

    inputs: Inputs
    targets: Array
    residuals: Array
    curvatures: Array
    errors: Array
    odds: Array
    alpha: float
    team: Team
    rng: np.random.Generator

    def rows(self, shape: Shape) -> Array:
        """Drawn where the error is large."""
        return draw_index(self.errors, shape, self.rng)

    @cached_property
    def prototypes(self) -> Prototypes:
        return prototypes(self.inputs.warped, self.residuals, self.errors, self.rng)

    def log_uniform(self, low: float, high: float, shape: Shape) -> Array:
        return np.exp(self.rng.uniform(np.log(low), np.log(high), shape))

    def best[Nodes: Group](self, group: Nodes, count: int) -> tuple[Nodes, Array]:
        promises = self.promises(group)
        order = np.argsort(-promises)[:count]
        return group.take(order), promises[order]

    def promises(self, group: Group) -> Array:
        """What each candidate would gain on these rows if it were the only node."""
        x, n_rows, total = self.inputs.of(group), len(self.errors), self.curvatures.sum()
        step = max(_CACHED_CELLS // n_rows, 16 if isinstance(group, Local) else 128)

        def judge(share: slice) -> Array:
            buffer = np.empty((min(step, share.stop - share.start), n_rows), np.float32)
            found = []
            for start in range(share.start, share.stop, step):
                part = part_of(group, slice(start, min(start + step, share.stop)))
                out = buffer[: part.size]
                part.write(x, out.T)
                sums = out @ self._against
                spreads = np.square(out, out=out) @ self.curvatures - sums[:, 0] ** 2 / total
                found.append(squared_norms(sums[:, 1:]) / (np.maximum(spreads, 0) + self.alpha))
            return np.concatenate(found)

        return np.concatenate(self.team.map(judge, group.size, cost_of(group, x)))

    @cached_property
    def _against(self) -> Array:
        return np.vstack([self.curvatures, self.residuals]).T
