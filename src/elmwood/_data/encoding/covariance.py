"""How the features vary together, to impute a column that was never missing in training."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.categories import MOST_STAND_INS
from elmwood._data.encoding.numbers import Numbers

NUMBER, INDICATOR = -1, -2
"""Codes for a column's number and its missing indicator. A level's indicator has its code."""
SAMPLE = 1024
_MOST_FACTORS, _WIDE, _MOST_WIDE_FACTORS = 64, 128, 24
# Each factor and each stratum rests on at least this many rows, so that none is a row.
_ROWS_EACH = 4
_MOST_STRATA = 32
_LEAST_NOISE = 1e-8
_PASSES = 3


@dataclass(frozen=True, eq=False)
class Covariance:
    """A factor model of the features that `columns` and `codes` name.

    In their columns' units they have this `mean` and `spread`. Standardised, their covariance is
    `loadings @ loadings.T + diag(noise)`, and `strata` holds the shape of each one's residuals.
    `is_sampled` if training had more rows, in which a rare missing value may have been overlooked.

    Draws are held within `ends`, as two rows in the columns' units. For a proof's sake, they do
    not depend on the encoder's features at `ignored`.
    """

    columns: Array
    codes: Array
    mean: Array
    spread: Array
    loadings: Array
    noise: Array
    strata: Array
    is_sampled: bool
    ends: Array
    ignored: tuple[int, ...] = ()

    @cached_property
    def draws(self) -> Array:
        """MOST_STAND_INS standardised rows, from a Latin hypercube of the strata."""
        # This generator's numbers are the same in every NumPy.
        turns = np.random.RandomState(0).rand(MOST_STAND_INS, len(self.noise)).argsort(axis=0)
        white = np.take_along_axis(self.strata, turns * len(self.strata) // MOST_STAND_INS, 0)
        white, root = white - white.mean(axis=0, dtype=float), np.sqrt(self.noise)
        axes, sizes, _ = np.linalg.svd(self.loadings / root[:, None], full_matrices=False)
        return np.asarray((white + (white @ axes * (np.hypot(1, sizes) - 1)) @ axes.T) * root)

    def within(self, box: Array, keys: list[tuple[int, int]], numbers: Numbers) -> Covariance:
        """With `ends` that lie in a box of encoded features, however scaling them rounds."""
        places, centre, scale = self._aligned(keys, numbers)
        centre, steps = centre[places], box[:, places] * np.nan_to_num(scale[places], posinf=0)
        rounding = 2.0**-50 * (abs(centre) + abs(steps))
        return replace(self, ends=centre + steps + rounding * [[1], [-1]])

    def _aligned(self, keys: list[tuple[int, int]], numbers: Numbers) -> tuple[Array, Array, Array]:
        """Each feature's place among an encoder's `keys`, or -1, and the scaling of those."""
        place, count = {key: i for i, key in enumerate(keys)}, len(numbers.columns)
        own = zip(self.columns.tolist(), self.codes.tolist(), strict=True)
        centre, scale = np.zeros(len(keys)), np.ones(len(keys))
        centre[:count], scale[:count] = numbers.centre, numbers.scale
        return np.array([place.get(key, -1) for key in own], np.intp), centre, scale

    def imputer(self, keys: list[tuple[int, int]], numbers: Numbers) -> Imputer | None:
        """For an encoder with these `keys` and `numbers`. None if no column could need one."""
        count = len(numbers.columns)
        places, centre, scale = self._aligned(keys, numbers)
        kept = np.flatnonzero((places >= 0) & (self.spread / scale[places] > 0))
        places, loadings = places[kept], self.loadings[kept].astype(float)
        if not (fillable := (places < count) & ~np.isin(places, numbers.missing_indicators)).any():
            return None
        ends = (self.ends[:, kept] - centre[places]) / scale[places]
        return Imputer(
            places,
            fillable,
            (self.mean[kept] - centre[places]) / scale[places],
            self.spread[kept] / scale[places],
            loadings,
            loadings.shape[1],
            (~np.isin(places, self.ignored) / self.noise[kept])[:, None],
            self.draws[:, kept].astype(np.float32).astype(float),
            ends,
        )


@dataclass(frozen=True)
class Imputer:
    """A covariance in an encoder's terms: its features lie at `places`, with these moments.

    `fillable` tells the numbers that have no missing indicator. `weights` is a column of
    the noise's precisions. `loadings` and `draws` hold no more than float32 does.
    """

    places: Array
    fillable: Array
    mean: Array
    spread: Array
    loadings: Array
    rank: int
    weights: Array
    draws: Array
    limits: Array

    def drawn(self, x: Any, is_known: Any, solve: Callable[[Any, Any], Any] | None = None) -> Any:
        """Draws of the features given the known ones, by Matheron's rule. ONNX traces this.

        `x` is (rows, MOST_STAND_INS, features) and `is_known` is (rows, features, 1).
        """
        weighted = is_known * self.weights * self.loadings
        prior = self.mean + self.spread * self.draws
        projections = ((x - prior) / self.spread) @ weighted
        factors = (solve or _solve)(self._precision(weighted), projections)
        return (prior + factors @ (self.loadings.T * self.spread)).clip(*self.limits)

    def is_free(self, drawn: Array) -> Array:
        """Whether each value lies off its limits, and so moves with the known features."""
        return np.asarray((self.limits[0] < drawn) & (drawn < self.limits[1]))

    def through_imputation(self, slopes: Array, is_known: Array) -> Array:
        """What the known features' `slopes` (rows, outputs, features) gain by moving the draws."""
        weighted = is_known * self.weights * self.loadings
        projections = (slopes * ~is_known.mT * self.spread) @ self.loadings
        gains: Array = _solve(self._precision(weighted), projections) @ weighted.mT / self.spread
        return gains

    def _precision(self, weighted: Any) -> Any:
        return self.loadings.T @ weighted + np.eye(self.rank)


def _solve(symmetric: Array, rows: Array) -> Array:
    return np.asarray(np.linalg.solve(symmetric, rows.mT).mT)


def factor_model(x: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The mean, spread, loadings, noise and strata of `x`, as (features, rows). `x` is spoilt."""
    if x.shape[1] >= _ROWS_EACH:
        # The covariances of a feature that one row sets apart would spell out that row.
        ordered = np.sort(x, axis=1)
        low, high = ordered[:, 2:3], ordered[:, -3:-2]
        low, high = np.minimum(low, high), np.maximum(low, high)
        x.clip(2 * low - high, 2 * high - low, out=x)
    for left in range(_PASSES, -1, -1):
        mean, count = x.mean(axis=1), x.shape[1]
        unit = x - mean[:, None]
        spread = np.sqrt(np.einsum("ij,ij->i", unit, unit) / count)
        spread[spread <= 1e-9 * abs(mean)] = 0
        unit /= np.where(spread > 0, spread, np.inf)[:, None]
        is_related = _are_related(unit)
        variances, own = _principal_axes(unit[is_related])
        axes = np.zeros((len(unit), len(variances)))
        axes[is_related] = own
        scores = axes.T @ unit
        # So would a factor that is mostly one row's.
        is_usual = (1 / variances) @ np.square(scores) < count / 2 + len(variances)
        if is_usual.all() or not left:
            break
        x = x[:, is_usual]
    loadings = axes * np.sqrt(variances)
    noise = np.maximum(1 - np.square(loadings).sum(axis=1), 0) + _LEAST_NOISE
    residuals = _residuals(unit, loadings, noise)
    errors = np.einsum("ij,ij->i", residuals, residuals) / count
    # James and Stein's factor takes away what a feature shares with the others by chance.
    by_chance = errors * len(variances) / (count - len(variances))
    loadings *= np.maximum(1 - by_chance / np.maximum(1 - errors, 1e-9), 0)[:, None]
    noise = np.maximum(1 - np.square(loadings).sum(axis=1), 0) + _LEAST_NOISE
    residuals.sort(axis=1)
    n_strata = 2 ** int(np.log2(np.clip(count // _ROWS_EACH, 1, _MOST_STRATA)))
    starts = np.arange(n_strata + 1) * count // n_strata
    strata = np.add.reduceat(residuals, starts[:-1], axis=1) / np.diff(starts)
    strata /= np.sqrt(np.square(strata).mean(axis=1, keepdims=True)) + 1e-12
    return mean, spread, loadings.astype("f4", order="C"), noise, strata.T.astype("f2", order="C")


def _are_related(unit: Array) -> Array:
    """With too few factors for all, none is spent on features that only chance correlates."""
    size, count = unit.shape
    if size <= min(count // _ROWS_EACH, _MOST_FACTORS):
        return np.ones(size, bool)
    single = unit.astype(np.float32)
    products = single @ single.T
    np.fill_diagonal(products, 0)
    by_chance = np.tanh(np.sqrt(2 * np.log(10 * size) / count))
    return np.asarray(np.abs(products, out=products).max(axis=1) > count * by_chance)


def _principal_axes(unit: Array) -> tuple[Array, Array]:
    """The leading variances, and their axes as columns. Of many features, by a random sketch."""
    size, count = unit.shape
    most = min(count // _ROWS_EACH, _MOST_FACTORS if size <= _WIDE else _MOST_WIDE_FACTORS)
    basis = None
    if size > _WIDE:
        start = np.random.default_rng(0).standard_normal((size, most + 8))
        basis = np.linalg.qr(unit @ (unit.T @ start))[0]
        basis = np.linalg.qr(unit @ (unit.T @ basis))[0]
        unit = basis.T @ unit
    variances, axes = np.linalg.eigh(unit @ unit.T / count)
    kept = np.flatnonzero(variances > _LEAST_NOISE / 100)[::-1][:most]
    return variances[kept], axes[:, kept] if basis is None else basis @ axes[:, kept]


def _residuals(unit: Array, loadings: Array, noise: Array) -> Array:
    """Of each feature, from its conditional mean given all the others."""
    if len(unit) <= _WIDE:
        precision = np.linalg.inv(loadings @ loadings.T + np.diag(noise))
        residuals: Array = precision / precision.diagonal()[:, None] @ unit
    else:
        root = np.sqrt(noise)[:, None]
        axes, sizes, _ = np.linalg.svd(loadings / root, full_matrices=False)
        axes *= sizes / np.hypot(1, sizes)
        own = np.maximum(1 - np.square(axes).sum(axis=1, keepdims=True), 1e-12)
        residuals = (unit - (axes * root) @ ((axes / root).T @ unit)) / own
    return residuals
