"""Which form a constrained model takes. Whichever it is, only a proved machine is returned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows, sample_index
from elmwood._solvers.growth.losses import Logistic, Loss, Squared
from elmwood._solvers.proofs.certificate import Verdict, verdict_on
from elmwood._solvers.proofs.construction import construct, finished
from elmwood._solvers.proofs.demands import Demands
from elmwood._solvers.proofs.enclosure import allowed_signs, can_enclose
from elmwood._solvers.proofs.exchange import Exchange
from elmwood._solvers.proofs.signed import Signed
from elmwood._solvers.ridge.ridge import fit_ridge
from elmwood._solvers.ridge.solution import Ridge, Unseen
from elmwood.constraints import ProofError

_MOST_ROWS = 65536
_MOST_CELLS = 2**24
_JUDGED_ROWS = 2000
# Branch and bound is tried on this many features, and on one more if the user chose the nodes.
FEW = 3
_SMOOTH_NODES = (0, 60, 120, 160)
_SCALES = (0.3, 0.7, 1.6)
# Below this ridge for each row, weights grow so large that no proof finishes.
_LEAST_RIDGE = 1e-9
# Cells times nodes for branch and bound, after which steps are used. Chosen nodes get twice this.
_BUDGET = 2e7


@dataclass(frozen=True)
class Request:
    """`draw(count, scale)` gives smooth nodes, which are `is_chosen` if the user named them."""

    draw: Callable[[int, float], Layer]
    is_chosen: bool
    is_inherited: bool
    n_nodes: int | None
    ridge: Ridge
    effort: float
    is_binary: bool


@dataclass(frozen=True)
class Fit:
    """`demands` says which bounds were left to clipping, and `verdicts` prove the other sides."""

    machine: Machine
    demands: Demands
    verdicts: list[Verdict]
    alpha: float
    unseen: Unseen
    are_logits: bool = False


def fit_proved(rows: Rows, demands: Demands, request: Request, rng: np.random.Generator) -> Fit:
    most = max(min(_MOST_ROWS, _MOST_CELLS // rows.n_inputs), 4096)
    sample = rows.sample(most, rng)
    # Of two classes, only the second is fitted. Every form takes the last columns of `rows`.
    sample = Block(sample.x, sample.t[:, int(request.is_binary) :], sample.weights())
    rows = replace(rows, backend=HOST)
    rows = rows.cached() if rows.n_rows <= most else rows
    if request.is_chosen and (fit := _with_chosen_nodes(rows, sample, demands, request, rng)):
        return fit
    loss: Loss = Logistic() if request.is_binary else Squared()
    clipped, ridge = demands.with_clipping(in_regions=True).with_room(), request.ridge
    plan = request.n_nodes, request.effort
    grown = construct(sample, clipped, loss, ridge, plan, rng, rows.progress)
    held = sample[grown.held]
    unseen = Unseen(grown.scores, held.t, held.w, lambda: held.x)
    smooth = None
    if rows.n_inputs <= FEW and not (request.is_chosen or request.is_binary):
        smooth = _smooth(rows, sample, demands, request, rng)
    # Steps would jump at the edge of a bound's region, and suit sides that join outputs badly.
    is_preferred = len(clipped.held) > len(demands.held) or demands.has_joint_sides
    is_better = smooth and _error(smooth.left_out(held), held) < _error(unseen.x, held)
    if (
        smooth
        and (is_preferred or is_better)
        and (fit := _proved(smooth, held, _BUDGET * request.effort))
    ):
        return fit
    try:
        machine = finished(grown.folds, grown.alphas, rows, clipped, loss, ridge.fit_intercept)
    except ProofError:
        if (
            smooth
            and not (is_preferred or is_better)
            and (fit := _proved(smooth, held, _BUDGET * request.effort))
        ):
            return fit
        raise
    if clipped.has_joint_sides:
        # The held-out scores are moved as far as those sides have moved the model.
        apart = replace(clipped, sides=tuple(s for s in clipped.sides if len(s.outputs) == 1))
        before = finished(grown.folds, grown.alphas, rows, apart, loss, ridge.fit_intercept)
        unseen = replace(unseen, x=unseen.x + machine(held.x) - before(held.x))
    verdicts = [verdict_on(machine, side) for side in clipped.sides]
    return Fit(machine, clipped, verdicts, float(grown.alphas.mean()), unseen, request.is_binary)


def _with_chosen_nodes(
    rows: Rows, sample: Block, demands: Demands, request: Request, rng: np.random.Generator
) -> Fit | None:
    judged = sample[sample_index(len(sample), _JUDGED_ROWS, rng)]
    if rows.n_inputs <= FEW + 1 or not demands.sides:
        smooth = _smooth(rows, sample, demands, request, rng)
        if smooth and (fit := _proved(smooth, judged, 2 * _BUDGET * max(request.effort, 1))):
            return fit
    layer = HOST.put(request.draw(request.n_nodes or min(500, 2 * rows.n_rows), 1.0))
    are_signs = all(side.is_sign and can_enclose(layer, side) for side in demands.sides)
    if request.is_inherited or demands.pins or sample.t.shape[1] > 1 or not are_signs:
        return None
    layer = Layer(tuple(_aligned(group, sample.x, demands, rng) for group in layer.groups))
    may_rise, may_fall = allowed_signs(layer, demands.sides)
    if not (may_rise | may_fall).all():
        return None
    solution = fit_ridge(rows, layer, request.ridge, any_precision=False)
    nodes = Signed(layer, may_rise.astype(int) - may_fall, np.zeros(layer.size, int))
    fold, alphas = (nodes, np.zeros((1 + layer.size, 1))), np.array([solution.alpha])
    machine = finished([fold], alphas, rows, demands, Squared(), request.ridge.fit_intercept)
    # Leaving a row out is taken to move its score as far as it would with no constraints.
    free = solution.left_out(_JUDGED_ROWS, rng)
    assert isinstance(free, Unseen)
    moved = free.x - Machine(layer, solution.beta, solution.intercept)(free.inputs())
    unseen = replace(free, x=machine(free.inputs()) + moved[:, -1:], t=free.t[:, -1:])
    verdicts = [verdict_on(machine, side) for side in demands.sides]
    return Fit(machine, demands, verdicts, solution.alpha, unseen)


def _aligned(group: Any, x: Array, demands: Demands, rng: np.random.Generator) -> Any:
    """Half of the nodes see the monotone features, all the right way round, and half do not."""
    weights, sees = group.weights.copy(), rng.random(group.size) < 0.5
    ways = rng.choice([-1, 1], group.size)
    for side in demands.sides:
        feature = side.terms[0].features[0]
        weights[feature] = np.abs(weights[feature]) * side.sign * ways * sees
    biases = group.biases + x.mean(axis=0) @ (group.weights - weights)
    return replace(group, weights=weights, biases=biases)


def _smooth(
    rows: Rows,
    sample: Block,
    demands: Demands,
    request: Request,
    rng: np.random.Generator,
) -> Exchange | None:
    """Smooth nodes at the scale that suits the rows, constrained so far only at points."""
    usual = _SMOOTH_NODES[min(rows.n_inputs, FEW)]
    count = request.n_nodes or usual * (1 if rows.n_inputs <= FEW else 2)
    trial = Rows.of(sample[sample_index(len(sample), _JUDGED_ROWS, rng)])
    found = []
    for scale in (1.0,) if request.is_chosen and request.n_nodes else _SCALES:
        layer = HOST.put(request.draw(count, scale))
        solution = fit_ridge(trial, layer, request.ridge, any_precision=False)
        left_out = solution.left_out(_JUDGED_ROWS, rng)
        found.append((_error(left_out.x, left_out), layer, solution.alpha))
    _, layer, alpha = min(found, key=lambda each: each[0])
    weight = float(sample.w.mean())
    ridge = Ridge(max(alpha, _LEAST_RIDGE * weight * rows.n_rows), request.ridge.fit_intercept)
    exchange = Exchange(rows, sample.t.shape[1], layer, demands, ridge, rng)
    return exchange if exchange.settle() else None


def _proved(exchange: Exchange, judged: Block, budget: float) -> Fit | None:
    if (proved := exchange.prove(budget)) is None:
        return None
    unseen = Unseen(exchange.left_out(judged), judged.t, judged.w, lambda: judged.x)
    alpha = float(exchange.ridge.alpha or 0)
    return Fit(proved.machine, exchange.demands, proved.verdicts, alpha, unseen)


def _error(scores: Array, rows: Block) -> float:
    return float(np.average(np.square(scores - rows.t).sum(axis=1), weights=rows.w))
