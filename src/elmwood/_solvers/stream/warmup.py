"""A stream's first rows, from which its scaling and nodes are drawn again as more come."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._arrays.linalg import cholesky, solve_cholesky
from elmwood._basis.layer import Layer
from elmwood._basis.soundness import check_part
from elmwood._data.blocks.updates import Sums, faded, mapped
from elmwood._data.encoding.categories import FEW_LEVELS, learn_category
from elmwood._data.encoding.cells import level_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.new_classes import in_coding
from elmwood._data.encoding.soundness import check_encoder
from elmwood._data.encoding.table import Table
from elmwood._data.encoding.targets import Values
from elmwood._solvers.stream.buffer import SETTLING_ROWS
from elmwood._solvers.stream.state import Predictor

GROWN_FROM = 200
# Sums pass to other nodes only by approximation, so after a plain file the nodes settle early.
SKETCHED_BELOW = 64
_STEPS = 16
_HASHED = "\0"
_PROBES_A_NODE = 8
_PROBE_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Sketch:
    """What a plain file keeps of those rows: their sums, and a histogram of each column.

    Each column of `cells` and `y` is rounded and sorted on its own, so they hold no row.
    """

    cells: KeptRows
    y: Array
    encoder: Encoder
    layer: Layer
    targets: Any
    sums: Sums

    @property
    def has_hashes(self) -> bool:
        cells = (cell for column in self.cells.text.values() for cell in column)
        return any(cell and cell.startswith(_HASHED) for cell in cells)

    def check_shapes(self, width: int) -> None:
        check_encoder(self.encoder)
        check_part(self.layer, self.encoder.width)

    def shuffled(self, count: int, rng: np.random.Generator) -> KeptRows:
        """Made-up rows, whose columns have these histograms and are independent."""
        index = np.arange(count) % len(self.y)
        text = {j: cells[rng.permutation(index)] for j, cells in self.cells.text.items()}
        return replace(self.cells, values=rng.permuted(self.cells.values[index], axis=0), text=text)

    def sums_on(self, encoder: Encoder, layer: Layer, targets: Any, rng: Any) -> Sums:
        """The sums on other nodes, each taken as the nearest linear function of the old ones."""
        probes = self.shuffled(max(_PROBES_A_NODE * self.layer.size, 2 * len(self.y)), rng)
        old, new = (
            nodes(each.encode(table := probes.arranged(each.names).table(), _all(table), "float64"))
            for each, nodes in ((self.encoder, self.layer), (encoder, layer))
        )
        centre, old = old.mean(axis=0), old - old.mean(axis=0)
        gram = old.T @ old
        factor = cholesky(gram, _PROBE_RIDGE * (gram.diagonal().mean() + 1))
        assert factor is not None
        matrix = solve_cholesky(factor, old.T @ new)
        sums = in_coding(self.sums, self.targets, targets)
        return mapped(sums, matrix, new.mean(axis=0) - centre @ matrix)


@dataclass(frozen=True, eq=False)
class Warmup:
    """The `rows` follow those of the `sketch`. The nodes were last drawn from `n_used` of all.

    `n_novel` of the others have what those lacked.
    """

    rows: KeptRows
    y: Array
    weights: Array
    n_used: int
    n_novel: int = 0
    sketch: Sketch | None = None

    def adding(
        self, table: Table, y: Array, weights: Array | None, fading: float, n_novel: int
    ) -> Warmup:
        return Warmup(
            self.rows.followed_by(table),
            np.concatenate([self.y, y]),
            np.concatenate(
                [fading * self.weights, np.ones(len(y)) if weights is None else weights]
            ),
            self.n_used,
            self.n_novel + n_novel,
            self.sketch and replace(self.sketch, sums=faded(self.sketch.sums, fading)),
        )

    def widened(self, names: tuple[str, ...]) -> Warmup:
        sketch = self.sketch and replace(self.sketch, cells=self.sketch.cells.widened(names))
        return replace(self, rows=self.rows.widened(names), sketch=sketch)

    def with_levels(self, column: int) -> Warmup:
        """The column stays a category, however many numbers may follow."""
        storages = list(self.rows.storages)
        storages[column] = "category"
        return replace(self, rows=replace(self.rows, storages=tuple(storages)))

    @property
    def is_due(self) -> bool:
        count = len(self.y) + (len(self.sketch.y) if self.sketch else 0)
        is_doubled = count >= min(2 * self.n_used, SETTLING_ROWS)
        return is_doubled or 8 * self.n_novel >= max(self.n_used, 64)

    def whole(self) -> tuple[KeptRows, Array, Array]:
        """The rows, targets and weights, after made-up ones for those of the sketch."""
        if not (sketch := self.sketch):
            return self.rows, self.y, self.weights
        count = len(sketch.y)
        rows = KeptRows.joined([sketch.shuffled(count, np.random.default_rng(0)), self.rows])
        rows = replace(rows, text={j: _unhashed(cells) for j, cells in rows.text.items()})
        weights = np.append(np.full(count, sketch.sums.weight / count), self.weights)
        return rows, np.concatenate([sketch.y, self.y]), weights

    def sketched(self, model: Predictor, sums: Sums) -> Warmup:
        """Without any row. The arguments are those of the model that has learnt them all."""
        encoder, layer, targets = model.encoder, model.machine.layer, model.targets
        rows, y, weights = self.whole()
        table, counted = rows.table(), np.flatnonzero(weights)
        values, text, storages = dense(rows.values)[counted], {}, list(rows.storages)
        for j, cells in rows.text.items():
            if j in encoder.numbers.columns:
                values[:, j] = table.numbers(counted, np.array([j]))[:, 0]
                storages[j] = "date" if j in encoder.dates else "number"
            else:
                category = learn_category(table, j, counted, None, True)
                named = {None, *(category.levels if category else ())}
                kept = [c if c in named else _hashed(c) for c in map(level_of, cells[counted])]
                text[j] = np.array(sorted(kept, key=str), object)
        sorted_cells = replace(
            rows, values=_histograms(values), text=text, storages=tuple(storages)
        )
        y = _histograms(y[counted]) if isinstance(targets, Values) else np.sort(y[counted], axis=0)
        none = replace(
            sorted_cells, values=values[:0], text={j: own[:0] for j, own in text.items()}
        )
        sketch = Sketch(sorted_cells, y, encoder, layer, targets, sums)
        return replace(self, rows=none, y=y[:0], weights=weights[:0], sketch=sketch)


def _all(table: Table) -> slice:
    return slice(0, table.n_rows)


def _histograms(values: Array) -> Array:
    """Each column sorted, and rounded more coarsely the further a value is from the median."""
    values = np.sort(values, axis=0).astype(float)
    for column in values.reshape(len(values), -1).T:
        known = column[: np.count_nonzero(column == column)]
        if len(known) and (distances := abs(known - known[len(known) // 2])).any():
            distances = np.maximum(distances, np.median(distances[distances > 0]))
            steps = 2.0 ** np.floor(np.log2(distances / _STEPS))
            known[:] = np.rint(known / steps) * steps
    return values


def _hashed(level: Any) -> str:
    """A value that came once may be a name or an address, but must be known if it comes again."""
    if level.startswith(_HASHED):
        return str(level)
    return _HASHED + hashlib.sha256(level.encode(errors="replace")).hexdigest()[:8]


def _unhashed(cells: Array) -> Array:
    """Those that have come again get their names back. The others must not become levels."""
    levels = list(map(level_of, cells))
    if not (hashes := {each for each in levels if each and each.startswith(_HASHED)}):
        return cells
    names = {_hashed(each): each for each in levels if each and each not in hashes}
    levels = [names.get(each, each) if each in hashes else each for each in levels]
    if len(set(levels)) <= min(FEW_LEVELS, len(levels) - 1):
        levels = [None if each in hashes else each for each in levels]
    return np.array(levels, object)
