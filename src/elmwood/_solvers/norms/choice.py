"""Choosing the penalty's weight: by cross-validation on moments, then carried to another loss."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.norms.misfit import Summed
from elmwood._solvers.norms.newton import Limits
from elmwood._solvers.norms.norms import Norm
from elmwood._solvers.norms.problem import Problem
from elmwood._solvers.ridge.ridge import moments_of

_FOLDS = 5
# Folds are judged until this many targets have been held out.
_ENOUGH_HELD = 800
_MOST_HELD = 20_000
_MOST_WEIGHTS = 36
_PATIENCE = 3
# A stronger penalty is preferred while its held-out error is within this share of the least.
_MARGIN = 0.01
_LIMITS = Limits(1e-4, 30)


def cross_validated(
    rows: Rows,
    layer: Layer,
    scales: Array,
    penalty: Norm,
    fit_intercept: bool,
    rng: np.random.Generator,
) -> tuple[float, Moments]:
    """The weight that suits squared loss, for the targets times `scales`, and the rows' moments."""
    nodes, n_folds = rows.backend.put(layer), min(_FOLDS, rows.n_rows)
    whole = moments_of(rows, nodes)
    if n_folds < 2:
        return 1.0, whole
    folds = np.array_split(rows.shuffled(_FOLDS * _MOST_HELD, rng), n_folds)
    problems, judges = [], []
    for fold in folds[: -(-_ENOUGH_HELD // (len(folds[0]) * rows.n_outputs))]:
        held = moments_of(rows.subset(np.sort(fold)), nodes)
        rest = whole.merge(replace(held, count=-held.count, weight=-held.weight, gram=-held.gram))
        problems.append(Problem(Summed.of(rest, scales, fit_intercept), penalty, _LIMITS, True))
        judges.append(Summed.of(held, scales, fit_intercept, HOST.put(rest.mean)))
    weight = strong_weight(Summed.of(whole, scales, fit_intercept), penalty)
    weights: list[float] = []
    points, errors, stale = [judge.origin() for judge in judges], [np.inf], 0
    while len(weights) < _MOST_WEIGHTS and stale < _PATIENCE:
        points = [p.solve(weight, point).point for p, point in zip(problems, points, strict=True)]
        error = sum(judge.total(point) for judge, point in zip(judges, points, strict=True))
        # A path may stand still, or gain little at first, long before its end.
        is_moving = abs(error - errors[-1]) > 1e-3 * error or len(weights) > _MOST_WEIGHTS // 2
        stale = 0 if error < (1 - _MARGIN / 5) * min(errors) else stale + is_moving
        weights.append(weight)
        errors.append(error)
        weight /= 10 ** (max(penalty.degree, 1.2) / 3)
    is_good = np.array(errors[1:]) <= (1 + _MARGIN * penalty.is_sparse) * min(errors)
    return weights[int(is_good.argmax())], whole


def strong_weight(misfit: Summed, penalty: Norm) -> float:
    """One at which the first step from zero, by one node or by all, no longer pays."""
    pulls, curvatures = misfit.pulls, misfit.hessian.diagonal()
    single = np.zeros_like(pulls)
    best = np.argmax(np.square(pulls).sum(axis=1) / np.maximum(curvatures, 1e-9 * curvatures.max()))
    single[best] = pulls[best]
    weights = []
    for direction in (single, pulls):
        slope, bend = np.vdot(direction, pulls), np.vdot(direction, misfit.hessian @ direction)
        if bend > 0 and (cost := penalty.total(direction * (slope / bend))) > 0:
            weights.append(float(slope**2 / bend / cost))
    return max(weights, default=1.0)
