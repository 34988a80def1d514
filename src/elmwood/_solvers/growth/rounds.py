"""Growing a model on each split of the rows, in step, until the held-out rows say to stop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import Team
from elmwood._data.blocks.progress import Progress
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.splits import Split, hold_out, k_fold
from elmwood._solvers.growth.families import Family
from elmwood._solvers.growth.grower import Grower, Snapshot
from elmwood._solvers.growth.readout import GrowingReadout
from elmwood._solvers.growth.screening import NodeInputs, SignConstraints
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.losses import IdentityLink, Loss

# Each node's ridge is kept as a share of alpha, which therefore cannot be 0.
_MIN_ALPHA = 1e-8


@dataclass(frozen=True)
class Round:
    """The models after one round. `error` and `scores` are of the rows that each held out.

    `noise` is the loss's dispersion there, and `violation` the worst of any constraint's.
    """

    models: list[Snapshot]
    error: float
    scores: Array
    alpha: float
    noise: float
    violation: float

    @property
    def size(self) -> int:
        return sum(model.size for model in self.models)

    @property
    def is_feasible(self) -> bool:
        return self.violation <= TUNING.max_violation


def splits_of(
    sample: Block, rng: np.random.Generator, *, has_classes: bool, in_folds: bool
) -> list[Split]:
    if not in_folds:
        split = hold_out(sample, TUNING.hold_out_one_in, rng, has_classes=has_classes)
        if len(split.test):
            return [split]
        return k_fold(sample, TUNING.hold_out_one_in, rng, has_classes=has_classes)[:1]
    return k_fold(sample, TUNING.n_folds, rng, has_classes=has_classes)


def best_round(rounds: list[Round]) -> Round:
    """The feasible one of least held-out error, or the nearest to feasible. Not the first."""
    return min(rounds[1:], key=lambda each: (max(each.violation, TUNING.max_violation), each.error))


class Folds:
    """A grower for each split. `targets` are (outputs, rows), and `weights` average 1.

    `constraints` makes each grower's own. `held_out` numbers the rows of a round's scores.
    """

    def __init__(
        self,
        inputs: NodeInputs,
        targets: Array,
        weights: Array,
        splits: list[Split],
        *,
        loss: Loss,
        families: dict[str, Family],
        max_nodes: int,
        team: Team,
        rng: np.random.Generator,
        constraints: Callable[[], SignConstraints | None] = lambda: None,
    ) -> None:
        require_memory(
            len(splits) * max_nodes * (6.0 * len(weights) + 80.0 * max_nodes),
            f"Growing {max_nodes:,} nodes on {len(weights):,} rows",
            "Lower effort or n_nodes.",
        )
        self.loss, self.weights, self.max_nodes = loss, weights, max_nodes
        self.tests = [split.test for split in splits]
        self.held_out = np.concatenate(self.tests)
        self.growers = []
        for split in splits:
            own = np.zeros_like(weights)
            own[split.train] = weights[split.train]
            readout = GrowingReadout(loss, targets, own, max_nodes, team)
            self.growers.append(Grower(inputs, readout, families, rng, constraints()))

    def grow(self, effort: float, progress: Progress, alpha: float | None = None) -> list[Round]:
        """The rounds in order, from that with no nodes. A given `alpha` is every node's ridge."""
        rounds, size, ridge_factor = [self._round()], 0, 1.0
        while size < self.max_nodes and not self._has_levelled(rounds, effort):
            noise = rounds[-1].noise
            ridge = ridge_factor * self._prior_ridge(noise) if alpha is None else alpha
            count = min(max(TUNING.min_round, int(TUNING.round_share * size)), 150 + size // 8)
            for grower in self.growers:
                grower.readout.alpha = max(ridge, _MIN_ALPHA)
                grower.grow(
                    min(count, self.max_nodes - size),
                    noise,
                    is_ridge_fixed=alpha is not None or grower.constraints is not None,
                )
            rounds.append(self._round())
            size = max(model.size for model in rounds[-1].models)
            ridge_factor /= self._ridge_excess(rounds[-1].error)
            ridge_factor = float(np.clip(ridge_factor, *TUNING.ridge_range))
            progress("Growing nodes", size, max(self.max_nodes, size + 1))
        progress("Growing nodes", size, size)
        return rounds

    def _has_levelled(self, rounds: list[Round], effort: float) -> bool:
        first, last, patience = rounds[0].error, rounds[-1], TUNING.patience
        errors = [each.error for each in rounds if each.is_feasible]
        if len(rounds) - len(errors) > TUNING.max_infeasible_rounds:
            return True
        if len(rounds) == 1 or not errors:
            return False
        if not (is_constrained := self.growers[0].constraints is not None):
            # Rounds grow dearer with the nodes, so they must also gain more.
            n_outputs, row_factor = len(last.scores), max(len(self.weights) / 3000, 1)
            scale = len(last.models) ** 0.5 * n_outputs**0.35 * row_factor**0.25
            effort /= max(1, last.size / (TUNING.cheap_nodes * scale)) ** 2
        negligible = TUNING.negligible_gain * first
        if errors[-1] < negligible / effort:
            return True
        # A pattern such as a parity shows nothing until a draw happens upon it.
        if len(errors) <= (patience if min(errors) < TUNING.stuck_loss * first else 2 * patience):
            return False
        before, since = min(errors[:-patience]), min(errors[-patience:])
        wanted = min(TUNING.absolute_gain * first, TUNING.relative_gain * before)
        if is_constrained:
            wanted = TUNING.constrained_gain * before
        return not before - since > patience * max(wanted, negligible) / effort

    def _round(self) -> Round:
        pairs = [(g.readout, test) for g, test in zip(self.growers, self.tests, strict=True)]
        losses = np.concatenate([readout.losses[test] for readout, test in pairs])
        scores = np.hstack([readout.scores[:, test] for readout, test in pairs])
        error = float(np.average(losses, weights=self.weights[self.held_out]))
        return Round(
            models=[grower.snapshot() for grower in self.growers],
            error=error,
            scores=scores,
            alpha=self.growers[0].readout.alpha,
            noise=max(self.loss.dispersion(error, len(scores)), 1e-6),
            violation=max(g.constraints.violation if g.constraints else 0 for g in self.growers),
        )

    def _prior_ridge(self, noise: float) -> float:
        has_link = not isinstance(self.loss.link, IdentityLink)
        limit = TUNING.max_ridge_per_row[has_link] * len(self.weights)
        return min(TUNING.prior_weight[has_link] ** -2, limit) * (1 if has_link else noise)

    def _ridge_excess(self, error: float) -> float:
        """How many times too strong the held-out rows find the ridge, by one Newton step.

        A weaker ridge nearly always gains a little now and costs later, so the gain must be clear.
        """
        fall = curvature = 0.0
        for grower, test in zip(self.growers, self.tests, strict=True):
            readout, weights = grower.readout, self.weights[test]
            loosening = grower.factor.solve(readout.ridge_gradient(readout.beta))
            change = readout.outputs(loosening)[:, test]
            mean, targets = readout.mean[:, test], readout.targets[:, test]
            fall -= (self.loss.gradient(mean, targets) * change).sum(axis=0) @ weights
            curvature += self.loss.curvature_along(mean, targets, change) @ weights
        evidence = TUNING.ridge_evidence * error * self.weights[self.held_out].sum()
        step = min(fall / (curvature + 1e-30), (max(fall, 0) / (evidence + 1e-30)) ** 2)
        return float(TUNING.ridge_step ** np.clip(step, -1, 1))
