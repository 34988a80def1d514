"""Products of steps that meet the constraints by construction, for any number of features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, Backend
from elmwood._arrays.threads import Team
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.steps import Steps
from elmwood._data.blocks.progress import Progress
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.growth.losses import Loss, Squared
from elmwood._solvers.growth.sample import held_out
from elmwood._solvers.proofs.builder import Builder, State
from elmwood._solvers.proofs.candidates import Drawer
from elmwood._solvers.proofs.demands import Demands
from elmwood._solvers.proofs.program import polished
from elmwood._solvers.proofs.signed import Signed, settle, summed
from elmwood._solvers.ridge.solution import Ridge
from elmwood.constraints import ProofError

_FOLDS, _FOLDS_BELOW = 4, 2500
_MOST_NODES = 600
_MOST_ROUNDS = 30
_PATIENCE = 2
# The typical size of a weight that the ridge expects, under a squared loss and a log loss.
_WEIGHT = {True: 0.15, False: 0.3}
_LUCK = 1.0
_GAIN = 0.01
# A state that misses by more than this, in a constraint's units, needs other nodes.
_NEAR = 1e-2
_NEWTON_STEPS = 3


@dataclass(frozen=True)
class Construction:
    """For each fold, the nodes grown without its rows. `scores` are those of the `held` rows."""

    folds: list[tuple[Signed, Array]]
    alphas: Array
    held: Array
    scores: Array


def construct(
    sample: Block,
    demands: Demands,
    loss: Loss,
    ridge: Ridge,
    plan: tuple[int | None, float],
    rng: np.random.Generator,
    progress: Progress,
) -> Construction:
    """`plan` is the user's limit on nodes, if any, and the effort."""
    most_nodes, effort = plan
    n_outputs, unit = sample.t.shape[1], float(sample.w.mean())
    single = Backend(dtype="float32").put(Block(sample.x, sample.t, sample.w / unit))
    alpha = None if ridge.alpha is None else ridge.alpha / unit
    n_folds = min(_FOLDS, len(sample)) if len(sample) < _FOLDS_BELOW and not most_nodes else 1
    folds = held_out(sample, n_folds, False, rng)
    most = max((most_nodes or int(_MOST_NODES * effort**0.5)) // n_outputs, 1)
    x, states, scores, groups = np.asfortranarray(single.x), [], [], []
    for output in range(n_outputs):
        own = demands.of_output(output)
        drawer, builders = Drawer(x, own, rng), []
        with Team() as team:
            for held in folds:
                weights = single.w.copy()
                weights[held] = 0
                rows = Block(x, single.t[:, output : output + 1], weights)
                builders.append(Builder(rows, loss, own, drawer, ridge.fit_intercept, team))
            best, unseen = _rounds(builders, folds, sample.w, alpha, most, effort, progress)
        states.append(best)
        scores.append(unseen)
        groups.append([drawer.nodes(state.sketches) for state in best])
    joined = [
        _joined([each[k] for each in states], [each[k] for each in groups], demands)
        for k in range(n_folds)
    ]
    alphas = unit * np.array([each[0].alpha for each in states])
    return Construction(joined, alphas, np.concatenate(folds), np.transpose(scores).astype(float))


def _rounds(
    builders: list[Builder],
    folds: list[Array],
    weights: Array,
    alpha: float | None,
    most: int,
    effort: float,
    progress: Progress,
) -> tuple[list[State], Array]:
    """Grow until the held-out rows say to stop. Gives the best round's states and their scores."""
    loss, drawer = builders[0].loss, builders[0].drawer
    pairs, weights = list(zip(builders, folds, strict=True)), weights[np.concatenate(folds)]

    def held_error() -> float:
        losses = np.concatenate([builder.losses[held] for builder, held in pairs])
        return float(np.average(losses, weights=weights))

    error = first = held_error()
    rounds, even = [], drawer.odds / drawer.odds.sum()
    for _ in range(_MOST_ROUNDS):
        noise, size = max(loss.noise(error, 1), 1e-5), max(len(b.state.signs) for b in builders)
        usual = noise / _WEIGHT[isinstance(loss, Squared)] ** 2
        for builder in builders:
            count = min(16 + size // 3, most - len(builder.state.signs))
            builder.grow(max(count, 0), usual if alpha is None else alpha, _LUCK * noise)
        credit = sum(builder.credit() for builder in builders)
        drawer.odds = even / 2 + credit / (np.sum(credit) + 1e-300)
        error, states = held_error(), [builder.state for builder in builders]
        scores = np.concatenate([builder.scores[held] for builder, held in pairs])
        rounds.append((max(_NEAR, *(state.miss for state in states)), error, states, scores))
        progress("Growing nodes", size, max(most, size + 1))
        errors = [each[1] for each in rounds if each[0] == _NEAR]
        if errors and size >= 0.95 * most:
            break
        if len(errors) > _PATIENCE:
            before, since = min(errors[:-_PATIENCE]), min(errors[-_PATIENCE:])
            if before - since <= _PATIENCE * max(_GAIN * before, 1e-4 * first) / effort:
                break
    progress("Growing nodes", most, most)
    return min(rounds, key=lambda each: each[:2])[2:]


def _joined(states: list[State], groups: list[Steps], demands: Demands) -> tuple[Signed, Array]:
    owners = np.repeat(np.arange(len(states)), [len(state.signs) for state in states])
    signs = np.concatenate([state.signs for state in states])
    weights = np.zeros((1 + len(owners), len(states)))
    weights[0] = [state.weights[0] for state in states]
    weights[1 + np.arange(len(owners)), owners] = np.concatenate([s.weights[1:] for s in states])
    # A side that joins outputs was unknown to their growth, and needs every node's sign.
    if demands.has_joint_sides:
        signs = np.sign(weights[1:].sum(axis=1))
    return Signed(Layer((groups[0].join(groups[1:]),)), signs, owners), weights


def finished(
    folds: list[tuple[Signed, Array]],
    alphas: Array,
    rows: Rows,
    demands: Demands,
    loss: Loss,
    fit_intercept: bool,
) -> Machine:
    """Each fold's nodes fitted to all rows with no miss allowed, and the mean of those models."""
    solved = [_refitted(*fold, alphas, rows, demands, loss, fit_intercept) for fold in folds]
    first, *rest = (nodes.layer.groups[0] for nodes, _ in folds)
    beta = np.vstack([weights[1:] for weights in solved]) / len(folds)
    kept = np.flatnonzero(beta.any(axis=1))
    layer = Layer((first.join(rest).take(kept),))
    weights = np.vstack([np.mean([weights[0] for weights in solved], axis=0), beta[kept]])
    weights = polished(weights, layer, demands.pins, fit_intercept)
    return Machine(layer, weights[1:], weights[0])


def _refitted(
    nodes: Signed,
    weights: Array,
    alphas: Array,
    rows: Rows,
    demands: Demands,
    loss: Loss,
    fit_intercept: bool,
) -> Array:
    def on_block(block: Block) -> list[Array]:
        hidden = np.ones((1 + nodes.layer.size, len(block)))
        nodes.layer.write(block.x, hidden[1:].T)
        targets = block.t[:, -weights.shape[1] :]
        _, expected = loss.evaluate(weights.T @ hidden, targets.T)
        pulls = hidden @ ((targets - expected.T) * block.weights()[:, None])
        hidden *= np.sqrt(np.maximum(loss.curvature(expected), 0.02) * block.weights())
        return [hidden @ hidden.T, pulls]

    for _ in range(1 if isinstance(loss, Squared) else _NEWTON_STEPS):
        gram, pulls = rows.sum(on_block, width=1 + nodes.layer.size, stage="Summing rows")
        right = gram @ weights + pulls
        gram += np.diag(np.append(0, alphas[nodes.owners] + 1e-10 * gram[0, 0]))
        if (found := settle(nodes, gram, right, demands, fit_intercept)) is None:
            raise _no_room(
                demands, settle(nodes, gram, right, demands, fit_intercept, may_miss=True)
            )
        weights = found.weights
    return weights


def _no_room(demands: Demands, nearest: Any) -> ProofError:
    fined: list[Any] = [*summed(demands), *demands.pins]
    if nearest is not None:
        misses = zip(fined, nearest.misses, strict=True)
        fined = [each for each, miss in misses if miss >= 0.05 * nearest.misses.max()]
    involved = [each.source for each in fined + [side for side in demands.sides if side.is_sign]]
    return ProofError(
        f"No model was found that meets {demands.listed(involved)}. Either they are "
        "contradictory, or they leave too little room for a proof. Loosen or drop one."
    )
