"""loss + weight × penalty, for any pair of them, by the method that suits it.

An order below 1 is not convex. Its search starts from the order 1, solves convex problems that
touch it at the present point, and keeps a point only if the true objective falls.
"""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import Team
from elmwood._solvers.norms.misfit import Misfit, Rowwise, Summed
from elmwood._solvers.norms.newton import Limits, Outcome, minimise
from elmwood._solvers.norms.norms import Concave, Convex, Largest, Norm, Power, Sparse
from elmwood._solvers.norms.quadratic import bent
from elmwood._solvers.norms.splitting import SWEEPS_A_STEP, split

# With less time than for this many sweeps, splitting would seldom finish before Newton's method.
_FEWEST_SWEEPS = 100
_WIDE = 500
_WORST_ROWS_A_NODE = 4
_ROUNDS = 6
_NARROWING = 0.3
_NOVELTY = 0.1
_MOST_TANGENTS = 20
_LEAST_GAIN = 1e-4
# Errors that should be zero must be told from those that are merely small.
_TOLERANCE_FOR_ZEROS = 1e-9


@dataclass(frozen=True)
class Problem:
    """`is_on_path` if each start solves a nearby problem, so that a short search is enough."""

    misfit: Misfit
    penalty: Norm
    limits: Limits
    is_on_path: bool = False

    def totals(self, point: Array) -> tuple[float, float]:
        return self.misfit.total(point), self.penalty.total(point[:-1])

    def solve(self, weight: float, start: Array) -> Outcome:
        """Splitting has the first try where it may be faster, and Newton's method does the rest."""
        misfit, penalty = self.misfit, self.penalty
        is_done = np.zeros(1 if self._ties_outputs else start.shape[1], bool)
        if isinstance(misfit, Rowwise) and misfit.is_mirrored and not penalty.ties_outputs:
            second = replace(self, misfit=misfit.output(1)).solve(weight, start[:, 1:])
            point = second.point * [-1, 1]
            point[-1, 0] += 1
            return replace(second, point=point)
        is_minimax = isinstance(misfit.loss, Largest) and isinstance(penalty, Convex)
        batch = _WORST_ROWS_A_NODE * max(len(start), 100)
        if is_minimax and len(is_done) == 1 and len(misfit.as_rows.targets) > 10 * batch:
            return self._on_worst_rows(weight, start, batch)
        if isinstance(penalty, Convex) and (most := self._most_sweeps()):
            found = split(misfit.as_rows, penalty, weight, start, self.limits.tolerance, most)
            start, is_done = found.point, found.is_done
            if is_done.all() or misfit.loss.ties_outputs:
                n_steps = -(-found.n_sweeps // SWEEPS_A_STEP)
                return Outcome(start, n_steps, bool(is_done.all()), "splitting")
        if len(is_done) == 1:
            return self._whole(weight, start)
        return self._apart(weight, start, np.flatnonzero(~is_done))

    @property
    def _ties_outputs(self) -> bool:
        return self.misfit.loss.ties_outputs or self.penalty.ties_outputs

    def _most_sweeps(self) -> int:
        """As many as cost about the same as Newton's method, which cannot take a tied loss."""
        misfit, loss, penalty = self.misfit, self.misfit.loss, self.penalty
        most, (width, n_outputs) = SWEEPS_A_STEP * self.limits.most_steps, misfit.origin().shape
        if isinstance(loss, Concave):
            return 0
        if loss.ties_outputs:
            return most
        # Splitting is slow to give many digits, and to find the corner of a linear programme.
        is_linear = isinstance(loss, Largest) or (loss.degree == 1 and penalty.degree == 1)
        if self.limits.tolerance <= _TOLERANCE_FOR_ZEROS or (is_linear and not self._ties_outputs):
            return 0
        # Nor can it beat an active set that starts near its end, or that needs no rows.
        if isinstance(penalty, Sparse):
            is_wide = penalty.ties_outputs and width > _WIDE
            if np.ndim(penalty.slopes) or (isinstance(misfit, Summed) and not is_wide):
                return 0
        # Reading H takes as long as ten outputs' products with it, and making it far longer.
        reading = 10 if isinstance(misfit, Rowwise) and misfit.design.is_held else 100
        sweeps = 4 * width * n_outputs // (n_outputs + reading)
        fewest = _FEWEST_SWEEPS * (4 if loss.degree == 1 else 1)
        return min(sweeps, most) if sweeps >= fewest else 0

    def _on_worst_rows(self, weight: float, start: Array, batch: int) -> Outcome:
        """Only the worst rows bear on a minimax fit, so rows join until no other is worse."""
        misfit, n_steps = self.misfit.as_rows, 0
        chosen, errors = np.zeros(0, int), misfit.loss.sizes(misfit.errors(start))
        excess = (errors / errors.max(axis=0)).max(axis=1)
        while True:
            chosen = np.union1d(chosen, np.argpartition(-excess, batch)[:batch])
            outcome = replace(self, misfit=misfit.subset(chosen)).solve(weight, start)
            start, n_steps = outcome.point, n_steps + outcome.n_steps
            errors = misfit.loss.sizes(misfit.errors(start))
            excess = (errors - errors[chosen].max(axis=0)).max(axis=1)
            if not excess.max() > 0 or not outcome.has_converged:
                return replace(outcome, n_steps=n_steps)

    def _whole(self, weight: float, start: Array) -> Outcome:
        if not self.misfit.total(origin := self.misfit.origin()):
            return Outcome(origin, 1, True)
        if isinstance(self.penalty, Concave) or isinstance(self.misfit.loss, Concave):
            return _Search(self, weight).run(start)
        assert isinstance(self.penalty, Convex)
        return minimise(self.misfit, self.penalty, weight, start, self.limits)

    def _apart(self, weight: float, start: Array, outputs: Array) -> Outcome:
        """Solve these outputs, each on its own."""
        point = start.copy()

        def solve(share: slice) -> list[Outcome]:
            with np.errstate(all="ignore"):
                problems = (
                    (replace(self, misfit=self.misfit.output(k)), k) for k in outputs[share]
                )
                return [each.solve(weight, start[:, [k]]) for each, k in problems]

        with Team() as team:
            parts = team.map(solve, len(outputs), len(outputs) * len(start) ** 3 / 50)
        each = [outcome for part in parts for outcome in part]
        point[:, outputs] = np.hstack([outcome.point for outcome in each])
        n_steps = max(outcome.n_steps for outcome in each)
        return Outcome(point, n_steps, all(outcome.has_converged for outcome in each))


class _Search:
    def __init__(self, problem: Problem, weight: float) -> None:
        self.problem, self.weight, self.limits = problem, weight, problem.limits
        self.n_steps, self.least = 0, np.inf
        self.misfit = problem.misfit
        if isinstance(loss := problem.misfit.loss, Concave):
            straight = Power(1, ties_outputs=loss.ties_outputs)
            self.misfit = replace(problem.misfit.as_rows, loss=straight)
        if isinstance(loss, Concave) and not loss.ties_outputs:
            tolerance = min(self.limits.tolerance, _TOLERANCE_FOR_ZEROS)
            self.limits = replace(self.limits, tolerance=tolerance)

    def run(self, start: Array) -> Outcome:
        loss, penalty = self.problem.misfit.loss, self.problem.penalty
        convex = penalty if isinstance(penalty, Convex) else self._first_lasso(penalty)
        self.best = Outcome(start, 0, False)
        if self.problem.is_on_path and isinstance(penalty, Concave):
            self._step(penalty, start, is_afresh=False)
            return self.best
        point, width = self._solve(convex, start), 0.0
        for _ in range(_ROUNDS if isinstance(loss, Concave) else 1):
            if isinstance(loss, Concave):
                rows = self.problem.misfit.as_rows
                sizes = loss.sizes(rows.errors(point))
                width = _NARROWING * width or float(np.median(sizes) + loss.zero)
                weights = rows.weights * loss.softened_slopes(sizes, width)
                self.misfit = replace(rows, loss=self.misfit.loss, weights=weights)
            if isinstance(penalty, Concave):
                self._select(penalty)
                point = self.best.point
            else:
                point = self._solve(convex, point)
        return replace(self.best, n_steps=self.n_steps)

    def _first_lasso(self, penalty: Norm) -> Sparse:
        """Weights are mostly far below 1, where the plain lasso would keep far more of them."""
        slope = 1.0
        if isinstance(self.misfit, Summed) and (curvature := self.misfit.hessian.diagonal().mean()):
            # The least weight that would pay its way, on a node that is partly like others.
            size = (2 * self.weight / (_NOVELTY * curvature)) ** (1 / (2 - penalty.degree))
            slope = max(slope, size ** (penalty.degree - 1))
        return Sparse(slope, ties_outputs=penalty.ties_outputs)

    def _select(self, penalty: Concave) -> None:
        """Change the nodes, both from the present ones and from none, and then the weights."""
        self._slide(penalty, self.best.point)
        for round_ in range(_ROUNDS):
            before, point = self.least, self.best.point
            self._step(penalty, point, is_afresh=False)
            # Squared loss has one quadratic, so it would find the same nodes each time.
            if not round_ or isinstance(self.misfit, Rowwise):
                self._step(penalty, point, is_afresh=True)
            if not self.least < (1 - _LEAST_GAIN) * before:
                return

    def _step(self, penalty: Concave, point: Array, *, is_afresh: bool) -> None:
        from elmwood._solvers.norms.stepwise import stepwise

        misfit, beta, change = self.misfit, point[:-1], -point[:-1]
        if misfit.loss.ties_outputs:
            misfit = misfit.as_rows.as_squares(point)
        quadratic = (loss := misfit.near(point)).quadratic()
        grams = quadratic.grams
        gram = np.ascontiguousarray(np.mean(grams, axis=0) if len(grams) > 1 else grams[0])
        pulls, outputs = (quadratic.pulls + bent(gram, beta)).T, np.arange(beta.shape[1])
        for own in outputs[None, :] if penalty.ties_outputs else outputs[:, None]:
            kept = np.flatnonzero(beta[:, own].any(axis=1) & (not is_afresh))
            change[:, own] += stepwise(gram, pulls[own].copy(), kept, penalty.order, self.weight).T
        self._slide(penalty, point + loss.aim(change)[0])

    def _slide(self, penalty: Concave, point: Array) -> None:
        for _ in range(_MOST_TANGENTS if penalty.order else 1):
            before = self._value(point)
            point = self._solve(penalty.tangent(point[:-1]), point)
            if not self._value(point) < (1 - 10 * self.limits.tolerance) * before:
                return

    def _solve(self, penalty: Convex, start: Array) -> Array:
        outcome = Problem(self.misfit, penalty, self.limits).solve(self.weight, start)
        self.n_steps += outcome.n_steps
        if (value := self._value(outcome.point)) < self.least:
            self.best, self.least = outcome, value
        return outcome.point

    def _value(self, point: Array) -> float:
        loss, penalty = self.problem.totals(point)
        return loss + self.weight * penalty
