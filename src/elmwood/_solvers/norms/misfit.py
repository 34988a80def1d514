"""A loss as a function of the readout: squared loss from moments, and any other from the rows.

A `point` is (nodes + 1, outputs): β, and below it the offset from the centred fit.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg.lapack import dpstrf

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.linalg import solve_lower
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.norms.design import Design
from elmwood._solvers.norms.norms import Norm, Power, exchange_rate
from elmwood._solvers.norms.quadratic import Quadratic, bent
from elmwood._solvers.norms.smoothing import Local, Smoothing

# Beyond this many spreads of y, an error must not loosen the tolerance for the other rows.
_BULK = 10.0
# A fit with errors this small beside the spread of y is close enough to any optimum.
_NEGLIGIBLE = 1e-9
_SQUARES = Power(2)


class LocalLoss(ABC):
    """A loss at the present point. `term` is what moves."""

    term: Local

    @abstractmethod
    def quadratic(self) -> Quadratic:
        """In β alone, with the offset at its best."""

    @abstractmethod
    def aim(self, change: Array) -> tuple[Array, float]:
        """The change of the point that goes with this change of β, and the slope along it."""

    @abstractmethod
    def size(self) -> tuple[float, float]:
        """What a relative tolerance is taken of, and the least error that can be told."""


class Misfit(ABC):
    loss: Norm

    @property
    @abstractmethod
    def as_rows(self) -> Rowwise: ...

    @abstractmethod
    def origin(self) -> Array: ...

    @abstractmethod
    def total(self, point: Array) -> float: ...

    @abstractmethod
    def near(self, point: Array) -> LocalLoss: ...

    @abstractmethod
    def output(self, k: int) -> Self: ...

    @abstractmethod
    def readout(self, point: Array) -> tuple[Array, Array]:
        """β and the intercept."""


@dataclass(frozen=True, eq=False)
class Summed(Misfit):
    """Σ w r². `hessian` is 2 HᵀWH, `pulls` 2 HᵀWT and `totals` the loss at zero."""

    hessian: Array
    pulls: Array
    totals: Array
    centre: Array
    level: Array
    loss: Norm = _SQUARES

    @staticmethod
    def of(moments: Moments, scales: Array, fit_intercept: bool, mean: Any = None) -> Summed:
        """With the targets times `scales`. Held-out rows take the `mean` of the training rows."""
        moments, size = HOST.put(moments), len(moments.mean) - len(scales)
        mean = (moments.mean if mean is None else mean) * fit_intercept
        gram = moments.gram
        if (shift := moments.mean - mean).any():
            gram = replace(moments, mean=shift).about_origin()
        pulls, totals = 2 * gram[:size, size:] * scales, gram.diagonal()[size:] * scales**2
        return Summed(2 * gram[:size, :size], pulls, totals, mean[:size], mean[size:] * scales)

    def origin(self) -> Array:
        return np.zeros((len(self.pulls) + 1, len(self.totals)))

    def total(self, point: Array) -> float:
        beta = point[:-1]
        explained = np.vdot(beta, self.pulls - bent(self.hessian, beta) / 2)
        return max(float(self.totals.sum() - explained), 0.0)

    def near(self, point: Array) -> LocalLoss:
        return _LocalSummed(self, point)

    def output(self, k: int) -> Self:
        own = slice(k, k + 1)
        return replace(
            self, pulls=self.pulls[:, own], totals=self.totals[own], level=self.level[own]
        )

    def readout(self, point: Array) -> tuple[Array, Array]:
        return point[:-1], self.level - self.centre @ point[:-1]

    @cached_property
    def as_rows(self) -> Rowwise:
        """The same loss, on as many rows as the rank of H and one for what no node explains."""
        packed, order, rank, _ = dpstrf(self.hessian / 2)
        root, order = np.triu(packed[:rank]), order - 1
        explained = solve_lower(root[:, :rank].T, self.pulls[order[:rank]] / 2)
        rest = np.sqrt(np.maximum(self.totals - np.square(explained).sum(axis=0), 0))
        rows, weights = np.zeros((rank + 1, len(order) + 1)), np.ones((rank + 1, 1))
        rows[:rank, order] = root
        design = Design(rows.__getitem__, rank + 1, len(order) + 1, self.centre, is_held=True)
        targets, spread = np.vstack([explained, rest]), np.sqrt(self.totals / (rank + 1))
        return Rowwise(design, targets, weights, self.loss, 0 * self.level, spread)


class _LocalSummed(LocalLoss):
    def __init__(self, misfit: Summed, point: Array) -> None:
        self.misfit = misfit
        self.parabola = self.term = _Parabola(misfit, point)

    def quadratic(self) -> Quadratic:
        return Quadratic([self.misfit.hessian], self.parabola.pulls)

    def aim(self, change: Array) -> tuple[Array, float]:
        return np.vstack([change, 0 * change[:1]]), self.term.aim(change)

    def size(self) -> tuple[float, float]:
        squares = self.misfit.hessian.diagonal() @ np.square(self.term.values).sum(axis=1)
        return abs(self.parabola.height), 1e-15 * float(squares + self.misfit.totals.sum())


class _Parabola(Local):
    def __init__(self, misfit: Summed, point: Array) -> None:
        super().__init__(point[:-1])
        self.hessian, self.height = misfit.hessian, misfit.total(point)
        self.pulls = misfit.pulls - bent(misfit.hessian, self.values)

    def aim(self, change: Array) -> float:
        self.change, self.bent = change, bent(self.hessian, change)
        return -float(np.vdot(self.pulls, change))

    def at(self, length: float) -> float:
        return self.height + length * float(
            np.vdot(self.change, length * self.bent / 2 - self.pulls)
        )

    def move(self, length: float) -> None:
        self.height, self.pulls = self.at(length), self.pulls - length * self.bent
        super().move(length)


@dataclass(frozen=True, eq=False)
class Rowwise(Misfit):
    """Any loss. `level` is a typical target, and `spread` a typical distance from it.

    `is_mirrored` for two classes, where the best scores for one are 1 less those for the other.
    """

    design: Design
    targets: Array
    weights: Array
    loss: Norm
    level: Array
    spread: Array
    is_mirrored: bool = False

    @property
    def as_rows(self) -> Self:
        return self

    def origin(self) -> Array:
        point = np.zeros((self.design.width, len(self.level)))
        point[-1] = self.level
        return point

    @cached_property
    def gram(self) -> Array:
        return self.design.gram(self.weights[:, 0])

    @cached_property
    def negligible(self) -> Array:
        """The least loss that can be told, for each output."""
        return self.loss.totals(_NEGLIGIBLE * self.spread[None, :], self.weights.sum())

    def tamed(self, errors: Array) -> Array:
        """A relative tolerance is taken of the loss of these."""
        reach = _BULK * self.spread
        return errors.clip(-reach, reach) if self.loss.is_robust else errors

    def errors(self, point: Array) -> Array:
        return self.design.times(point) - self.targets

    def total(self, point: Array) -> float:
        return self.loss.total(self.errors(point), self.weights)

    def near(self, point: Array) -> LocalLoss:
        loss: Any = self.loss
        return _LocalRows(self, loss.near(self.errors(point), self.weights))

    def output(self, k: int) -> Self:
        own = slice(k, k + 1)
        return replace(
            self,
            targets=self.targets[:, own],
            loss=self.loss.output(k),
            level=self.level[own],
            spread=self.spread[own],
            is_mirrored=False,
        )

    def subset(self, chosen: Array) -> Self:
        held = self.design.read(chosen)
        design = replace(self.design, read=held.__getitem__, n_rows=len(chosen), is_held=True)
        return replace(
            self, design=design, targets=self.targets[chosen], weights=self.weights[chosen]
        )

    def as_squares(self, point: Array) -> Summed:
        """The squared loss that grows as fast as this one here."""
        rate = 2 * exchange_rate(self.loss, self.errors(point), self.weights)
        gram, pulls = rate * self.gram, rate * self.design.pulls(self.weights * self.targets)
        mean = gram[-1, :-1] / (gram[-1, -1] or 1)
        hessian = gram[:-1, :-1] - np.outer(mean, gram[-1, :-1])
        unused = 0 * self.level
        return Summed(hessian, pulls[:-1] - np.outer(mean, pulls[-1]), unused, mean, unused)

    def point(self, beta: Array, intercept: Array) -> Array:
        """The inverse of `readout`."""
        basis = self.design.basis
        turned = beta if basis is None else basis.T @ beta
        return np.vstack([turned, intercept + self.design.centre @ beta])

    def readout(self, point: Array) -> tuple[Array, Array]:
        beta = point[:-1] if self.design.basis is None else self.design.basis @ point[:-1]
        return beta, point[-1] - self.design.centre @ beta


class _LocalRows(LocalLoss):
    def __init__(self, misfit: Rowwise, errors: Smoothing) -> None:
        self.misfit = misfit
        self.errors = self.term = errors

    def quadratic(self) -> Quadratic:
        model, grams, pulls, self._offsets = self.errors.model(), [], [], []
        for k in range(model.gradient.shape[1]):
            vectors = [v[:, k] for v in (-model.gradient, model.coupling) if v is not None]
            gram, products = self.misfit.design.sums(np.array(vectors).T, model.curvature[:, k])
            pull = products[:, 0]
            if model.coupling is not None:
                gram -= np.outer(products[:, 1], products[:, 1])
            inverse = 1 / gram[-1, -1] if gram[-1, -1] > 0 else 0.0
            follows = inverse * gram[-1, :-1]
            grams.append(gram[:-1, :-1] - np.outer(follows, gram[-1, :-1]))
            pulls.append(pull[:-1] - follows * pull[-1])
            self._offsets.append((inverse * pull[-1], follows))
        return Quadratic(grams, np.array(pulls).T)

    def aim(self, change: Array) -> tuple[Array, float]:
        offsets = [own - follows @ change[:, k] for k, (own, follows) in enumerate(self._offsets)]
        whole = np.vstack([change, offsets])
        return whole, self.term.aim(self.misfit.design.times(whole))

    def size(self) -> tuple[float, float]:
        misfit = self.misfit
        size = misfit.loss.total(misfit.tamed(self.term.values), misfit.weights)
        return size, float(misfit.negligible.sum())
