"""Constraints in the machine's own terms, with the scaling of inputs and outputs folded in."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.boxes import FARTHEST, Box, Space, rounded_down
from elmwood._data.encoding.targets import Values
from elmwood.constraints import Constraint, Derivative, Value

# Between these, no product in a proof underflows or overflows.
_SIZES = (1e-80, 1e80)
# The share of a side's unit that is kept clear of the solver's errors.
CLEARANCE = 1e-8


class Term(NamedTuple):
    """`coefficient` times an output's derivative in each of `features` in turn."""

    output: int
    features: tuple[int, ...]
    coefficient: float


@dataclass(frozen=True, eq=False)
class Side:
    """Σ terms + offset ≥ 0 throughout `box`: one end of constraint number `source`.

    The sum is in the user's units. A coefficient is good to a few units in the last place, and
    the offset is rounded down. `bound` is the end itself, over the first term's own coefficient.
    """

    source: int
    terms: tuple[Term, ...]
    offset: float
    box: Box
    bound: Fraction
    has_region: bool

    @property
    def sign(self) -> int:
        return 1 if self.terms[0].coefficient > 0 else -1

    @property
    def order(self) -> int | None:
        """That of the derivative, if there is only one term."""
        return len(self.terms[0].features) if len(self.terms) == 1 else None

    @property
    def is_sign(self) -> bool:
        """Whether it holds once every node's own term has the right sign."""
        return bool(self.order) and self.offset == 0

    @property
    def outputs(self) -> set[int]:
        return {term.output for term in self.terms}

    @property
    def unit(self) -> float:
        """The size of the sum for a machine that changes by about 1 across the box."""
        widths = np.maximum(self.box.radius, 1e-3 * self.box.reach + 1e-9)
        return float(sum(abs(t.coefficient) / widths[list(t.features)].prod() for t in self.terms))

    def bounds(self, pin: Pin) -> bool:
        """Whether it limits the very value that `pin` sets."""
        return bool(self.order == 0 and pin.output in self.outputs and self.box.holds(pin.point))


@dataclass(frozen=True, eq=False)
class Pin:
    """An output is `target` at the encoded `point`, which is `value` in the user's units.

    `shift` is how far `target` was moved from `value`, to clear a bound.
    """

    source: int
    output: int
    point: Array
    target: float
    value: float
    shift: float = 0.0


@dataclass(frozen=True, eq=False)
class Demands:
    """`names` are the constraints as the user wrote them.

    The machine must meet `sides` and `pins`. Those in `held` are met by clipping its output.
    """

    names: tuple[str, ...]
    sides: tuple[Side, ...]
    pins: tuple[Pin, ...]
    whole: Box
    held: tuple[Side, ...] = ()

    @property
    def hull(self) -> Box:
        boxes = [side.box for side in self.sides + self.held]
        return reduce(Box.hull, boxes + [Box(p.point, p.point) for p in self.pins], self.whole)

    @property
    def has_joint_sides(self) -> bool:
        return any(len(side.outputs) > 1 for side in self.sides)

    def with_clipping(self, *, in_regions: bool) -> Demands:
        """With each bound on an output held, if clipping to it can break nothing else."""
        held = [
            side
            for side in self.sides
            if side.order == 0
            and (in_regions or not side.has_region)
            and all(_survives(other, side) for other in self.sides + self.held)
            and all(_is_untouched(pin, side) for pin in self.pins)
        ]
        others = tuple(side for side in self.sides if side not in held)
        return replace(self, sides=others, held=(*self.held, *held))

    def with_room(self) -> Demands:
        """With each pin that lies on a bound moved just inside it, where a proof can reach."""
        pins = list(self.pins)
        for (k, pin), side in itertools.product(enumerate(pins), self.sides):
            if side.bounds(pin):
                room = (side.terms[0].coefficient * pin.target + side.offset) / side.unit
                if room < 2 * CLEARANCE:
                    shift = side.sign * 2 * CLEARANCE
                    pins[k] = replace(pin, target=pin.target + shift, shift=abs(shift))
        return replace(self, pins=tuple(pins))

    def of_output(self, output: int) -> Demands:
        """What concerns this output alone, for a machine that has no other."""
        sides = [side for side in self.sides if side.outputs == {output}]
        return replace(
            self,
            sides=tuple(
                replace(side, terms=tuple(t._replace(output=0) for t in side.terms))
                for side in sides
            ),
            pins=tuple(replace(pin, output=0) for pin in self.pins if pin.output == output),
        )

    def listed(self, sources: Any) -> str:
        return " and ".join(self.names[source] for source in sorted(set(sources)))


def demands_of(constraints: Sequence[Constraint], space: Space, targets: Values) -> Demands:
    sides: list[Side] = []
    pins: list[Pin] = []
    for source, constraint in enumerate(constraints):
        try:
            if isinstance(constraint, Value):
                point, value = space.point(constraint.point), float(constraint.value)
                for k in _outputs(constraint.output, targets):
                    target = (value - targets.centre[k]) / targets.scale[k]
                    pins.append(Pin(source, k, point, target, value))
            else:
                sides += _sides(source, constraint, space, targets)
        except ValueError as error:
            raise ValueError(f"{constraint!r}: {error}") from None
    demands = Demands(tuple(map(repr, constraints)), tuple(sides), tuple(pins), space.box(None))
    for side in demands.with_clipping(in_regions=False).sides:
        # The region would stop short of the training range.
        if len(far := np.flatnonzero(side.box.reach >= FARTHEST)):
            name = space.encoder.name(space.encoder.owners()[far[0]])
            raise ValueError(
                f"{demands.names[side.source]}: column {name!r} has values too extreme for a "
                "proof. Rescale it, drop its outliers, or give it a narrower region."
            )
    return demands


def _outputs(output: Any, targets: Values) -> list[int]:
    every = list(range(targets.n_outputs))
    if output is not None and output not in every:
        raise ValueError(f"output must be a position from 0 to {every[-1]}.")
    return every if output is None else [int(output)]


def _sides(source: int, constraint: Any, space: Space, targets: Values) -> Iterator[Side]:
    given, low, high = constraint.inequality()
    scales = space.encoder.numbers.scale
    is_for_each = any(term.output is None for term in given)
    for default in range(targets.n_outputs if is_for_each else 1):
        weights: dict[tuple[int, tuple[int, ...]], Fraction] = {}
        for term, weight in given.items():
            output = default if term.output is None else _outputs(term.output, targets)[0]
            named = (term.feature, term.second) if isinstance(term, Derivative) else ()
            key = output, tuple(sorted(space.number(f) for f in named if f is not None))
            weights[key] = weights.get(key, 0) + Fraction(float(weight))
        if not (weights := {key: weight for key, weight in weights.items() if weight}):
            raise ValueError("its terms cancel.")
        box = space.box(constraint.region, tuple(f for _, features in weights for f in features))
        level = sum(w * Fraction(targets.centre[k]) for (k, of), w in weights.items() if not of)
        for sign, end in ((1, low), (-1, high)):
            if end is None or math.isinf(end):
                continue
            terms = tuple(
                Term(k, of, sign * float(w) * float(targets.scale[k] / scales[list(of)].prod()))
                for (k, of), w in weights.items()
            )
            if not all(_SIZES[0] < abs(term.coefficient) < _SIZES[1] for term in terms):
                raise ValueError("the units are too extreme for a proof. Rescale the data.")
            offset = rounded_down(sign * (level - Fraction(float(end))))
            bound = Fraction(float(end)) / next(iter(weights.values()))
            yield Side(source, terms, offset, box, bound, bool(constraint.region))


def _survives(side: Side, clip: Side) -> bool:
    """Whether `side`, if the machine meets it, is still met after clipping to `clip`."""
    if not side.outputs & clip.outputs:
        return True
    if side.order == 0:
        is_apart = side.has_region and clip.has_region and not side.box.meets(clip.box)
        return is_apart or side.sign == clip.sign or clip.sign * (side.bound - clip.bound) >= 0
    # Clipping makes slopes 0 and adds kinks of one sign. At a region's edge it adds a jump.
    if clip.has_region or side.order is None or side.offset < 0:
        return False
    return side.order == 1 or (len(set(side.terms[0].features)) == 1 and side.sign == clip.sign)


def _is_untouched(pin: Pin, clip: Side) -> bool:
    is_apart = pin.output not in clip.outputs or (clip.has_region and not clip.box.holds(pin.point))
    return is_apart or clip.sign * (Fraction(pin.value) - clip.bound) >= 0
