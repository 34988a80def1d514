"""A stream's columns may change: a new one comes, free text repeats, or codes get a word."""

import zlib
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.gated import Clip
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.boxes import Box
from elmwood._data.encoding.categories import Category
from elmwood._data.encoding.cells import FEWEST_MEASUREMENTS, level_of, quantity_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.extension import places_of
from elmwood._data.encoding.numbers import Numbers
from elmwood._data.encoding.queries import warn_caller
from elmwood._data.encoding.table import Table
from elmwood._data.encoding.targets import target_array
from elmwood._solvers.stream.learner import Learner

_SAMPLE = 256
# So short a hash identifies nobody, and by chance it repeats among those kept for 6% of rows.
_HASHES, _KEPT_HASHES = 2**14, 1024
_LATEST, _FEWEST_REPEATS = 128, 40


def integer_columns(rows: Rows, encoder: Encoder, span: Box) -> tuple[int, ...]:
    """Those of a few whole numbers, which may turn out to be codes."""
    numbers, ends = encoder.numbers, _ends(encoder.numbers, span)
    is_narrow = np.ptp(ends, axis=0) < FEWEST_MEASUREMENTS - 1
    if (places := np.flatnonzero(is_narrow & _are_whole(ends))).size:
        x = rows.source(np.arange(0, rows.n_rows, -(-rows.n_rows // _SAMPLE)), "float64").x
        values = x[:, places] * _finite(numbers.scale)[places] + numbers.centre[places]
        places = places[_are_whole(np.where(x[:, places] == 0, 0, values))]
    return tuple(sorted({*numbers.columns[places].tolist()} - {*encoder.dates}))


def table_to_learn(learner: Learner, X: Any, given: Table, y: Any, *, is_from_file: bool) -> Table:
    """X with the model's columns, once these allow for what it brings.

    After a change the buffer's rows no longer suit the encoder, so the nodes stay as they are.
    """
    names, stream = learner.model.encoder.names, learner.stream
    if names and given.names and given.names != names and (new := _new_inputs(learner, given, y)):
        if learner.can_extend and not is_from_file:
            _add_columns(learner, new)
        else:
            warn_caller(
                f"{list(new[:10])} are not learnt: this model has the columns of its training "
                "file, or nodes that are fixed."
            )
    encoder = learner.model.encoder
    table = encoder.table(X, learner.settings.owner, given)
    if not (doubtful := table.not_plain()) or not learner.can_extend:
        return table
    rows = slice(0, table.n_rows)
    used = set(encoder.used)
    for column in doubtful:
        if column in stream.integer_columns:
            if "text" in map(quantity_of, table.distinct(rows, column)[0]):
                _turn_into_levels(learner, column)
        elif column not in used and column not in learner.statistics.constants:
            is_given = not (names and given.names) or encoder.name(column) in given.names
            if is_given and not stream.warmup:
                _watch_text(learner, column, table.cells(rows, column))
    return table


def _new_inputs(learner: Learner, given: Table, y: Any) -> tuple[str, ...]:
    """Lists and copies of the target are no inputs."""
    known, rows = set(learner.model.encoder.names or ()), slice(0, given.n_rows)
    if not (extra := [j for j, name in enumerate(given.names or ()) if name not in known]):
        return ()
    y = target_array(y, given.n_rows, learner.settings.owner).reshape(given.n_rows, -1)
    targets = [list(map(level_of, each)) for each in y.T.tolist()]
    return tuple(
        given.name(j)
        for j in extra
        if all(isinstance(cell, Hashable) for cell in given.cells(rows, j))
        and list(map(level_of, given.cells(rows, j))) not in targets
    )


def _add_columns(learner: Learner, new: tuple[str, ...]) -> None:
    """As columns that have been empty so far."""
    encoder, stream = learner.model.encoder, learner.stream
    names = (*(encoder.names or ()), *new)
    learner.model.encoder = replace(
        encoder, n_columns=len(names), names=names, n_late=encoder.n_late + len(new)
    )
    _await_values(learner, range(encoder.n_columns, len(names)))
    stream.warmup = stream.warmup and stream.warmup.widened(new)


def _await_values(learner: Learner, columns: Iterable[int]) -> None:
    learner.statistics.constants = {**learner.statistics.constants, **dict.fromkeys(columns)}
    learner.stream.buffer = None


def _watch_text(learner: Learner, column: int, cells: list[Any]) -> None:
    """Free text whose values have begun to repeat is learnt from here on, as if it were new."""
    levels = filter(None, map(level_of, cells[-_KEPT_HASHES:]))
    new = [zlib.crc32(level.encode(errors="replace")) % _HASHES for level in levels]
    known = learner.stream.text_hashes
    hashes = np.append(known.get(column, ()), new).astype(np.int16)[-_KEPT_HASHES:]
    learner.stream.text_hashes = known | {column: hashes}
    latest, is_known = hashes[-_LATEST:], np.zeros(_HASHES, bool)
    is_known[hashes[:-_LATEST]] = True
    if len(latest) - len(np.unique(latest[~is_known[latest]])) >= _FEWEST_REPEATS:
        _await_values(learner, [column])


def _turn_into_levels(learner: Learner, column: int) -> None:
    """The same model, with a level for each number that the column has had.

    Its nodes get that number back from the levels' indicators, so the sums stay exact.
    """
    model, stream, span = learner.model, learner.stream, learner.known().span
    old, numbers = model.encoder, model.encoder.numbers
    place = int(np.searchsorted(numbers.columns, column))
    low, high = _ends(numbers, span)[:, place]
    if high - low >= 2 * FEWEST_MEASUREMENTS:
        return
    values = np.arange(np.ceil(low - 1e-3), high + 1e-3)
    levels = (*map(level_of, values), *[None] * (place in numbers.missing_indicators))
    category = Category(column, levels, len(levels), np.zeros((0, 0)), (1,) * len(levels))
    indicated = numbers.missing_indicators[numbers.missing_indicators != place]
    columns, centre, scale = (
        np.delete(each, place) for each in (numbers.columns, numbers.centre, numbers.scale)
    )
    new = replace(
        old,
        numbers=Numbers(columns, centre, scale, indicated - (indicated > place)),
        categories=tuple(sorted([*old.categories, category], key=lambda each: each.column)),
    )
    places, indicators = places_of(old, new), np.flatnonzero(new.owners() == column)
    own = np.flatnonzero(old.owners() == column)
    onto = np.zeros((len(indicators), old.width))
    onto[: len(values), place] = (values - numbers.centre[place]) / numbers.scale[place]
    onto[len(values) :, own[1:]] = 1
    # The number and its absence are read from the first indicator, which must not count twice.
    onto[0, own] -= 1
    far = np.full(old.width, np.inf)
    clip = Clip(places, indicators, onto, -far, far, np.zeros(old.width), np.ones(old.width))
    machine = HOST.put(model.machine)
    learner.use(replace(machine, layer=Layer((machine.layer,), clip)))
    ends = np.zeros((2, new.width))
    ends[:, places] = span.low, span.high
    ends[:, indicators] = [[0], [1]]
    model.encoder, model.span = new, Box(*ends)
    stream.buffer = learner.statistics.calibration_rows = None
    stream.integer_columns = tuple(each for each in stream.integer_columns if each != column)
    stream.warmup = stream.warmup and stream.warmup.with_levels(column)


def _ends(numbers: Numbers, span: Box) -> Array:
    """Of each number, in its own units."""
    ends = np.array([span.low, span.high])[:, : len(numbers.columns)]
    in_units: Array = ends * _finite(numbers.scale) + numbers.centre
    return in_units


def _finite(scale: Array) -> Array:
    return np.where(np.isinf(scale), 0, scale)


def _are_whole(values: Array) -> Array:
    return np.asarray((abs(values - np.rint(values)) < 1e-4).all(axis=0))
