"""The skew transform: log scales for features whose usual values are crowded by a heavy tail."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import ndtri

from elmwood._arrays.backend import Array, like, namespace

_LEAST_ROWS, _TRIMMED, _QUANTILES = 10, 0.005, 25
# As shares of the trimmed range.
_KNEES = 3.0 ** -np.arange(1, 14)
# Closer than this, float32 cannot tell encoded values apart.
_LEAST_KNEE = 1e-6
# A lower knee must fit better by this much to be worth magnifying the smallest values.
_SLACK = 0.99
# In trimmed ranges beyond that range.
_FAR = 5.0


@dataclass(frozen=True, eq=False)
class LogScales:
    """(asinh((x - origin) / knee) - shift) * stretch, for each of the features `columns`.

    Within a knee of the origin that is about linear, and beyond it a logarithm either way.
    """

    columns: Array
    origins: Array
    knees: Array
    shifts: Array
    stretches: Array

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, kept: Array) -> LogScales:
        return LogScales(*(getattr(self, field.name)[kept] for field in fields(self)))

    def on_features(self, kept: Array) -> LogScales:
        """For rows with only the features in the mask `kept`."""
        return replace(self, columns=kept.cumsum()[self.columns] - 1)[kept[self.columns]]

    def apply(self, x: Array) -> None:
        """Overwrite the dense rows `x`."""
        if len(self) == x.shape[1]:
            self._transform(x)
        elif len(self):
            x[:, self.columns] = self._transform(x[:, self.columns])

    def of(self, x: Array) -> Array:
        """Only the `columns` of the rows `x`, on their scales."""
        return self._transform(x[:, self.columns])

    def _transform(self, values: Array) -> Array:
        values -= like(self.origins, values)
        values *= like(1 / self.knees, values)
        values = _asinh(values)
        values -= like(self.shifts, values)
        values *= like(self.stretches, values)
        return values


NO_LOG_SCALES = LogScales(np.zeros(0, np.intp), *np.zeros((4, 0)))


def _asinh(values: Array) -> Array:
    """Overwrites the values. NumPy's own is not vectorised on most processors."""
    xp, size = namespace(values), values * values
    size += 1
    xp.sqrt(size, out=size)
    size += abs(values)
    return xp.copysign(xp.log(size, out=size), values, out=values)


def learn_log_scales(
    x: Array, least_gain: float = 1.15, *, zeros: Array | None = None
) -> tuple[LogScales, Array]:
    """Log scales for encoded rows, and how many times as normal each makes a feature.

    A feature gets one if that is over `least_gain`. If it merely has outliers, it gets one that
    is linear up to the edge of the rest. An origin moves to the value in `zeros` if that is near.
    """
    if len(x) < _LEAST_ROWS or not x.size:
        return NO_LOG_SCALES, np.zeros(0)
    ordered = np.array(x.T, order="C")
    ordered.sort(axis=1)
    even, knots = _quantiles(ordered)
    span, plain = knots[-1] - knots[0], _normality(knots)
    has_far = np.maximum(knots[0] - ordered[:, 0], ordered[:, -1] - knots[-1]) > _FAR * span
    columns = np.flatnonzero((span > 0) & (has_far | (plain * least_gain < 1)))
    if not len(columns):
        return NO_LOG_SCALES, np.zeros(0)
    knots = knots[:, columns]
    origins, knees = _best_fit(np.sort(np.vstack([knots, even[:, columns]]), axis=0)[1:-1])
    gains = _normality(_asinh((knots - origins) / knees)) / plain[columns]
    is_skewed = gains > least_gain
    origins = np.where(is_skewed, origins, knots[len(knots) // 2])
    knees = np.where(is_skewed, knees, span[columns] * _KNEES[0]).clip(_LEAST_KNEE)
    if zeros is not None:
        origins = np.where(abs(zeros[columns] - origins) < 0.75 * knees, zeros[columns], origins)
    kept = is_skewed | has_far[columns]
    found = LogScales(columns, origins, knees, np.zeros(len(knees)), np.ones(len(knees)))[kept]
    values = found.of(x)
    return replace(found, shifts=values.mean(axis=0), stretches=1 / values.std(axis=0)), gains[kept]


def _quantiles(ordered: Array) -> tuple[Array, Array]:
    """A column of them for each sorted row; and again with its commonest value counted once.

    A feature is not skewed merely by being mostly zero, or mostly missing.
    """
    each, n = np.arange(len(ordered)), ordered.shape[1]

    def places(count: Array) -> Array:
        trimmed = np.minimum(1 + (_TRIMMED * count).astype(np.intp), count // 4)
        steps = np.linspace(0, 1, _QUANTILES)[:, None]
        found: Array = (trimmed + steps * (count - 1 - 2 * trimmed) + 0.5).astype(np.intp)
        return found

    even = ordered[each, places(np.array(n))]
    commonest = even[(even[:, None] == even).sum(axis=0).argmax(axis=0), each][:, None]
    first = np.count_nonzero(ordered < commonest, axis=1)
    repeats = np.count_nonzero(ordered == commonest, axis=1) - 1
    at = places(n - repeats)
    return even, ordered[each, at + repeats * (at > first)] * (n - repeats >= _LEAST_ROWS)


def _best_fit(knots: Array) -> tuple[Array, Array]:
    """Origins, at an end or in the middle, and knees."""
    origins, each = knots[[0, len(knots) // 2, -1]], np.arange(knots.shape[1])
    knees = _KNEES[:, None] * (knots[-1] - knots[0])
    fits = _normality(_asinh((knots[:, None, None] - origins) / knees[:, None]))
    side = fits.max(axis=0).argmax(axis=0)
    fits = fits[:, side, each]
    return origins[side, each], knees[(fits >= _SLACK * fits.max(axis=0)).argmax(axis=0), each]


def _normality(knots: Array) -> Array:
    """The squared correlation of quantiles, along the first axis, with normal ones."""
    bell = ndtri(np.linspace(_TRIMMED, 1 - _TRIMMED, len(knots)))
    knots = knots - knots.mean(axis=0)
    spread = np.maximum((knots * knots).sum(axis=0), 1e-300)
    squares: Array = np.tensordot(bell, knots, 1) ** 2 / (spread * (bell @ bell))
    return squares
