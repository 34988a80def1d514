"""Iteratively reweighted L1, for a loss or a penalty of an order below 1, which is not convex.

The search starts from the order 1, solves convex problems that touch the objective at the present
point, and keeps a point only if the true objective falls.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.datafit import GramDatafit, RowDatafit
from elmwood._solvers.norms.newton import local_datafit
from elmwood._solvers.norms.norms import ConcaveNorm, ElasticNet, Norm, PowerNorm
from elmwood._solvers.norms.problem import TOL_FOR_ZEROS, Minimum, PenalisedProblem
from elmwood._solvers.norms.quadratic import gram_times

_ROUNDS = 6
_NARROWING = 0.3
# The share of a typical node's curvature that other nodes do not explain.
_NOVELTY = 0.1
_MAX_TANGENTS = 20
_MIN_GAIN = 1e-4


class Reweighting:
    """`datafit` is the convex one that now stands for the problem's own."""

    def __init__(
        self, problem: PenalisedProblem, solve: Callable[[PenalisedProblem, Array], Minimum]
    ) -> None:
        self.problem, self.solve_convex = problem, solve
        self.datafit, self.tol = problem.datafit, problem.tol
        self.n_iter, self.least = 0, np.inf
        if isinstance(loss := problem.datafit.loss, ConcaveNorm):
            straight = PowerNorm(1, ties_outputs=loss.ties_outputs)
            self.datafit = replace(problem.datafit.as_rows, loss=straight)
            self.tol = self.tol if loss.ties_outputs else min(self.tol, TOL_FOR_ZEROS)

    def run(self, start: Array) -> Minimum:
        loss, penalty = self.problem.datafit.loss, self.problem.penalty
        self.best = Minimum(start, 0, has_converged=False)
        if self.problem.is_on_path and isinstance(penalty, ConcaveNorm):
            self._swap_nodes(penalty, start, is_afresh=False)
            return self.best
        convex = self._first_lasso(penalty) if isinstance(penalty, ConcaveNorm) else penalty
        point, width = self._solve(convex, start), 0.0
        for _ in range(_ROUNDS if isinstance(loss, ConcaveNorm) else 1):
            if isinstance(loss, ConcaveNorm):
                rows = self.problem.datafit.as_rows
                sizes = loss.sizes(rows.errors(point))
                width = _NARROWING * width or float(np.median(sizes) + loss.zero)
                weights = rows.weights * loss.softened_slopes(sizes, width)
                self.datafit = replace(rows, loss=self.datafit.loss, weights=weights)
            if isinstance(penalty, ConcaveNorm):
                point = self._select_nodes(penalty)
            else:
                point = self._solve(convex, point)
        return replace(self.best, n_iter=self.n_iter)

    def _first_lasso(self, penalty: ConcaveNorm) -> ElasticNet:
        """Weights are mostly far below 1, where the plain lasso would keep far more of them."""
        slope, datafit = 1.0, self.datafit
        if isinstance(datafit, GramDatafit) and (curvature := datafit.hessian.diagonal().mean()):
            # The least weight that would pay its way.
            size = (2 * self.problem.weight / (_NOVELTY * curvature)) ** (1 / (2 - penalty.order))
            slope = max(slope, size ** (penalty.order - 1))
        return ElasticNet(slope, ties_outputs=penalty.ties_outputs)

    def _select_nodes(self, penalty: ConcaveNorm) -> Array:
        """Change the nodes, both from the present ones and from none, and then the weights."""
        self._follow_tangents(penalty, self.best.point)
        for round_ in range(_ROUNDS):
            before, point = self.least, self.best.point
            self._swap_nodes(penalty, point, is_afresh=False)
            # Squared loss has one quadratic, so it would find the same nodes each time.
            if not round_ or isinstance(self.datafit, RowDatafit):
                self._swap_nodes(penalty, point, is_afresh=True)
            if not self.least < (1 - _MIN_GAIN) * before:
                break
        return self.best.point

    def _swap_nodes(self, penalty: ConcaveNorm, point: Array, *, is_afresh: bool) -> None:
        from elmwood._solvers.norms.stepwise import stepwise

        datafit, beta, change = self.datafit, point[:-1], -point[:-1]
        if datafit.loss.ties_outputs:
            datafit = datafit.as_rows.as_squares(point)
        quadratic = (local := local_datafit(datafit, point)).quadratic()
        grams, weight = quadratic.grams, self.problem.weight
        gram = np.ascontiguousarray(np.mean(grams, axis=0) if len(grams) > 1 else grams[0])
        right, outputs = (quadratic.right + gram_times(gram, beta)).T, np.arange(beta.shape[1])
        for own in outputs[None, :] if penalty.ties_outputs else outputs[:, None]:
            kept = np.flatnonzero(beta[:, own].any(axis=1) & (not is_afresh))
            change[:, own] += stepwise(gram, right[own].copy(), kept, penalty.order, weight).T
        self._follow_tangents(penalty, point + local.with_offset(change))

    def _follow_tangents(self, penalty: ConcaveNorm, point: Array) -> None:
        for _ in range(_MAX_TANGENTS if penalty.order else 1):
            before = self.problem.value(point)
            point = self._solve(penalty.tangent(point[:-1]), point)
            if not self.problem.value(point) < (1 - 10 * self.tol) * before:
                return

    def _solve(self, penalty: Norm, start: Array) -> Array:
        convex = replace(self.problem, datafit=self.datafit, penalty=penalty, tol=self.tol)
        found = self.solve_convex(convex, start)
        self.n_iter += found.n_iter
        if (value := self.problem.value(found.point)) < self.least:
            self.best, self.least = found, value
        return found.point
