"""The alternating direction method of multipliers, for a convex loss and a convex penalty.

This is Douglas and Rachford's form. A sweep applies each norm's proximal operator to a copy of the
errors or of β, and then solves a ridge problem that draws the readout towards both. It costs two
products with H, where a Newton step costs a Gram matrix for each output. But it takes more sweeps,
and very many if H is nearly singular.
"""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.datafit import GramDatafit, RowDatafit
from elmwood._solvers.norms.norms import ConvexNorm, ElasticNet, MaxNorm, Norm, is_squared
from elmwood._solvers.norms.problem import TOL_FOR_ZEROS, Minimum, PenalisedProblem
from elmwood._solvers.norms.quadratic import damped_factor, solve_factor

# The sweeps between two Gram matrices, which count as one iteration.
_SWEEPS_PER_ITER = 25
# With time for fewer sweeps, ADMM would seldom finish before Newton's method.
_MIN_SWEEPS = 100
_RELAXATION = 1.6
# After these sweeps all rows are tuned alike, which needs no new Gram matrix.
_EARLY_TUNINGS = (3, 6, 12)
# The most that one tuning may change a rho, and that a row's may stray from the usual one.
_EARLY_CHANGE, _CHANGE, _DRIFT = 30.0, 4.0, 300.0
_BY_OUTPUT_FROM = 100
_MAX_FACTOR_CELLS = 2**25
# Over the rows, the offset needs a rho too. This share of the rows' slows it little.
_OFFSET_SHARE = 1e-3


def pays(problem: PenalisedProblem) -> bool:
    return max_sweeps(problem) > 0


def max_sweeps(problem: PenalisedProblem) -> int:
    """As many as cost about the same as Newton's method, which cannot take a tied loss."""
    datafit, loss, penalty = problem.datafit, problem.datafit.loss, problem.penalty
    most, (width, n_outputs) = _SWEEPS_PER_ITER * problem.max_iter, datafit.origin().shape
    if loss.ties_outputs:
        return most
    # ADMM is slow to give many digits, and to find the corner of a linear programme.
    is_linear = isinstance(loss, MaxNorm) or (loss.degree == 1 and penalty.degree == 1)
    if problem.tol <= TOL_FOR_ZEROS or (is_linear and not penalty.ties_outputs):
        return 0
    # Nor can it beat an active set that starts near its end, or that needs no rows.
    if isinstance(penalty, ElasticNet) and (
        np.ndim(penalty.l1) or isinstance(datafit, GramDatafit)
    ):
        return 0
    # Reading H takes as long as ten outputs' products with it, and making it far longer.
    reading = 10 if isinstance(datafit, RowDatafit) and datafit.design.is_held else 100
    sweeps = 4 * width * n_outputs // (n_outputs + reading)
    return min(sweeps, most) if sweeps >= _MIN_SWEEPS * (4 if loss.degree == 1 else 1) else 0


def admm(problem: PenalisedProblem, start: Array) -> tuple[Minimum, Array]:
    """Also gives which outputs are done, or one answer for all if they are tied.

    One is done once its objective has stood still for the last quarter of the sweeps.
    """
    datafit, most, tol = problem.datafit.as_rows, max_sweeps(problem), problem.tol

    def total(*terms: Array) -> Array:
        parts = [term.sum(keepdims=True) if problem.ties_outputs else term for term in terms]
        return np.asarray(np.sum(parts, axis=0))

    def loss(errors: Array) -> Array:
        return datafit.loss.totals(errors, datafit.weights)

    state, history, resolution = _State(problem, start), [], total(datafit.negligible)
    for sweep in range(1, most + 1):
        try:
            state.sweep(sweep)
        except FloatingPointError:
            point, is_done = start, np.zeros(len(resolution), bool)
            break
        # The penalty is continued in a straight line from the copy, where it is finite.
        beta, slopes = state.beta.values, state.beta.rho * state.beta.dual
        costs = problem.weight * problem.penalty.totals(beta)
        beyond = (slopes * (state.point[:-1] - beta)).sum(axis=0)
        history.append(total(loss(state.residuals), costs, beyond))
        wavering = np.ptp(history[-3 - sweep // 4 :], axis=0) if sweep > 2 else np.inf
        if sweep == most or (wavering <= tol * history[-1] + resolution).all():
            point = np.vstack([beta, state.point[-1:]])
            apart = abs(total(loss(datafit.errors(point)), costs) - history[-1])
            enough = tol * total(loss(datafit.clipped(state.residuals)), costs) + resolution
            if (is_done := np.maximum(wavering, apart) <= enough).all():
                break
    return Minimum(point, -(-sweep // _SWEEPS_PER_ITER), bool(is_done.all()), "ADMM"), is_done


class _State:
    """`point` is the ridge step's solution, and `residuals` are its errors."""

    def __init__(self, problem: PenalisedProblem, start: Array) -> None:
        self.datafit = datafit = problem.datafit.as_rows
        self.point, self.residuals = start, datafit.errors(start)
        rho = 2 * datafit.loss.scale_to_squares(datafit.clipped(self.residuals), datafit.weights)
        self.errors = _Copy(datafit.loss, 1.0, self.residuals, rho)
        guess = 1e-3 * rho * datafit.weights.mean() * (datafit.design.sum_of_squares or 1.0)
        # A ridge's copy is never tuned: this is its curvature.
        rho = 2 * problem.weight + 1e-300 if is_squared(problem.penalty) else guess / len(start)
        self.beta = _Copy(problem.penalty, problem.weight, start[:-1], rho)
        self.ridge = _RidgeStep(datafit, self.errors.rho, self.beta.rho)

    def sweep(self, number: int) -> None:
        targets, errors, beta = self.datafit.targets, self.errors, self.beta
        errors.follow(self.residuals)
        beta.follow(self.point[:-1])
        if number in _EARLY_TUNINGS or not number % _SWEEPS_PER_ITER:
            self._tune(number)
        goal = np.vstack([beta.values - beta.dual, self.point[-1:]])
        self.point, scores = self.ridge.towards(targets + errors.values - errors.dual, goal)
        self.residuals = scores - targets

    def _tune(self, number: int) -> None:
        penalty, (width, n_outputs) = self.beta.norm, self.point.shape
        # A weight at zero wants a high rho, and its node's other weights a low one.
        by_output = (
            number >= _BY_OUTPUT_FROM
            and penalty.is_sparse
            and not penalty.ties_outputs
            and n_outputs * min(width, len(self.residuals)) ** 2 <= _MAX_FACTOR_CELLS
        )
        has_changed = not is_squared(penalty) and self.beta.tune(number, by_output=by_output)
        if self.errors.tune(number) or has_changed:
            self.ridge = _RidgeStep(self.datafit, self.errors.rho, self.beta.rho)


class _Copy:
    """The errors or β, held to the readout's by the penalty `rho` times each row's weight.

    `dual` is scaled: the norm's slopes at `values`, for a weight of 1, are `rho` times it.
    """

    def __init__(self, norm: Norm, factor: float, values: Array, rho: float) -> None:
        assert isinstance(norm, ConvexNorm)
        self.norm, self.factor, self.usual_rho = norm, factor, rho
        self.values, self.dual = values, np.zeros_like(values)
        self.rho: Array = np.full((len(values), 1), rho)
        self.at_last_tuning = self.values, self.dual

    def follow(self, values: Array) -> None:
        state = _RELAXATION * values
        state += (1 - _RELAXATION) * self.values
        state += self.dual
        self.values = self.norm.proximal(state, self.factor / self.rho)
        self.dual = np.subtract(state, self.values, out=state)

    def tune(self, sweep: int, *, by_output: bool = False) -> bool:
        """The best rho is how far the slopes move for a move of the values."""
        pairs = zip((self.values, self.dual), self.at_last_tuning, strict=True)
        moved, turned = (np.square(now - before) + 1e-300 for now, before in pairs)
        if sweep in _EARLY_TUNINGS:
            change = np.sqrt(turned.sum() / moved.sum()).clip(1 / _EARLY_CHANGE, _EARLY_CHANGE)
            change = 1 if 0.5 < change < 2 else change
            self.usual_rho *= change
        else:
            ratios = turned / moved if by_output else (turned.sum(1) / moved.sum(1))[:, None]
            wanted = self.rho * (ratios**0.25).clip(1 / _CHANGE, _CHANGE)
            change = wanted.clip(self.usual_rho / _DRIFT, self.usual_rho * _DRIFT) / self.rho
        self.rho, self.dual = self.rho * change, self.dual / change
        self.at_last_tuning = self.values, self.dual
        return bool(np.any(change != 1))


class _RidgeStep:
    """Least squares that draws the scores and the weights towards goals, each by its own rho.

    It is factorised over the nodes, or over the rows if they are clearly fewer. `on_rows` is a
    column, for weights of 1. `on_beta` has one column, or one for each output.
    """

    def __init__(self, datafit: RowDatafit, on_rows: Array, on_beta: Array) -> None:
        self.design = design = datafit.design
        self.on_rows, self.is_dual = on_rows * datafit.weights, design.n_rows < 0.9 * design.width
        on_offset = _OFFSET_SHARE * self.on_rows.sum() * self.is_dual
        self.on_point = np.pad(on_beta, ((0, 1), (0, 0)), constant_values=on_offset)
        if self.is_dual:
            slack = 1 / self.on_rows[:, 0]
            self.factors = [damped_factor(design.kernel(1 / own), slack) for own in self.on_point.T]
        else:
            is_even = not np.ptp(on_rows)
            gram = on_rows[0] * datafit.gram if is_even else design.gram(self.on_rows[:, 0])
            self.factors = [damped_factor(gram, own) for own in self.on_point.T]

    def towards(self, scores: Array, point: Array) -> tuple[Array, Array]:
        """The best point, and its scores."""
        design = self.design
        if self.is_dual:
            dual = self._solve(scores - design.times(point))
            change = design.transpose_times(dual) / self.on_point
            return point + change, scores - dual / self.on_rows
        point = self._solve(design.transpose_times(self.on_rows * scores) + self.on_point * point)
        return point, design.times(point)

    def _solve(self, right: Array) -> Array:
        parts = np.hsplit(right, len(self.factors))
        return np.hstack(list(map(solve_factor, self.factors, parts, strict=True)))
