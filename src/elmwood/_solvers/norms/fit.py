"""A readout under any objective: scale it, choose alpha, solve, and drop the idle nodes."""

from dataclasses import replace
from functools import partial

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.linalg import cholesky
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Rows
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.norms import held_out
from elmwood._solvers.norms.alpha import choose_weight
from elmwood._solvers.norms.datafit import Datafit, GramDatafit, RowDatafit
from elmwood._solvers.norms.design import DesignMatrix
from elmwood._solvers.norms.norms import ElasticNet, HuberNorm, MaxNorm, is_squared
from elmwood._solvers.norms.objective import safe_exp, safe_log
from elmwood._solvers.norms.powers import TradeOffCurve
from elmwood._solvers.norms.problem import Minimum, PenalisedProblem
from elmwood._solvers.norms.quadratic import submatrix
from elmwood._solvers.norms.scaling import ScaledTask
from elmwood._solvers.norms.solve import solve
from elmwood._solvers.ridge.ridge import moments_of, single_pays
from elmwood._solvers.ridge.rounding import is_trustworthy
from elmwood._solvers.ridge.solution import LeftOut, Solution
from elmwood._solvers.settings import ReadoutSettings

# Up to this many rows for each node, ridge is no guide to how much a readout overfits.
_CROWDED = 3
# The tolerance of a fit that only measures errors.
_ROUGH_TOL = 1e-3


def fit_norms(
    rows: Rows,
    layer: Layer,
    settings: ReadoutSettings,
    rng: np.random.Generator,
    ridge_alpha: float | None,
) -> Solution:
    _require_room(rows, layer, settings)
    # High powers overflow in trial steps, which are then refused.
    with serial_blas(), np.errstate(all="ignore"):
        task = ScaledTask(rows, layer, settings, ridge_alpha)
        if settings.alpha is None or task.is_searched:
            weight, moments = choose_weight(task, rng)
        else:
            weight, moments = safe_exp(task.log_alpha) if settings.alpha else 0.0, None
        if task.uses_moments:
            problem, found, dtype = _solve_on_moments(task, weight, moments)
        else:
            problem, found, dtype = _solve_on_rows(task, weight)
        return _solution(task, problem, found, dtype)


def _require_room(rows: Rows, layer: Layer, settings: ReadoutSettings) -> None:
    objective = settings.objective(rows.n_outputs)
    cells = rows.n_rows * rows.n_outputs * (not is_squared(objective.loss))
    n_grams = 8 if settings.alpha is not None else 24
    if objective.penalty.ties_outputs and not objective.loss.ties_outputs and cells:
        n_grams += 3 * rows.n_outputs
    what = f"This objective on {layer.size:,} nodes and {rows.n_rows:,} rows"
    require_memory(8.0 * (n_grams * layer.size**2 + 24 * cells), what, "Lower n_nodes.")


def _solve_on_moments(
    task: ScaledTask, weight: float, known: Moments | None
) -> tuple[PenalisedProblem, Minimum, str]:
    """Float32 sums are tried first where they save time, and kept if they lose nothing."""
    rows, size, start = task.rows, task.layer.size, None
    may_round = task.settings.any_precision and isinstance(task.penalty, ElasticNet)
    pays = known is None and rows.n_rows > _CROWDED * size and single_pays(rows, size)
    for attempt in [rows.in_dtype("float32"), rows] if may_round and pays else [rows]:
        moments = known or moments_of(attempt, attempt.backend.put(task.layer))
        datafit = GramDatafit.of(moments, task.scales, fit_intercept=task.settings.fit_intercept)
        problem = _problem(task, datafit, weight)
        found = _minimise(task, problem, datafit.origin() if start is None else start)
        if attempt is rows or _is_resolved(datafit, found, moments.rounding):
            break
        start = found.point
    return problem, found, attempt.backend.dtype


def _is_resolved(datafit: GramDatafit, found: Minimum, rounding: float) -> bool:
    """Whether the rounding of the moments leaves each output's solution as it is."""
    for k, beta in enumerate(found.point[:-1].T):
        if not len(nodes := np.flatnonzero(beta)):
            continue
        gram, loss = submatrix(datafit.hessian, nodes), datafit.output(k).total(found.point[:, [k]])
        factor, values = cholesky(gram), beta[nodes, None]
        if factor is None or not is_trustworthy(gram, factor, values, np.array(loss), rounding):
            return False
    return found.has_converged


def _solve_on_rows(task: ScaledTask, weight: float) -> tuple[PenalisedProblem, Minimum, str]:
    data, scales, fit_intercept = task.data, task.scales, task.settings.fit_intercept
    weights = np.ones_like(data.weights) if isinstance(task.loss, MaxNorm) else data.weights
    design = DesignMatrix.of(task.rows, task.layer, fit_intercept=fit_intercept)
    if is_squared(task.penalty):
        design = design.rotated(0.0 if task.is_searched else weight / weights.mean())
    targets, level = data.targets * scales, data.median * scales * fit_intercept
    is_pair = task.settings.has_classes and len(scales) == 2
    is_mirrored = is_pair and fit_intercept and bool((targets.sum(axis=1) == 1).all())
    datafit = RowDatafit(
        design, targets, weights, task.loss, level, data.spread * scales, is_mirrored
    )
    problem, start = _problem(task, datafit, weight), datafit.origin()
    if task.is_steep:
        start = datafit.point(task.pilot.beta, task.pilot.intercept) * scales
    return problem, _minimise(task, problem, start), task.rows.backend.dtype


def _problem(task: ScaledTask, datafit: Datafit, weight: float) -> PenalisedProblem:
    return PenalisedProblem(
        datafit, task.penalty, weight, task.settings.tol, task.settings.max_iter
    )


def _minimise(task: ScaledTask, problem: PenalisedProblem, start: Array) -> Minimum:
    if task.is_searched:
        return TradeOffCurve(problem, task.objective, task.log_alpha, start).minimum()
    return solve(problem, start)


def _solution(task: ScaledTask, problem: PenalisedProblem, found: Minimum, dtype: str) -> Solution:
    """In the rows' units, with alpha and Huber's threshold in the user's."""
    if (alpha := task.settings.alpha) is None:
        rate = task.objective.log_rate(*problem.totals(found.point))
        shift = task.objective.log_alpha_shift(task.unit)
        alpha = safe_exp(safe_log(problem.weight) - rate - shift)
    beta, intercept = (part / task.scales for part in problem.datafit.readout(found.point))
    is_used = beta.any(axis=1)
    # A layer cannot be empty.
    is_used[0] |= not is_used.any()
    nodes = task.layer.needed_for(is_used)
    machine = Machine(task.layer.take(nodes), beta[nodes], intercept)
    threshold = None
    if isinstance(task.loss, HuberNorm):
        threshold = task.loss.threshold * task.unit / task.stretch
    return Solution(
        layer=machine.layer,
        beta=machine.beta,
        intercept=intercept,
        alpha=alpha,
        dtype=dtype,
        method=found.method,
        sums=None,
        left_out=_left_out(task, problem, found.point, HOST.put(machine), nodes),
        n_iter=found.n_iter,
        has_converged=found.has_converged,
        huber_threshold=threshold,
    )


def _left_out(
    task: ScaledTask, problem: PenalisedProblem, point: Array, machine: Machine, nodes: Array
) -> LeftOut:
    rows, datafit = task.rows, problem.datafit
    if isinstance(datafit, GramDatafit) and task.penalty.is_sparse and len(nodes) < rows.n_rows:
        gram = submatrix(datafit.hessian, nodes) / 2
        return partial(held_out.by_leverage, rows, machine, gram, datafit.centre[nodes])
    if 1 < rows.n_rows <= _CROWDED * task.layer.size and not task.settings.has_classes:
        return partial(held_out.by_folds, rows, partial(_refit, task, problem, point))
    return partial(held_out.as_under_ridge, task, machine)


def _refit(task: ScaledTask, problem: PenalisedProblem, start: Array, train: Array) -> Machine:
    """On some of the rows, roughly."""
    datafit: Datafit
    with serial_blas(), np.errstate(all="ignore"):
        if isinstance(problem.datafit, RowDatafit):
            datafit = problem.datafit.subset(train)
        else:
            moments = moments_of(task.rows.subset(train), task.rows.backend.put(task.layer))
            datafit = GramDatafit.of(
                moments, task.scales, fit_intercept=task.settings.fit_intercept
            )
        rough = replace(problem, datafit=datafit, tol=max(problem.tol, _ROUGH_TOL))
        point = _minimise(task, rough, start).point
    return Machine(HOST.put(task.layer), *(part / task.scales for part in datafit.readout(point)))
