"""One growing model: each round draws candidates, keeps the best, and solves the readout again."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.dense import Group, Projection
from elmwood._basis.narrow import Link, Local
from elmwood._solvers.growth import local
from elmwood._solvers.growth.families import Family, Offspring, fresh_local
from elmwood._solvers.growth.guide import Guide, Inputs, cost_of, draw_index, part_of
from elmwood._solvers.growth.losses import Squared
from elmwood._solvers.growth.readout import Readout

_GUIDE_ROWS = 4096
_SHORTLIST = 3
_STEPS = 2
# Every feature keeps this share of its even chance of being drawn.
_CURIOSITY = 0.25
# The weight of earlier rounds' credit against the latest round's.
_MEMORY = 2
_LEAST_SHARE = 0.02
# A gain, in noise variances, that the best of many useless candidates can show.
_LUCK = 8.0
_LUCK_PER_OUTPUT = 2.0
_SPIKES_FROM = 2000
_SPIKE_FEATURES = 32


@dataclass(frozen=True)
class Kept:
    """Nodes of one family from one round, and the numbers that the readout knows them by."""

    group: Group
    numbers: Array


class Grower:
    """`shares` says how much of each round's shortlist each family gets, and follows success."""

    def __init__(
        self,
        inputs: Inputs,
        readout: Readout,
        families: dict[str, Family],
        rng: np.random.Generator,
    ) -> None:
        self.inputs, self.readout, self.families, self.rng = inputs, readout, dict(families), rng
        self.shares = dict.fromkeys(families, 1.0)
        self.basis = readout.basis(rng)
        self.kept: list[Kept] = []
        self.means = np.zeros(1, np.float32)
        self.credit = np.zeros(inputs.plain.shape[1])
        self._scratch = np.empty((0, 0), np.float32)

    def grow(self, count: int, noise: float) -> None:
        """Add up to `count` nodes. `noise` is the variance of a residual over its curvature."""
        readout = self.readout
        self.refresh()
        shortlists = self._shortlists(count)
        hidden = self._outputs(list(shortlists.values()))
        means = hidden[:, self.basis.rows[:: max(len(self.basis.rows) // 256, 1)]].mean(axis=1)
        pulls = readout.team.product(hidden, readout.residuals.T).astype(float)
        pulls -= means[:, None] * readout.residuals.sum(axis=1)
        luck = noise * (_LUCK + _LUCK_PER_OUTPUT * (pulls.shape[1] - 1))
        choice = self.basis.extend(hidden, means, pulls, readout.gradient(), count, luck)
        self._learn(shortlists, choice.numbers, choice.gains / (choice.gains.sum() + 1e-300))
        self.means = np.concatenate([self.means, means[choice.numbers]])
        readout.add(hidden, means, choice.numbers, pulls, self.basis.shares)
        readout.improve(self.basis, _STEPS)

    def refresh(self) -> None:
        """Curvatures move with a log loss, and a sampled basis needs more rows as it grows."""
        readout, basis = self.readout, self.basis
        growth = len(readout.beta) / basis.first_size
        if isinstance(readout.loss, Squared):
            is_stale = growth > 2 and len(basis.rows) < 0.9 * int(np.count_nonzero(readout.weights))
        else:
            is_stale = growth > 1.2
        if is_stale:
            self.basis = readout.basis(self.rng)
        elif not 0.7 < readout.alpha / basis.alpha < 1.4:
            basis.shift(readout.alpha)

    def _guide(self) -> Guide:
        readout = self.readout
        rows, boosts, curvatures = readout.focus(_GUIDE_ROWS, self.rng)
        inputs, residuals = self.inputs[rows], readout.residuals[:, rows] * boosts
        errors = squared_norms(residuals.T) / boosts + 1e-30
        residuals -= residuals.sum(axis=1, keepdims=True) * (curvatures / curvatures.sum())
        if not self.kept and "local" in self.families:
            self.credit = _first_credit(inputs.warped, residuals)
        odds = self.credit / (self.credit.sum() + 1e-300) + _CURIOSITY / len(self.credit)
        targets, alpha, team = readout.targets[:, rows], readout.alpha, readout.team
        return Guide(inputs, targets, residuals, curvatures, errors, odds, alpha, team, self.rng)

    def _shortlists(self, count: int) -> dict[str, Group]:
        guide, total = self._guide(), sum(self.shares.values())
        shortlists = {
            name: family(guide, max(2, round(_SHORTLIST * count * self.shares[name] / total)))
            for name, family in self.families.items()
        }
        if self.families.get("local") is fresh_local and len(self.inputs.warped) >= _SPIKES_FROM:
            shortlists["spikes"] = self._spikes(guide, max(2, count // 3))
        return shortlists

    def _spikes(self, guide: Guide, count: int) -> Group:
        """Rare values need all the rows to show, so this looks at one output at a time."""
        readout = self.readout
        output = draw_index(squared_norms(guide.residuals), 1, self.rng)[0]
        features = np.unique(draw_index(guide.odds, _SPIKE_FEATURES, self.rng))
        curvatures = readout.weights * readout.loss.curvature(readout.expected)
        residuals = readout.residuals[output]
        return local.sharp(
            self.inputs.warped, features, residuals, curvatures, readout.alpha, count
        )

    def _outputs(self, groups: list[Group]) -> Array:
        size, n_rows = sum(group.size for group in groups), len(self.readout.weights)
        if len(self._scratch) < size:
            self._scratch = np.empty((2 * size, n_rows), np.float32)
        start = 0
        for group in groups:
            self._write(group, self._scratch[start : start + group.size])
            start += group.size
        return self._scratch[:size]

    def _write(self, group: Group, out: Array) -> None:
        x = self.inputs.of(group)

        def write(share: slice) -> None:
            part_of(group, share).write(x, out[share].T)

        self.readout.team.map(write, group.size, cost_of(group, x))

    def _learn(self, shortlists: dict[str, Group], chosen: Array, gains: Array) -> None:
        """Record the chosen nodes, and favour the families and features that they came from."""
        start, total = 0, sum(self.shares.values())
        self.credit *= _MEMORY / (self.credit.sum() + 1e-300)
        for name, group in shortlists.items():
            mine = np.flatnonzero((chosen >= start) & (chosen < start + group.size))
            nodes = group.take(chosen[mine] - start)
            start += group.size
            if name in self.shares:
                won = len(mine) / max(len(chosen), 1)
                self.shares[name] = (self.shares[name] / total + won) / 2 + _LEAST_SHARE
            if not len(mine):
                continue
            self.kept.append(Kept(nodes, len(self.means) + mine))
            _add_credit(self.credit, nodes, gains[mine])
            if isinstance(nodes, Local):
                self._adopt(nodes, gains[mine])

    def _adopt(self, nodes: Local, gains: Array) -> None:
        if isinstance(offspring := self.families.get("offspring"), Offspring):
            offspring.adopt(nodes, gains)
        else:
            self.families["offspring"] = Offspring(nodes, np.sqrt(gains))
            self.shares["offspring"] = 0.3


def _first_credit(warped: Array, residuals: Array) -> Array:
    """What a parabola in each feature explains."""
    lines = warped - warped.mean(axis=0)
    bends = np.square(lines)
    bends -= bends.mean(axis=0)
    fits = (squared_norms(v.T @ residuals.T) / (squared_norms(v.T) + 1e-6) for v in (lines, bends))
    return np.asarray(sum(fits), dtype=float)


def _add_credit(credit: Array, nodes: Group, gains: Array) -> None:
    if isinstance(nodes, Local):
        used = nodes.is_used
        np.add.at(credit, nodes.features[used], (used * gains / used.sum(axis=0))[used])
    elif isinstance(nodes, Link):
        np.add.at(credit, nodes.features, gains)
    elif isinstance(nodes, Projection):
        squares = nodes.weights * nodes.weights
        credit += squares @ (gains / (squares.sum(axis=0) + 1e-30))
