"""A rising map of each feature into [0, 1], so that skew and outliers do not set the scale."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array, empty_columns, namespace
from elmwood._arrays.elementwise import compiled_for
from elmwood._basis.base import Basis
from elmwood._data.encoding.soundness import are_places, require_sound
from elmwood._tracing.traced import is_traced, total

_SEGMENTS = 24
_SAMPLE = 2048
# A repeated value counts for this much, so that a mostly zero column keeps knots for the rest.
_TIE = 0.05
# The most numbers a row in one step of a trace. Fewer and larger steps are quicker on single rows.
_TRACED_CELLS = 1024


@dataclass(frozen=True, eq=False)
class QuantileTransform:
    """A quantile transform: for each of `columns`, lines with `slopes` between `knots`.

    It is flat beyond them.
    """

    columns: Array
    knots: Array
    slopes: Array

    @property
    def size(self) -> int:
        return len(self.columns)

    def __call__(self, x: Array) -> Array:
        if is_traced(x):
            values, step = x[:, None, self.columns], max(_TRACED_CELLS // max(self.size, 1), 1)
            starts = range(0, len(self.slopes), step)
            return total(self._rise(values, slice(start, start + step)) for start in starts)
        out = empty_columns(x.shape[0], self.size, x)
        if loops := compiled_for(out, cost=8):
            loops.ramps(x, self.columns, self.knots, self.slopes, out.T)
        else:
            out[...] = self._rise(x[:, None, self.columns], slice(None))
        return out

    def _rise(self, values: Array, segments: slice) -> Array:
        xp, low, high = namespace(values), self.knots[:-1][segments], self.knots[1:][segments]
        rises = (xp.minimum(xp.maximum(values, low), high) - low) * self.slopes[segments]
        return xp.sum(rises, axis=1)

    def check_shapes(self, width: int) -> None:
        steps, shapes = len(self.slopes), (self.columns.shape, self.knots.shape, self.slopes.shape)
        are_alike = shapes == ((self.size,), (steps + 1, self.size), (steps, self.size))
        require_sound(are_alike and are_places(self.columns, width), "a quantile transform")

    def take(self, index: Array) -> QuantileTransform:
        knots, slopes = self.knots.take(index, axis=1), self.slopes.take(index, axis=1)
        return replace(self, columns=self.columns[index], knots=knots, slopes=slopes)


@dataclass(frozen=True, eq=False)
class Columns(Basis):
    """Some of the features, unchanged."""

    columns: Array

    on_rows = False

    @property
    def size(self) -> int:
        return len(self.columns)

    def __call__(self, x: Array) -> Array:
        return x[:, self.columns]

    def write(self, x: Array, out: Array) -> None:
        out[...] = self(x)


def learn_quantile_transform(x: Array, low: Array, high: Array) -> QuantileTransform:
    """Half of the rise follows the ranks, and half the asinh of the standardised values."""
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
    return QuantileTransform(
        np.arange(x.shape[1]), np.ascontiguousarray(knots), slopes.astype(x.dtype, "C")
    )


def _shares(values: Array) -> Array:
    shares: Array = values / np.maximum(values.sum(axis=0), 1e-30)
    return shares
