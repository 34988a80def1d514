"""From encoded rows to an ELM: nodes that are grown, drawn or constrained, and their readout."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Backend
from elmwood._arrays.threads import serial_blas
from elmwood._basis.draw import shares_of
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.constrained.fit import fit_constrained
from elmwood._solvers.constrained.problem import constrained_problem
from elmwood._solvers.growth.importance import column_importances
from elmwood._solvers.growth.pipeline import Grown, Plan, grow
from elmwood._solvers.growth.smooth import Smooth, smooth_fit
from elmwood._solvers.interface import FitSettings, MachineFit
from elmwood._solvers.losses import SquaredLoss
from elmwood._solvers.norms.outliers import grown_past_outliers
from elmwood._solvers.norms.pilot import ReweightedRows
from elmwood._solvers.readout import fit_readout
from elmwood._solvers.ridge.ridge import require_room, sums_for_later

_ONE_PASS_NODES = 1000
# Below this, a model is cheap in float64, where a row's result does not depend on its batch.
_FLOAT32_FROM_ROWS = 2000


def fit_machine(rows: Rows, settings: FitSettings, rng: np.random.Generator) -> MachineFit:
    if not settings.constraints:
        return _fit_unconstrained(rows, settings, rng)
    problem = constrained_problem(rows, settings)
    if problem.needs_proof:
        return fit_constrained(rows, problem, settings, rng)
    # Clipping is the least change that obeys bounds on the output, so any model will do.
    fit = _fit_unconstrained(rows, settings, rng)
    return replace(
        fit,
        machine=HOST.put(fit.machine),
        dtype="float64",
        sums=None,
        certificate=problem.certify_clipping(),
        encoder=problem.encoder,
        span=problem.span,
    )


def _fit_unconstrained(rows: Rows, settings: FitSettings, rng: np.random.Generator) -> MachineFit:
    if (plan := _growth_plan(settings)) and (fit := _fit_by_growth(rows, plan, settings, rng)):
        return fit
    n_nodes = settings.n_nodes or min(_ONE_PASS_NODES, 2 * rows.n_rows)
    require_room(rows.n_rows, n_nodes, rows.n_outputs, rows.backend.device)
    with serial_blas():
        layer = settings.random_layer(rows, n_nodes, rng)
    return _solved(rows, layer, settings, rng)


def _growth_plan(settings: FitSettings) -> Plan | None:
    """None if the nodes are to be drawn in one pass."""
    shares = {} if settings.node is None else shares_of(settings.node)
    if isinstance(settings.init, Layer) or "fuzzy" in shares:
        return None
    if not (settings.n_nodes is None if settings.grow is None else settings.grow):
        return None
    readout, task = settings.readout, settings.targets.task
    # Log loss has a ridge penalty and an intercept. Other readouts are built on squared loss.
    is_ridge = readout.is_ridge and readout.fit_intercept
    has_log_loss = is_ridge and task != "values"
    keeps_readout = has_log_loss or (is_ridge and readout.alpha is None)
    return Plan(
        task=task,
        loss=None if has_log_loss else SquaredLoss(),
        alpha=readout.alpha if has_log_loss else None,
        effort=settings.effort,
        max_nodes=settings.n_nodes,
        nodes=tuple(shares) or ("tanh",) * settings.names_nodes,
        init=settings.init,
        weight_scale=settings.weight_scale,
        blend=is_ridge and readout.alpha is None,
        keep_sums=keeps_readout,
    )


def _fit_by_growth(
    rows: Rows, plan: Plan, settings: FitSettings, rng: np.random.Generator
) -> MachineFit | None:
    """None if the rows are too few or too alike for any node to be judged."""
    readout = settings.readout
    if plan.task == "values" and readout.is_robust:
        reweighted, grown = grown_past_outliers(
            rows, readout.fit_intercept, lambda r: grow(r, plan, rng)
        )
    else:
        reweighted, grown = ReweightedRows(rows), grow(rows, plan, rng)
    if grown is None:
        return None
    machine, budget = Backend(dtype="float32").put(grown.machine), max(1024, len(grown.sample) // 8)
    with serial_blas():
        importances = column_importances(
            machine, settings.encoder, grown.sample.x, budget, rng, grown.credit
        )
    if plan.task == "values" and not plan.max_nodes:
        # Growth counts rows at a mean weight of 1.
        mean_weight = float(HOST.put(reweighted.rows.sample(256, rng).weights()).mean())
        is_named = readout.is_ridge and readout.alpha is not None
        alpha = (readout.alpha or 0) / mean_weight if is_named else None
        with serial_blas():
            smooth = smooth_fit(plan, grown, importances[settings.encoder.owners()], alpha, rng)
        if smooth is not None:
            fit = _with_smooth_nodes(rows, smooth, mean_weight, settings, rng)
            return replace(fit, importances=importances)
    if plan.keep_sums:
        fit = _with_grown_readout(rows, grown, settings, rng)
    else:
        fit = _solved(rows, machine.layer, settings, rng, grown.alpha)
        # Leaving a row out of the readout would not undo its part in choosing the nodes.
        held_out = reweighted.restored(grown.held_out)
        fit = replace(fit, held_out=lambda _: held_out)
    return replace(fit, importances=importances, report=grown.report)


def _solved(
    rows: Rows,
    layer: Layer,
    settings: FitSettings,
    rng: np.random.Generator,
    ridge_alpha: float | None = None,
) -> MachineFit:
    """The exact readout for these nodes, which `ridge_alpha` is known to suit."""
    solution = fit_readout(rows, layer, settings.readout, rng, ridge_alpha=ridge_alpha)
    return MachineFit(
        machine=solution.machine,
        dtype=solution.dtype,
        alpha=solution.alpha,
        kind="solved",
        solver=solution.method,
        held_out=lambda most: solution.left_out(most, rng),
        encoder=settings.encoder,
        sums=rows.backend.kept(solution.sums),
        n_iter=solution.n_iter,
        huber_threshold=solution.huber_threshold,
    )


def _with_smooth_nodes(
    rows: Rows, smooth: Smooth, mean_weight: float, settings: FitSettings, rng: np.random.Generator
) -> MachineFit:
    if not settings.readout.is_ridge or settings.readout.alpha is not None:
        return _solved(rows, smooth.layer, settings, rng)
    fit = _solved(rows, smooth.layer, settings, rng, mean_weight * smooth.alpha)
    return replace(
        fit,
        machine=smooth.continued(fit.machine),
        kind="smooth",
        n_trend=0 if smooth.trend is None else len(smooth.trend),
        trend_ridge=mean_weight * smooth.trend_ridge,
        mean_weight=mean_weight,
    )


def _with_grown_readout(
    rows: Rows, grown: Grown, settings: FitSettings, rng: np.random.Generator
) -> MachineFit:
    dtype, sums = rows.backend.dtype, None
    # Beside outliers, float32 would lose the other targets.
    suits_float32 = rows.n_rows >= _FLOAT32_FROM_ROWS and not grown.report.n_outliers
    if suits_float32 and settings.readout.any_precision:
        dtype = "float32"
    machine = Backend(dtype=dtype).put(grown.machine)
    if dtype == "float32":
        sums = grown.sums
        if len(grown.sample) == rows.n_rows and rows.sample(1, rng).w is None:
            # The sample is all of the rows, already encoded.
            rows = Rows.of(Block(grown.sample.x, grown.sample.t), rows.backend, rows.progress)
    return MachineFit(
        machine=machine,
        dtype=dtype,
        alpha=grown.alpha,
        kind="grown",
        solver="an extended Cholesky factor",
        held_out=lambda _: grown.held_out,
        encoder=settings.encoder,
        are_logits=grown.report.loss == "log",
        sums=sums or sums_for_later(rows.in_dtype(dtype), machine.layer),
    )
