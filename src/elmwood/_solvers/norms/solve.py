"""The table of solvers, with what each needs of the loss, the penalty and the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import Team
from elmwood._solvers.norms import admm
from elmwood._solvers.norms.datafit import RowDatafit
from elmwood._solvers.norms.newton import proximal_newton
from elmwood._solvers.norms.norms import ConcaveNorm, ConvexNorm, MaxNorm, Norm, SmoothLoss
from elmwood._solvers.norms.problem import Minimum, PenalisedProblem
from elmwood._solvers.norms.reweighting import Reweighting

_WORST_ROWS_PER_NODE = 4


@dataclass(frozen=True)
class NormSolver:
    """`run` takes a loss and a penalty of these kinds, `when` the problem also passes that test."""

    run: Callable[[PenalisedProblem, Array], Minimum]
    loss: tuple[type[Norm], ...] = (Norm,)
    penalty: tuple[type[Norm], ...] = (Norm,)
    when: Callable[[PenalisedProblem], bool] = lambda _: True

    def accepts(self, problem: PenalisedProblem) -> bool:
        loss, penalty = problem.datafit.loss, problem.penalty
        return (
            isinstance(loss, self.loss) and isinstance(penalty, self.penalty) and self.when(problem)
        )


def solve(problem: PenalisedProblem, start: Array) -> Minimum:
    """By the first of `SOLVERS` that accepts the problem. Some solve smaller ones in turn."""
    return next(solver for solver in SOLVERS if solver.accepts(problem)).run(problem, start)


def _is_mirrored(problem: PenalisedProblem) -> bool:
    datafit = problem.datafit
    return isinstance(datafit, RowDatafit) and datafit.is_mirrored and not problem.ties_outputs


def _one_of_two_classes(problem: PenalisedProblem, start: Array) -> Minimum:
    second = solve(replace(problem, datafit=problem.datafit.output(1)), start[:, 1:])
    point = second.point * [-1, 1]
    point[-1, 0] += 1
    return replace(second, point=point)


def _batch_of_rows(problem: PenalisedProblem) -> int:
    return _WORST_ROWS_PER_NODE * max(problem.datafit.as_rows.design.width, 100)


def _has_many_rows(problem: PenalisedProblem) -> bool:
    n_rows = problem.datafit.as_rows.design.n_rows
    return not _is_separable(problem) and n_rows > 10 * _batch_of_rows(problem)


def _working_set(problem: PenalisedProblem, start: Array) -> Minimum:
    """Only the worst rows bear on a minimax fit, so rows join until no other is worse."""
    datafit, batch, n_iter = problem.datafit.as_rows, _batch_of_rows(problem), 0
    chosen, errors = np.zeros(0, int), datafit.loss.sizes(datafit.errors(start))
    excess = (errors / errors.max(axis=0)).max(axis=1)
    while True:
        chosen = np.union1d(chosen, np.argpartition(-excess, batch)[:batch])
        found = solve(replace(problem, datafit=datafit.subset(chosen)), start)
        start, n_iter = found.point, n_iter + found.n_iter
        errors = datafit.loss.sizes(datafit.errors(start))
        excess = (errors - errors[chosen].max(axis=0)).max(axis=1)
        if not excess.max() > 0 or not found.has_converged:
            return replace(found, n_iter=n_iter)


def _admm_first(problem: PenalisedProblem, start: Array) -> Minimum:
    """Newton's method does what ADMM leaves, unless the loss ties the outputs."""
    found, is_done = admm.admm(problem, start)
    if found.has_converged or problem.datafit.loss.ties_outputs:
        return found
    if _is_separable(problem):
        return _each_output(problem, found.point, np.flatnonzero(~is_done).tolist())
    return proximal_newton(problem, found.point)


def _is_separable(problem: PenalisedProblem) -> bool:
    return len(problem.datafit.level) > 1 and not problem.ties_outputs


def _each_output(problem: PenalisedProblem, start: Array, only: list[int] | None = None) -> Minimum:
    outputs, point = only or list(range(start.shape[1])), start.copy()

    @np.errstate(all="ignore")
    def solve_one(k: int) -> Minimum:
        return solve(replace(problem, datafit=problem.datafit.output(k)), start[:, [k]])

    with Team() as team:
        cost = len(outputs) * len(start) ** 3 / 50
        shares = team.map(lambda share: list(map(solve_one, outputs[share])), len(outputs), cost)
    found = [each for share in shares for each in share]
    point[:, outputs] = np.hstack([each.point for each in found])
    n_iter = max(each.n_iter for each in found)
    return Minimum(point, n_iter, all(each.has_converged for each in found))


def _is_constant(problem: PenalisedProblem) -> bool:
    return not problem.datafit.total(problem.datafit.origin())


def _constant(problem: PenalisedProblem, _: Array) -> Minimum:
    return Minimum(problem.datafit.origin(), 1, has_converged=True)


def _reweighting(problem: PenalisedProblem, start: Array) -> Minimum:
    return Reweighting(problem, solve).run(start)


SOLVERS = (
    NormSolver(_one_of_two_classes, when=_is_mirrored),
    NormSolver(_working_set, loss=(MaxNorm,), penalty=(ConvexNorm,), when=_has_many_rows),
    NormSolver(_admm_first, loss=(ConvexNorm,), penalty=(ConvexNorm,), when=admm.pays),
    NormSolver(_each_output, when=_is_separable),
    NormSolver(_constant, loss=(ConvexNorm, ConcaveNorm), when=_is_constant),
    NormSolver(_reweighting, loss=(ConcaveNorm,)),
    NormSolver(_reweighting, penalty=(ConcaveNorm,)),
    NormSolver(proximal_newton, loss=(ConvexNorm, SmoothLoss), penalty=(ConvexNorm,)),
)
