"""The exact ridge solution after every row, without solving afresh.

The sums are decomposed now and then. Rows that have come since enter by Woodbury's identity, in
the eigenvectors' coordinates, where the ridge stays whole while the data fade. No error builds
up, because each decomposition starts from the sums and not from the last solution.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky, solve_cholesky
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.updates import Sums, as_moments, faded, merged, sums_like
from elmwood._solvers.ridge.alpha import best_alpha
from elmwood._solvers.ridge.path import RidgePath
from elmwood._solvers.ridge.solution import Ridge

# Woodbury's identity loses this factor of precision when a new row outweighs the old by it.
_MOST_LEVERAGE = 1e8


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The ridge problem of `sums`, made diagonal by `vectors`, about `centre`.

    `squares` and the rows of `right` are for the intercept, then for each vector. The first
    square is infinite where there is no intercept, and so is any that a pseudoinverse drops.
    """

    sums: Sums
    centre: Array
    vectors: Array
    squares: Array
    right: Array
    alpha: float

    @staticmethod
    def of(sums: Sums, size: int, ridge: Ridge) -> Spectrum:
        path, alpha = RidgePath.of_sums(sums, size, fit_intercept=ridge.fit_intercept), ridge.alpha
        if alpha is None:
            caution = ridge.caution * sums.weight / sums.count
            alpha = _best_alpha(path, ridge.free_rows(sums.count), caution)
        squares = np.where(path.squares + 10 * alpha <= path.floor, np.inf, path.squares)
        squares = np.concatenate([[sums.weight if ridge.fit_intercept else np.inf], squares])
        right = np.vstack([np.zeros(path.right.shape[1]), path.right])
        return Spectrum(sums, sums.mean * ridge.fit_intercept, path.vectors, squares, right, alpha)

    @cached_property
    def is_singular(self) -> bool:
        return bool(np.isinf(self.squares[1:]).any())

    def rotated(self, block: Block) -> Array:
        """√w [1, h, t] in these coordinates, for a block of hidden outputs."""
        size = len(self.vectors)
        rows = np.empty((len(block.t), 1 + len(self.centre)))
        rows[:, 0] = 1
        rows[:, 1 : size + 1] = (block.x - self.centre[:size]).dot(self.vectors)
        rows[:, size + 1 :] = block.t - self.centre[size:]
        if block.w is not None:
            rows *= np.sqrt(block.w)[:, None]
        return rows

    def left_out(self, block: Block) -> Block:
        """Rows that are among the sums, with the scores that they would get if left out."""
        inputs, targets = np.split(self.rotated(block), [len(self.right)], axis=1)
        inverses = self.inverses(1.0)
        residuals = (targets - inputs * inverses @ self.right) / inputs[:, :1]
        leverages = np.minimum(inputs**2 @ inverses, 1 - 1e-9)
        return replace(block, x=block.t - residuals / (1 - leverages[:, None]))

    def inverses(self, fading: float) -> Array:
        diagonal = self.squares * fading
        diagonal[1:] += self.alpha
        return 1 / diagonal


@dataclass(frozen=True, eq=False)
class Tracker:
    """`rows` holds √w [1, h, t] for the rows since `spectrum`, in its coordinates.

    They count as `count` rows, and the older ones have faded by `fading`. The inverse of the
    system is diag(`inverses`) - `taken`ᵀ `taken`, and `beta` is its solution.
    """

    spectrum: Spectrum
    rows: Array
    count: float
    fading: float
    inverses: Array
    taken: Array
    beta: Array

    @staticmethod
    def of(sums: Sums, size: int, ridge: Ridge) -> Tracker:
        spectrum = Spectrum.of(sums, size, ridge)
        return Tracker._without_rows(spectrum, 1.0)

    @staticmethod
    def _without_rows(spectrum: Spectrum, fading: float) -> Tracker:
        (width, n_outputs), inverses = spectrum.right.shape, spectrum.inverses(fading)
        beta = (fading * inverses)[:, None] * spectrum.right
        rows = np.empty((0, width + n_outputs))
        return Tracker(spectrum, rows, 0.0, fading, inverses, rows[:, :width], beta)

    def learn(self, block: Block, ridge: Ridge, count: float, fading: float) -> Tracker:
        """Add hidden outputs and targets, which count as `count` rows, as older rows fade."""
        spectrum, size = self.spectrum, block.x.shape[1]
        new = spectrum.rotated(block)
        rows = (
            _appended(self.rows, new)
            if fading == 1
            else np.concatenate([self.rows * fading**0.5, new])
        )
        count, total_fading = self.count * fading + count, self.fading * fading
        if len(rows) <= self.room(ridge, fading) and total_fading > 1e-6:
            # Fading changes the whole diagonal, so every row must then enter again.
            start = self if fading == 1 else Tracker._without_rows(spectrum, total_fading)
            if solved := start._with(new if fading == 1 else rows):
                return Tracker(spectrum, rows, count, total_fading, start.inverses, *solved)
        return Tracker.of(
            replace(self, rows=rows, count=count, fading=total_fading).sums(), size, ridge
        )

    def sums(self) -> Sums:
        """Of all the rows so far."""
        spectrum, rows = self.spectrum, self.rows[self.rows[:, 0] > 1e-100]
        older, size = faded(spectrum.sums, self.fading), len(spectrum.vectors)
        if not len(rows):
            return older
        values = rows[:, 1:] / rows[:, :1]
        hidden = values[:, :size] @ spectrum.vectors.T + spectrum.centre[:size]
        block = Block(hidden, values[:, size:] + spectrum.centre[size:], rows[:, 0] ** 2)
        return merged(older, replace(sums_like(older, block), count=self.count))

    @property
    def weight(self) -> float:
        """Of all the rows so far."""
        return float(self.spectrum.sums.weight * self.fading + self.rows[:, 0] @ self.rows[:, 0])

    def solution(self) -> tuple[Array, Array]:
        """β and the intercept."""
        centre, beta = self.spectrum.centre, self.spectrum.vectors.dot(self.beta[1:])
        return beta, self.beta[0] + centre[len(beta) :] - centre[: len(beta)].dot(beta)

    def solve(self, right: Array) -> Array:
        """The intercept and β that the sums give for a right side in [1, h]."""
        vectors = self.spectrum.vectors
        centre = self.spectrum.centre[: len(vectors)]
        turned = np.vstack([right[:1], vectors.T @ (right[1:] - centre[:, None] * right[0])])
        turned = self.inverses[:, None] * turned - self.taken.T @ (self.taken @ turned)
        beta = vectors @ turned[1:]
        return np.vstack([turned[0] - centre @ beta, beta])

    def solve_latest(self, right: Array) -> Array:
        """`solve` for multiples of the latest row, whose direction `taken` has already."""
        if not len(self.rows):
            return self.solve(right)
        taken, row, vectors = self.taken[-1], self.rows[-1], self.spectrum.vectors
        # With q the row's leverage before it was learnt, this is q / √(1 + q).
        along = float(taken @ row[: len(taken)])
        gain = taken / (row[0] * (along + (along**2 + 4) ** 0.5) / 2)
        gain[1:] = vectors @ gain[1:]
        gain[0] -= self.spectrum.centre[: len(vectors)] @ gain[1:]
        return np.asarray(gain[:, None] * right[0])

    def room(self, ridge: Ridge, fading: float) -> float:
        """How many rows may wait: the number that balances their cost with a decomposition's."""
        size = len(self.spectrum.vectors)
        if self.spectrum.is_singular:
            return 0
        room: float = 128 + size / 3 if fading == 1 else 24 + 1.5 * size ** (2 / 3)
        # A chosen ridge must keep up with a young stream.
        return room if ridge.alpha is not None else min(room, self.spectrum.sums.count / 2)

    def _with(self, rows: Array) -> tuple[Array, Array] | None:
        """`taken` and `beta` after more rows, or None if precision would suffer."""
        inputs, targets = rows[:, : len(self.inverses)], rows[:, len(self.inverses) :]
        gains = inputs * self.inverses
        if not np.vdot(gains, inputs) < _MOST_LEVERAGE:
            return None
        gains -= inputs.dot(self.taken.T).dot(self.taken)
        if len(rows) == 1:
            if not (square := 1 + float(np.vdot(gains, inputs))) > 0:
                return None
            root = square**0.5
            gains /= root
            step = gains.T * ((targets - inputs.dot(self.beta)) / root)
            return _appended(self.taken, gains), self.beta + step
        capacitance = gains @ inputs.T
        capacitance.flat[:: len(rows) + 1] += 1
        factor, failed = lapack.dpotrf(capacitance, lower=1)
        if failed:
            return None
        both = np.concatenate([gains, targets - inputs @ self.beta], axis=1)
        both = blas.dtrsm(1.0, factor, both.T, side=1, lower=1, trans_a=1, overwrite_b=1).T
        taken, surprises = both[:, : len(self.inverses)], both[:, len(self.inverses) :]
        return np.concatenate([self.taken, taken]), self.beta + taken.T @ surprises


def _appended(rows: Array, more: Array) -> Array:
    """Both, without copying `rows` if they begin a store whose next row is free, as NaN marks."""
    store, start, stop = rows.base, len(rows), len(rows) + len(more)
    if not (
        type(store) is np.ndarray
        and store.shape[1:] == more.shape[1:]
        and stop < len(store)
        and math.isnan(store[start, 0])
    ):
        store = np.empty((2 * stop + 16, more.shape[1]))
        store[:start] = rows
    store[start:stop], store[stop, 0] = more, np.nan
    return store[:stop]


def solver_of(sums: Sums, size: int, ridge: Ridge) -> Callable[[Array], Array]:
    """`Tracker.solve` for a given ridge, by Cholesky's method where that works."""
    moments = as_moments(sums)
    gram = moments.gram if ridge.fit_intercept else moments.about_origin()
    if (factor := cholesky(gram[:size, :size], ridge.alpha or 0.0)) is None:
        return Tracker.of(sums, size, ridge).solve
    centre, share = sums.mean[:size] * ridge.fit_intercept, ridge.fit_intercept / sums.weight

    def solve(right: Array) -> Array:
        beta = solve_cholesky(factor, right[1:] - centre[:, None] * right[0])
        return np.vstack([share * right[0] - centre @ beta, beta])

    return solve


def _best_alpha(path: RidgePath, count: float, caution: float) -> float:
    # So strong a ridge leaves the targets' whole variance.
    total = path.squared_error(1e12 * (float(path.squares.sum()) + 1))

    def error_of(alpha: float) -> float:
        error = path.generalised_error(alpha, count)
        # A weaker ridge would let huge weights chase a few far rows, which this error rewards.
        return error if alpha * total >= caution * min(error * count**2, total) else np.inf

    return best_alpha(error_of, path.floor, 10 * float(path.squares.sum()))[0]
