# mypy: disable-error-code="assignment, no-any-return"
"""The readout for a general objective: what to solve it from, with which alpha, on which nodes."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Rows
from elmwood._data.blocks.sums import Moments
from elmwood._solvers.norms.choice import cross_validated
from elmwood._solvers.norms.design import design_of
from elmwood._solvers.norms.misfit import Misfit, Rowwise, Summed
from elmwood._solvers.norms.newton import Limits, Outcome
from elmwood._solvers.norms.norms import Huber, Largest, Power, Sparse, exchange_rate, is_squared
from elmwood._solvers.norms.objective import Objective
from elmwood._solvers.norms.outliers import Pilot, Targets, targets_of
from elmwood._solvers.norms.powers import Curve, Powers, safe_exp, safe_log
from elmwood._solvers.norms.problem import Problem
from elmwood._solvers.norms.quadratic import square
from elmwood._solvers.norms.unseen import AsUnderRidge, ByFolds, ByLeverage
from elmwood._solvers.ridge.ridge import moments_of, single_pays
from elmwood._solvers.ridge.rounding import is_trustworthy
from elmwood._solvers.ridge.solution import Ridge, Solution

# In deviations of the noise: with normal errors, this loses 5% of least squares' efficiency.
_HUBER_THRESHOLD = 1.345
_PLAIN = Powers(1.0, 1.0)
# Up to this many rows for each node, ridge is no guide to how much a readout overfits.
_CROWDED = 3
# The tolerance of a fit that only measures errors.
_ROUGH = 1e-3
# A sparse penalty shrinks the weights that it keeps less than ridge does. So it is matched to a
# ridge that charges each weight at least this share of the noise's variance, within a limit.
_LEAST_PRICE = 0.75
_MOST_RISE = 4


@dataclass(frozen=True)
class Request:
    """`scales` turn the rows' targets into the user's units. An `alpha` of None is to be chosen.

    `ridge` is an alpha that is known to suit ridge regression on these nodes, if any is.
    """

    objective: Objective
    alpha: float | None
    fit_intercept: bool
    limits: Limits
    scales: Array
    are_classes: bool
    any_precision: bool
    ridge: float | None = None


@dataclass(frozen=True)
class Fitted:
    """`threshold` is Huber's, in the user's units."""

    layer: Layer
    solution: Solution
    n_steps: int
    has_converged: bool
    threshold: Array | None


def fit_norms(rows: Rows, layer: Layer, request: Request, rng: np.random.Generator) -> Fitted:
    objective = request.objective
    cells = rows.n_rows * rows.n_outputs * (not is_squared(objective.loss))
    squares = 8 if request.alpha is not None else 24
    if objective.penalty.ties_outputs and not objective.loss.ties_outputs and cells:
        squares += 3 * rows.n_outputs
    require_memory(
        8.0 * (squares * layer.size**2 + 24 * cells),
        f"This objective on {layer.size:,} nodes and {rows.n_rows:,} rows",
        "Lower n_nodes.",
    )
    # High powers overflow in trial steps, which are then refused.
    with serial_blas(), np.errstate(all="ignore"):
        return _Fit(rows, layer, request, rng).run()


class _Fit:
    """The solvers see the user's y over one `unit`, so that its powers stay in range."""

    def __init__(
        self, rows: Rows, layer: Layer, request: Request, rng: np.random.Generator
    ) -> None:
        self.rows, self.layer, self.request, self.rng = rows, layer, request, rng
        self.objective, self.dtype = request.objective, rows.backend.dtype
        self.loss, self.penalty = self.objective.loss, self.objective.penalty
        if request.alpha == 0:
            self.penalty = Power(2)
        self.is_summed = is_squared(self.loss) and not is_squared(self.penalty)
        self.moments: Moments | None = None
        self.stretch = np.ones(1 if self.loss.ties_outputs else rows.n_outputs)
        if request.alpha is None and rows.n_outputs > 1 and not request.are_classes:
            # One alpha suits all outputs only if they are in like units.
            spreads = request.scales * (self._targets.spread if self._has_outliers else 1)
            self.stretch = spreads.max() / spreads
        scales = request.scales * self.stretch
        largest = float(scales.max())
        self.unit = largest if self.is_summed else largest * self._typical(scales / largest)
        self.scales, self.penalty = scales / self.unit, self.penalty.in_unit(self.unit)
        if isinstance(self.loss, Huber):
            self.loss = replace(self.loss, threshold=self._threshold(self.loss.threshold))
        log_factor = self.objective.log_factor(self.unit)
        self.log_alpha = math.log(request.alpha) + log_factor if request.alpha else -math.inf
        self.is_searched = self.objective.powers != _PLAIN and bool(request.alpha)
        self.weight = safe_exp(self.log_alpha) if request.alpha else 0.0
        if request.alpha is None or self.is_searched:
            self.weight = self._chosen_weight()

    def run(self) -> Fitted:
        problem, outcome = self._from_moments() if self.is_summed else self._from_rows()
        alpha = self.request.alpha
        if alpha is None:
            rate = self.objective.powers.log_rate(*problem.totals(outcome.point))
            alpha = safe_exp(safe_log(self.weight) - rate - self.objective.log_factor(self.unit))
        beta, intercept = (part / self.scales for part in problem.misfit.readout(outcome.point))
        nodes = _used_nodes(self.layer, beta)
        machine = Machine(self.layer.take(nodes), beta[nodes], intercept)
        left_out = self._left_out(problem, outcome.point, machine, nodes)
        threshold = None
        if isinstance(self.loss, Huber):
            threshold = self.loss.threshold * self.unit / self.stretch
        solution = Solution(
            machine.layer,
            machine.beta,
            intercept,
            alpha,
            self.dtype,
            outcome.method,
            None,
            left_out,
            outcome.n_steps,
            outcome.has_converged,
            threshold,
        )
        return Fitted(machine.layer, solution, outcome.n_steps, outcome.has_converged, threshold)

    def _solve(self, problem: Problem, start: Array) -> Outcome:
        if self.is_searched:
            curve = Curve(problem, self.objective.powers, self.log_alpha, start)
            return curve.least(safe_log(self.weight), self.objective.is_convex)
        return problem.solve(self.weight, start)

    @cached_property
    def _targets(self) -> Targets:
        """In the rows' own units, as is the pilot."""
        return Targets(self.rows, *targets_of(self.rows), self.request.fit_intercept)

    @cached_property
    def _pilot(self) -> Pilot:
        if self._has_outliers:
            return self._targets.robust_pilot(self.layer, self.request.ridge)
        return self._targets.pilot(self.layer, self._targets.as_given(), self.request.ridge)

    @property
    def _errors(self) -> Array:
        return self._targets.felt(self._pilot.tamed, self._pilot.errors) * self.scales

    @property
    def _has_outliers(self) -> bool:
        return self.loss.is_robust and not self.request.are_classes

    @property
    def _is_steep(self) -> bool:
        return self.loss.degree > 2

    def _typical(self, scales: Array) -> float:
        if self._is_steep:
            least = float(abs(self._pilot.errors * scales).max()) or 1.0
            if not self.request.alpha or self.objective.powers != _PLAIN:
                return least
            # A strong penalty leaves errors whose own cost is about as great as alpha.
            held = self.request.alpha ** (1 / self.loss.degree) / self.request.scales.max()
            return max(least, min(float(held), 1.0))
        return 1.0 if self.request.are_classes else float((self._targets.spread * scales).max())

    def _threshold(self, given: float | None) -> Array:
        if given is not None:
            return given * self.stretch / self.unit
        if self.request.are_classes:
            return self.loss.sizes(self._boundary_errors())[0]
        return _HUBER_THRESHOLD * self._pilot.noise * self.scales

    def _boundary_errors(self) -> Array:
        """Of a row midway between two classes. The rows that matter are near there."""
        errors = np.full((1, self.rows.n_outputs), 0.5)
        if self.loss.ties_outputs:
            errors[:, 2:] = 0
        return errors * self.scales

    def _chosen_weight(self) -> float:
        if is_squared(self.loss):
            return self._weight_for_squares()
        if self.request.are_classes:
            errors = np.broadcast_to(self._boundary_errors(), self._targets.values.shape)
        else:
            errors = self._errors
        rate = exchange_rate(self.loss, errors, self._targets.weights)
        return rate * self._weight_for_squares()

    def _weight_for_squares(self) -> float:
        request = self.request
        if is_squared(self.penalty):
            return request.ridge or self._pilot.alpha
        if request.ridge:
            # Cross-validation would flatter nodes that were chosen on these rows.
            beta, ridge = self._pilot.beta * self.scales, request.ridge
            if self.penalty.is_sparse and beta.any():
                noise = np.average(
                    np.square(self._errors).mean(axis=1), 0, self._targets.weights[:, 0]
                )
                ridge = np.clip(
                    _LEAST_PRICE * noise / np.square(beta).mean(), ridge, _MOST_RISE * ridge
                )
            return ridge / exchange_rate(self.penalty, beta)
        guide = self._targets.standing_in(self._pilot.tamed) if self._has_outliers else None
        rows, scales = (
            (guide.rows, guide.scale * self.scales) if guide else (self.rows, self.scales)
        )
        weight, moments = cross_validated(
            rows, self.layer, scales, self.penalty, request.fit_intercept, self.rng
        )
        self.moments = None if guide else moments
        return weight

    def _from_moments(self) -> tuple[Problem, Outcome]:
        """Float32 sums are tried first where they save time, and kept if they lose nothing."""
        request, rows = self.request, self.rows
        is_worth_trying = (
            request.any_precision
            and self.moments is None
            and isinstance(self.penalty, Sparse)
            and rows.n_rows > _CROWDED * self.layer.size
            and single_pays(rows, self.layer.size)
        )
        start = None
        for attempt in [rows.in_dtype("float32")] * is_worth_trying + [rows]:
            moments = self.moments or moments_of(attempt, attempt.backend.put(self.layer))
            misfit = Summed.of(moments, self.scales, request.fit_intercept)
            problem = Problem(misfit, self.penalty, request.limits)
            outcome = self._solve(problem, misfit.origin() if start is None else start)
            self.dtype, start = attempt.backend.dtype, outcome.point
            if attempt is rows or _is_resolved(misfit, outcome, moments.rounding):
                break
        return problem, outcome

    def _from_rows(self) -> tuple[Problem, Outcome]:
        weights = self._targets.weights
        weights = np.ones_like(weights) if isinstance(self.loss, Largest) else weights
        design = design_of(self.rows, self.layer, self.request.fit_intercept)
        if is_squared(self.penalty):
            design = design.rotated(0.0 if self.is_searched else self.weight / weights.mean())
        level = self._targets.middle * self.scales * self.request.fit_intercept
        spread = self._targets.spread * self.scales
        targets = self._targets.values * self.scales
        is_pair = self.request.are_classes and self.rows.n_outputs == 2
        is_mirrored = is_pair and self.request.fit_intercept and (targets.sum(axis=1) == 1).all()
        misfit = Rowwise(design, targets, weights, self.loss, level, spread, is_mirrored)
        problem, start = Problem(misfit, self.penalty, self.request.limits), misfit.origin()
        if self._is_steep:
            start = misfit.point(self._pilot.beta, self._pilot.intercept) * self.scales
        return problem, self._solve(problem, start)

    def _left_out(
        self, problem: Problem, point: Array, machine: Machine, nodes: Array
    ) -> ByLeverage | ByFolds | AsUnderRidge:
        misfit, are_few = problem.misfit, self.penalty.is_sparse and len(nodes) < self.rows.n_rows
        if isinstance(misfit, Summed) and are_few:
            gram = square(misfit.hessian, nodes) / 2
            return ByLeverage(self.rows, machine, gram, misfit.centre[nodes])
        is_crowded = 1 < self.rows.n_rows <= _CROWDED * self.layer.size
        if is_crowded and not self.request.are_classes:
            return ByFolds(self.rows, partial(self._refit, problem, point))
        ridge = Ridge(self.request.ridge, self.request.fit_intercept)
        return AsUnderRidge(self.rows, machine, ridge, self._has_outliers)

    def _refit(self, problem: Problem, start: Array, chosen: Array) -> Machine:
        """On some of the rows, roughly."""
        limits = replace(problem.limits, tolerance=max(problem.limits.tolerance, _ROUGH))
        with serial_blas(), np.errstate(all="ignore"):
            if isinstance(problem.misfit, Rowwise):
                misfit: Misfit = problem.misfit.subset(chosen)
            else:
                moments = moments_of(self.rows.subset(chosen), self.rows.backend.put(self.layer))
                misfit = Summed.of(moments, self.scales, self.request.fit_intercept)
            point = self._solve(Problem(misfit, self.penalty, limits), start).point
        return Machine(self.layer, *(part / self.scales for part in misfit.readout(point)))


def _is_resolved(misfit: Summed, outcome: Outcome, rounding: float) -> bool:
    """Whether the rounding of the moments leaves each output's solution as it is."""
    for k, beta in enumerate(outcome.point[:-1].T):
        if not len(nodes := np.flatnonzero(beta)):
            continue
        gram, loss = square(misfit.hessian, nodes), misfit.output(k).total(outcome.point[:, [k]])
        factor, values = cholesky(gram), beta[nodes, None]
        if factor is None or not is_trustworthy(gram, factor, values, np.array(loss), rounding):
            return False
    return outcome.has_converged


def _used_nodes(layer: Layer, beta: Array) -> Array:
    """A layer cannot be empty, so one node stays even if no node has a weight."""
    is_used = beta.any(axis=1)
    is_used[0] |= not is_used.any()
    return layer.needed_for(is_used)
