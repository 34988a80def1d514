"""A convex loss plus a weight times a convex penalty, with one Gram matrix for all outputs.

This is the alternating direction method of multipliers, in Douglas and Rachford's form. A sweep
shrinks copies of the errors and of β, each under its own norm, and then solves a ridge problem that
draws the readout towards both. It costs two products with H, where a Newton step costs a Gram
matrix for each output. But it takes more sweeps, and very many if H is nearly singular.
"""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import solve_cholesky
from elmwood._norms.misfit import Rowwise
from elmwood._norms.norms import Convex, Norm, exchange_rate, is_squared
from elmwood._norms.quadratic import damped_factor

_RELAXATION = 1.6
_FIRST_TUNING = 3
_MOST_RETUNING = 30.0
# Easy problems end before this many sweeps, and would not repay extrapolation.
_EXTRAPOLATED_FROM = 24
_MEMORY = 6


@dataclass(frozen=True)
class Split:
    """`is_done` is for each output, or for all if they are tied."""

    point: Array
    n_sweeps: int
    is_done: Array


def split(
    misfit: Rowwise, penalty: Convex, weight: float, start: Array, tolerance: float, most: int
) -> Split:
    """It has converged once the objective has stood still for the last quarter of the sweeps."""
    loss, weights, n_rows = misfit.loss, misfit.weights, len(misfit.targets)
    assert isinstance(loss, Convex)
    is_tied = loss.ties_outputs or penalty.ties_outputs

    def total(*terms: Array) -> Array:
        return np.sum([term.sum(keepdims=True) if is_tied else term for term in terms], axis=0)

    errors = misfit.errors(start)
    ridge, state = _Ridge.first(misfit, penalty, weight, errors), np.vstack([errors, start[:-1]])
    history, tuning, anderson = [], _FIRST_TUNING, _Anderson(ridge.metric())
    for sweep in range(1, most + 1):
        shrunk = np.empty_like(state)
        shrunk[:n_rows] = loss.proximal(state[:n_rows], 1 / ridge.on_errors)
        shrunk[n_rows:] = beta = penalty.proximal(state[n_rows:], weight / ridge.on_beta)
        excess = state - shrunk
        if sweep == tuning:
            ridge, tuning = ridge.retuned(penalty, shrunk, excess), 2 * tuning
            state, anderson = shrunk + excess, _Anderson(ridge.metric())
        point = ridge.towards(shrunk - excess)
        errors = misfit.errors(point)
        # The penalty is continued in a straight line from the copy, where it is finite.
        costs = weight * penalty.totals(beta)
        beyond = ridge.on_beta * (excess[n_rows:] * (point[:-1] - beta)).sum(axis=0)
        history.append(total(loss.totals(errors, weights), costs, beyond))
        found = np.vstack([beta, point[-1:]])
        if sweep > _FIRST_TUNING and (sweep % (1 + sweep // 16) == 0 or sweep == most):
            enough = total(tolerance * misfit.bulk(errors), tolerance * costs, misfit.negligible)
            is_done = np.ptp(history[-2 - sweep // 4 :], axis=0) <= enough
            if is_done.all() or sweep == most:
                value = total(loss.totals(misfit.errors(found), weights), costs)
                is_done &= abs(value - history[-1]) <= enough
                if is_done.all() or sweep == most:
                    return Split(found, sweep, is_done)
            if not np.isfinite(enough).all():
                break
        change = np.subtract(np.vstack([errors, point[:-1]]), shrunk, out=excess)
        change *= _RELAXATION
        state += change
        if sweep >= _EXTRAPOLATED_FROM:
            state = anderson.next(state, change)
    return Split(start, sweep, np.zeros(len(history[0]), bool))


class _Ridge:
    """Least squares towards given errors and β, with a stiffness on each."""

    def __init__(self, misfit: Rowwise, on_errors: float, on_beta: float) -> None:
        self.misfit, self.on_errors, self.on_beta = misfit, on_errors, on_beta
        shift = np.append(np.full(len(misfit.gram) - 1, on_beta / on_errors), 0)
        self.factor = damped_factor(misfit.gram, shift)

    @staticmethod
    def first(misfit: Rowwise, penalty: Convex, weight: float, errors: Array) -> "_Ridge":
        on_errors = 2 * exchange_rate(misfit.loss, errors, misfit.weights)
        usual = 1e-3 * on_errors * (misfit.gram.diagonal()[:-1].mean() or 1.0)
        return _Ridge(misfit, on_errors, max(2 * weight, 1e-300) if is_squared(penalty) else usual)

    def towards(self, goals: Array) -> Array:
        misfit, n_rows = self.misfit, len(self.misfit.targets)
        pulls = misfit.design.pulls(misfit.weights * (misfit.targets + goals[:n_rows]))
        pulls[:-1] += self.on_beta / self.on_errors * goals[n_rows:]
        return solve_cholesky(self.factor, pulls)

    def metric(self) -> Array:
        """What each row of the state is multiplied by, for the length in which sweeps contract."""
        on_beta = np.full((len(self.factor) - 1, 1), self.on_beta / self.on_errors)
        return np.sqrt(np.vstack([self.misfit.weights, on_beta]))

    def retuned(self, penalty: Convex, shrunk: Array, excess: Array) -> "_Ridge":
        """Each stiffness should be a typical slope over a typical value. `excess` is rescaled."""
        rows, nodes = slice(len(self.misfit.targets)), slice(len(self.misfit.targets), None)
        first = _imbalance(self.misfit.loss, shrunk[rows], excess[rows])
        second = 1.0 if is_squared(penalty) else _imbalance(penalty, shrunk[nodes], excess[nodes])
        if 0.5 < min(first, second) <= max(first, second) < 2:
            return self
        excess[rows] /= first
        excess[nodes] /= second
        return _Ridge(self.misfit, first * self.on_errors, second * self.on_beta)


def _imbalance(norm: Norm, values: Array, excess: Array) -> float:
    sizes = norm.sizes(values)
    if not len(held := sizes[sizes > 0]):
        return _MOST_RETUNING**0.5 if excess.any() else 1.0
    typical = np.sqrt(np.square(held).mean())
    if norm.is_robust or norm.is_sparse:
        typical = np.exp(np.log(held).mean()) / FUDGE[0]
    ratio = np.sqrt(np.vdot(excess, excess) / len(held)) / typical
    return float(np.clip(ratio, 1 / _MOST_RETUNING, _MOST_RETUNING))


FUDGE = [1.5]


class _Anderson:
    """Extrapolates to the mixture of the last few states whose changes most nearly cancel."""

    def __init__(self, metric: Array) -> None:
        self.metric, self.count, self.least = metric, 0, np.inf
        self.products = np.zeros((_MEMORY, _MEMORY))

    def next(self, state: Array, change: Array) -> Array:
        change = (change * self.metric).ravel()
        if not self.count:
            self.states, self.changes = np.empty((2, _MEMORY, state.size))
        last = (self.count - 1) % _MEMORY
        if self.count > 1 and change @ change > self.products[last, last]:
            # A plain sweep never lengthens the change, so go on from the last one.
            self.count = 0
            return self.states[last].reshape(state.shape)
        slot, used = self.count % _MEMORY, slice(min(self.count + 1, _MEMORY))
        self.states[slot], self.changes[slot], self.count = state.ravel(), change, self.count + 1
        self.products[slot, used] = self.products[used, slot] = self.changes[used] @ change
        products = self.products[used, used]
        damping = (1e-10 * products.trace() + 1e-300) * np.eye(len(products))
        shares = np.linalg.solve(products + damping, np.ones(len(products)))
        return (shares / shares.sum() @ self.states[used]).reshape(state.shape)
