# mypy: disable-error-code="arg-type, no-any-return"
"""Rows with their outliers weighted down, on which squared loss acts like a robust one.

Nodes are grown and alpha is chosen under squared loss, which a few wild targets would ruin.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._solvers.ridge.ridge import fit_ridge
from elmwood._solvers.ridge.solution import Ridge

_LEAST_NOISE = 1e-9
_REACH = 2.5
# In spreads of all the targets: errors that never matter, and noise that is as good as none.
_HARMLESS = 0.01
_CLOSE = 1e-3
# In spreads of all the targets. Float32 could not hold much more beside the other rows.
_FURTHEST = 30.0
_MOST_ROUNDS = 8
_MOST_LAYERS = 3
_HOPELESS = 1.05
# Reweighting goes on while the mean absolute error falls by this share of the noise.
_LEAST_GAIN = 0.03
# Work goes on while the rows' total squared error falls to less than this share.
_PROGRESS = 0.8


def targets_of(rows: Rows) -> tuple[Array, Array]:
    """Every row's targets, and its weight as a column, in float64."""
    host = replace(rows, backend=HOST)
    parts = host.map(lambda block: (block.t, block.weights()), work_per_row=30 * rows.n_inputs)
    targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return targets, weights[:, None]


def quantile(values: Array, weights: Array, share: float) -> Array:
    """Of each column."""
    spread = np.broadcast_to(weights, values.shape)
    return np.quantile(values, share, axis=0, weights=spread, method="inverted_cdf")


def spread_of(distances: Array, weights: Array, share: float = 0.5) -> Array:
    """Each column's deviation, were it normal. Where most are zero, their mean size stands in."""
    sizes = abs(distances)
    typical, mean = quantile(sizes, weights, share), (weights * sizes).sum(axis=0) / weights.sum()
    return np.where(typical > 0, typical / ndtri((1 + share) / 2), np.where(mean > 0, mean, 1))


@dataclass(frozen=True)
class Tamed:
    """Targets with none absurdly far out, and the share of its weight that each row keeps."""

    values: Array
    trust: Array


@dataclass(frozen=True)
class Guide:
    """Rows that stand in for others, whose targets are these times `scale` plus `centre`."""

    rows: Rows
    centre: Any = None
    scale: Any = None

    def restored(self, unseen: Block) -> Block:
        """Held-out scores in the others' units, with outliers counted in full."""
        if self.scale is None:
            return unseen
        scores, targets = (part * self.scale + self.centre for part in (unseen.x, unseen.t))
        return replace(unseen, x=scores, t=targets, w=None)


@dataclass(frozen=True)
class Pilot:
    """A ridge fit to `tamed` rows. `errors` are each row's, had it been left out."""

    tamed: Tamed
    errors: Array
    noise: Array
    alpha: float
    beta: Array
    intercept: Array


@dataclass(frozen=True)
class Targets:
    rows: Rows
    values: Array
    weights: Array
    fit_intercept: bool

    @cached_property
    def middle(self) -> Array:
        return quantile(self.values, self.weights, 0.5)

    @cached_property
    def spread(self) -> Array:
        return spread_of(self.values - self.middle, self.weights, 0.75)

    def noise_of(self, errors: Array) -> Array:
        return np.maximum(spread_of(errors, self.weights), _LEAST_NOISE * self.spread)

    def as_given(self) -> Tamed:
        return Tamed(self.values, np.ones_like(self.weights))

    def tamed(self, errors: Array, noise: Array) -> Tamed:
        """No row's squared error counts for more than that of one a few deviations out."""
        held = np.clip(errors, -_FURTHEST * self.spread, _FURTHEST * self.spread)
        beyond = (abs(held) / (_REACH * noise)).max(axis=1, keepdims=True)
        return Tamed(self.values + (errors - held), np.maximum(beyond, 1) ** -2)

    def standing_in(self, tamed: Tamed) -> Guide:
        weights, rows = (self.weights * tamed.trust)[:, 0], self.rows
        centre = np.average(tamed.values, 0, weights) * self.fit_intercept
        scale = np.sqrt(np.average(np.square(tamed.values - centre), 0, weights))
        scale[scale == 0] = 1
        standard = (tamed.values - centre) / scale

        def read(index: Index, dtype: str) -> Block:
            return Block(rows.source(index, dtype).x, standard[index].astype(dtype), weights[index])

        shape = rows.n_rows, rows.n_inputs, rows.n_outputs
        return Guide(Rows(read, *shape, rows.backend, rows.progress), centre, scale)

    def pilot(self, layer: Layer, tamed: Tamed, alpha: float | None = None) -> Pilot:
        guide, ridge = self.standing_in(tamed), Ridge(alpha, self.fit_intercept)
        solution = fit_ridge(guide.rows, layer, ridge, any_precision=True)
        # This serves every row, so nothing is drawn but the leverages' sketch.
        unseen = guide.restored(solution.left_out(len(self.values), np.random.default_rng(0))).x
        low, high = tamed.values.min(axis=0), tamed.values.max(axis=0)
        errors = np.clip(np.nan_to_num(unseen), low, high) - self.values
        beta, intercept = (guide.scale * HOST.put(p) for p in (solution.beta, solution.intercept))
        noise = self.noise_of(errors)
        return Pilot(tamed, errors, noise, solution.alpha, beta, intercept + guide.centre)

    def reweighted(self, layer: Layer, pilot: Pilot, alpha: float | None) -> Pilot:
        """Reweighted ridge, on left-out errors so that no outlier can hide by being fitted."""
        for _ in range(_MOST_ROUNDS):
            if self.is_close(pilot) or (better := self.more_tamed(pilot)) is None:
                break
            trial = self.pilot(layer, better, alpha)
            gain = self.misfit(pilot) - self.misfit(trial)
            pilot = trial if gain > 0 else pilot
            if gain < _LEAST_GAIN * self.weights.sum() * (pilot.noise / self.spread).sum():
                break
        return pilot

    def robust_pilot(self, layer: Layer, alpha: float | None) -> Pilot:
        """Rare values may be outliers or the signal, so both readings are tried."""
        plain = self.pilot(layer, self.as_given(), alpha)
        # Outliers that are wild enough make every row's error wild, so that none stands out.
        is_ruined = (plain.noise > _REACH * self.spread).any()
        if not is_ruined and (self.is_close(plain) or self.more_tamed(plain) is None):
            return plain
        wary = self.pilot(layer, self.tamed(self.middle - self.values, self.spread), alpha)
        return self.reweighted(layer, min(plain, wary, key=self.misfit), alpha)

    def felt(self, tamed: Tamed, errors: Array) -> Array:
        """The errors that would cost as much at full weight as these do in the tamed rows."""
        return np.sqrt(tamed.trust) * (errors + self.values - tamed.values)

    def is_close(self, pilot: Pilot) -> bool:
        """A closer pilot would need a slow, exact solver, and would change little."""
        return bool((pilot.noise < _CLOSE * self.spread).all())

    def misfit(self, pilot: Pilot) -> float:
        """The absolute error, to which an outlier adds much the same under any fit."""
        return float((self.weights * abs(pilot.errors) / self.spread).sum())

    def more_tamed(self, pilot: Pilot) -> Tamed | None:
        """None if these errors call for much the same weights as the pilot had."""
        if (abs(pilot.errors) < _HARMLESS * self.spread).all():
            return None
        tamed = self.tamed(pilot.errors, pilot.noise)
        squares = self.weights * np.square(pilot.errors + self.values - tamed.values)
        before, after = ((each.trust * squares).sum(axis=0) for each in (pilot.tamed, tamed))
        lesser = (np.minimum(pilot.tamed.trust, tamed.trust) * squares).sum(axis=0)
        return tamed if (lesser < _PROGRESS * np.maximum(before, after)).any() else None


def grown_past_outliers(
    rows: Rows, fit_intercept: bool, grow: Callable[[Rows], Any]
) -> tuple[Guide, Any]:
    """The rows as given or with their outliers weighted down, and what `grow` makes of them.

    Better nodes show more outliers, so growing and weighting take turns.
    """
    best = Guide(rows), grow(rows)
    if best[1] is None:
        return best
    targets = Targets(rows, *targets_of(rows), fit_intercept)
    with serial_blas():
        pilot = targets.robust_pilot(best[1].machine.layer, best[1].alpha)
    least = targets.misfit(pilot)
    tamed = targets.more_tamed(replace(pilot, tamed=targets.as_given()))
    for _ in range(_MOST_LAYERS):
        if tamed is None or (grown := grow((guide := targets.standing_in(tamed)).rows)) is None:
            break
        layer, alpha = grown.machine.layer, grown.alpha
        with serial_blas():
            pilot = targets.reweighted(layer, targets.pilot(layer, tamed, alpha), alpha)
        misfit = targets.misfit(pilot)
        if misfit > _HOPELESS * least:
            break
        if misfit < least:
            best, least = (guide, grown), misfit
        tamed = targets.more_tamed(replace(pilot, tamed=tamed))
    return best
