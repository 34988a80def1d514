"""From the best round to a model: pruned, refitted on all rows, and joined into one layer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array, like, to_host
from elmwood._arrays.linalg import cholesky, solve_cholesky
from elmwood._arrays.threads import Team
from elmwood._basis.base import Group
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import Direct, Local
from elmwood._basis.transforms import QuantileTransform
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.conjugate import ConjugateDirections
from elmwood._solvers.growth.grower import Grower, Snapshot
from elmwood._solvers.growth.readout import GrowingReadout
from elmwood._solvers.growth.sample import GrowthSample
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.losses import Loss, SquaredLoss

# If all the targets vary this many times more than the sample's, they have outliers.
_MAX_VARIANCE = 1.1
_RESOLUTION = 1e-6
# For a named alpha: float32 losses resolve no smaller gain.
_EXACT_TOLERANCE = 1e-7
_EXACT_FACTORS, _EXACT_STEPS = 8, 12


def finish(grower: Grower, best: Snapshot, weights: Array, noise: float) -> None:
    """Take a grower back to its `best` round, fit the held-out rows too, and prune."""
    readout = grower.readout
    readout.weights = weights
    grower.keep(np.arange(len(best.beta)), best.beta)
    readout.improve(grower.factor, TUNING.final_steps, TUNING.tolerance)
    idle, beta = grower.factor.eliminate(readout.beta, TUNING.min_gain * noise)
    if len(idle):
        grower.keep(np.setdiff1d(np.arange(len(beta)), idle), beta)
        readout.improve(grower.factor, TUNING.round_steps, TUNING.tolerance)


@dataclass(frozen=True)
class Refit:
    """A readout on a sample, to be fitted to more rows than that.

    Node j of `layer` is at `places[j]` in the readout, which holds its nodes less their `means`.
    """

    readout: GrowingReadout
    layer: Layer
    places: Array
    means: Array

    def machine(self) -> Machine:
        return self._machine(self.readout.beta)

    def from_sums(self, sums: Moments) -> bool:
        """Find a squared loss's readout from the sums of all rows, unless they have outliers."""
        readout, places, size = self.readout, self.places, self.layer.size
        variances = sums.gram.diagonal()[size:] / sums.weight
        if (variances > _MAX_VARIANCE * readout.targets.var(axis=1)).any():
            return False
        gram = sums.gram[:size, :size]
        ridges = readout.alpha * readout.shares[places] * sums.weight / sums.count
        if (lower := cholesky(gram, ridges + _RESOLUTION * gram.diagonal())) is None:
            return False
        beta = np.zeros_like(readout.beta)
        beta[places] = solve_cholesky(lower, sums.gram[:size, size:])
        beta[0] = sums.mean[size:] - sums.mean[:size] @ beta[places] + self.means @ beta
        readout.set(beta)
        return True

    def in_passes(
        self,
        rows: Rows,
        sample: GrowthSample,
        n_passes: int,
        rng: np.random.Generator,
        limits: Array | None = None,
    ) -> None:
        """Conjugate gradients, a pass over `rows` for each, with targets clipped to any `limits`.

        The sample gives the curvature, so a pass needs only the gradient.
        """
        readout, rows = self.readout, rows.in_dtype("float32")
        if not isinstance(readout.loss, SquaredLoss) and (sample.oversampling != 1).any():
            oversampling = sample.oversampling.astype(np.float32)
            is_binary = len(readout.targets) == 1
            odds = oversampling[1:] / oversampling[0] if is_binary else oversampling
            readout.weights = readout.weights / oversampling[sample.t.argmax(axis=1)]
            readout.set(np.vstack([readout.beta[0] - np.log(odds), readout.beta[1:]]))
        row_factor = rows.n_rows / len(sample)
        factor = readout.sampled_factor(rng)
        factor.shift(readout.alpha / row_factor)
        directions, damping = ConjugateDirections(), 1.0
        objective, gradient = self._evaluate(rows, readout.beta, limits)
        for _ in range(n_passes):
            direction = directions.next(gradient, factor.solve(gradient))
            curvature = readout.curvature_along(direction, readout.outputs(direction), row_factor)
            beta = readout.beta - damping * np.vdot(direction, gradient) / curvature * direction
            if (trial := self._evaluate(rows, beta, limits))[0] < objective:
                objective, gradient = trial
                readout.set(beta)
            else:
                damping /= 3

    def _machine(self, beta: Array) -> Machine:
        return Machine(self.layer, beta[self.places], beta[0] - self.means @ beta)

    def _evaluate(self, rows: Rows, beta: Array, limits: Array | None) -> tuple[float, Array]:
        """The objective and its gradient, with the rows' weights scaled to average 1."""
        loss, n_outputs = self.readout.loss, beta.shape[1]
        machine = rows.backend.put(self._machine(beta))

        def on_block(block: Block) -> list[Array]:
            hidden, weights = machine.layer(block.x), to_host(block.weights())
            scores = to_host(hidden @ machine.beta + machine.intercept).T
            targets = to_host(block.t) if limits is None else to_host(block.t).clip(*limits)
            losses, mean = loss.evaluate(scores, targets := targets.T[-n_outputs:])
            of_rows = (loss.gradient(mean, targets) * weights).T
            of_nodes = to_host(hidden.T @ like(of_rows, hidden))
            sums = weights.sum(), losses @ weights, of_rows.sum(axis=0, dtype=float), of_nodes
            return [np.asarray(each, float) for each in sums]

        weight, total, level, of_nodes = rows.sum(
            on_block, width=self.layer.size, stage="Refitting"
        )
        gradient = -self.means[:, None] * level
        gradient[0] += level
        gradient[self.places] += of_nodes
        per_row, ridge = rows.n_rows / weight, self.readout.ridge_gradient(beta)
        return per_row * total + np.vdot(beta, ridge) / 2, per_row * gradient + ridge


def with_exact_readout(
    machine: Machine,
    rows: Rows,
    sample: GrowthSample,
    loss: Loss,
    alpha: float,
    team: Team,
    rng: np.random.Generator,
) -> Machine:
    """The same nodes, with the weights that minimise Σ w loss + alpha ‖β‖² / 2 over `rows`."""
    layer, targets = machine.layer, np.ascontiguousarray(sample.t.T[-machine.beta.shape[1] :])
    readout = GrowingReadout(loss, targets, sample.w, layer.size, team)
    hidden, numbers = layer(sample.x).T, np.arange(layer.size)
    means = hidden.mean(axis=1)
    readout.add(hidden, means, numbers, np.zeros_like(machine.beta))
    readout.alpha = alpha / sample.mean_weight
    readout.set(np.vstack([machine.intercept + means @ machine.beta, machine.beta]))
    for _ in range(_EXACT_FACTORS):
        if readout.improve(readout.sampled_factor(rng), _EXACT_STEPS, _EXACT_TOLERANCE):
            break
    refit = Refit(readout, layer, 1 + numbers, np.append(0, means))
    if len(sample) != rows.n_rows:
        refit.in_passes(rows, sample, _EXACT_STEPS, rng)
    return refit.machine()


def joined(
    nodes: Sequence[tuple[Group, Array]], transform: QuantileTransform | None
) -> tuple[Layer, Array]:
    """One layer with a group for each type, and the nodes' companion arrays in its order."""
    by_type = defaultdict(list)
    for group, companion in sorted(nodes, key=lambda pair: not isinstance(pair[0], Direct)):
        by_type[type(group), group.node].append((group, companion))
    groups = [pairs[0][0].join([group for group, _ in pairs[1:]]) for pairs in by_type.values()]
    companions = np.concatenate([companion for pairs in by_type.values() for _, companion in pairs])
    direct = [group for group in groups if isinstance(group, Direct)]
    if transform is None or not (others := groups[len(direct) :]):
        return Layer(tuple(groups)), companions
    if len(others) == 1 and isinstance(only := others[0], Local):
        # Features that no node sees need no transform.
        seen, features = np.unique(only.features * only.is_used, return_inverse=True)
        others = [replace(only, features=features.reshape(only.features.shape))]
        transform = transform.take(seen)
    return Layer((*direct, Layer(tuple(others), transform))), companions
