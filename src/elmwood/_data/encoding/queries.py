"""Rows to predict. One with an unknown level or number gets the mean output of its stand-ins."""

import reprlib
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.rows import Index, block_rows_for, even_slices
from elmwood._data.encoding.boxes import Box
from elmwood._data.encoding.categories import MOST_STAND_INS, Category
from elmwood._data.encoding.cells import level_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.kinds import refuse_codes, require_levels
from elmwood._data.encoding.table import Table

_CELLS_AT_ONCE = 2**22
_MOST_EXAMPLES, _MOST_COLUMNS = 3, 10


class Mixture(NamedTuple):
    """Several stand-ins for each row, which lie together: their `owners`, rising, and `weights`.

    `is_imputed` marks the rows in which numbers were drawn.
    """

    owners: Array
    weights: Array
    is_imputed: Array

    @property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def mean(self, values: Array) -> Array:
        """From a value for each stand-in, one for each row."""
        return np.add.reduceat((values.T * self.weights).T, self.starts)

    def variance(self, values: Array) -> Array:
        return self.mean(np.square(values - self.mean(values)[self.owners]))


type Pool = Callable[[Mixture, Array], Array]


@dataclass(frozen=True)
class Pooled:
    """A last step whose results have no mean, such as labels.

    Stand-ins' outputs go through `pool` in its place.
    """

    finish: Callable[[Array], Array]
    pool: Pool

    def __call__(self, outputs: Array) -> Array:
        return self.finish(outputs)

    @staticmethod
    def after(finish: Callable[[Array], Array], averaged: Callable[[Array], Array]) -> Pooled:
        """`finish` of the mean of what `averaged` makes of the outputs."""
        return Pooled(finish, lambda mixture, outputs: finish(mixture.mean(averaged(outputs))))


class Unknown(NamedTuple):
    """How many of a column's cells are no level, or are missing with no indicator, and some."""

    column: str
    n_rows: int
    examples: tuple[str | None, ...]
    may_be_rare: bool
    is_number: bool = False


class Queries:
    """A table whose levels have been looked up. `unknown` has the columns with an unknown one."""

    def __init__(self, encoder: Encoder, table: Table) -> None:
        self.encoder, self.table = encoder, table
        self.unknown: list[Unknown] = []
        self.codes = [self._look_up(category) for category in encoder.categories]
        # Encoding the rows finds out at no cost whether they need to be searched for NaN.
        self._is_encoded = self._has_missing = False

    @property
    def unfamiliar(self) -> list[Unknown]:
        """The columns with unknown levels or with missing values that have no indicator."""
        if self.encoder.covariance is None or (self._is_encoded and not self._has_missing):
            return self.unknown
        return self.unknown + self._missing[0]

    @cached_property
    def rows(self) -> Array:
        """The numbers of those that need stand-ins."""
        if not (unfamiliar := self.unfamiliar):
            return np.zeros(0, np.intp)
        missing = [self._missing[1]] if unfamiliar[-1].is_number else []
        return np.flatnonzero(np.any([*self.are_unknown(slice(None)), *missing], axis=0))

    @cached_property
    def _missing(self) -> tuple[list[Unknown], Array]:
        """The numbers that are missing with no indicator, and whether each row has one."""
        encoder, n_rows = self.encoder, self.table.n_rows
        columns = encoder.numbers.unindicated
        counts, has_missing = np.zeros(len(columns), int), np.zeros(n_rows, bool)
        for rows in even_slices(slice(0, n_rows), block_rows_for(len(columns))):
            if len(columns) and (is_nan := self._are_missing(rows, columns)).any():
                counts += is_nan.sum(axis=0)
                has_missing[rows] = is_nan.any(axis=1)
        is_rare = bool(encoder.covariance and encoder.covariance.is_sampled)
        pairs = zip(columns[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True)
        return [Unknown(encoder.name(j), n, (None,), is_rare, True) for j, n in pairs], has_missing

    def _are_missing(self, rows: Index, columns: Array) -> Array:
        return np.isnan(dense(self.table.numbers(rows, columns)))

    def is_known(self, rows: Array) -> Array:
        """False where one of the imputer's features is to be drawn: (rows, features, 1)."""
        if not self.unfamiliar[-1].is_number or (imputer := self.encoder.imputer) is None:
            return np.ones((len(rows), 0, 1), bool)
        is_known = np.ones((len(rows), len(imputer.places), 1), bool)
        columns = self.encoder.numbers.columns[imputer.places[imputer.fillable]]
        is_known[:, imputer.fillable, 0] = ~self._are_missing(rows, columns)
        return is_known

    def are_unknown(self, rows: Index) -> list[Array]:
        """For each category, which of these rows have none of its levels."""
        pairs = zip(self.encoder.categories, self.codes, strict=True)
        return [codes[rows] == len(category.levels) for category, codes in pairs]

    def unfamiliar_in(self, rows: Array) -> list[set[str]]:
        """For each of these rows, the columns in which it has an unknown level or number."""
        encoder = self.encoder
        numbers = encoder.numbers.unindicated
        columns = np.array([*numbers, *(each.column for each in encoder.categories)], int)
        cells = np.column_stack([self._are_missing(rows, numbers), *self.are_unknown(rows)])
        return [set(map(encoder.name, columns[each].tolist())) for each in cells]

    def missing(self, rows: Index) -> Array:
        """Which of these rows' numbers are missing."""
        return self._are_missing(rows, self.encoder.numbers.columns)

    def outside(self, span: Box) -> Array:
        """Whether each row has a number beyond the span, or needs stand-ins."""
        numbers, n_rows = self.encoder.numbers, self.table.n_rows
        count, is_outside = len(numbers.columns), np.zeros(n_rows, bool)
        has_no_indicator = ~np.isin(np.arange(count), numbers.missing_indicators)
        for rows in even_slices(slice(0, n_rows), max(2**20 // max(self.encoder.width, 1), 1)):
            x = dense(numbers.encode(self.table, rows, "float64"))[:, :count]
            is_beyond = (x < span.low[:count]) | (x > span.high[:count])
            is_outside[rows] = np.where(self.missing(rows), has_no_indicator, is_beyond).any(axis=1)
        is_outside[self.rows] = True
        return is_outside

    def encode(self, rows: Index, dtype: str) -> Array:
        """A caller that begins must encode every row before it asks for anything else."""
        self._is_encoded, codes = True, [codes[rows] for codes in self.codes]
        return self.encoder.encode(self.table, rows, dtype, codes, self._note_missing)

    def _note_missing(self) -> None:
        self._has_missing = True

    def stand_ins(self, dtype: str, width: int) -> Iterator[tuple[Array, Mixture, Array]]:
        """Some of `rows` at a time, their mixture, and its features.

        `width` is how many numbers the caller makes of each stand-in.
        """
        if not len(self.rows):
            return
        step = max(_CELLS_AT_ONCE // (MOST_STAND_INS * max(width, self.encoder.width)), 1)
        for part in even_slices(slice(0, len(self.rows)), step):
            rows = self.rows[part]
            codes, is_known = [each[rows] for each in self.codes], self.is_known(rows)
            has_missing = ~is_known.all(axis=(1, 2))
            mixture, codes = _mixture(self.encoder.categories, codes, has_missing)
            numeric = self.encoder.numbers.encode(self.table, rows, dtype)[mixture.owners]
            x = self.encoder.joined(numeric, codes)
            if has_missing.any() and (imputer := self.encoder.imputer):
                cells = np.ix_(has_missing[mixture.owners], imputer.places)
                given = x[cells].reshape(-1, MOST_STAND_INS, len(imputer.places))
                drawn = imputer.drawn(given, is_known := is_known[has_missing])
                x[cells] = np.concatenate(np.where(is_known.mT, given, drawn))
            yield rows, mixture, x

    def _look_up(self, category: Category) -> Array:
        cells, places = self.table.distinct(slice(0, self.table.n_rows), category.column)
        count, name = len(category.levels), self.encoder.name(category.column)
        codes = np.array(found := category.spellings.places(cells), np.int32)
        if count in found and (is_unknown := (codes == count)[places]).any():
            others = [cells[place] for place in np.unique(places[is_unknown]).tolist()]
            known = np.unique(codes[places[~is_unknown]]).tolist()
            if all(category.levels[code] is None for code in known):
                filled = [cell for cell in others if level_of(cell)]
                require_levels(name, category.levels, category.spellings.values, filled)
            else:
                present = np.flatnonzero(sizes := np.bincount(places))
                given = [cells[place] for place in present.tolist()]
                refuse_codes(name, category.levels, category.counts, given, sizes[present])
            examples = tuple(dict.fromkeys(map(level_of, others)))[: _MOST_EXAMPLES + 1]
            self.unknown.append(Unknown(name, is_unknown.sum(), examples, category.n_rare > 0))
        return codes[places]


def _mixture(
    categories: Sequence[Category], codes: list[Array], has_missing: Array
) -> tuple[Mixture, list[Array]]:
    """Each row's stand-ins, and their codes: every combination of levels, or else a sample."""
    are_unknown = [own == len(c.levels) for c, own in zip(categories, codes, strict=True)]
    strides, count = [], np.where(has_missing, MOST_STAND_INS + 1, 1)
    for category, is_unknown in zip(categories, are_unknown, strict=True):
        strides.append(count)
        size = np.where(is_unknown, len(category.stand_ins.codes), 1)
        count = np.minimum(count * size, MOST_STAND_INS + 1)
    owners, turns = np.nonzero(np.arange(MOST_STAND_INS) < count[:, None])
    is_sampled, weights, found = (count > MOST_STAND_INS)[owners], np.ones(len(owners)), []
    for category, own, is_unknown, stride in zip(
        categories, codes, are_unknown, strides, strict=True
    ):
        found.append(own[owners])
        if len(at := np.flatnonzero(is_unknown[owners])):
            members, shares, sample = category.stand_ins
            digits = turns[at] // stride[owners[at]] % len(members)
            found[-1][at] = np.where(is_sampled[at], sample[turns[at]], members[digits])
            weights[at] *= shares[digits]
    return Mixture(owners, np.where(is_sampled, 1 / MOST_STAND_INS, weights), has_missing), found


class Tally:
    """Gathers the unknown levels and numbers of a table's parts into one warning.

    A part that comes after that, or in another process, gets a warning of its own.
    """

    def __init__(self, is_open: bool = True) -> None:
        self._parts: list[tuple[int, list[Unknown]]] = []
        self._is_open = is_open

    def __reduce__(self) -> tuple[Any, ...]:
        return Tally, (False,)

    def add(self, queries: Queries) -> None:
        part = queries.table.n_rows, queries.unfamiliar
        if self._is_open:
            self._parts.append(part)
        elif part[1]:
            warn_caller(_message([part]))

    def lines(self) -> list[str]:
        """The warning, unless training had seen it all."""
        return [_message(self._parts)] if any(unknown for _, unknown in self._parts) else []

    def close(self) -> None:
        self._is_open = False
        for message in self.lines():
            warn_caller(message)


def _message(parts: list[tuple[int, list[Unknown]]]) -> str:
    columns: dict[str, list[Unknown]] = {}
    for _, unknown in parts:
        for each in unknown:
            columns.setdefault(each.column, []).append(each)
    total, told = sum(n_rows for n_rows, _ in parts), []
    for name, found in columns.items():
        examples = list(dict.fromkeys(level for each in found for level in each.examples))
        shown = ["a missing value" if e is None else reprlib.repr(e) for e in examples]
        shown[_MOST_EXAMPLES:] = ["..."] * (len(shown) > _MOST_EXAMPLES)
        count = sum(each.n_rows for each in found)
        told.append(f"in {name!r}: {count:,} of {total:,} rows ({', '.join(shown)})")
    rare = ", or too rare to learn" * any(found[0].may_be_rare for found in columns.values())
    told[_MOST_COLUMNS:] = [f"in {len(told) - _MOST_COLUMNS:,} more"] * (len(told) > _MOST_COLUMNS)
    over = "the known levels", "the values that fit the other columns"
    kinds = sorted({found[0].is_number for found in columns.values()})
    outcome = f"These get the average over {' and '.join(over[kind] for kind in kinds)}."
    return f"Not seen in training{rare}, {'; '.join(told)}. {outcome}"


def warn_caller(message: str) -> None:
    """At the caller's line, however deep in the package this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("elmwood."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
