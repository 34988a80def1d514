"""Constraints in the machine's own terms, with the scaling of inputs and outputs folded in."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.boxes import FARTHEST, Box, ColumnSpace, rounded_down
from elmwood._data.encoding.targets import Values
from elmwood.constraints import Constraint, Derivative, Value

# Between these, no product in a proof underflows or overflows.
_SIZES = (1e-80, 1e80)
# The share of an inequality's unit that is kept clear of the solver's errors.
CLEARANCE = 1e-8


class Term(NamedTuple):
    """`coefficient` times an output's derivative in each of `features` in turn."""

    output: int
    features: tuple[int, ...]
    coefficient: float


@dataclass(frozen=True, eq=False)
class Inequality:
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

    def bounds(self, equality: Equality) -> bool:
        """Whether it limits the very value that `equality` sets."""
        return bool(
            self.order == 0 and equality.output in self.outputs and self.box.holds(equality.point)
        )


@dataclass(frozen=True, eq=False)
class Equality:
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
class ConstraintSystem:
    """`names` are the constraints as the user wrote them.

    The machine must meet `inequalities` and `equalities`. Clipping its output meets `clipped`.
    """

    names: tuple[str, ...]
    inequalities: tuple[Inequality, ...]
    equalities: tuple[Equality, ...]
    whole: Box
    clipped: tuple[Inequality, ...] = ()

    @property
    def hull(self) -> Box:
        boxes = [each.box for each in self.inequalities + self.clipped]
        return reduce(
            Box.hull, boxes + [Box(p.point, p.point) for p in self.equalities], self.whole
        )

    @property
    def joins_outputs(self) -> bool:
        return any(len(each.outputs) > 1 for each in self.inequalities)

    def with_clipping(self, *, in_regions: bool) -> ConstraintSystem:
        """With each bound on an output clipped, if that can break nothing else."""
        clipped = [
            clip
            for clip in self.inequalities
            if clip.order == 0
            and (in_regions or not clip.has_region)
            and all(_survives(each, clip) for each in self.inequalities + self.clipped)
            and all(_is_untouched(each, clip) for each in self.equalities)
        ]
        others = tuple(each for each in self.inequalities if each not in clipped)
        return replace(self, inequalities=others, clipped=(*self.clipped, *clipped))

    def with_room(self) -> ConstraintSystem:
        """With each equality that lies on a bound moved just inside it, where a proof can reach."""
        equalities = list(self.equalities)
        for (k, equality), limit in itertools.product(enumerate(equalities), self.inequalities):
            if limit.bounds(equality):
                room = (limit.terms[0].coefficient * equality.target + limit.offset) / limit.unit
                if room < 2 * CLEARANCE:
                    shift = limit.sign * 2 * CLEARANCE
                    moved = equality.target + shift
                    equalities[k] = replace(equality, target=moved, shift=abs(shift))
        return replace(self, equalities=tuple(equalities))

    def of_output(self, output: int) -> ConstraintSystem:
        """What concerns this output alone, for a machine that has no other."""
        inequalities = tuple(
            replace(each, terms=tuple(t._replace(output=0) for t in each.terms))
            for each in self.inequalities
            if each.outputs == {output}
        )
        equalities = (replace(each, output=0) for each in self.equalities if each.output == output)
        return replace(self, inequalities=inequalities, equalities=tuple(equalities))

    def listed(self, sources: Iterable[int]) -> str:
        return " and ".join(self.names[source] for source in sorted(set(sources)))


def system_of(
    constraints: Sequence[Constraint], space: ColumnSpace, targets: Values
) -> ConstraintSystem:
    inequalities: list[Inequality] = []
    equalities: list[Equality] = []
    for source, constraint in enumerate(constraints):
        try:
            if isinstance(constraint, Value):
                point, value = space.point(constraint.point), float(constraint.value)
                for k in _outputs(constraint.output, targets):
                    target = (value - targets.centre[k]) / targets.scale[k]
                    equalities.append(Equality(source, k, point, target, value))
            else:
                inequalities += _inequalities(source, constraint, space, targets)
        except ValueError as error:
            raise ValueError(f"{constraint!r}: {error}") from None
    system = ConstraintSystem(
        tuple(map(repr, constraints)), tuple(inequalities), tuple(equalities), space.box(None)
    )
    for inequality in system.with_clipping(in_regions=False).inequalities:
        # The region would stop short of the training range.
        if len(far := np.flatnonzero(inequality.box.reach >= FARTHEST)):
            name = space.encoder.name(space.encoder.owners()[far[0]])
            raise ValueError(
                f"{system.names[inequality.source]}: column {name!r} has values too extreme for a "
                "proof. Rescale it, drop its outliers, or give it a narrower region."
            )
    return system


def _outputs(output: int | None, targets: Values) -> list[int]:
    every = list(range(targets.n_outputs))
    if output is not None and output not in every:
        raise ValueError(f"output must be a position from 0 to {every[-1]}.")
    return every if output is None else [int(output)]


def _inequalities(
    source: int, constraint: Constraint, space: ColumnSpace, targets: Values
) -> Iterator[Inequality]:
    given, low, high = constraint.inequality()
    region = getattr(constraint, "region", None)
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
        box = space.box(region, tuple(f for _, features in weights for f in features))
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
            yield Inequality(source, terms, offset, box, bound, bool(region))


def _survives(inequality: Inequality, clip: Inequality) -> bool:
    """Whether `inequality`, if the machine meets it, is still met after clipping to `clip`."""
    if not inequality.outputs & clip.outputs:
        return True
    if inequality.order == 0:
        is_apart = inequality.has_region and clip.has_region and not inequality.box.meets(clip.box)
        is_compatible = clip.sign * (inequality.bound - clip.bound) >= 0
        return is_apart or inequality.sign == clip.sign or is_compatible
    # Clipping makes slopes 0 and adds kinks of one sign. At a region's edge it adds a jump.
    if clip.has_region or inequality.order is None or inequality.offset < 0:
        return False
    return inequality.order == 1 or (
        len(set(inequality.terms[0].features)) == 1 and inequality.sign == clip.sign
    )


def _is_untouched(equality: Equality, clip: Inequality) -> bool:
    is_apart = equality.output not in clip.outputs or (
        clip.has_region and not clip.box.holds(equality.point)
    )
    return is_apart or clip.sign * (Fraction(equality.value) - clip.bound) >= 0
