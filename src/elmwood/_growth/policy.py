"""What "auto" does: which nodes compete, on which rows, under which loss."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import HOST, Array, dense
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import Team
from elmwood._blocks.rows import Block, Rows
from elmwood._blocks.sums import Moments
from elmwood._growth import families
from elmwood._growth.broad import broad_model
from elmwood._growth.families import Family, Links, Requested
from elmwood._growth.finish import Finished, averaged, joined
from elmwood._growth.grower import Grower
from elmwood._growth.guide import Inputs
from elmwood._growth.losses import Logistic, Loss, Softmax, Squared
from elmwood._growth.readout import Readout
from elmwood._growth.report import Growth
from elmwood._growth.rounds import Contest
from elmwood._growth.sample import held_out, working_rows
from elmwood._inputs.targets import Task, tamed
from elmwood._nodes.layer import Machine
from elmwood._nodes.types import Node
from elmwood._nodes.warp import Warp, learn_warp
from elmwood._readouts.ridge import sums_for_later
from elmwood._readouts.solution import Unseen

_MOST_ROWS = 65536
_MOST_CELLS = 2**26
_MOST_NODES = 2500
# Tables with fewer rows than this grow several models, whose mean is steadier.
_FOLDS_BELOW = 2500
_FOLDS = 4
_WILD = 1000


@dataclass(frozen=True)
class Plan:
    """`most_nodes` is the user's limit, if any. Without `nodes`, the usual families compete.

    With `keeps_readout`, the readout that the nodes grow with is the one that will be used.
    With `keeps_sums`, the sums of all the rows are wanted too.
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


@dataclass(frozen=True)
class Grown:
    """`unseen` holds the rows of `sample` numbered in `held`, with held-out scores as inputs.

    `credit` is each feature's share of the later rounds' gains. `sums` are of all the rows, in
    float32, if they were needed.
    """

    machine: Machine
    alpha: float
    sample: Block
    held: Array
    unseen: Block
    credit: Array
    report: Growth
    sums: Moments | None


def grow(rows: Rows, plan: Plan, rng: np.random.Generator) -> Grown | None:
    """None if the rows are too few or too alike for any node to be judged."""
    if rows.n_rows < 2 * _FOLDS or not rows.n_inputs:
        return None
    with Team() as team:
        has_classes = plan.task == "classes"
        most_rows = _most_rows(rows, plan.effort)
        sample, excess = working_rows(rows, most_rows, has_classes, rng)
        n_folds = _FOLDS if len(sample) < _FOLDS_BELOW and not plan.most_nodes else 1
        most = (
            plan.most_nodes or int(min(_MOST_NODES * plan.effort**0.5 / n_folds, len(sample))) + 1
        )
        require_memory(
            n_folds * most * (6.0 * len(sample) + 80.0 * most),
            f"Growing {most:,} nodes on {len(sample):,} rows",
            "Lower effort or n_nodes.",
        )
        inputs, warp, kinds = _families(sample.x, plan)
        loss, columns = _loss(plan, rows.n_outputs)
        wanted = tamed(sample.t) if plan.task == "values" else sample.t
        targets = np.ascontiguousarray(wanted.T[columns])
        folds, growers = held_out(sample, n_folds, has_classes, rng), []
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
        held, broad, sums = np.concatenate(folds), None, None
        is_thin = n_folds > 1 or (sparse.issparse(sample.x) and (excess == 1).all())
        if is_thin and plan.keeps_readout and not (plan.nodes or plan.most_nodes):
            warped = Block(inputs.warped, targets.T, sample.w)
            broad = broad_model(warped, folds, best.scores, loss, rng)
        if rows.n_rows > most_rows and (nodes := models[0].nodes()):
            layer, places = joined(nodes, warp)
            # Sums that are wanted anyway spare a squared loss its passes.
            if plan.keeps_sums and plan.is_squared and n_folds == 1 and broad is None:
                sums = sums_for_later(rows.in_dtype("float32"), layer)
            if sums is None or not models[0].solve(sums, places):
                models[0].refit(rows, warp, columns, excess)
    if (machine := averaged(models, warp, broad)) is None:
        return None
    scores = (broad or best).scores.T
    if isinstance(loss, Logistic):
        beta = _as_scores(machine.beta, plan, 0)
        machine = Machine(machine.layer, beta, _as_scores(machine.intercept, plan, 0.5))
        scores = _as_scores(scores, plan, 0.5)
    report = Growth(
        "squared" if plan.is_squared else "log",
        len(sample),
        n_folds,
        np.array([sum(len(beta) - 1 for beta in each.betas) for each in rounds]),
        np.array([each.error for each in rounds]) / (rounds[0].error or 1),
        sum(model.n_grown for model in models),
        broad.nodes.size if broad else 0,
        broad.share if broad else 0.0,
    )
    unseen = Unseen(*HOST.put((scores, wanted[held], sample.w[held])), lambda: sample.x[held])
    credit = sum(grower.credit for grower in growers)
    return Grown(machine, best.alpha, sample, held, unseen, credit, report, sums)


def _most_rows(rows: Rows, effort: float) -> int:
    first = rows.glimpse()
    cells = (
        first.nnz / first.shape[0] if sparse.issparse(first) else rows.n_inputs
    ) + rows.n_outputs
    return int(max(min(_MOST_ROWS, _MOST_CELLS / cells) * effort, _FOLDS_BELOW))


def _families(x: Array, plan: Plan) -> tuple[Inputs, Warp | None, dict[str, Family]]:
    if plan.nodes:
        requested = (Requested(node, plan.init, plan.weight_scale) for node in plan.nodes)
        return Inputs(x, x), None, {str(i): family for i, family in enumerate(requested)}
    low, high = dense(x.min(axis=0)).ravel(), dense(x.max(axis=0)).ravel()
    # A link follows its feature some way past the training range, but not out to a wild value.
    margin = (high - low) / 4
    kinds: dict[str, Family] = {"hinges": families.hinges, "bumps": families.bumps}
    kinds["links"] = Links(*(np.clip(end, -_WILD, _WILD) for end in (low - margin, high + margin)))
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
