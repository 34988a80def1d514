"""Boxes of encoded features: the one that the training rows span, and those that users ask for."""

import datetime
import functools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array, dense
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.categories import Category
from elmwood._data.encoding.cells import level_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.table import as_table

# The encoder stops being a straight line a little beyond this.
FARTHEST = 1e11
# A span is rounded outwards, so that of a constant is not quite empty.
NO_WIDTH = 1e-6


@dataclass(frozen=True, eq=False)
class Box:
    """Each feature from `low` to `high`. With a leading axis, several boxes."""

    low: Array
    high: Array

    @property
    def radius(self) -> Array:
        return np.asarray((self.high - self.low) / 2)

    @property
    def reach(self) -> Array:
        return np.maximum(-self.low, self.high)

    @functools.cached_property
    def flat(self) -> Array:
        """The numbers of the features that have one value only."""
        return np.flatnonzero(self.high - self.low < NO_WIDTH)

    def including(self, x: Array) -> Box:
        """It is `self` if that holds these rows."""
        if not (np.count_nonzero(x < self.low) or np.count_nonzero(x > self.high)):
            return self
        return self.hull(Box(x.min(axis=0), x.max(axis=0)))

    def holds(self, x: Array) -> Array:
        x = dense(x)
        return ((self.low <= x) & (x <= self.high)).all(axis=-1)

    def meets(self, other: Box) -> bool:
        return bool(((self.low <= other.high) & (other.low <= self.high)).all())

    def hull(self, other: Box) -> Box:
        return Box(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


def span_of(rows: Rows) -> Box:
    """The least box that holds the rows."""
    on_host = replace(rows, backend=HOST)
    return on_host.fold(_span_of_block, Box.hull, work_per_row=30 * rows.n_inputs)


class SpanWatch:
    """A source of rows that notes their span as they are read, which saves a pass."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.seen: dict[tuple[int, int], Box] = {}

    def __call__(self, index: Index, dtype: str) -> Block:
        block = self.rows.source(index, dtype)
        if isinstance(index, slice) and not self._has_seen(index.start, index.stop):
            self.seen[index.start, index.stop] = _span_of_block(block)
        return block

    def span(self) -> Box:
        if not self._has_seen(0, self.rows.n_rows):
            return span_of(self.rows)
        return functools.reduce(Box.hull, self.seen.values())

    def _has_seen(self, start: int, stop: int) -> bool:
        for first, last in sorted(self.seen.copy()):
            if first <= start:
                start = max(start, last)
        return start >= stop


def _span_of_block(block: Block) -> Box:
    """It holds the rows as float64 would encode them too."""
    low, high = ranges_of(block.x)
    if low.dtype == np.float32:
        low, high = np.nextafter(low, -np.inf), np.nextafter(high, np.inf)
    return Box(low.astype(float), high.astype(float))


@dataclass(frozen=True)
class ColumnSpace:
    """Turns columns, regions and points in the user's terms into features, boxes and rows."""

    encoder: Encoder
    span: Box

    def number(self, feature: Any) -> int:
        """The encoded feature of a column that has a derivative."""
        column = self.encoder.position(feature)
        if (place := self._place(column)) is None:
            kind = "a category" if self._category(column) else "constant, or text that is ignored"
            raise ValueError(
                f"column {self.encoder.name(column)!r} is {kind}, so it has no derivative. "
                "Give it as numbers that vary."
            )
        return place

    def box(self, region: Mapping[Any, Any] | None, known: tuple[int, ...] = ()) -> Box:
        """It holds every encoded row of the region. The features in `known` are never missing."""
        low, high = self._whole()
        scaling, present = self.encoder.numbers, list(known)
        for feature, given in (region or {}).items():
            column = self.encoder.position(feature)
            if category := self._category(column):
                self._keep_levels(category, given, low, high)
            elif (place := self._place(column)) is not None:
                low[place], high[place] = self._range(place, given)
                present.append(place)
            else:
                _ends(given, self.encoder.name(column))
        indicators = np.flatnonzero(np.isin(scaling.missing_indicators, present))
        high[len(scaling.columns) + indicators] = 0
        return Box(low, high)

    def point(self, point: Any) -> Array:
        encoder = self.encoder
        if hasattr(point, "keys"):
            cells = {encoder.position(feature): point[feature] for feature in list(point.keys())}
            missing = [encoder.name(j) for j in np.unique(encoder.owners()) if j not in cells]
            if missing:
                raise ValueError(f"the point needs a value for each of {missing}.")
        else:
            cells = dict(enumerate(np.atleast_1d(np.array(point, dtype=object))))
            if len(cells) != encoder.n_columns:
                raise ValueError(f"the point must have {encoder.n_columns} values.")
        row = np.empty((1, encoder.n_columns), object)
        for column, cell in cells.items():
            row[0, column] = _in_days(cell) if column in encoder.dates else cell
        return encoder.encode(as_table(row), slice(0, 1), "float64").ravel()

    def numbers(self, point: Array) -> dict[str, float]:
        """An encoded point's numeric columns, in their own units."""
        features = zip(self.encoder.features(), point, strict=True)
        return {f.name: float(f.centre + f.scale * z) for f, z in features if f.kind == "number"}

    def _place(self, column: int) -> int | None:
        places = np.flatnonzero(self.encoder.numbers.columns == column)
        is_read = len(places) and np.isfinite(self.encoder.numbers.scale[places[0]])
        return int(places[0]) if is_read else None

    def _category(self, column: int) -> Category | None:
        return next((each for each in self.encoder.categories if each.column == column), None)

    def _whole(self) -> tuple[Array, Array]:
        """The training range, with any missing values and any levels, new ones too."""
        count = len(self.encoder.numbers.columns)
        low, high = np.zeros(self.encoder.width), np.ones(self.encoder.width)
        for place in range(count):
            low[place], high[place] = self._range(place, (None, None))
        for category in self.encoder.categories:
            if category.means.size:
                means = self._features(category)[category.n_indicators :]
                low[means], high[means] = category.means.min(axis=0), category.means.max(axis=0)
        return low, high

    def _features(self, category: Category) -> Array:
        return np.flatnonzero(self.encoder.owners() == category.column)

    def _range(self, place: int, given: Any) -> tuple[float, float]:
        scaling = self.encoder.numbers
        name = self.encoder.name(scaling.columns[place])
        ends = np.clip([self.span.low[place], self.span.high[place]], -FARTHEST, FARTHEST)
        if scaling.columns[place] in self.encoder.dates and np.ndim(given) == 1:
            given = [_in_days(end) for end in given]
        for side, end in enumerate(_ends(given, name)):
            if end is not None:
                ends[side] = (end - scaling.centre[place]) / scaling.scale[place]
        if not np.abs(ends).max() <= FARTHEST:
            raise ValueError(f"the region of {name!r} lies too far beyond the training rows.")
        if ends[0] > ends[1]:
            raise ValueError(f"the region of {name!r} is empty within the training range.")
        # Scaling rounds twice, so the exact ends lie within this.
        return ends[0] - abs(ends[0]) * 2.0**-50, ends[1] + abs(ends[1]) * 2.0**-50

    def _keep_levels(self, category: Category, given: Any, low: Array, high: Array) -> None:
        name = self.encoder.name(category.column)
        cells = given if isinstance(given, list | tuple) else [given]
        if not cells:
            raise ValueError(f"the region of {name!r} is empty. List at least one level.")
        if unknown := [cell for cell in cells if level_of(cell) not in category.levels]:
            raise ValueError(
                f"column {name!r} has no level {unknown[0]!r}. It has {category.levels[:12]}."
            )
        codes = category.codes(list(cells), np.arange(len(cells)))
        coded = (codes[:, None] == np.arange(category.n_indicators)).astype(float)
        coded = np.hstack([coded, category.means[codes]]) if category.means.size else coded
        features = self._features(category)
        low[features], high[features] = coded.min(axis=0), coded.max(axis=0)


def rounded_down(value: Fraction) -> float:
    near = float(value)
    return near if near <= value else math.nextafter(near, -math.inf)


def _ends(given: Any, name: str) -> list[float | None]:
    ends = list(given) if np.ndim(given) == 1 else []
    if len(ends) != 2 or not all(
        end is None or (isinstance(end, numbers.Real) and math.isfinite(end)) for end in ends
    ):
        raise ValueError(
            f"the region of {name!r} must be (low, high), each a finite number or None, "
            f"not {given!r}."
        )
    if None not in ends and ends[0] > ends[1]:
        raise ValueError(f"the region of {name!r} is empty: {given[0]!r} is above {given[1]!r}.")
    return [end if end is None else float(end) for end in ends]


def _in_days(value: Any) -> Any:
    """A date, or its ISO text, counts in days as a table's does."""
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.timestamp() / 86_400
    if isinstance(value, datetime.date | np.datetime64 | str):
        return (np.datetime64(value) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    return value
