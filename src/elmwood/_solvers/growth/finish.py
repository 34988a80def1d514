# mypy: disable-error-code="arg-type, no-any-return"
"""From the best round to a model: pruned, refitted on all rows, and joined into one layer."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array, like, to_host
from elmwood._arrays.linalg import cholesky, solve_cholesky
from elmwood._basis.dense import Group
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import Link, Local
from elmwood._basis.warp import Warp
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.growth.blend import BlendedRidge
from elmwood._solvers.growth.grower import Grower
from elmwood._solvers.growth.losses import Squared
from elmwood._solvers.growth.readout import Directions

_STEPS = 4
_PASSES = 4
# If all the targets vary this many times more than the sample's, they have outliers.
_MOST_VARIANCE = 1.1
_RESOLUTION = 1e-6
# A node must gain this many noise variances to stay.
_LEAST_GAIN = 1.0
# Held-out scores are noisier than the final model, so a slope of this much counts as 1.
_CLOSE_SLOPE = 0.75


class Finished:
    """A grower's nodes as they were when it had `beta`, less those that do not earn a place."""

    def __init__(self, grower: Grower, beta: Array, weights: Array, noise: float) -> None:
        self.grower, self.readout = grower, grower.readout
        self.readout.weights = weights
        self.readout.set(beta)
        self.n_grown = len(beta) - 1
        basis = grower.basis
        basis.keep(np.arange(len(beta)), self.readout.alpha)
        self.readout.improve(basis, _STEPS)
        idle, beta = basis.idle(self.readout.beta, _LEAST_GAIN * noise)
        self.numbers = np.setdiff1d(np.arange(len(beta)), idle)
        if len(idle):
            self.readout.keep(self.numbers, beta)
            basis.keep(self.numbers, self.readout.alpha)
            self.readout.improve(basis, 2)

    def nodes(self) -> list[tuple[Group, Array]]:
        """Groups, each with its places in the readout."""
        found, places = [], np.zeros(len(self.grower.means), np.intp)
        places[self.numbers] = np.arange(len(self.numbers))
        for kept in self.grower.kept:
            if len(staying := np.flatnonzero(places[kept.numbers])):
                found.append((kept.group.take(staying), places[kept.numbers[staying]]))
        return found

    def intercept(self, beta: Array) -> Array:
        return beta[0] - self.grower.means[self.numbers] @ beta

    def solve(self, sums: Moments, places: Array) -> bool:
        """Find a squared loss's readout from the sums of all rows, unless they have outliers."""
        readout, size = self.readout, len(places)
        variances = sums.gram.diagonal()[size:] / sums.weight
        if (variances > _MOST_VARIANCE * readout.targets.var(axis=1)).any():
            return False
        gram = sums.gram[:size, :size]
        ridges = readout.alpha * readout.shares[places] * sums.weight / sums.count
        if (factor := cholesky(gram, ridges + _RESOLUTION * gram.diagonal())) is None:
            return False
        beta = np.zeros_like(readout.beta)
        beta[places] = solve_cholesky(factor, sums.gram[:size, size:])
        beta[0] = sums.mean[size:] - sums.mean[:size] @ beta[places] - self.intercept(beta)
        readout.set(beta)
        return True

    def refit(
        self, rows: Rows, warp: Warp | None, columns: slice, excess: Array, limits: Array
    ) -> None:
        """Improve the readout in a few passes over more `rows` than it holds.

        Its own rows give the curvature, so a pass needs only the gradient. They hold each
        class `excess` times too often. Targets are clipped to `limits`.
        """
        readout, loss = self.readout, self.readout.loss
        layer, places = joined(self.nodes(), warp)
        rows = rows.in_dtype("float32")
        layer, means = rows.backend.put(layer), self.grower.means[self.numbers]

        def evaluate(beta: Array) -> tuple[float, Array]:
            weights, intercept = rows.backend.put(beta[places]), self.intercept(beta)

            def on_block(block: Block) -> Any:
                hidden, w = layer(block.x), to_host(block.weights())
                scores = (to_host(hidden @ weights) + intercept).T.astype(np.float32)
                targets = to_host(block.t).clip(*limits).T[columns]
                losses, expected = loss.evaluate(scores, targets)
                residuals = ((targets - expected) * w).T
                pulls = to_host(hidden.T @ like(residuals, hidden))
                return [
                    float(w.sum()),
                    float(losses @ w),
                    residuals.sum(axis=0, dtype=float),
                    pulls.astype(float),
                ]

            weight, total, level, pulls = rows.sum(on_block, width=layer.size, stage="Refitting")
            gradient = -means[:, None] * level
            gradient[0] += level
            gradient[places] += pulls
            per_row, ridge = rows.n_rows / weight, readout.ridge_pull(beta)
            return per_row * total + np.vdot(beta, ridge) / 2, per_row * gradient - ridge

        if not isinstance(loss, Squared) and (excess != 1).any():
            is_binary = len(readout.targets) == 1
            odds = excess[1:] / excess[0] if is_binary else excess
            each = readout.targets.argmax(axis=0) + (readout.targets[0] > 0) * is_binary
            readout.weights = readout.weights / excess[each].astype(np.float32)
            readout.set(np.vstack([readout.beta[0] - np.log(odds), readout.beta[1:]]))
        boost = rows.n_rows / len(readout.weights)
        basis = readout.basis(self.grower.rng)
        basis.shift(readout.alpha / boost)
        directions, caution = Directions(basis), 1.0
        objective, gradient = evaluate(readout.beta)
        for _ in range(_PASSES):
            direction = directions.next(gradient)
            slope = np.vdot(direction, gradient)
            length = caution * slope / readout.bend(direction, readout.outputs(direction), boost)
            beta = readout.beta + length * direction
            if (trial := evaluate(beta))[0] < objective:
                objective, gradient = trial
                readout.set(beta)
            else:
                caution /= 3


def joined(nodes: list[tuple[Group, Array]], warp: Warp | None) -> tuple[Layer, Array]:
    """One layer with a group for each type, and the nodes' companion arrays in its order."""
    by_type = defaultdict(list)
    for group, companion in sorted(nodes, key=lambda pair: not isinstance(pair[0], Link)):
        by_type[type(group), group.node].append((group, companion))
    groups = [pairs[0][0].join([group for group, _ in pairs[1:]]) for pairs in by_type.values()]
    companions = np.concatenate([companion for pairs in by_type.values() for _, companion in pairs])
    links = [group for group in groups if isinstance(group, Link)]
    if warp is None or not (others := groups[len(links) :]):
        return Layer(tuple(groups)), companions
    if len(others) == 1 and isinstance(only := others[0], Local):
        # Features that no node sees need no warping.
        seen, features = np.unique(only.features * only.is_used, return_inverse=True)
        others, warp = (
            [replace(only, features=features.reshape(only.features.shape))],
            warp.take(seen),
        )
    return Layer((*links, Layer(tuple(others), warp))), companions


def averaged(
    models: list[Finished], warp: Warp | None, blend: BlendedRidge | None
) -> Machine | None:
    """The mean of the models as one, with `blend` at its share, or None if there is no node."""
    share = (1 if blend is None else 1 - blend.share) / len(models)
    nodes = [(g, share * m.readout.beta[places]) for m in models for g, places in m.nodes()]
    intercept = share * sum(model.intercept(model.readout.beta) for model in models)
    if blend is not None:
        nodes.append((blend.nodes, blend.share * blend.beta))
        intercept += blend.share * blend.intercept
    return Machine(*joined(nodes, warp), intercept) if nodes else None


def shrunk(machine: Machine, scores: Array, sample: Block, held: Array) -> tuple[Machine, Array]:
    """A regression and its held-out `scores`, drawn to the mean as far as those are no better.

    This is James and Stein's rule on their slope. Heavy tails must show more than normal ones.
    """
    targets, weights = HOST.put(sample.t), HOST.put(sample.w)
    mean = np.average(targets, axis=0, weights=weights)
    actual, predicted, shares = targets[held] - mean, scores - mean, weights[held]
    shares = shares / shares.sum()
    variance = shares @ actual**2 + 1e-30
    slope = np.maximum(shares @ (actual * predicted), 0) / (shares @ predicted**2 + 1e-30)
    unexplained = shares @ np.square(actual - slope * predicted) * (shares @ shares)
    chance = unexplained * np.sqrt(np.maximum(shares @ (actual**2 / variance) ** 2 / 3, 1))
    trust = 1 - chance / (slope**2 * (shares @ predicted**2) + 1e-30)
    factor = np.clip(slope * trust / _CLOSE_SLOPE, 0, 1)
    intercept = mean + factor * (machine.intercept - mean)
    return Machine(machine.layer, factor * machine.beta, intercept), mean + factor * predicted
