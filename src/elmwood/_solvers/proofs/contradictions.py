# mypy: disable-error-code="var-annotated"
"""Constraints that rule each other out whatever the nodes, found before any fitting."""

import itertools
from collections.abc import Iterator

import numpy as np

from elmwood._solvers.proofs.demands import Demands, Pin, Side
from elmwood.constraints import ContradictionError

type _Found = Iterator[tuple[list[Side | Pin], str]]
_CLEARLY = 1 + 1e-9


def refuse_contradictions(demands: Demands) -> None:
    single = [side for side in demands.sides if side.order is not None]
    checks = _opposed(single), _too_steep(single), _missed_values(single, demands.pins)
    for culprits, reason in itertools.chain(*checks):
        names = demands.listed(each.source for each in culprits)
        raise ContradictionError(f"{names} are contradictory: {reason}.")


def _opposed(sides: list[Side]) -> _Found:
    for lower, upper in itertools.permutations(sides, 2):
        is_same = lower.terms[0][:2] == upper.terms[0][:2]
        if not (is_same and lower.sign > upper.sign and lower.box.meets(upper.box)):
            continue
        if lower.bound > upper.bound:
            yield [lower, upper], "where their regions meet, nothing lies within both"
        is_flat = lower.order == 1 and lower.is_sign and upper.is_sign
        if is_flat and lower.source != upper.source:
            feature = lower.terms[0].features[0]
            narrowest = min(side.box.radius[feature] for side in (lower, upper))
            if _shared_width(feature, lower, upper) > 1e-6 * narrowest:
                yield [lower, upper], "it cannot both rise and fall. Slope(..., 0, 0) makes it flat"


def _too_steep(sides: list[Side]) -> _Found:
    bounds = [side for side in sides if side.order == 0]
    for slope in (side for side in sides if side.order == 1 and side.offset < 0):
        term = slope.terms[0]
        for lower, upper in itertools.permutations(bounds, 2):
            three = [slope, lower, upper]
            if lower.sign > upper.sign and lower.outputs == upper.outputs == slope.outputs:
                room = sum(side.offset / abs(side.terms[0].coefficient) for side in three[1:])
                rise = (
                    -slope.offset / abs(term.coefficient) * _shared_width(term.features[0], *three)
                )
                if rise > _CLEARLY * room + 1e-12:
                    yield [*three], "so steep a slope leaves the bounds within the region"


def _missed_values(sides: list[Side], pins: tuple[Pin, ...]) -> _Found:
    for side, pin in itertools.product(sides, pins):
        if side.bounds(pin) and side.sign * (pin.value - side.bound) < 0:
            yield [side, pin], "the value lies beyond the bound"
    for first, second in itertools.combinations(pins, 2):
        if first.output != second.output:
            continue
        step = second.point - first.point
        if not step.any() and first.value != second.value:
            yield [first, second], "one point cannot have two values"
        for side in sides:
            term = side.terms[0]
            is_along = side.order == 1 and np.flatnonzero(step).tolist() == [*term.features]
            are_inside = side.box.holds(first.point) and side.box.holds(second.point)
            if is_along and are_inside and term.output == first.output:
                slope = term.coefficient * (second.target - first.target) / step.sum()
                if slope + side.offset < (1 - _CLEARLY) * abs(slope):
                    yield [first, second, side], "the slope between the points is not allowed"


def _shared_width(feature: int, *sides: Side) -> float:
    """Along one feature, of the box that the sides have in common, or 0 if there is none."""
    low = np.max([side.box.low for side in sides], axis=0)
    widths = np.min([side.box.high for side in sides], axis=0) - low
    return float(widths[feature]) if widths.min() >= 0 else 0.0
