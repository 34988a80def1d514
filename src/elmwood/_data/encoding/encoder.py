"""A raw table in, a matrix of scaled features out, the same way at training and prediction."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Index
from elmwood._data.encoding.categories import Category, folds_of, learn_category, rows_for_levels
from elmwood._data.encoding.cells import kind_of
from elmwood._data.encoding.covariance import (
    INDICATOR,
    NUMBER,
    SAMPLE,
    Covariance,
    Imputer,
    factor_model,
)
from elmwood._data.encoding.kept import completed
from elmwood._data.encoding.kinds import require_quantity
from elmwood._data.encoding.messages import nearest, quoted
from elmwood._data.encoding.numbers import Numbers, fixed_sample, learn_numbers, sample_size
from elmwood._data.encoding.table import ArrayTable, FrameTable, Table, as_table

_CATEGORY_SAMPLE = 2**18
_KIND_SAMPLE = 2048


@dataclass(frozen=True)
class EncodedFeature:
    """One encoded column. A "number" is (value - centre) / scale, and an indicator 0 or 1."""

    column: int
    kind: Literal["number", "missing", "level", "mean"]
    name: str
    level: str | None = None
    centre: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Encoder:
    """Features come in this order: numbers, their missing indicators, then each category's.

    `durations` is None if it is not known which of the numbers were durations. Without a
    `covariance`, a missing number lies at its column's centre. The last `n_late` columns joined
    a stream later, and a table may lack them.
    """

    n_columns: int
    names: tuple[str, ...] | None
    numbers: Numbers
    dates: tuple[int, ...]
    categories: tuple[Category, ...]
    durations: tuple[int, ...] | None = ()
    covariance: Covariance | None = field(default=None, compare=False)
    n_late: int = 0

    @functools.cached_property
    def width(self) -> int:
        numeric = len(self.numbers.columns) + len(self.numbers.missing_indicators)
        return numeric + sum(category.width for category in self.categories)

    @functools.cached_property
    def used(self) -> list[int]:
        """The columns that are read: the numbers, then the categories."""
        return [*self.numbers.columns.tolist(), *(each.column for each in self.categories)]

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"

    def position(self, column: object) -> int:
        """Of a column that the user gives by its name or its position."""
        names = [self.name(j) for j in range(self.n_columns)]
        if isinstance(column, str) and column in names:
            return names.index(column)
        if isinstance(column, Integral) and not isinstance(column, bool):
            at = int(column)
            is_name = str(at) in names
            if -len(names) <= at < len(names):
                if is_name and names[at] != str(at):
                    raise ValueError(
                        f"feature {at} could be a position or a name. Write '{at}' for the "
                        f"column of that name, or {names[at]!r} for the one at that position."
                    )
                return at % len(names)
            if is_name:
                return names.index(str(at))
        hint = f"The {len(names):,} columns are {quoted(names, 12)}."
        if near := nearest(str(column), names):
            hint = f"Did you mean {near!r}?"
        elif not isinstance(column, str):
            hint += f" Positions are 0 to {len(names) - 1}."
        raise ValueError(f"unknown feature {column!r}. {hint}")

    def kinds(self) -> dict[str, str]:
        """Each column's name, to "number", "date", "category" or "ignored"."""
        kinds = dict.fromkeys(self.numbers.columns.tolist(), "number")
        kinds |= {column: "date" for column in self.dates if column in kinds}
        kinds |= {category.column: "category" for category in self.categories}
        return {self.name(j): kinds.get(j, "ignored") for j in range(self.n_columns)}

    def owners(self) -> Array:
        """The column that each feature comes from."""
        repeated = [np.full(category.width, category.column) for category in self.categories]
        return np.concatenate([self.numbers.columns, self.numbers.indicated, *repeated])

    def keys(self) -> list[tuple[int, int]]:
        """Each feature's column and code, which stay the same when a stream adds others."""
        keys = [(j, NUMBER) for j in self.numbers.columns.tolist()]
        keys += [(j, INDICATOR) for j in self.numbers.indicated.tolist()]
        return keys + [(c.column, code) for c in self.categories for code in range(c.width)]

    @functools.cached_property
    def imputer(self) -> Imputer | None:
        return self.covariance.imputer(self.keys(), self.numbers) if self.covariance else None

    def features(self) -> list[EncodedFeature]:
        numbers = self.numbers
        scaled = zip(numbers.columns.tolist(), numbers.centre, numbers.scale, strict=True)
        features = [EncodedFeature(j, "number", self.name(j), None, c, s) for j, c, s in scaled]
        for j in numbers.indicated.tolist():
            features.append(EncodedFeature(j, "missing", f"{self.name(j)} is missing"))
        for category in self.categories:
            j, name = category.column, self.name(category.column)
            for level in category.levels[: category.n_indicators]:
                shown = "missing" if level is None else level
                features.append(EncodedFeature(j, "level", f"{name} is {shown}", level))
            for k in range(category.width - category.n_indicators):
                features.append(EncodedFeature(j, "mean", f"{name}: target mean {k}"))
        return features

    def table(self, data: Any, owner: str, given: Table | None = None) -> Table:
        """`data` with its columns in training order: by name if both have names.

        Numbers, dates and durations must be what they were, unless it is a `Table` already.
        `given` is `as_table(data)`, if the caller has that.
        """
        table = self._in_order(given or as_table(data), owner)
        if type(data) is np.ndarray or not isinstance(data, Table):
            if type(table) is ArrayTable:
                table.names = self.names
            self._require_quantities(table)
        return table

    def encode(
        self,
        table: Table,
        rows: Index,
        dtype: str,
        codes: list[Array] | None = None,
        on_missing: Callable[[], None] | None = None,
    ) -> Array:
        """`codes` are each category's for these rows, if they have been looked up."""
        numeric = self.numbers.encode(table, rows, dtype, on_missing)
        if not self.categories:
            return numeric
        codes = codes or [
            each.codes(*table.distinct(rows, each.column)) for each in self.categories
        ]
        in_training = any(category.means.ndim == 3 for category in self.categories)
        return self.joined(numeric, codes, folds_of(table, rows) if in_training else None)

    def joined(self, numeric: Array, codes: list[Array], folds: Array | None = None) -> Array:
        """All the features, from the numeric ones and each category's codes."""
        encoded = np.zeros((self.width, len(numeric)), numeric.dtype).T
        start = numeric.shape[1]
        encoded[:, :start] = numeric
        for category, own in zip(self.categories, codes, strict=True):
            category.write(own, folds, encoded[:, start : start + category.width])
            start += category.width
        return encoded

    def imputing_within(self, low: Array, high: Array, ignored: Iterable[int]) -> Encoder:
        """For a proof: imputed features stay in this box, and do not depend on those `ignored`."""
        if self.covariance is None:
            return self
        known = self.covariance.within(np.array([low, high], float), self.keys(), self.numbers)
        return replace(self, covariance=replace(known, ignored=tuple(sorted(map(int, ignored)))))

    def for_prediction(self) -> Encoder:
        return replace(self, categories=tuple(c.for_prediction() for c in self.categories))

    @functools.cached_property
    def _times(self) -> dict[int, str]:
        found = [(j, "dates") for j in self.dates]
        found += [(j, "durations") for j in self.durations or ()]
        return {column: quantity for column, quantity in found if column in self._numeric}

    @functools.cached_property
    def _numeric(self) -> frozenset[int]:
        return frozenset(self.numbers.columns.tolist())

    def _require_quantities(self, table: Table) -> None:
        for column in dict.fromkeys((*self._times, *table.not_plain())):
            if column in self._numeric:
                found = table.quantity(column)
                if found != "durations" or self.durations is not None:
                    require_quantity(self.name(column), self._times.get(column, "numbers"), found)

    def _in_order(self, table: Table, owner: str) -> Table:
        if self.names and table.names:
            return table if table.names == self.names else self._by_name(table, table.names)
        if isinstance(table, FrameTable) and _are_shuffled_positions(self.names or table.names):
            raise ValueError(
                "The columns are numbered, in another order than in training. Put them in that "
                "order, and pass X.to_numpy() to match them by position."
            )
        if table.n_columns != self.n_columns:
            raise ValueError(
                f"X has {table.n_columns} features, but {owner} is expecting {self.n_columns} "
                "features as input."
            )
        return table

    def _by_name(self, table: Table, given: tuple[str, ...]) -> Table:
        present, kinds = set(given), self.kinds()
        missing = [name for name in kinds if name not in present and kinds[name] != "ignored"]
        if missing and set(missing) <= set(list(kinds)[self.n_columns - self.n_late :]):
            return completed(table, tuple(kinds))
        if missing:
            near = nearest(missing[0], present - set(kinds))
            hint = f" Is {near!r} meant to be {missing[0]!r}?" if near else ""
            listed = quoted(missing, 10)
            raise ValueError(f"The model needs columns that are missing: {listed}.{hint}")
        return table.arranged(tuple(kinds))


def learn_encoder(
    table: Table,
    scaling: str = "standard",
    targets: Callable[[Index], Array] | None = None,
    counted: Array | None = None,
    *,
    keeps_constants: bool = False,
) -> Encoder:
    """The encoder for the training rows themselves; others need its `for_prediction()`.

    `targets` lets categories with many levels be coded by their means. Only the rows
    numbered in `counted` are learnt from, if that is given. A stream `keeps_constants`, since
    they may vary later.
    """
    kinds = table.storages()

    def columns_of(kind: str) -> list[int]:
        return [j for j, each in enumerate(kinds) if each == kind] if kind in kinds else []

    for column in columns_of("mixed"):
        kinds[column] = _mixed_kind(table, column, counted)
    categories = []
    if "category" in kinds:
        rows = fixed_sample(table, _CATEGORY_SAMPLE, counted)
        sampled = None if targets is None else functools.cache(lambda: targets(rows))
        for column in columns_of("category"):
            own = rows_for_levels(table, column, rows, counted)
            categories.append(learn_category(table, column, own, sampled, keeps_constants))
    numeric = np.delete(np.arange(len(kinds)), columns_of("category"))
    encoder = Encoder(
        table.n_columns,
        table.names,
        learn_numbers(table, numeric, scaling, counted, keeps_constants),
        tuple(columns_of("date")),
        tuple(category for category in categories if category is not None),
        table.durations(),
    )
    return replace(encoder, covariance=_learn_covariance(encoder, table, counted))


def _learn_covariance(encoder: Encoder, table: Table, counted: Array | None) -> Covariance | None:
    """Of the numbers and the indicators. None if every number has a missing indicator."""
    numbers = encoder.numbers
    if numbers.stays_sparse or not len(numbers.unindicated):
        return None
    indicators = [
        replace(each, means=np.zeros((0, 0))) for each in encoder.categories if each.n_indicators
    ]
    with_indicators = replace(encoder, categories=tuple(indicators))
    rows = fixed_sample(table, min(SAMPLE, max(2**18 // with_indicators.width, 256)), counted)
    x = np.ascontiguousarray(with_indicators.encode(table, rows, "float64").T)
    is_sampled = table.n_rows > sample_size(len(numbers.columns))
    ends = ranges_of(x.T)
    mean, spread, loadings, noise, strata = factor_model(x)
    own, scale = slice(len(numbers.columns)), np.nan_to_num(numbers.scale, posinf=0)
    mean[own], spread[own] = numbers.centre + scale * mean[own], scale * spread[own]
    ends[:, own] = numbers.centre + scale * ends[:, own]
    columns, codes = np.array(with_indicators.keys(), np.int32).T.copy()
    return Covariance(columns, codes, mean, spread, loadings, noise, strata, is_sampled, ends)


def for_training_again(
    encoder: Encoder, table: Table, targets: Callable[[Index], Array], counted: Array | None
) -> Encoder:
    """A fitted `encoder`, with its folds back if its target means came from these very rows."""

    def with_folds(known: Category) -> Category:
        if not known.means.size:
            return known
        rows = fixed_sample(table, _CATEGORY_SAMPLE, counted)
        again = learn_category(table, known.column, rows, lambda: targets(rows))
        if again is None or again.levels != known.levels:
            return known
        return again if np.array_equal(again.for_prediction().means, known.means) else known

    return replace(encoder, categories=tuple(map(with_folds, encoder.categories)))


def _are_shuffled_positions(names: tuple[str, ...] | None) -> bool:
    if not names or not names[0].isdigit():
        return False
    positions = tuple(map(str, range(len(names))))
    return names != positions and set(names) == set(positions)


def _mixed_kind(table: Table, column: int, counted: Array | None) -> Any:
    """Text in a few rows settles it. That there is none takes more rows to show."""
    for most in (_KIND_SAMPLE, _CATEGORY_SAMPLE):
        kind = kind_of(table.cells(fixed_sample(table, most, counted), column), table.name(column))
        if kind == "category" or table.n_rows <= most:
            break
    return kind
