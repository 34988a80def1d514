"""Products of steps that meet the constraints by construction, for any number of features."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import Team
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.steps import Steps
from elmwood._data.blocks.progress import Progress
from elmwood._data.blocks.rows import Rows
from elmwood._solvers.constrained.program import minimise, with_exact_equalities
from elmwood._solvers.constrained.signed import SignedNodes, StepSigns, solve_signed, summed
from elmwood._solvers.constrained.steps import StepFamily, plain_steps
from elmwood._solvers.growth.rounds import Folds, best_round, splits_of
from elmwood._solvers.growth.sample import GrowthSample
from elmwood._solvers.growth.screening import NodeInputs
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.interface import FitSettings
from elmwood._solvers.losses import HuberLoss, Loss
from elmwood._solvers.proofs.system import ConstraintSystem, Equality, Inequality
from elmwood._solvers.ridge.solution import HeldOut
from elmwood.constraints import ProofError


@dataclass(frozen=True)
class SignedModel:
    """Nodes with their `ridges`, and `weights` to start from: (intercept and nodes, outputs)."""

    nodes: SignedNodes
    ridges: Array
    weights: Array


def grow_steps(
    sample: GrowthSample,
    system: ConstraintSystem,
    loss: Loss,
    settings: FitSettings,
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[list[SignedModel], HeldOut, float]:
    """The nodes grown on each split, their held-out scores, and the ridge.

    Each output has nodes of its own.
    """
    n_outputs, readout, x = sample.t.shape[1], settings.readout, np.asfortranarray(sample.x)
    in_folds = len(sample) < TUNING.small_table_rows and not settings.n_nodes
    splits = splits_of(sample, rng, has_classes=False, in_folds=in_folds)
    max_nodes = settings.n_nodes or int(TUNING.constrained_max_nodes * settings.effort**0.5)
    alpha, rounds = readout.alpha and readout.alpha / sample.mean_weight, []
    for output in range(n_outputs):
        own = system.of_output(output)
        with Team() as team:
            folds = Folds(
                NodeInputs(x, x),
                np.ascontiguousarray(sample.t[:, [output]].T),
                sample.w,
                splits,
                loss=_of_output(loss, output),
                families=StepFamily(x, own).families(),
                max_nodes=max(max_nodes // n_outputs, 1),
                team=team,
                rng=rng,
                constraints=partial(StepSigns, own, fit_intercept=readout.fit_intercept),
            )
            rounds.append(best_round(folds.grow(settings.effort, progress, alpha)))
    unsolved, alphas = [], sample.mean_weight * np.array([each.alpha for each in rounds])
    for models in zip(*(each.models for each in rounds), strict=True):
        steps = [plain_steps([group for group, _ in model.nodes]) for model in models]
        places = [(model, model.order[1:]) for model in models]
        beta = np.concatenate([model.beta[order, 0] for model, order in places])
        signs = np.concatenate([model.signs[order] for model, order in places])
        nodes = _signed(steps, signs, np.sign(beta), system)
        weights = np.vstack([np.zeros(n_outputs), beta[:, None] * np.eye(n_outputs)[nodes.owners]])
        weights[0] = [model.intercept[0] for model in models]
        unsolved.append(SignedModel(nodes, alphas[nodes.owners], weights))
    held_out = sample.held_out(folds.held_out, np.vstack([each.scores for each in rounds]).T)
    return unsolved, held_out, float(alphas.mean())


def draw_steps(
    x: Array, system: ConstraintSystem, n_nodes: int, n_outputs: int, rng: np.random.Generator
) -> SignedNodes:
    """Random nodes that the constraints allow. One that needs a sign gets a random one."""
    groups, signs = [], []
    for output in range(n_outputs):
        own, count = system.of_output(output), max(n_nodes // n_outputs, 1)
        family = StepFamily(x, own)
        # Slopes need a straight line of the right sign, so those come first, with both.
        lines = family.lines()
        drawn = plain_steps([lines, lines, family.drawn(8 * count, np.ones(x.shape[1]), rng)])
        gradients = rng.choice([-1.0, 1.0], (drawn.size, 1))
        gradients[: lines.size], gradients[lines.size : 2 * lines.size] = -1, 1
        allowed = StepSigns(own, fit_intercept=True).lagrangian(drawn, gradients)[1]
        kept = np.flatnonzero(allowed.positive | allowed.negative)[:count]
        groups.append(drawn.take(kept))
        signs.append(allowed.required()[kept])
    required = np.concatenate(signs)
    return _signed(groups, required, rng.choice([-1, 1], len(required)), system)


def solve_models(
    unsolved: list[SignedModel],
    rows: Rows,
    system: ConstraintSystem,
    loss: Loss,
    *,
    fit_intercept: bool,
) -> Machine:
    """Each model fitted to all rows with no violation allowed, and the mean of those models."""
    solved = [_solved(model, rows, system, loss, fit_intercept) for model in unsolved]
    beta = np.vstack([weights[1:] for weights in solved]) / len(unsolved)
    layer, *others = (model.nodes.layer for model in unsolved)
    if others:
        layer = Layer((layer.groups[0].join([other.groups[0] for other in others]),))
    # A layer cannot be emptied, so a constant model keeps its idle nodes.
    kept = np.flatnonzero(beta.any(axis=1) | (not beta.any()))
    layer = layer.take(kept) if len(kept) else layer
    weights = np.vstack([np.mean([weights[0] for weights in solved], axis=0), beta[kept]])
    weights = with_exact_equalities(weights, layer, system.equalities, fit_intercept=fit_intercept)
    return Machine(layer, weights[1:], weights[0])


def _of_output(loss: Loss, output: int) -> Loss:
    if not isinstance(loss, HuberLoss):
        return loss
    return replace(loss, threshold=float(np.ravel(loss.threshold)[output]))


def _signed(
    groups: list[Steps], signs: Array, all_signs: Array, system: ConstraintSystem
) -> SignedNodes:
    """Each output's group as one layer. An inequality across outputs needs every node's sign."""
    owners = np.repeat(np.arange(len(groups)), [group.size for group in groups])
    if system.joins_outputs:
        signs = np.where(signs, signs, all_signs)
    return SignedNodes(Layer((groups[0].join(groups[1:]),)), signs, owners)


def _solved(
    model: SignedModel, rows: Rows, system: ConstraintSystem, loss: Loss, fit_intercept: bool
) -> Array:
    def solve(grams: Array, right: Array) -> Array:
        # Without a ridge, nodes that are alike would leave the program singular.
        grams = grams + 1e-10 * grams[:, :1, :1] * np.eye(len(right))
        program = partial(solve_signed, model.nodes, grams, right, system)
        if (found := program(fit_intercept=fit_intercept)) is None:
            nearest = program(fit_intercept=fit_intercept, is_soft=True)
            raise _no_room(system, None if nearest is None else nearest.violations)
        return found.weights

    weights = minimise(rows, model.nodes.layer, loss, model.ridges, model.weights, solve)
    assert weights is not None
    return weights


def _no_room(system: ConstraintSystem, violations: Array | None) -> ProofError:
    soft: list[Inequality | Equality] = [*summed(system), *system.equalities]
    if violations is not None:
        soft = [soft[k] for k in np.flatnonzero(violations >= 0.05 * violations.max(initial=0))]
    involved = [each.source for each in soft]
    involved += [each.source for each in system.inequalities if each.is_sign]
    return ProofError(
        f"No model was found that meets {system.listed(involved)}. Either they are "
        "contradictory, or they leave too little room for a proof. Loosen or drop one."
    )
