"""A sample of the rows, with the model's gradients there, on which candidates are screened."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from elmwood._arrays.backend import Array, Matrix, is_sparse
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.base import Group
from elmwood._basis.narrow import Direct
from elmwood._solvers.growth.factor import AllowedSigns
from elmwood._solvers.growth.prototypes import Prototypes, prototypes
from elmwood._solvers.growth.readout import GrowingReadout
from elmwood._solvers.growth.tuning import TUNING

type Shape = int | tuple[int, ...]

_CACHED_CELLS = 2**17


class SignConstraints(Protocol):
    """Constraints on one output that hold if each node's weight has the right sign.

    Some also limit sums of the weights. `violation` is how far the last solve missed those.
    """

    violation: float

    def lagrangian(self, nodes: Group, gradients: Array) -> tuple[Array, AllowedSigns]:
        """The loss's `gradients` by new nodes' weights with the constraints' added, and signs."""

    def solve(self, nodes: list[Group], signs: Array, gram: Array, right: Array) -> Array | None:
        """The intercept and weights that minimise βᵀ gram β / 2 - rightᵀ β, if any are found."""


def draw_index(odds: Array, shape: Shape, rng: np.random.Generator) -> Array:
    """Indices with probabilities in proportion to `odds`, faster than `rng.choice` gives them."""
    totals = odds.cumsum(dtype=float)
    drawn: Array = totals.searchsorted(rng.random(shape) * totals[-1], "right")
    return np.minimum(drawn, len(odds) - 1)


def part_of(group: Group, share: slice) -> Group:
    is_whole = share.stop - share.start == group.size
    return group if is_whole else group.take(np.arange(share.start, share.stop))


def cost_of(group: Group, x: Matrix) -> float:
    """Multiplications, or their like, for the group's outputs on all of `x`."""
    per_row = x.nnz / x.shape[0] * 10 if is_sparse(x) else x.shape[1]
    return float(group.size * x.shape[0] * (50 + per_row * (not group.is_narrow)))


@dataclass(frozen=True)
class NodeInputs:
    """Encoded rows, `plain` and after any quantile transform."""

    plain: Matrix
    transformed: Matrix

    def __getitem__(self, rows: Array) -> NodeInputs:
        if is_sparse(self.plain):
            return NodeInputs(taken := self.plain[rows], taken)
        return NodeInputs(_rows_of(self.plain, rows), _rows_of(self.transformed, rows))

    def of(self, group: Group) -> Matrix:
        return self.plain if isinstance(group, Direct) else self.transformed


class Screen:
    """Rows drawn by how much they matter to a readout. Arrays are (outputs, rows).

    `gradients` and `curvatures` are weighted so that their sums stand for those of all the rows.
    `feature_odds` say how often candidates should see each feature.
    """

    def __init__(
        self,
        inputs: NodeInputs,
        readout: GrowingReadout,
        credit: Array,
        constraints: SignConstraints | None,
        rng: np.random.Generator,
    ) -> None:
        self.all_inputs, self.readout = inputs, readout
        self.constraints, self.rng = constraints, rng
        rows, weights, self.curvatures = readout.importance_sample(TUNING.screening_rows, rng)
        self.inputs, self.targets = inputs[rows], readout.targets[:, rows]
        gradients = readout.row_gradients[:, rows] * weights
        self.errors = squared_norms(gradients.T) / weights + 1e-30
        # The intercept takes up their sum, unless constraints hold it back.
        level = gradients.sum(axis=1, keepdims=True)
        if constraints is not None:
            level -= readout.row_gradients.sum()
        self.gradients = gradients - level * (self.curvatures / self.curvatures.sum())
        self.credit = credit if credit.any() else self._parabola_gains()
        shares = self.credit / (self.credit.sum() + 1e-300)
        self.feature_odds = shares + TUNING.feature_exploration / len(credit)

    def rows(self, shape: Shape) -> Array:
        """Drawn where the error is large."""
        return draw_index(self.errors, shape, self.rng)

    def features(self, shape: Shape) -> Array:
        return draw_index(self.feature_odds, shape, self.rng)

    def log_uniform(self, low: float, high: float, shape: Shape) -> Array:
        return np.exp(self.rng.uniform(np.log(low), np.log(high), shape))

    @cached_property
    def prototypes(self) -> Prototypes:
        return prototypes(self.inputs.transformed, self.gradients, self.errors, self.rng)

    def best[Nodes: Group](self, group: Nodes, count: int) -> tuple[Nodes, Array]:
        gains = self.gains(group)
        order = np.argsort(-gains)[:count]
        return group.take(order), gains[order]

    def gains(self, group: Group) -> Array:
        """What each candidate would gain on these rows if it were the only node."""
        x, n_rows, total = self.inputs.of(group), len(self.errors), self.curvatures.sum()
        step = max(_CACHED_CELLS // n_rows, 16 if group.is_narrow else 128)
        # For each node: its weighted sum of squares, its weighted sum, and its gradients.
        sums = np.empty((group.size, 2 + len(self.gradients)), np.float32)

        def measure(share: slice) -> None:
            buffer = np.empty((min(step, share.stop - share.start), n_rows), np.float32)
            for start in range(share.start, share.stop, step):
                nodes = slice(start, min(start + step, share.stop))
                hidden = buffer[: nodes.stop - start]
                part_of(group, nodes).write(x, hidden.T)
                sums[nodes, 1:] = hidden @ self._multipliers
                sums[nodes, 0] = np.square(hidden, out=hidden) @ self.curvatures

        self.readout.team.map(measure, group.size, cost_of(group, x))
        spreads, gradients = np.maximum(sums[:, 0] - sums[:, 1] ** 2 / total, 0), sums[:, 2:]
        if self.constraints is not None:
            gradients, signs = self.constraints.lagrangian(group, gradients)
            gradients *= signs.permit(gradients)[:, None]
        return np.asarray(squared_norms(gradients) / (spreads + self.readout.alpha))

    @cached_property
    def _multipliers(self) -> Array:
        return np.vstack([self.curvatures, self.gradients]).T

    def _parabola_gains(self) -> Array:
        """What a parabola in each feature explains, which stands in for credit at first."""
        if is_sparse(x := self.inputs.transformed):
            return np.zeros(x.shape[1])
        # Inputs with no quantile transform may have outliers that would overflow.
        lines = x.clip(-1e3, 1e3)
        lines -= lines.mean(axis=0)
        squares = np.square(lines)
        squares -= squares.mean(axis=0)
        gains = np.zeros(x.shape[1])
        for terms in (lines.T, squares.T):
            gains += squared_norms(terms @ self.gradients.T) / (squared_norms(terms) + 1e-6)
        return gains


def _rows_of(x: Array, rows: Array) -> Array:
    """In the layout of `x`."""
    return x.T.take(rows, 1).T if x.flags.f_contiguous else x[rows]
