# mypy: disable-error-code="no-any-return"
"""Smooth nodes on a few features: constrain at points, verify, add the worst points, repeat."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.proofs.certificate import Verdict, verdict_on
from elmwood._solvers.proofs.demands import Demands, Side
from elmwood._solvers.proofs.program import Program, normal_equations, pinned_rows, polished
from elmwood._solvers.proofs.taylor import derivatives
from elmwood._solvers.ridge.ridge import moments_of
from elmwood._solvers.ridge.solution import Ridge

_POOL = 3000
_ADDED = 60
_MOST_SOLVES = 40
# Points are held this far inside a constraint, in its units, so that what lies between them is
# inside too. Each failed proof asks for more.
_MARGINS = 1e-3 * 1.7 ** np.arange(8)


@dataclass(frozen=True)
class Proved:
    machine: Machine
    verdicts: list[Verdict]


class Exchange:
    """Weights are the flattened (intercept and nodes, outputs), for the last `n_outputs`."""

    def __init__(
        self,
        rows: Rows,
        n_outputs: int,
        layer: Layer,
        demands: Demands,
        ridge: Ridge,
        rng: np.random.Generator,
    ) -> None:
        self.layer, self.demands, self.ridge, self.rng = layer, demands, ridge, rng
        gram, right = normal_equations(moments_of(rows, layer), layer.size)
        gram = gram + np.diag(np.append(0, np.full(layer.size, ridge.alpha)))
        right = right[:, -n_outputs:]
        self.shape = right.shape
        pinned, targets = pinned_rows(layer, demands.pins, n_outputs, ridge.fit_intercept)
        gram = np.kron(gram, np.eye(n_outputs))
        self.program = Program(gram, right.ravel(), pinned.reshape(-1, len(gram)), targets)
        self.pool, self.floors = np.zeros((0, len(gram))), np.zeros(0)
        self.working, self.weights = np.zeros(0, int), np.zeros(len(gram))
        for side in demands.sides:
            # Stretching and clipping puts points on the faces and corners, where the worst lie.
            shares = rng.uniform(-0.2, 2.2, (_POOL, len(side.box.low))).clip(0, 2)
            self._watch(side, np.unique(side.box.low + shares * side.box.radius, axis=0))

    def settle(self, margin: float = _MARGINS[0]) -> bool:
        """Solve with every watched point inside, by at least half the margin."""
        for _ in range(_MOST_SOLVES):
            answer = self.program.solve(self.pool[self.working], self.floors[self.working] + margin)
            if answer is None:
                return False
            self.weights, room = answer.x, self.pool @ answer.x - self.floors
            self.tight = self.working[answer.duals > 0]
            if not len(failing := np.flatnonzero(room < margin / 2)):
                return True
            # The very worst points are neighbours, so others are drawn too.
            luck = (margin - room[failing]) * self.rng.random(len(failing)) ** 2
            added = np.append(failing[np.argsort(-luck)[:_ADDED]], room.argmin())
            near = self.working[room[self.working] < 2 * margin]
            self.working = np.union1d(near, added)
        return False

    def prove(self, budget: float) -> Proved | None:
        """`budget` limits cells times nodes, over all attempts."""
        cells = int(budget / self.layer.size)
        for margin in _MARGINS:
            if cells < 1000 or not self.settle(margin):
                return None
            machine, verdicts = self.machine(), []
            for side in self.demands.sides:
                verdicts.append(verdict := verdict_on(machine, side, max(cells // 3, 500)))
                cells -= verdict.search.n_cells
                if not verdict.is_proved and len(verdict.search.suspects):
                    self._watch(side, verdict.search.suspects[:2000])
            if all(verdict.is_proved for verdict in verdicts):
                return Proved(machine, verdicts)
        return None

    def machine(self) -> Machine:
        weights = self.weights.reshape(self.shape)
        weights = polished(weights, self.layer, self.demands.pins, self.ridge.fit_intercept)
        return Machine(self.layer, weights[1:], weights[0])

    def left_out(self, rows: Block) -> Array:
        """The scores that training rows would get if left out, with the same points tight."""
        hidden = np.hstack([np.ones((len(rows), 1)), self.layer(rows.x)])
        leverages = [
            self.program.leverages(np.kron(hidden, unit), self.pool[self.tight])
            for unit in np.eye(self.shape[1])
        ]
        kept = np.maximum(1 - rows.weights()[:, None] * np.transpose(leverages), 1e-3)
        return rows.t - (rows.t - hidden @ self.weights.reshape(self.shape)) / kept

    def _watch(self, side: Side, points: Array) -> None:
        rows = np.zeros((len(points), *self.shape))
        for term in side.terms:
            rows[:, 0, term.output] += term.coefficient * (not term.features)
            nodes = derivatives(self.layer, term.features, points)
            rows[:, 1:, term.output] += term.coefficient * nodes
        unit = _room(side, self.demands)
        self.pool = np.vstack([self.pool, rows.reshape(len(points), -1) / unit])
        self.floors = np.append(self.floors, np.full(len(points), -side.offset / unit))


def _room(side: Side, demands: Demands) -> float:
    """The unit of margins: less than the side's own if its other end is near."""
    others = (s for s in demands.sides if s.source == side.source and s.outputs == side.outputs)
    gaps = [5 * (side.offset + other.offset) for other in others if other.sign != side.sign]
    return min([side.unit, *(gap for gap in gaps if gap > 0)])
