# mypy: disable-error-code="arg-type, attr-defined"
"""What "auto" does: which nodes compete, on which rows, under which loss."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import Team, serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.types import Node
from elmwood._basis.warp import Warp, learn_warp
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Moments
from elmwood._data.encoding.targets import MARGIN, Task, usual_limits
from elmwood._solvers.growth import families
from elmwood._solvers.growth.blend import blended_ridge
from elmwood._solvers.growth.families import Family, Links, Requested
from elmwood._solvers.growth.finish import Finished, averaged, joined, shrunk
from elmwood._solvers.growth.grower import Grower
from elmwood._solvers.growth.guide import Inputs
from elmwood._solvers.growth.losses import Logistic, Loss, Softmax, Squared
from elmwood._solvers.growth.outliers import excess_sample, isolating
from elmwood._solvers.growth.readout import Readout
from elmwood._solvers.growth.report import Growth
from elmwood._solvers.growth.rounds import Contest
from elmwood._solvers.growth.sample import held_out, working_rows
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.ridge.ridge import sums_for_later
from elmwood._solvers.ridge.solution import Unseen

_MOST_ROWS = 65536
_MOST_CELLS = 2**26
_MOST_NODES = 2500
# Tables with fewer rows than this grow several models, whose mean is steadier.
_FOLDS_BELOW = 2500
_FOLDS = 4
_FURTHEST_LINK = 1000


@dataclass(frozen=True)
class Plan:
    """`most_nodes` is the user's limit, if any. Without `nodes`, the usual families compete.

    With `keeps_readout`, the readout that the nodes grow with is the one that will be used.
    With `keeps_sums`, the sums of all the rows are wanted too. With `is_for_outliers`, the
    targets are the excess of outliers, so every row must be used and held out in turn.
    """

    task: Task
    is_squared: bool
    effort: float
    most_nodes: int | None
    nodes: tuple[Node, ...]
    init: str
    weight_scale: float
    keeps_readout: bool
    keeps_sums: bool = False
    is_for_outliers: bool = False


@dataclass(frozen=True)
class Grown:
    """`scores` are of the rows of `sample` numbered in `held`, by models that held them out.

    `credit` is each feature's share of the later rounds' gains. `sums` are of all the rows, in
    float32, if they were needed. `is_whole` if the readout came from those, with no clipping.
    """

    machine: Machine
    alpha: float
    sample: Block
    held: Array
    scores: Array
    credit: Array
    report: Growth
    sums: Moments | None
    is_whole: bool

    @property
    def held_out(self) -> Block:
        return self.unseen

    @cached_property
    def unseen(self) -> Block:
        sample, held = self.sample, self.held
        parts = self.scores, sample.t[held], sample.w[held]
        return Unseen(*HOST.put(parts), lambda: sample.x[held])


def grow(rows: Rows, plan: Plan, rng: np.random.Generator) -> Grown | None:
    """None if the rows are too few or too alike for any node to be judged."""
    if rows.n_rows < 2 * _FOLDS or not rows.n_inputs:
        return None
    most_rows = rows.n_rows if plan.is_for_outliers else _most_rows(rows, plan.effort)
    with serial_blas():
        sample, excess = working_rows(rows, most_rows, plan.task == "classes", rng)
    limits = np.array([[-np.inf], [np.inf]], np.float32)
    if plan.task != "values" or plan.is_for_outliers:
        return _grown(rows, sample, excess, limits, plan, rng)
    limits = usual_limits(HOST.put(sample.t)).astype(np.float32)
    grown = _grown(rows, replace(sample, t=sample.t.clip(*limits)), excess, limits, plan, rng)
    if grown is None or grown.is_whole:
        return grown
    outliers = excess_sample(rows, sample, limits, rng)
    return _with_outliers(grown, sample, outliers, plan, rng) if outliers.t.any() else grown


def _grown(
    rows: Rows, sample: Block, excess: Array, limits: Array, plan: Plan, rng: np.random.Generator
) -> Grown | None:
    """Nodes are chosen on `sample`. The readout is for all `rows`, with targets within `limits`."""
    is_small = len(sample) < _FOLDS_BELOW and not plan.most_nodes
    n_folds = _FOLDS if is_small or plan.is_for_outliers else 1
    most = plan.most_nodes or int(min(_MOST_NODES * plan.effort**0.5 / n_folds, len(sample))) + 1
    require_memory(
        n_folds * most * (6.0 * len(sample) + 80.0 * most),
        f"Growing {most:,} nodes on {len(sample):,} rows",
        "Lower effort or n_nodes.",
    )
    with Team() as team:
        inputs, warp, kinds = _families(sample.x, plan)
        loss, columns = _loss(plan, rows.n_outputs)
        targets = np.ascontiguousarray(sample.t.T[columns])
        folds, growers = held_out(sample, n_folds, plan.task == "classes", rng), []
        for held in folds:
            weights = sample.w.copy()
            weights[held] = 0
            growers.append(Grower(inputs, Readout(loss, targets, weights, most, team), kinds, rng))
        rounds = Contest(growers, folds, sample.w).run(most, plan.effort, rows.progress)
        best = min(rounds[1:], key=lambda each: each.error)
        models = []
        for grower, beta in zip(growers, best.betas, strict=True):
            grower.readout.alpha = best.alpha
            models.append(Finished(grower, beta, sample.w, best.noise))
        held, blend, sums, is_whole = np.concatenate(folds), None, None, False
        is_thin = is_small or (sparse.issparse(sample.x) and (excess == 1).all())
        is_free = not (plan.nodes or plan.most_nodes or plan.is_for_outliers)
        if is_thin and is_free and plan.keeps_readout:
            warped = Block(inputs.warped, targets.T, sample.w)
            blend = blended_ridge(warped, folds, best.scores, loss, rng)
        is_sampled = len(sample) != rows.n_rows
        if is_sampled and (nodes := models[0].nodes()):
            layer, places = joined(nodes, warp)
            # Sums that are wanted anyway spare a squared loss its passes.
            if plan.keeps_sums and plan.is_squared and n_folds == 1 and blend is None:
                sums = sums_for_later(rows.in_dtype("float32"), layer)
            if not (is_whole := sums is not None and models[0].solve(sums, places)):
                models[0].refit(rows, warp, columns, excess, limits)
    if (machine := averaged(models, warp, blend)) is None:
        return None
    scores = HOST.put((blend or best).scores.T)
    if isinstance(loss, Logistic):
        beta = _as_scores(machine.beta, plan, 0)
        machine = Machine(machine.layer, beta, _as_scores(machine.intercept, plan, 0.5))
        scores = _as_scores(scores, plan, 0.5)
    if plan.task == "values" and not is_sampled:
        machine, scores = shrunk(machine, scores, sample, held)
    report = Growth(
        "squared" if plan.is_squared else "log",
        len(sample),
        n_folds,
        np.array([sum(len(beta) - 1 for beta in each.betas) for each in rounds]),
        np.array([each.error for each in rounds]) / (rounds[0].error or 1),
        sum(model.n_grown for model in models),
        blend.nodes.size if blend else 0,
        blend.share if blend else 0.0,
    )
    credit = sum(grower.credit for grower in growers)
    return Grown(machine, best.alpha, sample, held, scores, credit, report, sums, is_whole)


def _with_outliers(
    grown: Grown, sample: Block, excess: Block, plan: Plan, rng: np.random.Generator
) -> Grown:
    """Add a model of the outliers' `excess`, which is its mean unless the features explain it."""
    n_outliers = int(np.count_nonzero(excess.t.any(axis=1) & (excess.w > 0)))
    machines, scores = [grown.machine], np.zeros_like(excess.t)
    if not (plan.nodes or plan.most_nodes) and (links := isolating(excess)):
        machines.append(links)
        scores += links(excess.x)
    rest, usual = excess.t - scores, grown.sample.t
    mean = np.average(rest, axis=0, weights=excess.w)
    scale = np.sqrt(np.average(np.square(rest - mean), axis=0, weights=excess.w))
    room = plan.most_nodes and (plan.most_nodes - grown.machine.layer.size) // _FOLDS
    if room != 0 and (scale > usual.std(axis=0)).any():
        rows = Rows.of(replace(excess, t=(rest - mean) / np.where(scale > 0, scale, 1)))
        found = grow(rows, replace(plan, most_nodes=room, is_for_outliers=True), rng)
        if found is not None and (more := found.machine).beta.any():
            machines.append(Machine(more.layer, scale * more.beta, scale * more.intercept))
            scores[found.held] += scale * found.scores
    layer = Layer(tuple(group for each in machines for group in each.layer.groups))
    beta = np.vstack([each.beta for each in machines])
    machine = Machine(layer, beta, mean + sum(each.intercept for each in machines))
    n_nodes, shift = layer.size - grown.machine.layer.size, mean + np.median(scores, axis=0)
    scores = grown.scores + mean + scores[grown.held]
    is_swamped = bool((abs(shift) > np.ptp(usual, axis=0)).any())
    report = replace(
        grown.report,
        n_outliers=n_outliers,
        n_outlier_nodes=n_nodes,
        shift=shift,
        is_swamped=is_swamped,
    )
    return replace(grown, machine=machine, sample=sample, scores=scores, report=report, sums=None)


def _most_rows(rows: Rows, effort: float) -> int:
    first = rows.glimpse()
    cells = (
        first.nnz / first.shape[0] if sparse.issparse(first) else rows.n_inputs
    ) + rows.n_outputs
    return int(max(min(_MOST_ROWS, TUNING.max_rows, _MOST_CELLS / cells) * effort, _FOLDS_BELOW))


def _families(x: Array, plan: Plan) -> tuple[Inputs, Warp | None, dict[str, Family]]:
    if plan.nodes:
        requested = (Requested(node, plan.init, plan.weight_scale) for node in plan.nodes)
        return Inputs(x, x), None, {str(i): family for i, family in enumerate(requested)}
    low, high = ranges_of(x)
    # A link follows its feature some way past the training range, but not out to an outlier.
    margin = MARGIN * (high - low)
    kinds: dict[str, Family] = {"hinges": families.hinges, "bumps": families.bumps}
    kinds["links"] = Links(
        *(np.clip(end, -_FURTHEST_LINK, _FURTHEST_LINK) for end in (low - margin, high + margin))
    )
    if sparse.issparse(x):
        return Inputs(x, x), None, kinds
    warp = learn_warp(x, low, high)
    return Inputs(x, warp(x)), warp, {"local": families.fresh_local, **kinds}


def _loss(plan: Plan, n_outputs: int) -> tuple[Loss, slice]:
    """The loss, and the targets that it needs: for two classes, only the second."""
    if plan.is_squared:
        return Squared(), slice(None)
    if plan.task == "labels":
        return Logistic(), slice(None)
    return (Logistic(), slice(1, 2)) if n_outputs == 2 else (Softmax(), slice(None))


def _as_scores(logits: Array, plan: Plan, middle: float) -> Array:
    """Log odds as the usual scores, which are one for each class and favour a label above ½."""
    halves = logits / 2
    return middle + (halves if plan.task == "labels" else np.concatenate([-halves, halves], -1))
