"""The Cholesky factor of the nodes so far, which is extended as nodes are chosen."""

from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky, solve_cholesky, solve_lower, squared_norms
from elmwood._arrays.threads import Team
from elmwood._solvers.growth.tuning import TUNING

# Float32 sums resolve no more than this share of a node's own squared length.
_RESOLUTION = 5e-6


class AllowedSigns(NamedTuple):
    """Whether each node's weight may be positive, and whether it may be negative."""

    positive: Array
    negative: Array

    def permit(self, gradients: Array) -> Array:
        """Whether each weight may leave 0 downhill, given its gradient for the one output."""
        return np.where(gradients[:, 0] < 0, self.positive, self.negative)

    def required(self) -> Array:
        """1 or -1 for each node, or 0 if it may take either."""
        return np.subtract(self.positive, self.negative, dtype=int)


class GramFactor:
    """Of HᵀWH + alpha diag(shares), estimated on the numbered `rows` with the weights `roots`².

    It says what a candidate adds to the present nodes, and preconditions the readout's solve.
    Hidden outputs are (nodes, rows).
    """

    def __init__(
        self, hidden: Array, rows: Array, roots: Array, alpha: float, shares: Array, team: Team
    ) -> None:
        self.rows, self.roots, self.shares, self.team = rows, roots, shares, team
        self.first_size = len(hidden)
        self.parts = [self._weighted(hidden)]
        self.gram = team.gram(self.parts[0]).astype(float)
        self.shift(alpha)

    def shift(self, alpha: float) -> None:
        """Factorise again for another ridge."""
        self.alpha, guard = alpha, _RESOLUTION * self.gram.diagonal() + 1e-12
        while (lower := cholesky(self.gram, alpha * self.shares + guard)) is None:
            guard = 10 * guard
        self.lower, self.ridges = lower, alpha * self.shares + guard

    def keep(self, nodes: Array, alpha: float) -> None:
        """Serve only these nodes."""
        self.gram, self.shares = self.gram[nodes][:, nodes], self.shares[nodes]
        self.parts = [np.vstack(self.parts)[nodes]]
        self.shift(alpha)

    def solve(self, right: Array) -> Array:
        return solve_cholesky(self.lower, right)

    def extend(
        self,
        hidden: Array,
        means: Array,
        gradients: Array,
        present_gradients: Array,
        *,
        count: int,
        chance_gain: float,
        min_gain: float = 0.0,
        signs: AllowedSigns | None = None,
    ) -> tuple[Array, Array]:
        """Forward selection of up to `count` of the candidates `hidden - means`.

        Gives their numbers, and twice the fall in loss that each should give.
        `chance_gain` is the gain that the best of many useless candidates would show.
        """
        weighted = self._weighted(hidden, means)
        cross = np.vstack([self.team.product(part, weighted.T) for part in self.parts], dtype=float)
        own = self.team.gram(weighted).astype(float)
        along = solve_lower(self.lower, cross)
        schur = own - self.team.gram(along.T)
        schur[np.diag_indices_from(schur)] += _RESOLUTION * own.diagonal()
        gradients = gradients - along.T @ solve_lower(self.lower, present_gradients)
        pivots = _Pivots(schur, gradients, count)
        gains, ridges = _select(pivots, self.alpha, chance_gain, min_gain, signs)
        chosen = np.array(pivots.chosen, dtype=np.intp)
        self.shares = np.concatenate([self.shares, ridges / self.alpha])
        self.ridges = np.concatenate([self.ridges, ridges + _RESOLUTION * own.diagonal()[chosen]])
        self.parts.append(weighted[chosen])
        cross = cross[:, chosen]
        self.gram = np.block([[self.gram, cross], [cross.T, own[np.ix_(chosen, chosen)]]])
        size, lower = len(self.lower), np.zeros(self.gram.shape, order="F")
        lower[:size, :size], lower[size:, :size] = self.lower, along[:, chosen].T
        lower[size:, size:] = pivots.lower()
        self.lower = lower
        return chosen, gains

    def eliminate(self, beta: Array, min_gain: float) -> tuple[Array, Array]:
        """Nodes that each gain less than `min_gain`, and the β that does best without them."""
        weakest = 1 + np.argsort(squared_norms(beta[1:]) * self.lower.diagonal()[1:] ** 2)
        weakest = weakest[: len(weakest) // 2]
        units = np.zeros((len(beta), len(weakest)), order="F")
        units[weakest, np.arange(len(weakest))] = 1
        half = solve_lower(self.lower, units)
        inverse, values = self.team.gram(half.T), beta[weakest]
        pivots = _Pivots(inverse, values.copy(), len(weakest))
        while len(pivots.chosen) < len(weakest):
            costs = squared_norms(pivots.right) / np.maximum(pivots.remaining, 1e-300)
            costs[pivots.chosen] = np.inf
            if costs[best := int(costs.argmin())] >= min_gain:
                break
            pivots.take(best, pivots.remaining[best])
        if not (chosen := pivots.chosen):
            return weakest[:0], beta
        change = half[:, chosen] @ solve_cholesky(pivots.lower(), values[chosen])
        return weakest[chosen], beta - solve_lower(self.lower, change, transposed=True)

    def _weighted(self, hidden: Array, means: Array | None = None) -> Array:
        taken = np.empty((len(hidden), len(self.rows)), hidden.dtype)

        def gather(nodes: slice) -> None:
            hidden[nodes].take(self.rows, axis=1, out=taken[nodes], mode="clip")
            if means is not None:
                taken[nodes] -= means[nodes, None]
            taken[nodes] *= self.roots

        self.team.map(gather, len(hidden), 60 * taken.size)
        return taken


class _Pivots:
    """Cholesky's method on `matrix`, applied to `right` too, with pivots picked by the caller."""

    def __init__(self, matrix: Array, right: Array, max_pivots: int) -> None:
        self.matrix, self.right = matrix, right
        self.remaining = matrix.diagonal().copy()
        self.columns = np.zeros((max_pivots, len(matrix)))
        self.chosen: list[int] = []

    def take(self, index: int, square: float) -> None:
        done, pivot = self.columns[: len(self.chosen)], square**0.5
        column = (self.matrix[index] - done[:, index] @ done) / pivot
        # Rounding must not take more from a candidate than it has left.
        limit = np.sqrt(np.maximum(self.remaining, 0))
        np.minimum(np.maximum(column, -limit, out=column), limit, out=column)
        column[index] = pivot
        self.right -= column[:, None] * (self.right[index] / pivot)
        self.remaining -= column * column
        self.columns[len(self.chosen)] = column
        self.chosen.append(index)

    def lower(self) -> Array:
        return np.tril(self.columns[: len(self.chosen), self.chosen].T)


def _select(
    pivots: _Pivots, alpha: float, chance_gain: float, min_gain: float, signs: AllowedSigns | None
) -> tuple[Array, Array]:
    """Pivot on the candidate that gains most, again and again. Gives their gains and ridges.

    A node whose gain is well beyond chance is shrunk only by that much, and others by alpha.
    """
    is_free = np.ones(len(pivots.remaining))
    gains, ridges = [], []
    for _ in range(len(pivots.columns)):
        spreads, squares = np.maximum(pivots.remaining, 0), squared_norms(pivots.right) * is_free
        squares *= spreads > 0
        if signs is not None:
            squares *= signs.permit(pivots.right)
        beyond_chance = squares / (spreads + TUNING.min_ridge_share * alpha) - chance_gain
        falls = np.maximum(squares / (spreads + alpha), beyond_chance)
        if not falls[best := int(falls.argmax())] > min_gain:
            break
        pivots.take(best, squares[best] / falls[best])
        is_free[best] = 0
        gains.append(falls[best])
        ridges.append(squares[best] / falls[best] - spreads[best])
    return np.array(gains), np.array(ridges)
