"""One growing model: each round draws candidates, keeps the best, and solves the readout again."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.base import Group
from elmwood._solvers.growth.evolution import Evolution, Offspring
from elmwood._solvers.growth.factor import GramFactor
from elmwood._solvers.growth.families import EXTRA_SHARES, Family
from elmwood._solvers.growth.readout import GrowingReadout
from elmwood._solvers.growth.screening import NodeInputs, Screen, SignConstraints, cost_of, part_of
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.losses import SquaredLoss

type Placed = tuple[Group, Array]
"""Nodes of one family from one round, and their places in the readout."""


@dataclass(frozen=True)
class Snapshot:
    """A grower's model. Its arrays are for the constant, and then the nodes less `means`."""

    nodes: tuple[Placed, ...]
    beta: Array
    means: Array
    signs: Array

    @property
    def size(self) -> int:
        return len(self.beta) - 1

    @property
    def order(self) -> Array:
        """The places of the constant, and of the nodes group by group."""
        return np.concatenate([[0], *(places for _, places in self.nodes)])

    @property
    def intercept(self) -> Array:
        return np.asarray(self.beta[0] - self.means @ self.beta)


class Grower:
    """`shares` says how much of each round's shortlist each family gets, and follows success.

    `credit` is each feature's share of the recent gains. Under `constraints`, a node is chosen
    only if its weight would move in a direction that they allow, and it keeps that sign.
    """

    def __init__(
        self,
        inputs: NodeInputs,
        readout: GrowingReadout,
        families: dict[str, Family],
        rng: np.random.Generator,
        constraints: SignConstraints | None = None,
    ) -> None:
        self.inputs, self.readout, self.rng, self.constraints = inputs, readout, rng, constraints
        self.families = dict(families)
        self.shares = {name: 1.0 for name in families if name not in EXTRA_SHARES}
        self.factor = self._new_factor()
        self.nodes: list[Placed] = []
        self.means, self.signs = np.zeros(1, np.float32), np.zeros(1, int)
        self.credit = np.zeros(inputs.plain.shape[1])
        self._offspring: Offspring[Group] | None = None
        self._scratch = np.empty((0, 0), np.float32)

    def snapshot(self) -> Snapshot:
        return Snapshot(tuple(self.nodes), self.readout.beta, self.means, self.signs)

    def grow(self, count: int, noise: float, *, is_ridge_fixed: bool) -> None:
        """Add up to `count` nodes. `noise` is the loss's dispersion on held-out rows.

        Unless `is_ridge_fixed`, a node that gains well beyond chance gets a weaker ridge.
        """
        readout, constraints = self.readout, self.constraints
        self._refresh_factor()
        shortlists = self._shortlists(count)
        groups = list(shortlists.values())
        hidden = self._outputs(groups)
        means = hidden[:, self.factor.rows[:: max(len(self.factor.rows) // 256, 1)]].mean(axis=1)
        if constraints is not None:
            # Constraints are on the nodes as they are, so those are not centred.
            means[:] = 0
        gradients = readout.gradients_of(hidden, means)
        lagrangian, present, signs = gradients, readout.gradient(), None
        if constraints is not None:
            # At the constrained minimum, the present nodes' Lagrangian has no gradient.
            lagrangian, signs = constraints.lagrangian(groups[0].join(groups[1:]), gradients)
            present = np.zeros_like(present)
        first, further = TUNING.chance_gain
        chance_gain = noise * (first + further * (len(present.T) - 1))
        chosen, gains = self.factor.extend(
            hidden,
            means,
            lagrangian,
            present,
            count=count,
            chance_gain=np.inf if is_ridge_fixed else chance_gain,
            min_gain=noise * TUNING.min_gain if constraints else 0.0,
            signs=signs,
        )
        self._record(shortlists, chosen, gains / (gains.sum() + 1e-300))
        self.means = np.append(self.means, means[chosen])
        self.signs = np.append(self.signs, signs.required()[chosen] if signs else 0 * chosen)
        readout.add(hidden, means, chosen, gradients)
        readout.shares = self.factor.shares
        if constraints is None:
            readout.improve(self.factor, TUNING.round_steps, TUNING.tolerance)
        else:
            self._solve_under(constraints)

    def keep(self, numbers: Array, beta: Array) -> None:
        """Drop all but these nodes, the constant among them, and use `beta[numbers]`."""
        places = np.zeros(len(self.means), np.intp)
        places[numbers] = np.arange(len(numbers))
        self.nodes = [
            (group.take(staying), places[old[staying]])
            for group, old in self.nodes
            if len(staying := np.flatnonzero(places[old]))
        ]
        self.means, self.signs = self.means[numbers], self.signs[numbers]
        self.readout.keep(numbers, beta)
        self.factor.keep(numbers, self.readout.alpha)

    def _solve_under(self, constraints: SignConstraints) -> None:
        """One Newton step, as a quadratic program. Nodes that it leaves at zero are dropped."""
        factor, beta = self.factor, self.readout.beta.copy()
        right = factor.gram @ beta - self.readout.loss_gradient()
        order = self.snapshot().order
        gram = (factor.gram + np.diag(factor.ridges))[np.ix_(order, order)]
        groups = [group for group, _ in self.nodes]
        weights = constraints.solve(groups, self.signs[order[1:]], gram, right[order])
        if weights is not None:
            beta[order] = weights
        self.keep(np.append(0, 1 + np.flatnonzero(beta[1:, 0])), beta)

    def _new_factor(self) -> GramFactor:
        """A quadratic program takes its factor at its word, so that cannot be sampled."""
        readout = self.readout
        return readout.exact_factor() if self.constraints else readout.sampled_factor(self.rng)

    def _refresh_factor(self) -> None:
        """Curvatures move unless the loss is squared, and more nodes need a larger sample."""
        readout, factor = self.readout, self.factor
        growth = len(readout.beta) / factor.first_size
        if isinstance(readout.loss, SquaredLoss):
            n_rows = int(np.count_nonzero(readout.weights))
            is_stale = growth > 2 and len(factor.rows) < 0.9 * n_rows
        else:
            is_stale = growth > 1.2 or self.constraints is not None
        if is_stale:
            self.factor = self._new_factor()
        elif not 0.7 < readout.alpha / factor.alpha < 1.4 or self.constraints:
            factor.shift(readout.alpha)

    def _shortlists(self, count: int) -> dict[str, Group]:
        screen = Screen(self.inputs, self.readout, self.credit, self.constraints, self.rng)
        self.credit, total = screen.credit, sum(self.shares.values())
        shares = {name: TUNING.shortlist * share / total for name, share in self.shares.items()}
        shares |= EXTRA_SHARES
        return {
            name: family(screen, max(2, round(count * shares[name])))
            for name, family in self.families.items()
        }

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

    def _record(self, shortlists: dict[str, Group], chosen: Array, gains: Array) -> None:
        """Note the chosen nodes, and favour the families and features that they came from."""
        start, total = 0, sum(self.shares.values())
        self.credit *= TUNING.credit_memory / (self.credit.sum() + 1e-300)
        for name, group in shortlists.items():
            mine = np.flatnonzero((chosen >= start) & (chosen < start + group.size))
            nodes = group.take(chosen[mine] - start)
            start += group.size
            if name in self.shares:
                won = len(mine) / max(len(chosen), 1)
                self.shares[name] = (self.shares[name] / total + won) / 2 + TUNING.min_family_share
            if len(mine):
                self.nodes.append((nodes, len(self.means) + mine))
                self.credit += nodes.credit(gains[mine], len(self.credit))
                self._breed_from(nodes, gains[mine])

    def _breed_from(self, nodes: Group, gains: Array) -> None:
        if self._offspring is not None:
            if isinstance(nodes, self._offspring.evolution.kind):
                self._offspring.adopt(nodes, gains)
            return
        for name, family in list(self.families.items()):
            if isinstance(family, Evolution) and isinstance(nodes, family.kind):
                heir = "offspring" if family.move else name
                self.families[heir] = self._offspring = Offspring(family, nodes, np.sqrt(gains))
                self.shares.setdefault(heir, 0.3)
