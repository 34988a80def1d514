"""Growing a model, step by step: sample, grow, prune, refit, blend, shrink, and add outliers."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elmwood._arrays.backend import HOST, Array, is_sparse
from elmwood._arrays.threads import Team, serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.transforms import QuantileTransform
from elmwood._basis.types import Node
from elmwood._calibration.shrinkage import shrinkage
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Moments
from elmwood._data.encoding.targets import Task, usual_limits
from elmwood._solvers.growth import outliers
from elmwood._solvers.growth.blend import BlendedRidge, blended_ridge
from elmwood._solvers.growth.families import Family, NamedFamily, default_families
from elmwood._solvers.growth.finish import Refit, finish, joined, with_exact_readout
from elmwood._solvers.growth.grower import Grower
from elmwood._solvers.growth.report import Growth
from elmwood._solvers.growth.rounds import Folds, Round, best_round, splits_of
from elmwood._solvers.growth.sample import GrowthSample, growth_sample, sample_size
from elmwood._solvers.growth.screening import NodeInputs
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.losses import LogisticLoss, Loss, SoftmaxLoss, SquaredLoss
from elmwood._solvers.ridge.ridge import sums_for_later


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to grow. The usual `loss` is squared for values, and log loss for classes and labels.

    A named `alpha` is every node's ridge, and the readout is then solved exactly. `max_nodes` is
    the user's limit. Without `nodes`, the default families compete. With `blend`, a ridge on
    random features may join them. With `keep_sums`, the sums of all the rows are wanted too.
    """

    task: Task = "values"
    loss: Loss | None = None
    alpha: float | None = None
    effort: float = 1.0
    max_nodes: int | None = None
    nodes: tuple[Node, ...] = ()
    init: str = "auto"
    weight_scale: float = 1.0
    blend: bool = False
    keep_sums: bool = False

    def loss_for(self, n_outputs: int) -> Loss:
        if self.loss is not None:
            return self.loss
        if self.task == "values":
            return SquaredLoss()
        return LogisticLoss() if self.task == "labels" or n_outputs == 2 else SoftmaxLoss()

    @property
    def is_unrestricted(self) -> bool:
        """Whether nodes of any kind and number may be added."""
        return not (self.nodes or self.max_nodes)


@dataclass(frozen=True)
class Grown:
    """`scores` are of the rows of `sample` numbered in `tested`, by models that held them out.

    `credit` is each feature's share of the later rounds' gains. `sums` are of all the rows, in
    float32, if they were needed. If `is_from_sums`, they gave the readout, with no clipping.
    """

    machine: Machine
    alpha: float
    sample: GrowthSample
    tested: Array
    scores: Array
    credit: Array
    report: Growth
    sums: Moments | None
    is_from_sums: bool

    @cached_property
    def held_out(self) -> Block:
        return self.sample.held_out(self.tested, self.scores)


def grow(rows: Rows, plan: Plan, rng: np.random.Generator) -> Grown | None:
    """None if the rows are too few or too alike for any node to be judged."""
    if rows.n_rows < 2 * TUNING.n_folds or not rows.n_inputs:
        return None
    with serial_blas():
        size = sample_size(rows, plan.effort)
        sample = growth_sample(rows, size, rng, has_classes=plan.task == "classes")
    in_folds = len(sample) < TUNING.small_table_rows and not plan.max_nodes
    if plan.task != "values" or not isinstance(plan.loss_for(rows.n_outputs), SquaredLoss):
        return _grow_on(sample, rows, plan, rng, in_folds=in_folds)
    # A few outlying targets would drown the rest, so they are clipped, and added back after.
    limits = usual_limits(HOST.put(sample.t)).astype(np.float32)
    clipped = replace(sample, t=sample.t.clip(*limits))
    grown = _grow_on(clipped, rows, plan, rng, in_folds=in_folds, limits=limits)
    if grown is None or grown.is_from_sums:
        return grown
    excess = outliers.excess_sample(rows, sample, limits, rng)
    return _with_outliers(grown, sample, excess, plan, rng) if excess.t.any() else grown


def _grow_on(
    sample: GrowthSample,
    rows: Rows,
    plan: Plan,
    rng: np.random.Generator,
    *,
    in_folds: bool,
    limits: Array | None = None,
) -> Grown | None:
    """Nodes are chosen on `sample`. The readout is for all `rows`, with targets within `limits`."""
    loss, is_sampled = plan.loss_for(rows.n_outputs), len(sample) != rows.n_rows
    # Of two classes, log loss needs only the second.
    is_binary = plan.task == "classes" and isinstance(loss, LogisticLoss)
    targets = np.ascontiguousarray(sample.t.T[int(is_binary) :])
    with Team() as team:
        families, transform = _families(sample, plan)
        inputs = NodeInputs(sample.x, transform(sample.x) if transform else sample.x)
        splits = splits_of(sample, rng, has_classes=plan.task == "classes", in_folds=in_folds)
        usual_limit = int(min(TUNING.max_nodes * plan.effort**0.5 / len(splits), len(sample))) + 1
        folds = Folds(
            inputs,
            targets,
            sample.w,
            splits,
            loss=loss,
            families=families,
            max_nodes=plan.max_nodes or usual_limit,
            team=team,
            rng=rng,
        )
        alpha = None if plan.alpha is None else plan.alpha / sample.mean_weight
        rounds = folds.grow(plan.effort, rows.progress, alpha)
        best = best_round(rounds)
        for grower, model in zip(folds.growers, best.models, strict=True):
            grower.readout.alpha = best.alpha
            finish(grower, model, sample.w, best.noise)

        blend = None
        is_thin = in_folds or (is_sparse(sample.x) and (sample.oversampling == 1).all())
        if is_thin and plan.blend and plan.is_unrestricted:
            block = Block(inputs.transformed, targets.T, sample.w)
            blend = blended_ridge(block, splits, best.scores, loss, rng)

        sums, is_from_sums = None, False
        if is_sampled and plan.alpha is None and (grower := folds.growers[0]).nodes:
            refit = Refit(grower.readout, *joined(grower.nodes, transform), grower.means)
            # Sums that are wanted anyway spare a squared loss its passes.
            if plan.keep_sums and isinstance(loss, SquaredLoss) and not (in_folds or blend):
                sums = sums_for_later(rows.in_dtype("float32"), refit.layer)
            if not (is_from_sums := sums is not None and refit.from_sums(sums)):
                refit.in_passes(rows, sample, TUNING.final_steps, rng, limits)

        if (machine := _averaged(folds.growers, transform, blend)) is None:
            return None
        if plan.alpha is not None:
            machine = with_exact_readout(machine, rows, sample, loss, plan.alpha, team, rng)

    scores = HOST.put((blend or best).scores.T)
    if isinstance(loss, LogisticLoss):
        machine, scores = _from_log_odds(machine, scores, is_binary=is_binary)
    if plan.task == "values" and isinstance(loss, SquaredLoss) and not is_sampled:
        machine, scores = _shrunk(machine, scores, sample, folds.held_out)
    report = _report(rounds, loss, len(sample), blend)
    credit = np.sum([grower.credit for grower in folds.growers], axis=0)
    alpha = best.alpha if plan.alpha is None else plan.alpha
    return Grown(machine, alpha, sample, folds.held_out, scores, credit, report, sums, is_from_sums)


def _families(
    sample: GrowthSample, plan: Plan
) -> tuple[dict[str, Family], QuantileTransform | None]:
    if not plan.nodes:
        return default_families(sample.x)
    named = (NamedFamily(node, plan.init, plan.weight_scale) for node in plan.nodes)
    return {str(number): family for number, family in enumerate(named)}, None


def _averaged(
    growers: list[Grower], transform: QuantileTransform | None, blend: BlendedRidge | None
) -> Machine | None:
    """The mean of the models as one, with `blend` at its share, or None if there is no node."""
    models = [grower.snapshot() for grower in growers]
    share = (1 if blend is None else 1 - blend.share) / len(models)
    nodes = [(group, share * m.beta[places]) for m in models for group, places in m.nodes]
    intercept = share * np.sum([model.intercept for model in models], axis=0)
    if blend is not None:
        nodes.append((blend.nodes, blend.share * blend.beta))
        intercept += blend.share * blend.intercept
    return Machine(*joined(nodes, transform), intercept) if nodes else None


def _from_log_odds(machine: Machine, scores: Array, *, is_binary: bool) -> tuple[Machine, Array]:
    """As the usual scores, which are one for each class and favour a label above ½."""

    def halved(logits: Array) -> Array:
        return np.concatenate([-logits, logits], -1) / 2 if is_binary else logits / 2

    machine = Machine(machine.layer, halved(machine.beta), 0.5 + halved(machine.intercept))
    return machine, 0.5 + halved(scores)


def _shrunk(
    machine: Machine, scores: Array, sample: GrowthSample, tested: Array
) -> tuple[Machine, Array]:
    """A regression and its held-out `scores`, drawn to the mean as far as those are no better."""
    targets, weights = HOST.put(sample.t), HOST.put(sample.w)
    mean = np.average(targets, axis=0, weights=weights)
    slopes = shrinkage(Block(scores, targets[tested], weights[tested]), -TUNING.slope_errors)
    factors = np.minimum(slopes / TUNING.full_slope, 1)
    intercept = mean + factors * (machine.intercept - mean)
    shrunk = Machine(machine.layer, factors * machine.beta, intercept)
    return shrunk, mean + factors * (scores - mean)


def _report(rounds: list[Round], loss: Loss, n_rows: int, blend: BlendedRidge | None) -> Growth:
    name = type(loss).__name__.removesuffix("Loss").lower()
    return Growth(
        loss="log" if isinstance(loss, LogisticLoss | SoftmaxLoss) else name,
        n_rows=n_rows,
        n_models=len(rounds[0].models),
        sizes=np.array([each.size for each in rounds]),
        errors=np.array([each.error for each in rounds]) / (rounds[0].error or 1),
        n_grown=best_round(rounds).size,
        n_blended=blend.nodes.size if blend else 0,
        blend_share=blend.share if blend else 0.0,
    )


def _with_outliers(
    grown: Grown, sample: GrowthSample, excess: Block, plan: Plan, rng: np.random.Generator
) -> Grown:
    """Add a model of the outliers' `excess`, which is its mean unless the features explain it."""
    machines, scores, usual = [grown.machine], np.zeros_like(excess.t), grown.sample.t
    if plan.is_unrestricted and (ramps := outliers.isolating(excess)):
        machines.append(ramps)
        scores += ramps(excess.x)
    rest = excess.t - scores
    mean = np.average(rest, axis=0, weights=excess.w)
    scale = np.sqrt(np.average(np.square(rest - mean), axis=0, weights=excess.w))
    room = plan.max_nodes and (plan.max_nodes - grown.machine.layer.size) // TUNING.n_folds
    if room != 0 and (scale > usual.std(axis=0)).any():
        # Outliers are few, so every row is used, and held out in its turn.
        rows = Rows.of(replace(excess, t=(rest - mean) / np.where(scale > 0, scale, 1)))
        whole = growth_sample(rows, rows.n_rows, rng)
        inner = replace(plan, max_nodes=room, blend=False)
        found = _grow_on(whole, rows, inner, rng, in_folds=True)
        if found is not None and (more := found.machine).beta.any():
            machines.append(Machine(more.layer, scale * more.beta, scale * more.intercept))
            scores[found.tested] += scale * found.scores
    layer = Layer(tuple(group for each in machines for group in each.layer.groups))
    beta = np.vstack([each.beta for each in machines])
    machine = Machine(layer, beta, mean + sum(each.intercept for each in machines))
    shift = mean + np.median(scores, axis=0)
    report = replace(
        grown.report,
        n_outliers=int(np.count_nonzero(excess.t.any(axis=1) & (excess.w > 0))),
        n_outlier_nodes=layer.size - grown.machine.layer.size,
        shift=shift,
        is_swamped=bool((abs(shift) > np.ptp(usual, axis=0)).any()),
    )
    scores = grown.scores + mean + scores[grown.tested]
    return replace(grown, machine=machine, sample=sample, scores=scores, report=report, sums=None)
