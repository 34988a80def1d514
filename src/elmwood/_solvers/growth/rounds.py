"""Growing models in step, each with rows held out, until those rows say to stop."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.progress import Progress
from elmwood._solvers.growth.grower import Grower
from elmwood._solvers.growth.losses import Squared

_FIRST_ROUND = 16
_GROWTH = 0.45
_PATIENCE = 2
_STUCK = 0.97
# A round must gain this share of the first loss, or else this share of the present one.
_ABSOLUTE_GAIN = 1.5e-3
_RELATIVE_GAIN = 0.05
_SMALLEST_GAIN = 3e-4
_CHEAP_NODES = 160
# The typical size of a weight that the ridge expects at first, and how far it may then move.
_WEIGHT = {True: 0.11, False: 0.28}
# On few rows, that ridge would outweigh the data.
_RIDGE_A_ROW = {True: 0.1, False: 0.025}
_RIDGE_RANGE = (0.01, 2.0)
_RIDGE_STEP = 2.5
_CLEAR_SLOPE = 0.06


@dataclass(frozen=True)
class Round:
    """The models after one round. `error` and `scores` are of the rows that each held out."""

    error: float
    scores: Array
    betas: list[Array]
    alpha: float
    noise: float


@dataclass(frozen=True)
class Contest:
    """`held[i]` numbers the rows that `growers[i]` does not learn from."""

    growers: list[Grower]
    held: list[Array]
    weights: Array

    def run(self, most_nodes: int, effort: float, progress: Progress) -> list[Round]:
        """The rounds in order, from that with no nodes."""
        loss = self.growers[0].readout.loss
        is_squared, factor = isinstance(loss, Squared), 1.0
        usual = min(_WEIGHT[is_squared] ** -2, _RIDGE_A_ROW[is_squared] * len(self.weights))
        rounds, size = [self._record()], 0
        while size < most_nodes and not _has_levelled(rounds, len(self.weights), effort):
            noise = rounds[-1].noise
            count = min(max(_FIRST_ROUND, int(_GROWTH * size)), 150 + size // 8, most_nodes - size)
            size += count
            for grower in self.growers:
                grower.readout.alpha = usual * factor * (noise if is_squared else 1)
                grower.grow(count, noise)
            rounds.append(self._record())
            factor = float(np.clip(factor / self._ridge_excess(rounds[-1].error), *_RIDGE_RANGE))
            progress("Growing nodes", size, max(most_nodes, size + 1))
        progress("Growing nodes", size, size)
        return rounds

    def _record(self) -> Round:
        readouts = [grower.readout for grower in self.growers]
        pairs = list(zip(readouts, self.held, strict=True))
        losses = np.concatenate([readout.losses[held] for readout, held in pairs])
        scores = np.hstack([readout.scores[:, held] for readout, held in pairs])
        error = float(np.average(losses, weights=self.weights[np.concatenate(self.held)]))
        noise = max(readouts[0].loss.noise(error, len(scores)), 1e-6)
        return Round(error, scores, [r.beta for r in readouts], readouts[0].alpha, noise)

    def _ridge_excess(self, error: float) -> float:
        """How many times too strong the held-out rows find the ridge, by one Newton step.

        A weaker ridge nearly always gains a little now and costs later, so the gain must be clear.
        """
        slope = bend = 0.0
        for grower, held in zip(self.growers, self.held, strict=True):
            readout, weights = grower.readout, self.weights[held]
            loosening = grower.basis.solve(readout.ridge_pull(readout.beta))
            change = readout.outputs(loosening)[:, held]
            expected = readout.expected[:, held]
            slope += ((readout.targets[:, held] - expected) * change).sum(axis=0) @ weights
            bend += readout.loss.bend(expected, change) @ weights
        clear = _CLEAR_SLOPE * error * self.weights[np.concatenate(self.held)].sum()
        step = min(slope / (bend + 1e-30), (max(slope, 0) / (clear + 1e-30)) ** 2)
        return float(_RIDGE_STEP ** np.clip(step, -1, 1))


def _has_levelled(rounds: list[Round], n_rows: int, effort: float) -> bool:
    """Rounds grow dearer with the nodes, so they must also gain more."""
    errors, last = [each.error for each in rounds], rounds[-1]
    size, n_outputs = sum(map(len, last.betas)), len(last.scores)
    cheap = _CHEAP_NODES * len(last.betas) ** 0.5 * n_outputs**0.35 * max(n_rows / 3000, 1) ** 0.25
    effort /= max(1, size / cheap) ** 2
    if errors[-1] < _SMALLEST_GAIN * errors[0] / effort:
        return True
    # A pattern such as a parity shows nothing until a draw happens upon it.
    if len(errors) <= (_PATIENCE if min(errors) < _STUCK * errors[0] else 2 * _PATIENCE):
        return False
    before, since = min(errors[:-_PATIENCE]), min(errors[-_PATIENCE:])
    wanted = min(_ABSOLUTE_GAIN * errors[0], _RELATIVE_GAIN * before)
    return not before - since > _PATIENCE * max(wanted, _SMALLEST_GAIN * errors[0]) / effort
