"""Extending a fitted encoder to what a stream brings later: levels, missing values and columns."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.encoding.boxes import NO_WIDTH, Box
from elmwood._data.encoding.categories import FEW_LEVELS, Category
from elmwood._data.encoding.cells import level_of, numbers_from
from elmwood._data.encoding.encoder import Encoder, learn_encoder
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.numbers import Numbers, fixed_sample
from elmwood._data.encoding.table import Table

type Constants = Mapping[int, str | None]
"""The one value of each column that was left out as constant, spelled as a level is."""

_SAMPLE = 2048
_MOST_INDICATORS = 1024


def constants_of(encoder: Encoder, table: Table, counted: Array | None) -> Constants:
    """An empty column has None. One that was left out as free text is not among them."""
    if encoder.numbers.stays_sparse:
        return {}
    unused = np.setdiff1d(np.arange(encoder.n_columns), encoder.owners()).tolist()
    rows = fixed_sample(table, _SAMPLE if len(unused) < 64 else 8, counted)
    found = {j: set(map(level_of, set(table.cells(rows, j)))) for j in unused}
    return {j: levels.pop() for j, levels in found.items() if len(levels) == 1}


@dataclass(frozen=True)
class Known:
    """What some rows had: their `encoder`, their `span` in its features, and their `constants`."""

    encoder: Encoder
    span: Box
    constants: Constants

    @property
    def is_flat(self) -> Array:
        """Whether each feature has had one value only."""
        return self.span.high - self.span.low < NO_WIDTH

    def kept(self, table: Table, given: tuple[str, ...] | None) -> KeptRows:
        """A copy of a table in the encoder's order, which came with the `given` names.

        A named column that has no feature need not be given, and is then missing.
        """
        encoder, names = self.encoder, self.encoder.names
        if len(encoder.used) == encoder.n_columns or not (names and table.names):
            rows = KeptRows.of(table)
            is_ready = rows.names == names and not table.is_sparse
            return rows if is_ready else replace(rows, values=dense(rows.values), names=names)
        used = {*encoder.used, *(j for j in self.constants if names[j] in (given or ()))}
        rows = KeptRows.of(table.arranged(tuple(names[j] for j in sorted(used or {0}))))
        rows, is_used = rows.arranged(names), np.isin(np.arange(len(names)), list(used))
        return replace(
            rows,
            values=np.where(is_used, rows.values, np.nan),
            text={j: cells for j, cells in rows.text.items() if j in used},
            storages=tuple(own if j in used else "number" for j, own in enumerate(rows.storages)),
            durations=tuple(j for j in rows.durations if j in used),
        )

    def holds(self, rows: KeptRows, x: Array) -> bool:
        """A quick test of rows whose levels are known. If it is true, none is novel."""
        if self.constants or len(self.span.flat) or self.span.including(x) is not self.span:
            return False
        categories = (each.column for each in self.encoder.categories)
        is_written = bool(rows.text) and not rows.text.keys() <= set(categories)
        return not (is_written or math.isnan(np.vdot(rows.values, rows.values)))

    def novelty(self, table: Table, x: Array | None = None) -> tuple[Array, Array]:
        """Whether each row has what there is no feature for, and whether it leaves the span.

        `x` holds the rows' features, if the caller has them.
        """
        numbers, rows, span = self.encoder.numbers, slice(0, table.n_rows), self.span
        count, raw = len(numbers.columns), _numbers(table, numbers.columns)
        is_new = np.isnan(raw)
        if len(numbers.missing_indicators):
            is_new[:, numbers.missing_indicators] = False
        if len(span.flat) and len(flat := span.flat[span.flat < count]):
            values = numbers.centre[flat] + span.low[flat] * (abs(span.low[flat]) >= NO_WIDTH)
            is_new[:, flat] |= (raw[:, flat] < values) | (raw[:, flat] > values)
        is_new = is_new.any(axis=1)
        for category in self.encoder.categories:
            is_new |= category.codes(*table.distinct(rows, category.column)) == len(category.levels)
        for column in self.constants:
            is_new |= self._departs(table, column)
        x = (numbers.encode(table, rows, "float64") if x is None else x)[:, :count]
        return is_new, ((x < span.low[:count]) | (x > span.high[:count])).any(axis=1)

    def extended(self, table: Table, scaling: str) -> Known:
        """The same rows, as told by an encoder that has features for those of `table` too."""
        encoder, constants = self.encoder, dict(self.constants)
        numbers = self._with_indicators_and_scales(table, scaling)
        categories = [_with_levels(category, table) for category in encoder.categories]
        dates, durations = encoder.dates, encoder.durations
        for column, constant in self.constants.items():
            if not self._departs(table, column).any():
                continue
            if (own := _encoder_of(table, column, scaling)) is None:
                continue
            del constants[column]
            number = _number_in(constant)
            if own.categories or number is None:
                first = Category(column, (constant,), 1, np.zeros((0, 0)), (table.n_rows,))
                categories.append(_with_levels(first, table))
            else:
                numbers = _with_column(numbers, own.numbers, table, column, number, scaling)
                dates = tuple(sorted({*dates, *[column] * len(own.dates)}))
                if durations is not None and column in table.durations():
                    durations = tuple(sorted({*durations, column}))
        categories.sort(key=lambda category: category.column)
        encoder = replace(encoder, numbers=numbers, categories=tuple(categories))
        encoder = replace(encoder, dates=dates, durations=durations)
        return self.told_by(encoder, constants)

    def told_by(self, encoder: Encoder, constants: Constants) -> Known:
        """The same rows, in the features of an extension of their encoder."""
        low = np.array([self._had(f.column, f.kind, f.level) for f in encoder.features()], float)
        high, places = low.copy(), places_of(self.encoder, encoder)
        low[places], high[places] = self.span.low, self.span.high
        return Known(encoder, Box(low, high), constants)

    def including(self, table: Table, scaling: str) -> Known:
        """What these rows and those of `table` have had."""
        known = self.extended(table, scaling)
        x = known.encoder.encode(table, slice(0, table.n_rows), "float64")
        return replace(known, span=known.span.including(x))

    def _had(self, column: int, kind: str, level: str | None) -> bool:
        """The value of a new feature on the earlier rows."""
        return column in self.constants and kind != "number" and level == self.constants[column]

    def _departs(self, table: Table, column: int) -> Array:
        cells, places = table.distinct(slice(0, table.n_rows), column)
        usual = (self.constants[column], None)
        return np.array([level_of(cell) not in usual for cell in cells])[places]

    def _with_indicators_and_scales(self, table: Table, scaling: str) -> Numbers:
        """A constant is encoded as zero whatever its scale, so that can still be learnt."""
        numbers = self.encoder.numbers
        raw, scale = _numbers(table, numbers.columns), numbers.scale.copy()
        if scaling != "none":
            is_free = self.is_flat & (abs(self.span.low) < NO_WIDTH)
            for place in np.flatnonzero(is_free[: len(scale)]):
                scale[place] = _reach(raw[:, place] - numbers.centre[place]) or scale[place]
        has_missing = np.isnan(raw).any(axis=0)
        indicated = np.union1d(numbers.missing_indicators, np.flatnonzero(has_missing))
        return replace(numbers, scale=scale, missing_indicators=indicated)


def places_of(old: Encoder, new: Encoder, features: Any = slice(None)) -> Array:
    """Where these features of an encoder lie in another, or else their column's first does."""
    place = {(f.column, f.kind, f.name, f.level): i for i, f in enumerate(new.features())}
    wanted, owners = np.array(old.features(), object)[features], new.owners().tolist()
    found = [place.get((f.column, f.kind, f.name, f.level)) for f in wanted]
    pairs = zip(wanted, found, strict=True)
    return np.array([owners.index(f.column) if i is None else i for f, i in pairs], np.intp)


def stand_ins_of(old: Encoder, new: Encoder) -> tuple[Array, Array]:
    """The indicators that only `new` has, and for each a row with its column's first in `old`.

    Of many levels, a row with no indicator set is near enough to any of them.
    """
    owners, places = new.owners(), places_of(old, new)
    few = [each.column for each in old.categories if 0 < each.n_indicators == len(each.levels)]
    few = [c.column for c in new.categories if c.column in few and c.n_indicators <= 2 * FEW_LEVELS]
    added = np.setdiff1d(np.flatnonzero(np.isin(owners, few)), places)
    is_first = np.diff(owners[places], prepend=-1) != 0
    return added, 1.0 * ((owners[added, None] == owners[places]) & is_first)


def _numbers(table: Table, columns: Array) -> Array:
    return dense(table.numbers(slice(0, table.n_rows), columns)).astype(float, copy=False)


def _number_in(constant: str | None) -> float | None:
    """NaN for an empty column, and None for text."""
    try:
        return float(numbers_from([constant], "")[0])
    except ValueError:
        return None


def _reach(steps: Array) -> float:
    """The typical size of those that are neither zero nor missing, or zero."""
    sizes = abs(steps[abs(steps) > 0])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _encoder_of(table: Table, column: int, scaling: str) -> Encoder | None:
    """Of one column alone, if it can be used."""
    cells = np.array(table.cells(slice(0, table.n_rows), column), object)[:, None]
    storage = table.storage(column)
    own = KeptRows(np.zeros(cells.shape), {0: cells[:, 0]}, (table.name(column),), (storage,))
    try:
        encoder = learn_encoder(own.table(), scaling, keeps_constants=True)
    except ValueError:
        # These rows are learnt already, and refusing them again would stop the stream for good.
        return None
    return encoder if encoder.width else None


def _with_column(
    numbers: Numbers, own: Numbers, table: Table, column: int, constant: float, scaling: str
) -> Numbers:
    """The earlier rows, in which it was `constant` or missing, lie at its centre."""
    raw, centre, scale = _numbers(table, np.array([column]))[:, 0], own.centre[0], own.scale[0]
    if not np.isnan(constant):
        centre, scale = constant, 1.0 if scaling == "none" else _reach(raw - constant) or 1.0
    place = int(np.searchsorted(numbers.columns, column))
    indicated = numbers.missing_indicators + (numbers.missing_indicators >= place)
    if np.isnan(raw + constant).any():
        indicated = np.union1d(indicated, [place])
    return replace(
        numbers,
        columns=np.insert(numbers.columns, place, column),
        centre=np.insert(numbers.centre, place, centre),
        scale=np.insert(numbers.scale, place, scale),
        missing_indicators=indicated,
    )


def _with_levels(category: Category, table: Table) -> Category:
    """New levels get indicators, which come after those of the others."""
    cells, places = table.distinct(slice(0, table.n_rows), category.column)
    is_new = category.codes(cells, np.arange(len(cells))) == len(category.levels)
    counts: Counter[Any] = Counter()
    for place, count in enumerate(np.bincount(places, minlength=len(cells)).tolist()):
        if is_new[place] and count:
            counts[level_of(cells[place])] += count
    least = 1 if len(category.levels) + len(counts) <= FEW_LEVELS else 2
    first, room = category.n_indicators, max(_MOST_INDICATORS - category.n_indicators, 0)
    new = [level for level, count in counts.most_common(room) if count >= least]
    means, known = category.means, category.counts
    return replace(
        category,
        levels=(*category.levels[:first], *new, *category.levels[first:]),
        n_indicators=first + len(new),
        counts=(*known[:first], *(counts[level] for level in new), *known[first:]),
        means=np.insert(means, [first] * len(new), 0, axis=0) if means.size else means,
    )
