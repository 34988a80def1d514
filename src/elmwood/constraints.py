"""Prior knowledge that an ELM is proved to obey over a whole region: `constraints=[...]`.

A feature is a column's name or position, and every number is in the units of the data.

`region` maps columns to `(low, high)`, or to a list of a category's levels. A column that it
leaves out, and an end that is None, keep the range of the training rows. `output` is the
position of one of several targets; without it a constraint holds for each.
"""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from typing import Any

__all__ = [
    "Bounded",
    "Concave",
    "Constraint",
    "ContradictionError",
    "Convex",
    "Derivative",
    "Linear",
    "Monotonic",
    "Output",
    "ProofError",
    "Slope",
    "Value",
]

type Feature = str | int
type Region = Mapping[Any, Any] | None


class ProofError(ValueError):
    """No model was found for which every constraint could be proved."""


class ContradictionError(ProofError):
    """The constraints rule each other out."""


class _Brief:
    def __repr__(self: Any) -> str:
        shown = [
            f"{field.name}={value!r}" if field.default is not MISSING else repr(value)
            for field in fields(self)
            if (value := getattr(self, field.name)) is not field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Output(_Brief):
    """The prediction, as a term of `Linear`."""

    output: int | None = None


@dataclass(frozen=True, repr=False)
class Derivative(_Brief):
    """The prediction's derivative in `feature` and then in `second`, as a term of `Linear`."""

    feature: Feature
    second: Feature | None = None
    _: KW_ONLY
    output: int | None = None


type Terms = Mapping[Output | Derivative, float]


class Constraint(_Brief):
    """What every constraint is: low ≤ Σ coefficient · term ≤ high."""

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        raise TypeError("Use one of the constraints in elmwood.constraints.")

    def __post_init__(self) -> None:
        terms, low, high = self.inequality()
        for end, open_end in ((low, -math.inf), (high, math.inf)):
            if end is not None and end != open_end and not _is_finite(end):
                raise ValueError(f"{self!r}: {end!r} must be a finite number.")
        if low in (None, -math.inf) and high in (None, math.inf):
            raise ValueError(f"{self!r} constrains nothing. Give low, high or both.")
        if low is not None and high is not None and low > high:
            raise ContradictionError(f"{self!r} is contradictory: low is above high.")
        if not isinstance(terms, Mapping) or not all(
            isinstance(term, Output | Derivative) and _is_finite(coefficient)
            for term, coefficient in terms.items()
        ):
            raise ValueError(f"{self!r}: terms must map Output() and Derivative(...) to numbers.")
        if not any(terms.values()):
            raise ValueError(f"{self!r} constrains nothing. Give a term that is not 0.")
        if not isinstance(region := getattr(self, "region", None), Mapping | None):
            raise ValueError(f"{self!r}: region must be a dict from column to (low, high).")
        if region:
            object.__setattr__(self, "region", {name: _listed(region[name]) for name in region})


@dataclass(frozen=True, repr=False)
class Bounded(Constraint):
    """The prediction stays from `low` to `high`."""

    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    region: Region = None
    output: int | None = None

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        return {Output(self.output): 1}, self.low, self.high


@dataclass(frozen=True, repr=False)
class Monotonic(Constraint):
    """The prediction never falls, or with `increasing=False` never rises, as `feature` grows.

    For a classifier it is the probability of the second class.
    """

    feature: Feature
    increasing: bool = True
    _: KW_ONLY
    region: Region = None
    output: int | None = None

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        if self.increasing not in (True, False):
            raise ValueError(f"{self!r}: increasing must be True or False.")
        terms: Terms = {_derivative(self, 1): 1}
        return (terms, 0, None) if self.increasing else (terms, None, 0)


@dataclass(frozen=True, repr=False)
class Slope(Constraint):
    """The prediction's change for each unit of `feature` stays from `low` to `high`."""

    feature: Feature
    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    region: Region = None
    output: int | None = None

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        return {_derivative(self, 1): 1}, self.low, self.high


@dataclass(frozen=True, repr=False)
class Convex(Constraint):
    """The slope in `feature` never falls as `feature` grows."""

    feature: Feature
    _: KW_ONLY
    region: Region = None
    output: int | None = None

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        return {_derivative(self, 2): 1}, 0, None


@dataclass(frozen=True, repr=False)
class Concave(Constraint):
    """The slope in `feature` never rises as `feature` grows."""

    feature: Feature
    _: KW_ONLY
    region: Region = None
    output: int | None = None

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        return {_derivative(self, 2): 1}, None, 0


@dataclass(frozen=True, repr=False)
class Value(Constraint):
    """The prediction at `point` is `value`. A point is a row: a dict by column, or a list."""

    point: Mapping[Any, Any] | Sequence[Any]
    value: float
    _: KW_ONLY
    output: int | None = None

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        return {Output(self.output): 1}, self.value, self.value


@dataclass(frozen=True, repr=False)
class Linear(Constraint):
    """A weighted sum of outputs and derivatives stays from `low` to `high`.

    `Linear({Derivative("time"): 1, Output(): 0.5}, high=0)` says that f′ + f / 2 ≤ 0.
    """

    terms: Terms
    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    region: Region = None

    def inequality(self) -> tuple[Terms, float | None, float | None]:
        return self.terms, self.low, self.high


def _derivative(constraint: Any, order: int) -> Derivative:
    feature = constraint.feature
    if not isinstance(feature, str | numbers.Integral):
        raise ValueError(f"{constraint!r}: give one column's name or position, not {feature!r}.")
    second = constraint.feature if order == 2 else None
    return Derivative(constraint.feature, second, output=constraint.output)


def _listed(given: Any) -> Any:
    """Ends or levels that came as a set or an array, as a list."""
    if isinstance(given, set | frozenset):
        return sorted(given, key=lambda cell: (0, cell) if _is_finite(cell) else (1, str(cell)))
    return list(given) if getattr(given, "ndim", 0) == 1 else given


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)
