# mypy: disable-error-code="no-any-return"
"""A rising map of each feature into [0, 1], so that skew and outliers do not set the scale."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array, empty_columns, namespace
from elmwood._arrays.elementwise import compiled_for
from elmwood._records import record

_SEGMENTS = 24
_SAMPLE = 2048
# A repeated value counts for this much, so that a mostly zero column keeps knots for the rest.
_TIE = 0.05


@record("warp")
@dataclass(frozen=True, eq=False)
class Warp:
    """For each of `columns`, straight lines with `slopes` between `knots`, and flat beyond."""

    columns: Array
    knots: Array
    slopes: Array

    def __call__(self, x: Array) -> Array:
        out = empty_columns(x.shape[0], len(self.columns), x)
        if loops := compiled_for(out, cost=8):
            loops.ramps(x, self.columns, self.knots, self.slopes, out.T)
            return out
        xp, low, high = namespace(x), self.knots[:-1], self.knots[1:]
        inside = xp.minimum(xp.maximum(x[:, None, self.columns], low), high)
        out[...] = ((inside - low) * self.slopes).sum(1)
        return out

    def take(self, index: Array) -> Warp:
        knots, slopes = self.knots.take(index, axis=1), self.slopes.take(index, axis=1)
        return replace(self, columns=self.columns[index], knots=knots, slopes=slopes)


@record("columns")
@dataclass(frozen=True, eq=False)
class Columns:
    """Some of the features, unchanged."""

    columns: Array

    def __call__(self, x: Array) -> Array:
        return x[:, self.columns]


def learn_warp(x: Array, low: Array, high: Array) -> Warp:
    """Half of the rise follows the ranks, and half the standardised values with tamed tails."""
    # The extremes of a few rows must not come back as inner knots.
    ordered = np.sort(x[:: -(-len(x) // _SAMPLE)].T, axis=1)[:, 1:-1]
    ranks = np.where(np.diff(ordered, prepend=ordered[:, :1]) > 0, 1, _TIE).cumsum(axis=1)
    ranks = ranks / ranks[:, -1:] + np.arange(len(ranks))[:, None]
    wanted = np.arange(1, _SEGMENTS)[:, None] / _SEGMENTS + np.arange(len(ranks))
    inner = ordered.ravel()[np.searchsorted(ranks.ravel(), wanted)]
    knots = np.vstack([low, inner, high])
    widths = np.diff(knots, axis=0)
    rises = _shares(widths > 0) + _shares(np.diff(np.arcsinh(knots), axis=0))
    slopes = rises / 2 / np.maximum(widths, 1e-30)
    return Warp(np.arange(x.shape[1]), np.ascontiguousarray(knots), slopes.astype(x.dtype, "C"))


def _shares(values: Array) -> Array:
    return values / np.maximum(values.sum(axis=0), 1e-30)
