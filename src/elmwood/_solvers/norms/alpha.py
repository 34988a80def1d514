"""Choosing the penalty's weight: first for squared loss, and then carried over to the user's."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._data.blocks.rows import Rows
from elmwood._data.blocks.splits import k_fold
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.norms.datafit import GramDatafit
from elmwood._solvers.norms.norms import Norm, is_squared
from elmwood._solvers.norms.problem import PenalisedProblem
from elmwood._solvers.norms.scaling import ScaledTask
from elmwood._solvers.norms.solve import solve
from elmwood._solvers.ridge.ridge import moments_of

_FOLDS = 5
# Folds are judged until this many targets have been held out, and none has more rows than this.
_ENOUGH_HELD, _MAX_HELD = 800, 20_000
_MAX_WEIGHTS = 36
_PATIENCE = 3
# A stronger penalty is preferred while its held-out error is within this share of the least.
_MARGIN = 0.01
_TOL, _MAX_ITER = 1e-4, 30
# A sparse penalty shrinks the weights that it keeps less than ridge does. So it is matched to a
# ridge that charges each weight at least this share of the noise's variance, within a limit.
_MIN_PRICE, _MAX_RISE = 0.75, 4


def choose_weight(task: ScaledTask, rng: np.random.Generator) -> tuple[float, Moments | None]:
    """Also gives the moments of the task's rows, if they were summed on the way."""
    moments = None
    if is_squared(task.penalty):
        weight = task.ridge_alpha or task.pilot.alpha
    elif task.ridge_alpha:
        weight = _matching_ridge(task, task.ridge_alpha)
    elif task.has_outliers:
        robust = task.data.reweighted_rows(task.pilot.robust)
        weight, _ = _cross_validated(task, robust.rows, task.scales * robust.scale, rng)
    else:
        weight, moments = _cross_validated(task, task.rows, task.scales, rng)
    if is_squared(task.loss):
        return weight, moments
    errors = task.boundary_errors() if task.settings.has_classes else task.pilot_errors()
    errors = np.broadcast_to(errors, task.data.targets.shape)
    return weight * task.loss.scale_to_squares(errors, task.data.weights), moments


def _matching_ridge(task: ScaledTask, alpha: float) -> float:
    """The weight that presses as hard as a ridge of this alpha."""
    beta = task.pilot.beta * task.scales
    if task.penalty.is_sparse and beta.any():
        noise = np.average(np.square(task.pilot_errors()).mean(axis=1), 0, task.data.weights[:, 0])
        alpha = min(
            max(float(_MIN_PRICE * noise / np.square(beta).mean()), alpha), _MAX_RISE * alpha
        )
    return alpha / task.penalty.scale_to_squares(beta)


def _cross_validated(
    task: ScaledTask, rows: Rows, scales: Array, rng: np.random.Generator
) -> tuple[float, Moments]:
    """Down the regularisation path, with warm starts, until the held-out error stops falling."""
    nodes, penalty = rows.backend.put(task.layer), task.penalty
    whole = moments_of(rows, nodes)
    if rows.n_rows < 2:
        return 1.0, whole

    def datafit(moments: Moments, mean: Array | None = None) -> GramDatafit:
        return GramDatafit.of(moments, scales, fit_intercept=task.settings.fit_intercept, mean=mean)

    weight, problems, tests = _strongest_weight(datafit(whole), penalty), [], []
    for fold in _test_folds(rows, rng, has_classes=task.settings.has_classes):
        held = moments_of(rows.subset(fold), nodes)
        rest = whole.merge(replace(held, count=-held.count, weight=-held.weight, gram=-held.gram))
        problems.append(
            PenalisedProblem(datafit(rest), penalty, 0, _TOL, _MAX_ITER, is_on_path=True)
        )
        tests.append(datafit(held, HOST.put(rest.mean)))
    weights: list[float] = []
    points, errors, n_stale = [test.origin() for test in tests], [np.inf], 0
    while len(weights) < _MAX_WEIGHTS and n_stale < _PATIENCE:
        pairs = zip(problems, points, strict=True)
        points = [solve(replace(problem, weight=weight), point).point for problem, point in pairs]
        error = sum(test.total(point) for test, point in zip(tests, points, strict=True))
        # A path may stand still, or gain little at first, long before its end.
        is_moving = abs(error - errors[-1]) > 1e-3 * error or len(weights) > _MAX_WEIGHTS // 2
        n_stale = 0 if error < (1 - _MARGIN / 5) * min(errors) else n_stale + is_moving
        weights.append(weight)
        errors.append(error)
        weight /= 10 ** (max(penalty.degree, 1.2) / 3)
    is_good = np.array(errors[1:]) <= (1 + _MARGIN * penalty.is_sparse) * min(errors)
    return weights[int(is_good.argmax())], whole


def _test_folds(rows: Rows, rng: np.random.Generator, *, has_classes: bool) -> list[Array]:
    """A fifth of the rows each. Where that is enough alone, no row is read to find it."""
    n_held = -(-rows.n_rows // _FOLDS)
    if n_held >= _ENOUGH_HELD:
        return [np.sort(rows.shuffled(min(n_held, _MAX_HELD), rng))]
    splits = k_fold(rows.sample(rows.n_rows, rng), _FOLDS, rng, has_classes=has_classes)
    n_needed = -(-_ENOUGH_HELD // (n_held * rows.n_outputs))
    # The extreme targets always fall in the same folds.
    return [splits[i].test for i in rng.permutation(len(splits))[:n_needed]]


def _strongest_weight(datafit: GramDatafit, penalty: Norm) -> float:
    """One at which the first step from zero, by one node or by all, no longer pays."""
    right, curvatures = datafit.right, datafit.hessian.diagonal()
    single = np.zeros_like(right)
    best = np.argmax(np.square(right).sum(axis=1) / np.maximum(curvatures, 1e-9 * curvatures.max()))
    single[best] = right[best]
    weights = []
    for step in (single, right):
        slope, curvature = np.vdot(step, right), np.vdot(step, datafit.hessian @ step)
        if curvature > 0 and (cost := penalty.total(step * (slope / curvature))) > 0:
            weights.append(float(slope**2 / curvature / cost))
    return max(weights, default=1.0)
