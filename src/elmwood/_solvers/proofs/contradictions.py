"""Constraints that rule each other out whatever the nodes, found before any fitting."""

import itertools
from collections.abc import Iterator

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.proofs.system import ConstraintSystem, Equality, Inequality
from elmwood.constraints import ContradictionError

type _Found = Iterator[tuple[list[Inequality | Equality], str]]
_CLEARLY = 1 + 1e-9


def refuse_contradictions(system: ConstraintSystem) -> None:
    single = [each for each in system.inequalities if each.order is not None]
    checks = _opposed(single), _too_steep(single), _missed_values(single, system.equalities)
    for culprits, reason in itertools.chain.from_iterable(checks):
        names = system.listed(each.source for each in culprits)
        raise ContradictionError(f"{names} are contradictory: {reason}.")


def _opposed(inequalities: list[Inequality]) -> _Found:
    for lower, upper in itertools.permutations(inequalities, 2):
        is_same = lower.terms[0][:2] == upper.terms[0][:2]
        if not (is_same and lower.sign > upper.sign and lower.box.meets(upper.box)):
            continue
        if lower.bound > upper.bound:
            yield [lower, upper], "where their regions meet, nothing lies within both"
        is_flat = lower.order == 1 and lower.is_sign and upper.is_sign
        if is_flat and lower.source != upper.source:
            feature = lower.terms[0].features[0]
            narrowest = min(each.box.radius[feature] for each in (lower, upper))
            if _shared_width(feature, lower, upper) > 1e-6 * narrowest:
                yield [lower, upper], "it cannot both rise and fall. Slope(..., 0, 0) makes it flat"


def _too_steep(inequalities: list[Inequality]) -> _Found:
    bounds = [each for each in inequalities if each.order == 0]
    for slope in (each for each in inequalities if each.order == 1 and each.offset < 0):
        term = slope.terms[0]
        for lower, upper in itertools.permutations(bounds, 2):
            three = [slope, lower, upper]
            if lower.sign > upper.sign and lower.outputs == upper.outputs == slope.outputs:
                room = sum(each.offset / abs(each.terms[0].coefficient) for each in three[1:])
                width = _shared_width(term.features[0], *three)
                rise = -slope.offset / abs(term.coefficient) * width
                if rise > _CLEARLY * room + 1e-12:
                    yield [*three], "so steep a slope leaves the bounds within the region"


def _missed_values(inequalities: list[Inequality], equalities: tuple[Equality, ...]) -> _Found:
    for inequality, equality in itertools.product(inequalities, equalities):
        if (
            inequality.bounds(equality)
            and inequality.sign * (equality.value - inequality.bound) < 0
        ):
            yield [inequality, equality], "the value lies beyond the bound"
    for first, second in itertools.combinations(equalities, 2):
        if first.output != second.output:
            continue
        step = second.point - first.point
        if not step.any() and first.value != second.value:
            yield [first, second], "one point cannot have two values"
        for inequality in inequalities:
            term = inequality.terms[0]
            is_along = inequality.order == 1 and np.flatnonzero(step).tolist() == [*term.features]
            are_inside = inequality.box.holds(first.point) and inequality.box.holds(second.point)
            if is_along and are_inside and term.output == first.output:
                slope = term.coefficient * (second.target - first.target) / step.sum()
                if slope + inequality.offset < (1 - _CLEARLY) * abs(slope):
                    yield [first, second, inequality], "the slope between the points is not allowed"


def _shared_width(feature: int, *inequalities: Inequality) -> float:
    """Along one feature, of the box that the inequalities have in common, or 0 if there is none."""
    low = np.max([each.box.low for each in inequalities], axis=0)
    widths: Array = np.min([each.box.high for each in inequalities], axis=0) - low
    return float(widths[feature]) if widths.min() >= 0 else 0.0
