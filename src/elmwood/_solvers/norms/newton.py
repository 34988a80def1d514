"""The proximal Newton method, for a convex loss that does not tie outputs and a convex penalty.

The classes are datafits and penalties at the present point, as that method sees them.
"""

from collections.abc import Callable

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.datafit import Datafit, GramDatafit, RowDatafit
from elmwood._solvers.norms.group_lasso import group_lasso
from elmwood._solvers.norms.lasso import lasso
from elmwood._solvers.norms.norms import ElasticNet
from elmwood._solvers.norms.problem import Minimum, PenalisedProblem
from elmwood._solvers.norms.quadratic import (
    Quadratic,
    damped_factor,
    gram_times,
    solve_factor,
    submatrix,
)
from elmwood._solvers.norms.smoothing import LocalTerm, smoothed

_ARMIJO = 1e-4
_BACKTRACK = 0.6
_MAX_BACKTRACKS = 60


def proximal_newton(problem: PenalisedProblem, start: Array) -> Minimum:
    """It has converged once Newton's decrement and the cost of smoothing are both small."""
    point, weight, loss = start, problem.weight, local_datafit(problem.datafit, start)
    norm, beta = problem.penalty, start[:-1]
    penalty = LocalElasticNet(norm, beta) if isinstance(norm, ElasticNet) else smoothed(norm, beta)
    terms = ((loss.term, 1.0), (penalty, weight))

    def along(length: float) -> float:
        return sum(factor * term.at(length) for term, factor in terms)

    for n_iter in range(1, problem.max_iter + 1):
        try:
            step = loss.with_offset(penalty.direction(loss.quadratic(), weight))
        except FloatingPointError:
            break
        decrement = -loss.aim(step) - weight * penalty.aim(step[:-1])
        size, resolution = loss.scale()
        enough = problem.tol * (size + weight * problem.penalty.total(point[:-1])) + resolution
        gaps = [factor * term.gap() for term, factor in terms]
        if not np.isfinite(decrement + enough):
            break
        if abs(decrement) + sum(gaps) <= enough:
            # Only a whole step lands on exact zeros.
            point = point + step * (along(1) <= along(0) + enough)
            return Minimum(point, n_iter, has_converged=True)
        if length := _line_search(along, decrement, may_extend=not problem.penalty.is_sparse):
            point = point + length * step
            for term, _ in terms:
                term.move(length)
        too_smooth = [term for (term, _), gap in zip(terms, gaps, strict=True) if gap > enough / 4]
        if not length and not too_smooth:
            break
        if decrement < sum(gaps) or not length:
            for term in too_smooth:
                term.sharpen()
    return Minimum(point, n_iter, has_converged=False)


def _line_search(along: Callable[[float], float], decrement: float, *, may_extend: bool) -> float:
    before, length = along(0), 1.0
    for _ in range(_MAX_BACKTRACKS):
        if (after := along(length)) < before - _ARMIJO * length * abs(decrement):
            break
        length *= _BACKTRACK
    else:
        return 0.0
    # Far from its minimum, a high power falls by a fixed factor in each Newton step.
    is_short = may_extend and length == 1 and before - after > 0.55 * decrement
    while is_short and (further := along(2 * length)) < after:
        length, after = 2 * length, further
    return length


def local_datafit(datafit: Datafit, point: Array) -> LocalGram | LocalRows:
    if isinstance(datafit, GramDatafit):
        return LocalGram(datafit, point)
    return LocalRows(datafit, point)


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
