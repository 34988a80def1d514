"""Pilot fits: ridge regressions that measure the noise, and find the outliers.

Alpha is chosen and nodes are grown under squared loss, which a few outliers would ruin. With those
rows weighted down, squared loss acts like a robust one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._solvers.losses import weighted_quantile
from elmwood._solvers.ridge.ridge import fit_ridge
from elmwood._solvers.ridge.solution import Ridge

# An error beyond this many deviations of the noise is an outlier's.
_CUTOFF = 2.5
# In spreads of the targets: errors that never matter, noise that is as good as none, the least
# noise, and the furthest target, since float32 could not hold much more beside the other rows.
_HARMLESS, _CLOSE, _MIN_NOISE, _FURTHEST = 0.01, 1e-3, 1e-9, 30.0
_MAX_ROUNDS = 8
# Reweighting goes on while the mean absolute error falls by this share of the noise,
_MIN_GAIN = 0.03
# and while new weights would lower the squared error to less than this share.
_PROGRESS = 0.8


class RobustWeights(NamedTuple):
    """The share of its weight that each row keeps, and targets with the furthest ones clipped."""

    shares: Array
    targets: Array


@dataclass(frozen=True)
class ReweightedRows:
    """Rows that stand in for others, whose targets are these times `scale` plus `centre`."""

    rows: Rows
    centre: Array | float = 0.0
    scale: Array | float = 1.0
    is_reweighted: bool = False

    def restored(self, held_out: Block) -> Block:
        """Held-out scores in the others' units, with outliers counted in full."""
        if not self.is_reweighted:
            return held_out
        scores, targets = (part * self.scale + self.centre for part in (held_out.x, held_out.t))
        return replace(held_out, x=scores, t=targets, w=np.ones(len(scores)))


@dataclass(frozen=True)
class Pilot:
    """A ridge fit under `robust` weights. `errors` are each row's, had it been left out."""

    robust: RobustWeights
    errors: Array
    noise: Array
    alpha: float
    beta: Array
    intercept: Array


@dataclass(frozen=True)
class PilotData:
    """Rows, with all their targets and a column of their weights in memory."""

    rows: Rows
    targets: Array
    weights: Array
    fit_intercept: bool

    @staticmethod
    def of(rows: Rows, *, fit_intercept: bool) -> PilotData:
        host = replace(rows, backend=HOST)
        parts = host.map(lambda block: (block.t, block.weights()), work_per_row=30 * rows.n_inputs)
        targets, weights = map(np.concatenate, zip(*parts, strict=True))
        return PilotData(rows, targets, weights[:, None], fit_intercept)

    @cached_property
    def median(self) -> Array:
        return weighted_quantile(self.targets, self.weights, 0.5)

    @cached_property
    def spread(self) -> Array:
        return self._deviation(self.targets - self.median, 0.75)

    def noise_of(self, errors: Array) -> Array:
        return np.asarray(np.maximum(self._deviation(errors, 0.5), _MIN_NOISE * self.spread))

    def full_weights(self) -> RobustWeights:
        return RobustWeights(np.ones_like(self.weights), self.targets)

    def robust_weights(self, errors: Array, noise: Array) -> RobustWeights:
        """No row's squared error counts for more than that of one at the cutoff."""
        clipped = np.clip(errors, -_FURTHEST * self.spread, _FURTHEST * self.spread)
        beyond = (abs(clipped) / (_CUTOFF * noise)).max(axis=1, keepdims=True)
        return RobustWeights(np.maximum(beyond, 1) ** -2, self.targets + (errors - clipped))

    def better_weights(self, pilot: Pilot, present: RobustWeights) -> RobustWeights | None:
        """None if the pilot's errors call for much the same weights as the present ones."""
        if (abs(pilot.errors) < _HARMLESS * self.spread).all():
            return None
        new = self.robust_weights(pilot.errors, pilot.noise)
        squares = self.weights * np.square(pilot.errors + self.targets - new.targets)
        before, after = ((each.shares * squares).sum(axis=0) for each in (present, new))
        lesser = (np.minimum(present.shares, new.shares) * squares).sum(axis=0)
        return new if (lesser < _PROGRESS * np.maximum(before, after)).any() else None

    def reweighted_rows(self, robust: RobustWeights) -> ReweightedRows:
        weights, rows = (self.weights * robust.shares)[:, 0], self.rows
        centre = np.average(robust.targets, 0, weights) * self.fit_intercept
        scale = np.sqrt(np.average(np.square(robust.targets - centre), 0, weights))
        scale[scale == 0] = 1
        standard = (robust.targets - centre) / scale

        def read(index: Index, dtype: str) -> Block:
            return Block(rows.source(index, dtype).x, standard[index].astype(dtype), weights[index])

        new = Rows(read, rows.n_rows, rows.n_inputs, rows.n_outputs, rows.backend, rows.progress)
        return ReweightedRows(new, centre, scale, is_reweighted=True)

    def pilot(self, layer: Layer, robust: RobustWeights, alpha: float | None) -> Pilot:
        reweighted, ridge = self.reweighted_rows(robust), Ridge(alpha, self.fit_intercept)
        solution = fit_ridge(reweighted.rows, layer, ridge, any_precision=True)
        # This serves every row, so nothing is drawn but the leverages' sketch.
        left_out = solution.left_out(len(self.targets), np.random.default_rng(0))
        scores = np.nan_to_num(reweighted.restored(left_out).x)
        errors = scores.clip(robust.targets.min(axis=0), robust.targets.max(axis=0)) - self.targets
        beta, offset = (HOST.put(p) * reweighted.scale for p in (solution.beta, solution.intercept))
        noise = self.noise_of(errors)
        return Pilot(robust, errors, noise, solution.alpha, beta, offset + reweighted.centre)

    def robust_pilot(self, layer: Layer, alpha: float | None) -> Pilot:
        """Rare values may be outliers or the signal, so both readings are tried."""
        plain = self.pilot(layer, self.full_weights(), alpha)
        # Outliers that are far enough make every row's error large, so that none stands out.
        is_ruined = (plain.noise > _CUTOFF * self.spread).any()
        if not is_ruined and self._next_weights(plain) is None:
            return plain
        wary = self.pilot(
            layer, self.robust_weights(self.median - self.targets, self.spread), alpha
        )
        return self.refined(layer, min(plain, wary, key=self.absolute_error), alpha)

    def refined(self, layer: Layer, pilot: Pilot, alpha: float | None) -> Pilot:
        """Reweighted ridge, on left-out errors so that no outlier can hide by being fitted."""
        for _ in range(_MAX_ROUNDS):
            if (better := self._next_weights(pilot)) is None:
                break
            trial = self.pilot(layer, better, alpha)
            gain = self.absolute_error(pilot) - self.absolute_error(trial)
            pilot = trial if gain > 0 else pilot
            if gain < _MIN_GAIN * self.weights.sum() * (pilot.noise / self.spread).sum():
                break
        return pilot

    def effective_errors(self, pilot: Pilot) -> Array:
        """Those that would cost as much at full weight as the pilot's do at their own."""
        shares, targets = pilot.robust
        return np.asarray(np.sqrt(shares) * (pilot.errors + self.targets - targets))

    def absolute_error(self, pilot: Pilot) -> float:
        """An outlier adds much the same to it under any fit."""
        return float((self.weights * abs(pilot.errors) / self.spread).sum())

    def _next_weights(self, pilot: Pilot) -> RobustWeights | None:
        # A closer pilot would need a slow, exact solver, and would change little.
        is_close = (pilot.noise < _CLOSE * self.spread).all()
        return None if is_close else self.better_weights(pilot, pilot.robust)

    def _deviation(self, distances: Array, share: float) -> Array:
        """Each column's, by a quantile, were it normal. Where that is zero, the mean size."""
        sizes = abs(distances)
        typical = weighted_quantile(sizes, self.weights, share) / ndtri((1 + share) / 2)
        mean = (self.weights * sizes).sum(axis=0) / self.weights.sum()
        return np.where(typical > 0, typical, np.where(mean > 0, mean, 1))
