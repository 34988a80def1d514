# mypy: disable-error-code="no-any-return"
"""Drawing products of steps: new ones, and variations on those that have done well."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.steps import HINGE, STEP, UNUSED, Steps
from elmwood._solvers.proofs.demands import Demands

_SLOTS = 4
_SIZES = np.array([0.35, 0.35, 0.2, 0.1])
_KNOTS = 64
_WIDTHS = (0.03, 2.0)
_LINE = 4.0
_ADD, _DROP, _SHIFT, _FLIP = range(4)
_CHANGES = np.array([0.45, 0.05, 0.45, 0.05])


@dataclass(frozen=True)
class Sketches:
    """Nodes as (slots, nodes) arrays. `middles` and signed `widths` are in a feature's ranks."""

    features: Array
    middles: Array
    widths: Array
    shapes: Array

    def __len__(self) -> int:
        return int(self.features.shape[1])

    def take(self, index: Array) -> Sketches:
        return Sketches(*(part.take(index, axis=1) for part in vars(self).values()))

    def join(self, other: Sketches) -> Sketches:
        return Sketches(
            *map(np.hstack, zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Drawer:
    """`odds` says how often each feature is drawn."""

    def __init__(self, x: Array, demands: Demands, rng: np.random.Generator) -> None:
        self.rng, self.hull = rng, demands.hull
        knots = [_knots(column) for column in x[:: -(-len(x) // 4096)].T]
        self.knots = np.reshape(knots, (-1, _KNOTS + 1))
        self.is_flag = np.array([bool(np.isin(column, (0, 1)).all()) for column in x[:4096].T])
        # Steps bend both ways and level off, so some constraints need hinges.
        self.hinge_odds = np.zeros(x.shape[1])
        for side in demands.sides:
            for features in (list(term.features) for term in side.terms):
                odds = 0.8 if len(features) == 2 else 0.0 if side.is_sign else 0.3
                self.hinge_odds[features] = np.maximum(self.hinge_odds[features], odds)
        self.odds = np.where(self.is_flag, 0.3, 1.0)

    def lines(self, features: Array) -> Sketches:
        """A node for each feature that is a straight line throughout the regions."""
        first = np.eye(_SLOTS, 1, dtype=np.intp) * np.ones(len(features), np.intp)
        return Sketches(first * features, 0.0 * first, _LINE + 0.0 * first, first * HINGE)

    def fresh(self, count: int) -> Sketches:
        drawn = self._factors((_SLOTS, count))
        drawn.shapes[np.arange(_SLOTS)[:, None] > self.rng.choice(_SLOTS, count, p=_SIZES)] = UNUSED
        return _distinct(drawn)

    def varied(self, parents: Sketches) -> Sketches:
        """Each with a factor added, dropped, moved or turned round."""
        rng, count, used = self.rng, len(parents), parents.shapes != UNUSED
        child, change = parents.take(np.arange(count)), rng.choice(4, count, p=_CHANGES)
        # An addition goes in an empty slot if there is one, and other changes in a used slot.
        at = (rng.random(used.shape) + (used != (change == _ADD))).argmax(axis=0), np.arange(count)
        noise = rng.standard_normal((2, count)) * (change == _SHIFT)
        widths = np.abs(child.widths[at]).clip(*_WIDTHS)
        child.middles[at] = (child.middles[at] + noise[0] * (0.02 + widths / 5)).clip(-0.2, 1.2)
        widths = (widths * np.exp(0.6 * noise[1])).clip(*_WIDTHS)
        child.widths[at] = widths * np.sign(child.widths[at]) * np.where(change == _FLIP, -1, 1)
        child.shapes[at] *= (change != _DROP) | (used.sum(axis=0) == 1)
        added = vars(self._factors((count,))).values()
        for part, new in zip(vars(child).values(), added, strict=True):
            part[at] = np.where(change == _ADD, new, part[at])
        return _distinct(child)

    def nodes(self, sketches: Sketches) -> Steps:
        """In float64, with values that float32 can hold."""
        features, shapes, widths = sketches.features, sketches.shapes, sketches.widths
        start, stop = (self._at(features, sketches.middles + half * widths) for half in (-0.5, 0.5))
        is_flag = self.is_flag[features] & (shapes == STEP)
        start, stop = np.where(is_flag, widths < 0, start), np.where(is_flag, widths > 0, stop)
        low, high = self.hull.low[features], self.hull.high[features]
        is_line, room = widths == _LINE, np.maximum(high - low, 1e-6 * np.abs(low) + 1e-30)
        start, stop = np.where(is_line, low - 2 * room, start), np.where(is_line, low - room, stop)
        least = 1e-5 * np.abs(start) + 1e-12
        rates = np.sign(widths) / np.maximum(np.abs(stop - start), least)
        # A hinge is scaled so that it rises by about 1 across the rows.
        rises = np.maximum(*((self.knots[features, k] - start) * rates for k in (1, -2))) - 0.5
        rises = np.where(is_line, np.ptp(self.knots, axis=1)[features] * rates / 4, rises)
        heights = 1 / np.where(shapes == HINGE, np.maximum(rises, 0.1), 1).prod(axis=0)
        used = shapes != UNUSED
        start, heights, rates = (
            np.ascontiguousarray(a, np.float32).astype(float)
            for a in (start * used, heights, rates * used)
        )
        return Steps("step", start, heights, False, features * used, rates, shapes)

    def _factors(self, shape: tuple[int, ...]) -> Sketches:
        rng = self.rng
        features = rng.choice(len(self.odds), shape, p=self.odds / self.odds.sum())
        widths = np.exp(rng.uniform(np.log(_WIDTHS[0]), np.log(_WIDTHS[1]), shape)) * rng.choice(
            [-1, 1], shape
        )
        shapes = np.where(rng.random(shape) < self.hinge_odds[features], HINGE, STEP)
        return Sketches(features, rng.random(shape), widths, shapes.astype(np.intp))

    def _at(self, features: Array, ranks: Array) -> Array:
        """The values at these ranks, continued beyond the ends at the middle rows' mean slope."""
        inside = ranks.clip(0, 1) * _KNOTS
        below = np.minimum(inside.astype(int), _KNOTS - 1)
        first, second = self.knots[features, below], self.knots[features, below + 1]
        spans = self.knots[features, -2] - self.knots[features, 1]
        return first + (inside - below) * (second - first) + (ranks - inside / _KNOTS) * spans


def _knots(column: Array) -> Array:
    """Quantiles that rise steadily even where many rows have the same value."""
    values, counts = np.unique(column.astype(float), return_counts=True)
    if len(values) == 1:
        return values[0] + np.linspace(0, 1, _KNOTS + 1)
    gaps = np.diff(np.arcsinh(values))
    ranks = np.cumsum(np.append(0, (counts[1:] + counts[:-1]) / len(column) + gaps / gaps.sum()))
    return np.interp(np.linspace(0, ranks[-1], _KNOTS + 1), ranks, values)


def _distinct(sketches: Sketches) -> Sketches:
    """The proof needs the factors of a node to see different features."""
    features, shapes = sketches.features, sketches.shapes
    for slot in range(1, _SLOTS):
        repeats = ((features[:slot] == features[slot]) & (shapes[:slot] != UNUSED)).any(axis=0)
        shapes[slot, repeats] = UNUSED
    return sketches
