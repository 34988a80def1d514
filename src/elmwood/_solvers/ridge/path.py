"""The ridge path: one decomposition gives the weights and the errors for every alpha."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmwood._arrays.backend import Array, namespace, to_host
from elmwood._arrays.linalg import adjoint, eigh, squared_norms
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.sums import Factor, Moments
from elmwood._solvers.ridge.alpha import best_alpha, generalised_error
from elmwood._solvers.ridge.rounding import DOUBLE_ROUNDING, rank_cutoff, smallest_shift

# Its inverse can still be squared.
_TINY = 1e-150


@dataclass(frozen=True, eq=False)
class RidgePath:
    """Ridge regression of T on H, real or complex, where HᴴH = V diag(`squares`) Vᴴ.

    `vectors` is V, and `right` is Vᴴ HᴴT. Squares and alphas up to `floor` are lost in rounding.
    `least_error` is the squared error of the training rows at that alpha.
    """

    squares: Array
    vectors: Array
    right: Array
    floor: float = _TINY
    least_error: float = 0.0

    @staticmethod
    def of_gram(gram: Array, cross: Array, total: float, floor: float) -> RidgePath:
        """From HᴴH, HᴴT and ‖T‖², by eigenvectors."""
        squares, vectors = eigh(gram)
        squares, right, floor = squares.clip(0, None), adjoint(vectors) @ cross, max(floor, _TINY)
        inverses = 1 / (squares + floor)
        explained = float(squared_norms(right) @ (inverses + floor * inverses**2))
        return RidgePath(squares, vectors, right, floor, total - explained)

    @staticmethod
    def of_root(hidden: Array, targets: Array, cutoff: Callable[[float], float]) -> RidgePath:
        """From H and T, by singular values, which resolve twice the digits of eigenvalues.

        `cutoff` gives the least of them that counts, from the greatest.
        """
        left, values, across = namespace(hidden).linalg.svd(hidden, full_matrices=False)
        inside, floor = adjoint(left) @ targets, max(cutoff(float(values[0])) ** 2, _TINY)
        lost = squared_norms(inside) @ (floor / (values**2 + floor)) ** 2
        error = float(squared_norms(targets - left @ inside).sum() + lost)
        return RidgePath(values**2, adjoint(across), values[:, None] * inside, floor, error)

    @staticmethod
    def of_sums(
        sums: Moments | Factor, n_nodes: int, *, fit_intercept: bool, dtype: str = "float64"
    ) -> RidgePath:
        """From the sums of [H, T], where H was computed in `dtype`. `vectors` is square."""
        xp, nodes, outputs = namespace(sums.mean), slice(n_nodes), slice(n_nodes, None)
        # Centring leaves the rounding of the uncentred values behind.
        offset = (sums.weight * float(squared_norms(sums.mean[None, nodes])[0])) ** 0.5

        def cutoff(largest: float) -> float:
            return rank_cutoff(max(largest, offset), sums.count, n_nodes, dtype)

        if isinstance(sums, Moments):
            whole = sums.gram if fit_intercept else sums.about_origin()
            gram, total = whole[nodes, nodes], float(whole.diagonal()[outputs].real.sum())
            floor = max(smallest_shift(gram, sums.rounding), cutoff(0) ** 2)
            return RidgePath.of_gram(gram, whole[nodes, outputs], total, floor)
        root = sums.root if fit_intercept else sums.about_origin()
        if (n_missing := n_nodes - len(root)) > 0:
            zeros = xp.zeros((n_missing, root.shape[1]), dtype=root.dtype, device=root.device)
            root = xp.concat([root, zeros])
        return RidgePath.of_root(root[:, nodes], root[:, outputs], cutoff)

    def truncated(self) -> RidgePath:
        """Without the directions that are lost in rounding, so alpha 0 is the pseudoinverse."""
        kept = self.squares > self.floor
        squares, vectors, right = self.squares[kept], self.vectors[:, kept], self.right[kept]
        return replace(self, squares=squares, vectors=vectors, right=right)

    def beta(self, alpha: float) -> Array:
        return namespace(self.right).matmul(
            self.vectors, self.right / (self.squares + alpha)[:, None]
        )

    def squared_error(self, alpha: float) -> float:
        """Of the training rows, as a rise from `least_error`, so that small ones keep digits."""
        squares, energies = self._on_host
        near, far = 1 / (squares + self.floor), 1 / (squares + alpha)
        rises = (alpha * far + self.floor * near) * (alpha - self.floor) * far * near
        return max(self.least_error + float(energies @ rises), 0.0)

    def generalised_error(self, alpha: float, n_rows: float) -> float:
        squares, _ = self._on_host
        freedom = float((squares / (squares + alpha)).sum())
        return generalised_error(self.squared_error(alpha), n_rows, freedom)

    def best_alpha(self, n_rows: float) -> float:
        """By generalised cross-validation."""
        high = 10 * float(self.squares.sum())
        return best_alpha(lambda alpha: self.generalised_error(alpha, n_rows), self.floor, high)[0]

    @cached_property
    def _on_host(self) -> tuple[Array, Array]:
        return to_host(self.squares), to_host(squared_norms(self.right))


class LeaveOneOut:
    """The exact leave-one-out errors along the path, for a block of hidden outputs on the host."""

    def __init__(self, rows: Block, fit_intercept: bool = True) -> None:
        self.weights = weights = rows.weights()
        self._shares = fit_intercept * weights / weights.sum()
        self._centre, self._mean = self._shares @ rows.x, self._shares @ rows.t
        self._roots = weights[:, None] ** 0.5
        hidden = self._roots * (rows.x - self._centre)
        self._targets = self._roots * (rows.t - self._mean)
        gram, total = adjoint(hidden) @ hidden, float(squared_norms(self._targets).sum())
        floor = smallest_shift(gram, DOUBLE_ROUNDING)
        self.path = RidgePath.of_gram(gram, adjoint(hidden) @ self._targets, total, floor)
        self._rotated = hidden @ self.path.vectors

    def readout(self, alpha: float) -> tuple[Array, Array]:
        """β and the intercept."""
        beta = self.path.beta(alpha)
        return beta, self._mean - self._centre @ beta

    def residuals(self, alpha: float) -> Array:
        """Each row's, had it been left out."""
        return np.asarray(np.hstack(list(self._left_out(np.array([alpha])))) / self._roots)

    def errors(self, alphas: Array) -> Array:
        """The weighted sum of the squares of those, for each alpha."""
        return np.asarray(sum(squared_norms(each.T) for each in self._left_out(alphas)))

    def magnifications(self, alphas: Array, probed: Array) -> Array:
        """The risk over that error, given the hidden outputs at some probes.

        About one new row in n is unlike all n others, and there the leverage magnifies the error.
        """
        energies = squared_norms(((probed - self._centre) @ self.path.vectors).T)
        leverages = energies @ self._inverses(alphas) / max(len(probed), 1)
        return np.asarray(1 + leverages * self.weights.mean() / len(self.weights))

    def _inverses(self, alphas: Array) -> Array:
        return np.asarray(1 / (self.path.squares[:, None] + alphas))

    def _left_out(self, alphas: Array) -> Iterator[Array]:
        """For each output, the weighted residuals as (rows, alphas)."""
        inverses = self._inverses(alphas)
        rests = np.maximum(1 - self._shares[:, None] - abs(self._rotated) ** 2 @ inverses, 1e-12)
        for target, part in zip(self._targets.T, self.path.right.T, strict=True):
            yield (target[:, None] - self._rotated @ (part[:, None] * inverses)) / rests
