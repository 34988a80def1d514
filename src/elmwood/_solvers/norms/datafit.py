"""A loss bound to the data, as a function of the readout.

A `point` is (nodes + 1, outputs): β, and below it the offset from the centred fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg.lapack import dpstrf

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.linalg import solve_lower
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.norms.design import DesignMatrix
from elmwood._solvers.norms.norms import Norm, PowerNorm, SmoothLoss
from elmwood._solvers.norms.quadratic import gram_times

type Datafit = GramDatafit | RowDatafit

# Beyond this many spreads of y, an error must not loosen the tolerance for the other rows.
_BULK = 10.0
# A fit with errors this small beside the spread of y is close enough to any optimum.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class GramDatafit:
    """Σ w r² from moments. `hessian` is 2 HᵀWH, `right` 2 HᵀWT and `totals` the loss at zero.

    H and T are about `centre` and `level`.
    """

    loss: ClassVar[Norm] = PowerNorm(2)
    hessian: Array
    right: Array
    totals: Array
    centre: Array
    level: Array

    @staticmethod
    def of(
        moments: Moments, scales: Array, *, fit_intercept: bool, mean: Array | None = None
    ) -> GramDatafit:
        """With the targets times `scales`. Held-out rows take the `mean` of the training rows."""
        moments, size = HOST.put(moments), len(moments.mean) - len(scales)
        mean = (moments.mean if mean is None else mean) * fit_intercept
        gram = moments.gram
        if (shift := moments.mean - mean).any():
            gram = replace(moments, mean=shift).about_origin()
        right, totals = 2 * gram[:size, size:] * scales, gram.diagonal()[size:] * scales**2
        return GramDatafit(2 * gram[:size, :size], right, totals, mean[:size], mean[size:] * scales)

    def origin(self) -> Array:
        """The point of a constant fit."""
        return np.zeros((len(self.right) + 1, len(self.totals)))

    def total(self, point: Array) -> float:
        beta = point[:-1]
        explained = np.vdot(beta, self.right - gram_times(self.hessian, beta) / 2)
        return max(float(self.totals.sum() - explained), 0.0)

    def output(self, k: int) -> GramDatafit:
        own = slice(k, k + 1)
        parts = self.right[:, own], self.totals[own], self.centre, self.level[own]
        return GramDatafit(self.hessian, *parts)

    def readout(self, point: Array) -> tuple[Array, Array]:
        """β and the intercept."""
        return point[:-1], self.level - self.centre @ point[:-1]

    @cached_property
    def as_rows(self) -> RowDatafit:
        """The same loss, on as many rows as the rank of H and one for what no node explains."""
        packed, order, rank, _ = dpstrf(self.hessian / 2)
        root, order = np.triu(packed[:rank]), order - 1
        explained = solve_lower(root[:, :rank].T, self.right[order[:rank]] / 2)
        rest = np.sqrt(np.maximum(self.totals - np.square(explained).sum(axis=0), 0))
        rows, weights = np.zeros((rank + 1, len(order) + 1)), np.ones((rank + 1, 1))
        rows[:rank, order] = root
        design = DesignMatrix(rows.__getitem__, rank + 1, len(order) + 1, self.centre, is_held=True)
        targets, spread = np.vstack([explained, rest]), np.sqrt(self.totals / (rank + 1))
        return RowDatafit(design, targets, weights, self.loss, 0 * self.level, spread)


@dataclass(frozen=True, eq=False)
class RowDatafit:
    """Any loss of the rows' errors. `level` is a typical target, and `spread` a typical distance.

    `is_mirrored` for two classes, where the best scores for one are 1 less those for the other.
    """

    design: DesignMatrix
    targets: Array
    weights: Array
    loss: Norm
    level: Array
    spread: Array
    is_mirrored: bool = False

    @property
    def as_rows(self) -> RowDatafit:
        return self

    @cached_property
    def gram(self) -> Array:
        return self.design.gram(self.weights[:, 0])

    @cached_property
    def negligible(self) -> Array:
        """The least loss that can be told, for each output."""
        if isinstance(self.loss, SmoothLoss):
            return np.full(len(self.level), _NEGLIGIBLE**2 * self.weights.sum())
        return self.loss.totals(_NEGLIGIBLE * self.spread[None, :], self.weights.sum())

    def origin(self) -> Array:
        return np.vstack([np.zeros((self.design.width - 1, len(self.level))), self.level])

    def errors(self, point: Array) -> Array:
        return np.asarray(self.design.times(point) - self.targets)

    def clipped(self, errors: Array) -> Array:
        """A relative tolerance is taken of the loss of these."""
        reach = _BULK * self.spread
        return errors.clip(-reach, reach) if self.loss.is_robust else errors

    def total(self, point: Array) -> float:
        return self.loss.total(self.errors(point), self.weights)

    def output(self, k: int) -> RowDatafit:
        own = slice(k, k + 1)
        targets, loss = self.targets[:, own], self.loss.part(slice(None), own)
        return RowDatafit(
            self.design, targets, self.weights, loss, self.level[own], self.spread[own]
        )

    def subset(self, rows: Array) -> RowDatafit:
        held, loss = self.design.read(rows), self.loss.part(rows, slice(None))
        design = replace(self.design, read=held.__getitem__, n_rows=len(rows), is_held=True)
        targets, weights = self.targets[rows], self.weights[rows]
        return replace(self, design=design, targets=targets, weights=weights, loss=loss)

    def as_squares(self, point: Array) -> GramDatafit:
        """The squared loss that grows as fast as this one here."""
        rate = 2 * self.loss.scale_to_squares(self.errors(point), self.weights)
        gram = rate * self.gram
        right = rate * self.design.transpose_times(self.weights * self.targets)
        mean = gram[-1, :-1] / (gram[-1, -1] or 1)
        hessian, unused = gram[:-1, :-1] - np.outer(mean, gram[-1, :-1]), 0 * self.level
        return GramDatafit(hessian, right[:-1] - np.outer(mean, right[-1]), unused, mean, unused)

    def readout(self, point: Array) -> tuple[Array, Array]:
        rotation = self.design.rotation
        beta = point[:-1] if rotation is None else rotation @ point[:-1]
        return beta, point[-1] - self.design.centre @ beta

    def point(self, beta: Array, intercept: Array) -> Array:
        """The inverse of `readout`."""
        rotation = self.design.rotation
        turned = beta if rotation is None else rotation.T @ beta
        return np.vstack([turned, intercept + self.design.centre @ beta])
