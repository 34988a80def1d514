# mypy: disable-error-code="no-any-return"
"""A stream's columns may change: a new one comes, free text repeats, or codes get a word."""

import warnings
import zlib
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array, Backend
from elmwood._basis.gated import Clip
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.boxes import Box
from elmwood._data.encoding.categories import Category
from elmwood._data.encoding.cells import FEWEST_MEASUREMENTS, level_of, quantity_of
from elmwood._data.encoding.extension import places_of
from elmwood._data.encoding.numbers import Numbers
from elmwood._data.encoding.table import Table
from elmwood._data.encoding.targets import target_array
from elmwood._estimators.extending import ExtendingELM
from elmwood._solvers.stream.opening import Opening

_SAMPLE = 256
# So short a hash identifies nobody, and by chance it repeats among those kept for 6% of rows.
_HASHES, _KEPT_HASHES = 2**14, 1024
_LATEST, _FEWEST_REPEATS = 128, 40


class ELMWithLateColumns(ExtendingELM):
    """`wholes_` lists the columns of a few whole numbers, and `hashes_` has the latest free text.

    After a change the window's rows no longer suit the encoder, so the nodes stay as they are.
    """

    _resumable = (*ExtendingELM._resumable, "opening_", "wholes_", "hashes_")
    _not_replayed = (*ExtendingELM._not_replayed, "wholes_", "hashes_")

    opening_: Opening | None
    wholes_: tuple[int, ...]
    hashes_: dict[int, Array]

    def _learn(self, rows: Rows, rng: np.random.Generator) -> None:
        super()._learn(rows, rng)
        if rows.parts is None and self._has_own_nodes():
            self._note_wholes(rows)

    def _note_wholes(self, rows: Rows) -> None:
        numbers = self.encoder_.numbers
        is_whole = np.ptp(self._ends(), axis=0) < FEWEST_MEASUREMENTS - 1
        if (places := np.flatnonzero(is_whole & _are_whole(self._ends()))).size:
            x = rows.source(np.arange(0, rows.n_rows, -(-rows.n_rows // _SAMPLE)), "float64").x
            values = x[:, places] * _finite(numbers.scale)[places] + numbers.centre[places]
            places = places[_are_whole(np.where(x[:, places] == 0, 0, values))]
        self.wholes_ = tuple(sorted({*numbers.columns[places].tolist()} - {*self.encoder_.dates}))

    def _ends(self) -> Array:
        """Of each number, in its own units."""
        numbers = self.encoder_.numbers
        ends = np.array([self._span().low, self._span().high])[:, : len(numbers.columns)]
        return ends * _finite(numbers.scale) + numbers.centre

    def _table_to_learn(self, X: Any, given: Table, y: Any) -> Table:
        """X with the model's columns, once these allow for what it brings."""
        names, owner = self.encoder_.names, type(self).__name__
        if names and given.names and given.names != names:
            self._add_columns(given, y)
        encoder = self.encoder_
        table = encoder.table(X, owner, given)
        if not (doubtful := table.not_plain()) or not self._can_extend():
            return table
        rows = slice(0, table.n_rows)
        used = {*encoder.numbers.columns.tolist(), *(each.column for each in encoder.categories)}
        for column in doubtful:
            if column in getattr(self, "wholes_", ()):
                if "text" in map(quantity_of, table.distinct(rows, column)[0]):
                    self._as_levels(column)
            elif column not in used and column not in getattr(self, "constants_", ()):
                is_given = not (names and given.names) or encoder.name(column) in given.names
                if is_given and not self.opening_:
                    self._watch(column, table.cells(rows, column))
        return table

    def _can_extend(self) -> bool:
        return self._has_own_nodes() and "span_" in vars(self)

    def _add_columns(self, given: Table, y: Any) -> None:
        """As columns that have been empty so far. Lists and copies of the target are no inputs."""
        encoder, rows = self.encoder_, slice(0, given.n_rows)
        known = set(encoder.names or ())
        if not (extra := [j for j, name in enumerate(given.names or ()) if name not in known]):
            return
        y = target_array(y, given.n_rows, type(self).__name__).reshape(given.n_rows, -1)
        targets = [list(map(level_of, each)) for each in y.T.tolist()]
        columns = {given.name(j): given.cells(rows, j) for j in extra}
        new = tuple(
            name
            for name, cells in columns.items()
            if all(isinstance(cell, Hashable) for cell in cells)
            and list(map(level_of, cells)) not in targets
        )
        if new and (hasattr(self, "reading_") or not self._can_extend()):
            reason = "has the columns of its training file, or nodes that are fixed"
            warnings.warn(f"{list(new[:10])} are not learnt: this model {reason}.", stacklevel=4)
        elif new:
            names = (*(encoder.names or ()), *new)
            empty = dict.fromkeys(range(encoder.n_columns, len(names)))
            self.encoder_ = replace(
                encoder, n_columns=len(names), names=names, n_late=encoder.n_late + len(new)
            )
            self.constants_, self.window_ = {**self._known().constants, **empty}, None
            self.opening_ = self.opening_ and self.opening_.widened(new)

    def _watch(self, column: int, cells: list[Any]) -> None:
        """Free text whose values have begun to repeat is learnt from here on, as if it were new."""
        levels = filter(None, map(level_of, cells[-_KEPT_HASHES:]))
        new = [zlib.crc32(level.encode(errors="replace")) % _HASHES for level in levels]
        known = getattr(self, "hashes_", {})
        hashes = np.append(known.get(column, ()), new).astype(np.int16)[-_KEPT_HASHES:]
        self.hashes_ = known | {column: hashes}
        latest, is_known = hashes[-_LATEST:], np.zeros(_HASHES, bool)
        is_known[hashes[:-_LATEST]] = True
        if len(latest) - len(np.unique(latest[~is_known[latest]])) >= _FEWEST_REPEATS:
            self.constants_, self.window_ = {**self._known().constants, column: None}, None

    def _as_levels(self, column: int) -> None:
        """The same model, with a level for each number that the column has had.

        Its nodes get that number back from the levels' marks, so the sums stay exact.
        """
        old, numbers = self.encoder_, self.encoder_.numbers
        place = int(np.searchsorted(numbers.columns, column))
        low, high = self._ends()[:, place]
        if high - low >= 2 * FEWEST_MEASUREMENTS:
            return
        values = np.arange(np.ceil(low - 1e-3), high + 1e-3)
        levels = (*map(level_of, values), *[None] * (place in numbers.gaps))
        category = Category(column, levels, len(levels), np.zeros((0, 0)), (1,) * len(levels))
        gaps = numbers.gaps[numbers.gaps != place]
        columns, centre, scale = (
            np.delete(each, place) for each in (numbers.columns, numbers.centre, numbers.scale)
        )
        new = replace(
            old,
            numbers=Numbers(columns, centre, scale, gaps - (gaps > place)),
            categories=tuple(sorted([*old.categories, category], key=lambda each: each.column)),
        )
        places, marks = places_of(old, new), np.flatnonzero(new.owners() == column)
        own = np.flatnonzero(old.owners() == column)
        onto = np.zeros((len(marks), old.width))
        onto[: len(values), place] = (values - numbers.centre[place]) / numbers.scale[place]
        onto[len(values) :, own[1:]] = 1
        # The number and its gap are read from the first mark, which must not count twice.
        onto[0, own] -= 1
        far = np.full(old.width, np.inf)
        clip = Clip(places, marks, onto, -far, far, np.zeros(old.width), np.ones(old.width))
        machine = HOST.put(self.machine_)
        machine = replace(machine, layer=Layer((machine.layer,), clip))
        ends = np.zeros((2, new.width))
        ends[:, places] = self._span().low, self._span().high
        ends[:, marks] = [[0], [1]]
        self.encoder_, self.machine_ = new, Backend(dtype=self.dtype_).put(machine)
        self.span_, self.window_ = Box(*ends), None
        self.wholes_ = tuple(each for each in self.wholes_ if each != column)
        self.opening_ = self.opening_ and self.opening_.with_levels(column)
        self.__dict__.pop("kept_rows_", None)


def _finite(scale: Array) -> Array:
    return np.where(np.isinf(scale), 0, scale)


def _are_whole(values: Array) -> Array:
    return (abs(values - np.rint(values)) < 1e-4).all(axis=0)
