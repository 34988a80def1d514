"""Conformal intervals: a model of the noise's size, and the errors of held-out rows against it."""

import math
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.copies import many_copies
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.queries import Mixture

# How many held-out errors a fit measures, by the size of its table.
FEWEST_ERRORS, MOST_ERRORS = 1000, 4000
_MOST_FEATURES = 10
# With fewer, some features would match the errors by chance, and make the noise seem known.
_ROWS_A_FEATURE = 10
_MOST_SCORES = 3
_RANKS = np.array([0.02, 0.3, 0.7, 0.98])
_RIDGES = 4.0 ** np.arange(7)
_FEWEST_ROWS = 40
_COPIES_MATTER_BELOW = 1000
_LEAST_SPREAD = 10
_HALVINGS = 24
# Added to each error before its logarithm, as a share of the mean, to damp near misses.
_FLOOR = 0.5
# That floor and the ridge both flatten the noise, and the best of these powers undoes it.
_POWERS = np.array([0.5, 1.0, 1.4, 1.8])[:, None, None]


@dataclass(frozen=True, eq=False)
class Noise:
    """The log of the errors' size is a sum of broken lines in the first scores and in `features`.

    Each line is flat beyond its outer `knots`.
    """

    features: Array
    knots: Array
    weights: Array

    def __call__(self, x: Array, scores: Array) -> Array:
        return np.exp(_ramps(_signals(x, scores, self.features), self.knots).T @ self.weights)


@dataclass(frozen=True, eq=False)
class Intervals:
    """`ratios` are errors over the `noise`, as (rows, outputs), for rows with these `weights`.

    `is_strict` if those rows had no part in the model. No `noise` means the same everywhere.
    """

    noise: Noise | None
    ratios: Array
    weights: Array | None
    is_strict: bool

    def factors(self, coverage: float) -> Array:
        """The ratio that a new row stays within, counting that row as the worst of all."""
        count = len(self.ratios)
        wanted = coverage * (count + 1) * (1 - 1e-12)
        if wanted > count:
            raise ValueError(
                f"A coverage of {coverage:g} needs the errors of "
                f"{math.ceil(coverage / (1 - coverage) - 1e-9):,} rows, and the model has those "
                f"of {count:,}. Lower it, or give calibrate_intervals more rows."
            )
        order = np.argsort(self.ratios, axis=0)
        weights = np.ones(count) if self.weights is None else self.weights / self.weights.mean()
        places = np.minimum((weights[order].cumsum(axis=0) < wanted).sum(axis=0), count - 1)
        each = np.arange(order.shape[1])
        return self.ratios[order[places, each], each]

    def reach(self, coverage: float, mixture: Mixture, offsets: Array, sizes: Array) -> Array:
        """Half the width that holds `coverage` of a mixture's targets, found by bisection.

        Each stand-in's lie at its `offsets` from the mean, with errors of its `sizes` either way.
        """
        own = self.factors(coverage) * sizes
        low, high = mixture.mean(own), np.maximum.reduceat(abs(offsets) + own, mixture.starts)
        weights = np.ones(len(self.ratios)) if self.weights is None else self.weights
        order = np.argsort(self.ratios, axis=0)
        ratios = np.take_along_axis(self.ratios, order, 0).T
        shares = np.pad(weights[order].cumsum(axis=0), [(1, 0), (0, 0)]).T
        shares = shares / (weights.sum() + weights.mean())

        def covered(ends: Array) -> Array:
            each = zip(shares, ratios, abs(ends / sizes).T, strict=True)
            return np.asarray(
                np.sign(ends) * np.array([s[r.searchsorted(e, "right")] for s, r, e in each]).T
            )

        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            reach = middle[mixture.owners]
            held = mixture.mean(covered(reach - offsets) + covered(reach + offsets)) / 2
            low, high = np.where(held < coverage, (middle, high), (low, middle))
        return high

    def adding(self, ratios: Array, weights: Array | None, most: int) -> Intervals:
        """With the ratios of more rows, of which only the latest `most` stay."""
        parts = Block(self.ratios, self.ratios, self.weights), Block(ratios, ratios, weights)
        latest = Block.stack(parts)[-max(most, len(ratios)) :]
        return Intervals(self.noise, latest.x, latest.w, False)

    def sizes(self, x: Array, scores: Array) -> Array:
        return np.ones(scores.shape) if self.noise is None else self.noise(x, scores)


def learn_intervals(held_out: Block, x: Array) -> Intervals:
    """From rows `x` and their held-out scores. A row's ratio is to a noise fitted without it."""
    if len(held_out) < _COPIES_MATTER_BELOW and (copies := many_copies(Block(x, held_out.t))):
        firsts, sets = copies
        weights = np.bincount(sets, held_out.weights())
        held_out, x = Block(held_out.x[firsts], held_out.t[firsts], weights), x[firsts]
    errors = np.abs(held_out.t - held_out.x)
    if not (is_known := np.isfinite(errors).all(axis=1)).all():
        held_out, x, errors = held_out[is_known], x[is_known], errors[is_known]
    if len(errors) < _FEWEST_ROWS:
        return Intervals(None, errors, held_out.w, False)
    logs = np.log(errors + _FLOOR * errors.mean(axis=0) + 1e-300)
    logs -= logs.mean(axis=0)
    features = _informative(x, logs.mean(axis=1))
    signals = _signals(x, held_out.x, features)
    some = np.sort(signals[:, :: -(-len(errors) // 256)], axis=1)
    knots = some[:, (_RANKS * some.shape[1]).astype(int)].T
    # Leaving a row out moves even a constant score, by its own error over the number of rows.
    telltale = held_out.x.std(axis=0) * len(errors) < _LEAST_SPREAD * errors.mean(axis=0)
    knots[:, np.flatnonzero(telltale[:_MOST_SCORES])] = 0
    ramps = _ramps(signals, knots)
    means = ramps.mean(axis=1)
    ramps -= means[:, None]
    squares, axes = np.linalg.eigh(ramps @ ramps.T)
    turned = axes.T @ ramps
    products, inverses = turned @ logs, 1 / (squares + _RIDGES[:, None])
    left = np.square(logs).sum(axis=0) - (inverses * (2 - inverses * squares)) @ products**2
    # Generalised cross-validation, with each degree of freedom counted for a little more.
    free = np.maximum(len(logs) - 1 - 1.4 * inverses @ squares, 1)
    inverses = inverses[(left / free[:, None] ** 2).argmin(axis=0)].T
    fitted, leverages = turned.T @ (inverses * products), np.square(turned).T @ inverses
    weights = axes @ (inverses * products)
    left_out = (fitted - leverages * logs) / (1 - leverages)
    misfits = (errors * np.exp(_POWERS * (left_out.mean(axis=0) - left_out))).sum(axis=1)
    powers = _POWERS.ravel()[misfits.argmin(axis=0)]
    ratios = errors / np.exp(powers * (left_out + means @ weights))
    return Intervals(Noise(features, knots, powers * weights), ratios, held_out.w, False)


def _informative(x: Array, logs: Array) -> Array:
    """The features with which the errors' size rises or falls most."""
    if x.shape[1] <= _MOST_FEATURES:
        return np.arange(x.shape[1])
    products = np.abs(logs @ x)
    best = np.sort(np.argsort(-products)[:_MOST_FEATURES])
    if len(logs) >= _ROWS_A_FEATURE * x.shape[1]:
        return best
    by_chance = 2 * math.log(x.shape[1]) * (logs**2 @ dense(x[:, best]) ** 2)
    return np.asarray(best[products[best] ** 2 > by_chance])


def _signals(x: Array, scores: Array, features: Array) -> Array:
    return np.vstack([scores[:, :_MOST_SCORES].T, dense(x[:, features]).T])


def _ramps(signals: Array, knots: Array) -> Array:
    """Each rises from 0 to 1 between two knots: (ramps, rows)."""
    widths = np.diff(knots, axis=0)[..., None]
    ramps = (signals - knots[:-1, :, None]) / np.where(widths > 1e-12, widths, np.inf)
    return np.asarray(np.clip(ramps, 0, 1, out=ramps).reshape(-1, signals.shape[1]))
