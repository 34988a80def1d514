"""The Cholesky factor of the nodes so far, which is extended as nodes are chosen."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky, solve_cholesky, solve_lower, squared_norms
from elmwood._arrays.threads import Team

# However clear a node's gain, it keeps this share of the ridge.
_LEAST_SHARE = 0.01
# Float32 sums resolve no more than this share of a node's own squared length.
RESOLUTION = 5e-6


@dataclass(frozen=True)
class Choice:
    """The `numbers` of the chosen candidates, and twice the fall in loss that each promises."""

    numbers: Array
    gains: Array


class Basis:
    """HᵀWH + alpha diag(shares), estimated on the numbered `rows` with the weights `roots`².

    It says what a candidate adds to the present nodes, and preconditions the readout's solve.
    Hidden outputs are (nodes, rows).
    """

    def __init__(
        self, hidden: Array, rows: Array, roots: Array, alpha: float, shares: Array, team: Team
    ) -> None:
        self.rows, self.roots, self.shares, self.team = rows, roots, shares, team
        self.parts = [self._weighted(hidden)]
        self.gram = team.gram(self.parts[0]).astype(float)
        self.shift(alpha)

    @property
    def first_size(self) -> int:
        return len(self.parts[0])

    def shift(self, alpha: float) -> None:
        """Factorise again for another ridge."""
        self.alpha, guard = alpha, RESOLUTION * self.gram.diagonal() + 1e-12
        while (factor := cholesky(self.gram, alpha * self.shares + guard)) is None:
            guard = 10 * guard
        self.factor = factor

    def keep(self, nodes: Array, alpha: float) -> None:
        """Serve only these nodes. The basis can no longer be extended."""
        self.gram, self.shares = self.gram[nodes][:, nodes], self.shares[nodes]
        self.parts = []
        self.shift(alpha)

    def solve(self, right: Array) -> Array:
        return solve_cholesky(self.factor, right)

    def extend(
        self, hidden: Array, means: Array, pulls: Array, gradient: Array, most: int, luck: float
    ) -> Choice:
        """Choose up to `most` of the candidates `hidden - means`, one by one, for their gain.

        `pulls` and `gradient` are the downhill gradients of the candidates and present nodes.
        `luck` is the gain that the best of many useless candidates would show.
        """
        weighted = self._weighted(hidden, means)
        cross = np.vstack([self.team.product(part, weighted.T) for part in self.parts], dtype=float)
        own = self.team.gram(weighted).astype(float)
        along = solve_lower(self.factor, cross)
        novel = own - self.team.gram(along.T)
        novel[np.diag_indices_from(novel)] += RESOLUTION * own.diagonal()
        pulls = pulls - along.T @ solve_lower(self.factor, gradient)
        choice, ridges, corner = _greedy(novel, pulls, self.alpha, most, luck)
        chosen = choice.numbers
        self.shares = np.concatenate([self.shares, ridges / self.alpha])
        self.parts.append(weighted[chosen])
        cross = cross[:, chosen]
        self.gram = np.block([[self.gram, cross], [cross.T, own[np.ix_(chosen, chosen)]]])
        size, factor = len(self.factor), np.zeros(self.gram.shape, order="F")
        factor[:size, :size], factor[size:, :size] = self.factor, along[:, chosen].T
        factor[size:, size:] = corner
        self.factor = factor
        return choice

    def idle(self, beta: Array, least_gain: float) -> tuple[Array, Array]:
        """Nodes that each gain less than `least_gain`, and the β that does best without them."""
        weakest = 1 + np.argsort(squared_norms(beta[1:]) * self.factor.diagonal()[1:] ** 2)
        weakest = weakest[: len(weakest) // 2]
        units = np.zeros((len(beta), len(weakest)), order="F")
        units[weakest, np.arange(len(weakest))] = 1
        half = solve_lower(self.factor, units)
        inverse, values = self.team.gram(half.T), beta[weakest]
        pivots = _Pivots(inverse, values.copy(), len(weakest))
        while len(pivots.chosen) < len(weakest):
            costs = squared_norms(pivots.right) / np.maximum(pivots.remaining, 1e-300)
            costs[pivots.chosen] = np.inf
            if costs[best := int(costs.argmin())] >= least_gain:
                break
            pivots.take(best, pivots.remaining[best])
        if not (chosen := pivots.chosen):
            return weakest[:0], beta
        pushes = half[:, chosen] @ solve_cholesky(pivots.factor(), values[chosen])
        return weakest[chosen], beta - solve_lower(self.factor, pushes, transposed=True)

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

    def __init__(self, matrix: Array, right: Array, most: int) -> None:
        self.matrix, self.right = matrix, right
        self.remaining = matrix.diagonal().copy()
        self.columns = np.zeros((most, len(matrix)))
        self.chosen: list[int] = []

    def take(self, index: int, square: float) -> None:
        done, pivot = self.columns[: len(self.chosen)], square**0.5
        column = (self.matrix[index] - done[:, index] @ done) / pivot
        # Rounding must not take more from a candidate than it has left.
        most = np.sqrt(np.maximum(self.remaining, 0))
        np.minimum(np.maximum(column, -most, out=column), most, out=column)
        column[index] = pivot
        self.right -= column[:, None] * (self.right[index] / pivot)
        self.remaining -= column * column
        self.columns[len(self.chosen)] = column
        self.chosen.append(index)

    def factor(self) -> Array:
        return np.tril(self.columns[: len(self.chosen), self.chosen].T)


def _greedy(
    novel: Array, pulls: Array, alpha: float, most: int, luck: float
) -> tuple[Choice, Array, Array]:
    """The choice, each chosen node's own ridge, and their corner of the factor.

    A node whose gain is well beyond `luck` is shrunk only by that much, and others by alpha.
    """
    pivots, is_free = _Pivots(novel, pulls, most), np.ones(len(novel))
    gains, ridges = [], []
    for _ in range(most):
        spreads, squares = np.maximum(pivots.remaining, 0), squared_norms(pivots.right) * is_free
        squares *= spreads > 0
        beyond_luck = squares / (spreads + _LEAST_SHARE * alpha) - luck
        falls = np.maximum(squares / (spreads + alpha), beyond_luck)
        if not falls[best := int(falls.argmax())] > 0:
            break
        pivots.take(best, squares[best] / falls[best])
        is_free[best] = 0
        gains.append(falls[best])
        ridges.append(squares[best] / falls[best] - spreads[best])
    choice = Choice(np.array(pivots.chosen, dtype=np.intp), np.array(gains))
    return choice, np.array(ridges), pivots.factor()
