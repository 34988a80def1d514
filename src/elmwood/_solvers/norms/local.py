"""Datafits and penalties at the present point, as Newton's method sees them."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.datafit import Datafit, GramDatafit, RowDatafit
from elmwood._solvers.norms.group_lasso import group_lasso
from elmwood._solvers.norms.lasso import lasso
from elmwood._solvers.norms.norms import ElasticNet, Norm
from elmwood._solvers.norms.quadratic import (
    Quadratic,
    damped_factor,
    gram_times,
    solve_factor,
    submatrix,
)
from elmwood._solvers.norms.smoothing import LocalTerm, Smoothed, smoothed


def local_datafit(datafit: Datafit, point: Array) -> LocalGram | LocalRows:
    if isinstance(datafit, GramDatafit):
        return LocalGram(datafit, point)
    return LocalRows(datafit, point)


def local_penalty(penalty: Norm, beta: Array) -> LocalElasticNet | Smoothed:
    if isinstance(penalty, ElasticNet):
        return LocalElasticNet(penalty, beta)
    return smoothed(penalty, beta)


class LocalRows:
    """`term` is the smoothed loss of the errors, which is what moves."""

    def __init__(self, datafit: RowDatafit, point: Array) -> None:
        self.datafit = datafit
        self.term = smoothed(datafit.loss, datafit.errors(point), datafit.weights)

    def quadratic(self) -> Quadratic:
        """In β alone, with the offset at its best."""
        model, grams, rights, self._offsets = self.term.derivatives(), [], [], []
        for k in range(model.gradient.shape[1]):
            vectors = np.array(
                [v[:, k] for v in (-model.gradient, model.coupling) if v is not None]
            )
            gram, products = self.datafit.design.normal_equations(model.curvature[:, k], vectors.T)
            right = products[:, 0]
            if model.coupling is not None:
                gram -= np.outer(products[:, 1], products[:, 1])
            inverse = 1 / gram[-1, -1] if gram[-1, -1] > 0 else 0.0
            follows = inverse * gram[-1, :-1]
            grams.append(gram[:-1, :-1] - np.outer(follows, gram[-1, :-1]))
            rights.append(right[:-1] - follows * right[-1])
            self._offsets.append((inverse * right[-1], follows))
        return Quadratic(grams, np.array(rights).T)

    def with_offset(self, change: Array) -> Array:
        """The step of the point that goes with this change of β."""
        offsets = [own - follows @ change[:, k] for k, (own, follows) in enumerate(self._offsets)]
        return np.vstack([change, offsets])

    def aim(self, step: Array) -> float:
        return self.term.aim(self.datafit.design.times(step))

    def scale(self) -> tuple[float, float]:
        """What a relative tolerance is taken of, and the least change that can be told."""
        datafit = self.datafit
        size = datafit.loss.total(datafit.clipped(self.term.values), datafit.weights)
        return abs(size), float(datafit.negligible.sum())


class LocalGram(LocalTerm):
    """The same for squared loss from moments, where `values` is β and the offset stays zero."""

    def __init__(self, datafit: GramDatafit, point: Array) -> None:
        super().__init__(point[:-1])
        self.datafit, self.height = datafit, datafit.total(point)
        self.right = datafit.right - gram_times(datafit.hessian, self.values)

    @property
    def term(self) -> LocalTerm:
        return self

    def quadratic(self) -> Quadratic:
        return Quadratic([self.datafit.hessian], self.right)

    def with_offset(self, change: Array) -> Array:
        return np.vstack([change, 0 * change[:1]])

    def aim(self, step: Array) -> float:
        self.change, self.product = step[:-1], gram_times(self.datafit.hessian, step[:-1])
        return -float(np.vdot(self.right, self.change))

    def scale(self) -> tuple[float, float]:
        squares = self.datafit.hessian.diagonal() @ np.square(self.values).sum(axis=1)
        return abs(self.height), 1e-15 * float(squares + self.datafit.totals.sum())

    def at(self, length: float) -> float:
        mean_slope = np.vdot(self.change, length * self.product / 2 - self.right)
        return self.height + length * float(mean_slope)

    def move(self, length: float) -> None:
        self.height, self.right = self.at(length), self.right - length * self.product
        super().move(length)


class LocalElasticNet(LocalTerm):
    """A sparse penalty is not smoothed, so that its zeros are exact."""

    def __init__(self, penalty: ElasticNet, beta: Array) -> None:
        super().__init__(beta)
        self.penalty = penalty

    def aim(self, change: Array) -> float:
        self.change = change
        return self.at(1) - self.at(0)

    def at(self, length: float) -> float:
        return self.penalty.total(self.moved(length))

    def direction(self, loss: Quadratic, weight: float) -> Array:
        beta = self.values
        if ridge := 2 * weight * self.penalty.l2:
            grams = [gram + ridge * np.eye(len(gram)) for gram in loss.grams]
            loss = Quadratic(grams, loss.right - ridge * beta)
        slopes = np.broadcast_to(weight * self.penalty.l1, beta.shape)
        if self.penalty.ties_outputs and slopes[np.isfinite(slopes)].any():
            return np.asarray(group_lasso(loss, beta, slopes[:, 0]) - beta)
        change = np.zeros_like(beta)
        for k in range(beta.shape[1]):
            gram, right, own = loss.grams[k % len(loss.grams)], loss.right[:, k], slopes[:, k]
            if own[free := np.flatnonzero(np.isfinite(own))].any():
                change[:, k] = lasso(gram, right, beta[:, k], own) - beta[:, k]
            elif len(free):
                change[free, k] = solve_factor(damped_factor(submatrix(gram, free)), right[free])
        return change
