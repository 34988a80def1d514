"""The exchange method: constrain at points, verify, add the worst points, repeat."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.constrained.program import (
    QuadraticProgram,
    equality_rows,
    minimise,
    with_exact_equalities,
)
from elmwood._solvers.losses import Loss, SquaredLoss
from elmwood._solvers.proofs.certificate import Verdict, verdict_on
from elmwood._solvers.proofs.system import ConstraintSystem, Inequality
from elmwood._solvers.proofs.taylor import derivatives

_POOL = 3000
_ADDED = 60
_MAX_SOLVES = 40
# Points are held this far inside a constraint, in its units, so that what lies between them is
# inside too. Each failed proof asks for more.
_MARGINS = 1e-3 * 1.7 ** np.arange(8)


class Exchange:
    """`weights` are (intercept and nodes, outputs), for the last outputs of `rows`.

    The quadratic programs are in those weights, flattened.
    """

    def __init__(
        self,
        rows: Rows,
        layer: Layer,
        weights: Array,
        system: ConstraintSystem,
        rng: np.random.Generator,
        *,
        loss: Loss,
        alpha: float,
        fit_intercept: bool,
    ) -> None:
        self.rows, self.layer, self.weights, self.system = rows, layer, weights, system
        self.loss, self.alpha, self.fit_intercept, self.rng = loss, alpha, fit_intercept, rng
        self.program: QuadraticProgram | None = None
        self.pool, self.floors = np.zeros((0, weights.size)), np.zeros(0)
        self.working = self.tight = np.zeros(0, int)
        for inequality in system.inequalities:
            # Stretching and clipping puts points on the faces and corners, where the worst lie.
            shares = rng.uniform(-0.2, 2.2, (_POOL, len(inequality.box.low))).clip(0, 2)
            points = inequality.box.low + shares * inequality.box.radius
            self._watch(inequality, np.unique(points, axis=0))

    def solve(self, margin: float = _MARGINS[0]) -> bool:
        """Minimise the loss with every watched point inside, by at least half the margin."""

        def step(grams: Array, right: Array) -> Array | None:
            n_outputs, equalities = len(grams), self.system.equalities
            gram = np.einsum("aij,ab->iajb", grams, np.eye(n_outputs)).reshape(right.size, -1)
            rows, targets = equality_rows(
                self.layer, equalities, n_outputs, fit_intercept=self.fit_intercept
            )
            self.program = QuadraticProgram(
                gram, right.ravel(), rows.reshape(-1, right.size), targets
            )
            return self._exchange_points(self.program, margin)

        if self.program is not None and isinstance(self.loss, SquaredLoss):
            weights = self._exchange_points(self.program, margin)
        else:
            ridges = np.full(self.layer.size, self.alpha)
            weights = minimise(self.rows, self.layer, self.loss, ridges, self.weights, step)
        if weights is not None:
            self.weights = weights
        return weights is not None

    def prove(self, budget: float) -> list[Verdict] | None:
        """Each inequality's proof for `machine()`. `budget` limits cells times nodes, in all."""
        cells = int(budget / self.layer.size)
        for margin in _MARGINS:
            if cells < 1000 or not self.solve(margin):
                return None
            machine, verdicts = self.machine(), []
            for inequality in self.system.inequalities:
                verdicts.append(verdict := verdict_on(machine, inequality, max(cells // 3, 500)))
                cells -= verdict.search.n_cells
                if not verdict.is_proved and len(verdict.search.suspects):
                    self._watch(inequality, verdict.search.suspects[:2000])
            if all(verdict.is_proved for verdict in verdicts):
                return verdicts
        return None

    def machine(self) -> Machine:
        equalities = self.system.equalities
        weights = with_exact_equalities(
            self.weights, self.layer, equalities, fit_intercept=self.fit_intercept
        )
        return Machine(self.layer, weights[1:], weights[0])

    def left_out(self, rows: Block) -> Array:
        """The scores that training rows would get if left out, with the same points tight."""
        assert self.program is not None
        hidden = np.hstack([np.ones((len(rows), 1)), self.layer(rows.x)])
        leverages = [
            self.program.leverages(np.kron(hidden, unit), self.pool[self.tight])
            for unit in np.eye(self.weights.shape[1])
        ]
        scores = hidden @ self.weights
        curvatures = rows.weights() * self.loss.hessian(scores.T, rows.t.T)
        kept = np.maximum(1 - curvatures * leverages, 1e-3).T
        return np.asarray(rows.t - (rows.t - scores) / kept)

    def _exchange_points(self, program: QuadraticProgram, margin: float) -> Array | None:
        for _ in range(_MAX_SOLVES):
            found = program.solve(self.pool[self.working], self.floors[self.working] + margin)
            if found is None:
                return None
            x, duals = found
            room, self.tight = self.pool @ x - self.floors, self.working[duals > 0]
            if not len(failing := np.flatnonzero(room < margin / 2)):
                return x.reshape(self.weights.shape)
            # The very worst points are neighbours, so others are drawn too.
            priorities = (margin - room[failing]) * self.rng.random(len(failing)) ** 2
            added = np.append(failing[np.argsort(-priorities)[:_ADDED]], room.argmin())
            near = self.working[room[self.working] < 2 * margin]
            self.working = np.union1d(near, added)
        return None

    def _watch(self, inequality: Inequality, points: Array) -> None:
        rows = np.zeros((len(points), *self.weights.shape))
        for term in inequality.terms:
            rows[:, 0, term.output] += term.coefficient * (not term.features)
            nodes = derivatives(self.layer, term.features, points)
            rows[:, 1:, term.output] += term.coefficient * nodes
        unit = _room(inequality, self.system)
        self.pool = np.vstack([self.pool, rows.reshape(len(points), -1) / unit])
        self.floors = np.append(self.floors, np.full(len(points), -inequality.offset / unit))


def _room(inequality: Inequality, system: ConstraintSystem) -> float:
    """The unit of margins: less than the inequality's own if its other end is near."""
    widths = [
        5 * (inequality.offset + other.offset)
        for other in system.inequalities
        if (other.source, other.outputs) == (inequality.source, inequality.outputs)
        and other.sign != inequality.sign
    ]
    return min([inequality.unit, *(width for width in widths if width > 0)])
