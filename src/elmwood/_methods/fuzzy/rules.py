"""Rules and their conditions as users see them, in the table's names and units."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

_DATE_UNITS = {"D": 1.0, "m": 1 / 1440, "s": 1 / 86400, "ms": 1e-3 / 86400, "us": 1e-6 / 86400}


@dataclass(frozen=True)
class LogScale:
    """asinh((value - origin) / knee): linear within a knee of the origin, and a log beyond."""

    origin: float
    knee: float

    def __call__(self, values: Any) -> Any:
        return np.arcsinh((values - self.origin) / self.knee)

    def value_at(self, places: Any) -> Any:
        with np.errstate(over="ignore"):
            return self.origin + self.knee * np.sinh(places)

    def unit_at(self, value: float) -> float:
        """How far a value moves for a small step on this scale, per unit of that step."""
        return math.hypot(value - self.origin, self.knee)

    def formula(self, name: str, *, rounded: bool = False) -> str:
        origin = shown(abs(self.origin), 1e-5 * self.knee if rounded else 0.0, is_date=False)
        moved = f"({name} {'-' if self.origin > 0 else '+'} {origin})" if self.origin else name
        return f"asinh({moved} / {significant(self.knee, 6 if rounded else 17)})"


@dataclass(frozen=True)
class NumberCondition:
    """The membership of a value is height × exp(-½ ((value - centre) / width)²).

    That of a missing value is `missing`, which training saw if `had_missing`. Dates are in
    days from 1970. `reach` is the distance in widths from the centre to the column's mean.
    With a `log_scale`, the value and the centre are put on it first, and the width is on it.
    A value beyond `range` counts as its nearer end.
    """

    column: str
    term: str
    centre: float
    width: float
    height: float
    missing: float
    had_missing: bool
    is_date: bool
    reach: float
    log_scale: LogScale | None
    range: tuple[float, float]

    def clipped(self, values: Any) -> Any:
        return np.clip(values, *self.range)

    def membership(self, values: Any) -> Any:
        """Of values that are not missing."""
        placed = self.log_scale or np.asarray
        distances = (placed(self.clipped(values)) - placed(self.centre)) / self.width
        return self.height * np.exp(-0.5 * distances**2)

    def __str__(self) -> str:
        # Far from the centre, rounding has more effect on the membership.
        leverage = max(self.reach, 1.0)
        width = significant(self.width, 4 + round(2 * math.log10(leverage)))
        if math.isinf(self.width):
            parts = [f"any value {significant(self.height)}"]
        else:
            centre = self.shown(self.centre, self.width / leverage)
            name = "log width" if self.log_scale else "width"
            parts = [f"centre {centre}", f"{name} {width}" + " days" * self.is_date]
            parts += [f"height {significant(self.height)}"] * (self.height != 1)
        if self.had_missing:
            parts.append(f"missing {significant(self.missing)}")
        return f"{one_line(self.column)} is {self.term} ({', '.join(parts)})"

    def shown(self, value: float, width: float) -> str:
        """A value of this column, rounded to a small share of a `width`."""
        step = width if self.log_scale is None else min(width, 1) * self.log_scale.unit_at(value)
        return shown(value, 5e-3 * step, self.is_date)


@dataclass(frozen=True)
class CategoryCondition:
    """`levels` has each level's membership, highest first, under None for a missing value.

    Any level that it lacks has the membership `other`. `term` sums this up in words.
    """

    column: str
    term: str
    levels: dict[str | None, float]
    other: float

    def __str__(self) -> str:
        parts = [
            f"{level_name(level)} {significant(value)}" for level, value in self.levels.items()
        ]
        parts.append(f"any other {significant(self.other)}")
        return f"{one_line(self.column)} is {self.term} ({', '.join(parts)})"


type Condition = NumberCondition | CategoryCondition


@dataclass(frozen=True)
class Rule:
    """Votes for `label` with its weight times the product of its conditions' memberships."""

    number: int
    conditions: tuple[Condition, ...]
    label: Any
    log_weight: float

    @property
    def weight(self) -> float:
        return math.exp(self.log_weight)

    def __str__(self) -> str:
        tests = "\n  AND  ".join(map(str, self.conditions)) or "anything"
        weight = significant(self.weight) if self.weight > 1e-300 else _tiny(self.log_weight)
        verdict = f"{one_line(self.label)} (weight {weight})"
        return f"Rule {self.number}\n  IF   {tests}\n  THEN {verdict}"


@dataclass(frozen=True, repr=False)
class Rules(Sequence[Rule]):
    """All that a model predicts from. Of every vote, `label_smoothing` goes to all classes alike.

    `fills` has what a missing value counts as, in each numeric column that had none in training.
    If the model `imputes`, it averages over the values that fit the other columns instead.
    `log_scales` has those of the columns that are read on one, and `ranges` the ends to
    which numbers are clipped. `level_shares` has each category's levels by their shares of the
    training rows; the rest of the rows had any other.
    """

    rules: tuple[Rule, ...]
    label_smoothing: float
    fills: dict[str, str]
    log_scales: dict[str, LogScale]
    ranges: dict[str, tuple[str, str]]
    level_shares: dict[str, dict[str | None, float]]
    imputes: bool = False

    @overload
    def __getitem__(self, index: int) -> Rule: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Rule, ...]: ...
    def __getitem__(self, index: int | slice) -> Rule | tuple[Rule, ...]:
        return self.rules[index]

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    @property
    def n_conditions(self) -> int:
        return sum(len(rule.conditions) for rule in self.rules)

    @property
    def footnotes(self) -> list[str]:
        """How the rules make a prediction."""
        lines = [
            "A rule's vote is its weight times its memberships, each Gaussian or as listed.",
            "A class's probability is its share of the votes.",
        ]
        if self.ranges:
            ranges = (f"{one_line(name)} {a} to {b}" for name, (a, b) in self.ranges.items())
            lines.append(f"A value beyond its range counts as the nearer end: {', '.join(ranges)}.")
        if self.log_scales:
            scales = self.log_scales.items()
            formulas = (scale.formula(one_line(name), rounded=True) for name, scale in scales)
            lines.append(f"A log width is measured in: {', '.join(formulas)}.")
        if self.label_smoothing:
            share = significant(self.label_smoothing)
            lines.append(f"Label smoothing: {share} of each vote goes to all classes alike.")
        for name, shares in self.level_shares.items():
            parts = [f"{level_name(level)} {significant(share)}" for level, share in shares.items()]
            rest = round(1 - sum(shares.values()), 9)
            listed = ", ".join(parts + [f"any other {significant(rest)}"] * (rest > 0))
            lines.append(f"An unknown {one_line(name)} averages the probabilities over: {listed}.")
        if self.fills and self.imputes:
            lines.append(
                "A missing value in a column that had none averages the probabilities over the "
                "values that fit the other columns."
            )
        elif self.fills:
            fills = ", ".join(f"{one_line(name)} {value}" for name, value in self.fills.items())
            lines.append(f"A missing value counts as: {fills}.")
        return lines

    def __repr__(self) -> str:
        return "\n".join([*map(str, self.rules), *self.footnotes])


def significant(value: float, digits: int = 4) -> str:
    """Rounded, with no exponent for the sizes that people write out."""
    rounded = float(f"{value:.{min(digits, 17)}g}")
    return repr(rounded).removesuffix(".0")


def shown(value: float, step: float, is_date: bool) -> str:
    """A number or date, rounded to within `step`."""
    if is_date:
        return _date(value, step)
    if not 0 < step < math.inf:
        return significant(value, 1 if step else 17)
    return significant(value, math.ceil(math.log10(max(abs(value) / step, 1.0))) + 1)


def _date(days: float, step: float) -> str:
    unit: Any = next((unit for unit, size in _DATE_UNITS.items() if size <= step), "us")
    return str(np.datetime64(round(days / _DATE_UNITS[unit]), unit))


def _tiny(log: float) -> str:
    """exp(log), which may be too small for a float."""
    exponent, rest = divmod(log / math.log(10), 1)
    return f"{10**rest:.4g}e{exponent:.0f}"


def one_line(name: object) -> str:
    """A column's name or a label, quoted if it could break the lines or steer a terminal."""
    text = str(name)
    return text if text.isprintable() else repr(text)


def level_name(level: str | None) -> str:
    return "missing" if level is None else repr(level)
