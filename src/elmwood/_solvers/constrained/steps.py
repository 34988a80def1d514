"""Drawing products of smooth steps: new ones, and mutations of those that have done well."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.base import Group
from elmwood._basis.steps import HINGE, STEP, UNUSED, Steps
from elmwood._solvers.growth.evolution import Evolution
from elmwood._solvers.growth.families import Family
from elmwood._solvers.growth.screening import Screen, Shape, draw_index
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.proofs.system import ConstraintSystem

# The odds of a new node having 1, 2, ... factors.
_SIZES = np.array([7, 7, 4, 2])
_SLOTS = len(_SIZES)
_KNOTS = 64
# The width that marks a straight line.
_LINE = 4.0
_ADD, _DROP, _SHIFT, _FLIP = range(4)
_MUTATION_ODDS = np.array([9, 1, 9, 1])


@dataclass(frozen=True, eq=False)
class RankedSteps(Steps):
    """Steps that know their `middles` and signed `widths` in ranks, where they are mutated."""

    middles: Array
    widths: Array


def plain_steps(groups: Sequence[Group]) -> Steps:
    """Groups of steps as one, in float64 and without their ranks."""
    if not groups:
        none, indices = np.zeros((_SLOTS, 0)), np.zeros((_SLOTS, 0), np.intp)
        return Steps("step", none, none[0], False, indices, none, indices)
    whole = groups[0].join(groups[1:])
    return HOST.put(Steps(*(getattr(whole, field.name) for field in fields(Steps))))


class StepFamily:
    """Steps for the rows `x`, with hinges among their factors where `system` needs them."""

    def __init__(self, x: Array, system: ConstraintSystem) -> None:
        self.hull = system.hull
        self.knots = np.array([_knots(column) for column in x[:: -(-len(x) // 4096)].T])
        self.is_indicator = np.array([np.isin(column, (0, 1)).all() for column in x[:4096].T])
        # Steps curve both ways and level off, so some constraints need hinges.
        self.hinge_odds, self.is_named = np.zeros(x.shape[1]), np.zeros(x.shape[1], bool)
        for inequality in system.inequalities:
            for features in (list(term.features) for term in inequality.terms):
                odds = 0.8 if len(features) == 2 else 0.0 if inequality.is_sign else 0.3
                self.hinge_odds[features] = np.maximum(self.hinge_odds[features], odds)
                self.is_named[features] = True

    def families(self) -> dict[str, Family]:
        def draw(screen: Screen, count: int) -> RankedSteps:
            return self.drawn(count, screen.feature_odds, screen.rng)

        steps = Evolution(RankedSteps, draw, self.mutated)
        return {"steps": steps, "lines": lambda _screen, _count: self.lines()}

    def lines(self) -> RankedSteps:
        """For each feature of a derivative, a node that is straight throughout the regions."""
        features = np.flatnonzero(self.is_named)
        first = np.eye(_SLOTS, 1, dtype=np.intp) * np.ones_like(features)
        return self._nodes(first * features, 0.0 * first, _LINE + 0.0 * first, first * HINGE)

    def drawn(self, count: int, odds: Array, rng: np.random.Generator) -> RankedSteps:
        features, middles, widths, shapes = self._factors((_SLOTS, count), odds, rng)
        shapes[np.arange(_SLOTS)[:, None] > draw_index(_SIZES, count, rng)] = UNUSED
        return self._nodes(features, middles, widths, shapes)

    def mutated(self, screen: Screen, parents: RankedSteps) -> RankedSteps:
        """Each with a factor added, dropped, moved or turned round."""
        rng, count, used = screen.rng, parents.size, parents.shapes != UNUSED
        parts = parents.features, parents.middles, parents.widths, parents.shapes
        features, middles, widths, shapes = child = [part.copy() for part in parts]
        change = draw_index(_MUTATION_ODDS, count, rng)
        # An addition goes in an empty slot if there is one, and other changes in a used slot.
        at = (rng.random(used.shape) + (used != (change == _ADD))).argmax(axis=0), np.arange(count)
        noise = rng.standard_normal((2, count)) * (change == _SHIFT)
        sizes = np.abs(widths[at]).clip(*TUNING.step_widths)
        middles[at] = (middles[at] + noise[0] * (0.02 + sizes / 5)).clip(-0.2, 1.2)
        sizes = (sizes * np.exp(0.6 * noise[1])).clip(*TUNING.step_widths)
        widths[at] = sizes * np.sign(widths[at]) * np.where(change == _FLIP, -1, 1)
        shapes[at] *= (change != _DROP) | (used.sum(axis=0) == 1)
        for part, new in zip(child, self._factors(count, screen.feature_odds, rng), strict=True):
            part[at] = np.where(change == _ADD, new, part[at])
        return self._nodes(features, middles, widths, shapes)

    def _factors(self, shape: Shape, odds: Array, rng: np.random.Generator) -> list[Array]:
        """Features, middles, widths and shapes."""
        features = draw_index(odds, shape, rng)
        widths = np.exp(rng.uniform(*np.log(TUNING.step_widths), size=features.shape))
        shapes = np.where(rng.random(shape) < self.hinge_odds[features], HINGE, STEP)
        return [features, rng.random(shape), widths * rng.choice([-1, 1], shape), shapes]

    def _nodes(self, features: Array, middles: Array, widths: Array, shapes: Array) -> RankedSteps:
        """In float32."""
        # The proof needs the factors of a node to see different features.
        for slot in range(1, _SLOTS):
            repeats = ((features[:slot] == features[slot]) & (shapes[:slot] != UNUSED)).any(axis=0)
            shapes[slot, repeats] = UNUSED
        start, stop = (self._at(features, middles + half * widths) for half in (-0.5, 0.5))
        is_switch = self.is_indicator[features] & (shapes == STEP)
        start, stop = np.where(is_switch, widths < 0, start), np.where(is_switch, widths > 0, stop)
        low, high = self.hull.low[features], self.hull.high[features]
        is_line, room = widths == _LINE, np.maximum(high - low, 1e-6 * np.abs(low) + 1e-30)
        start, stop = np.where(is_line, low - 2 * room, start), np.where(is_line, low - room, stop)
        rates = np.sign(widths) / np.maximum(np.abs(stop - start), 1e-5 * np.abs(start) + 1e-12)
        # A hinge is scaled so that it rises by about 1 across the rows.
        rises = np.maximum(*((self.knots[features, k] - start) * rates for k in (1, -2))) - 0.5
        rises = np.where(is_line, np.ptp(self.knots, axis=1)[features] * rates / 4, rises)
        heights = 1 / np.where(shapes == HINGE, np.maximum(rises, 0.1), 1).prod(axis=0)
        used = shapes != UNUSED
        a, b, r = (
            np.ascontiguousarray(each, np.float32) for each in (start * used, heights, rates * used)
        )
        features = features * used
        return RankedSteps("step", a, b, False, features, r, shapes, middles, widths)

    def _at(self, features: Array, ranks: Array) -> Array:
        """The values at these ranks, continued beyond the ends at the middle rows' mean slope."""
        inside = ranks.clip(0, 1) * _KNOTS
        below = np.minimum(inside.astype(int), _KNOTS - 1)
        first, second = self.knots[features, below], self.knots[features, below + 1]
        spans = self.knots[features, -2] - self.knots[features, 1]
        return np.asarray(
            first + (inside - below) * (second - first) + (ranks - inside / _KNOTS) * spans
        )


def _knots(column: Array) -> Array:
    """Quantiles that rise steadily even where many rows have the same value."""
    values, counts = np.unique(column.astype(float), return_counts=True)
    if len(values) == 1:
        return np.linspace(values[0], values[0] + 1, _KNOTS + 1)
    distances = np.diff(np.arcsinh(values))
    ranks = np.cumsum(
        np.append(0, (counts[1:] + counts[:-1]) / len(column) + distances / distances.sum())
    )
    return np.asarray(np.interp(np.linspace(0, ranks[-1], _KNOTS + 1), ranks, values))
