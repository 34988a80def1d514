"""Turning a categorical column into numbers."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._blocks.rows import Index
from elmwood._inputs.cells import level_of, number_in
from elmwood._inputs.table import Table
from elmwood._records import record

_FOLDS = 5
_MOST_MARKED = 256
_MOST_MARKED_BESIDE_MEANS = 32
_MOST_MEANS = 8


@record("category")
@dataclass(frozen=True, eq=False)
class Category:
    """A 0/1 feature for each of the first `n_marked` levels, which are the most common.

    With more levels than that, each that repeats has `means`: how its targets differ from the
    average, shrunk by how little is known of it. The last row, all zeros, is for new levels.
    While training, `means` has one such table for each fold of the rows, made from the other
    folds, so that no row's own target leaks into its inputs.
    """

    column: int
    levels: tuple[str | None, ...]
    n_marked: int
    means: Array

    @property
    def width(self) -> int:
        return self.n_marked + int(self.means.shape[-1])

    @cached_property
    def _code_of(self) -> dict[str | None, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _code_of_number(self) -> dict[Any, int]:
        """A reader turns "007" into 7 in a table that lacks the column's other, textual codes."""
        numbers = [number_in(level) for level in self.levels]
        counts = Counter(numbers)
        return {n: code for code, n in enumerate(numbers) if n is not None and counts[n] == 1}

    def codes(self, cells: list[Any], places: Array) -> Array:
        new = len(self.levels)
        codes = np.array([self._code_of.get(level_of(cell), new) for cell in cells])
        for place in np.flatnonzero(codes == new).tolist():
            if isinstance(cells[place], int | float):
                codes[place] = self._code_of_number.get(cells[place], new)
        return codes[places]

    def write(self, table: Table, rows: Index, out: Array) -> None:
        """Fill `out`, which starts as zeros."""
        codes = self.codes(*table.distinct(rows, self.column))
        marked = np.flatnonzero(codes < self.n_marked)
        out[marked, codes[marked]] = 1
        if self.means.size:
            in_training = self.means.ndim == 3
            means = self.means[_folds(table, rows), codes] if in_training else self.means[codes]
            out[:, self.n_marked :] = means

    def for_prediction(self) -> "Category":
        means = self.means[-1].copy() if self.means.ndim == 3 else self.means
        return Category(self.column, self.levels, self.n_marked, means)


def learn_category(
    table: Table, column: int, rows: Index, targets: Array, keeps_constants: bool = False
) -> Category | None:
    """None if the column cannot help: it is constant, or its values do not repeat.

    `targets()` gives the encoded targets of `rows`. Without it, no means are learnt.
    """
    counts: Counter[str | None] = Counter()
    cells, places = table.distinct(rows, column)
    for cell, count in zip(cells, np.bincount(places).tolist(), strict=False):
        if count:
            counts[level_of(cell)] += count
    levels = sorted(counts, key=lambda level: (-counts[level], level is None, level))
    repeated = sum(count > 1 for count in counts.values())
    if (len(levels) == 1 and not keeps_constants) or (not repeated and len(levels) > 8):
        return None
    if len(levels) <= _MOST_MARKED_BESIDE_MEANS:
        return Category(column, tuple(levels), len(levels), np.zeros((0, 0)))
    if targets is None:
        n_marked = min(repeated, _MOST_MARKED)
        return Category(column, tuple(levels[:n_marked]), n_marked, np.zeros((0, 0)))
    common = sum(count >= max(5, len(places) / 500) for count in counts.values())
    n_marked = min(common, _MOST_MARKED_BESIDE_MEANS)
    codes = Category(column, tuple(levels), 0, np.zeros((0, 0))).codes(cells, places)
    means = _cross_fitted_means(
        codes, len(levels), _folds(table, rows), _main_directions(targets())
    )
    # A value seen once may be a name or an address, and its mean gives away that row's target.
    means = means[:, [*range(repeated), -1]]
    return Category(column, tuple(levels[:repeated]), n_marked, means)


def _folds(table: Table, rows: Index) -> Array:
    """A fold for each row number, scrambled so that no pattern in the rows' order lines up."""
    mixed = table.row_numbers(rows).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(33)) % np.uint64(_FOLDS)).astype(np.intp)


def _main_directions(targets: Array) -> Array:
    """The leading principal components of the targets with tamed tails, of unit variance."""
    low, middle, high = np.quantile(targets[:: -(-len(targets) // 4096)], [0.25, 0.5, 0.75], axis=0)
    is_spread = high - low > 1e-9
    tamed = np.arcsinh((targets - middle) / np.where(is_spread, high - low, 1))
    targets = np.where(is_spread, tamed, targets)
    centred = targets - targets.mean(axis=0)
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    kept = np.flatnonzero(variances > 1e-9 * variances[-1])[-_MOST_MEANS:]
    return centred @ (directions[:, kept] / np.sqrt(variances[kept]))


def _cross_fitted_means(codes: Array, n_levels: int, folds: Array, targets: Array) -> Array:
    """Shrunk means from outside each fold, then from all rows: (folds + 1, levels + 1, outputs)."""
    shape = (_FOLDS + 1, n_levels + 1)
    cell = folds * shape[1] + codes

    def outside_each_fold(values: Array) -> Array:
        inside = np.bincount(cell, values, shape[0] * shape[1]).reshape(shape)
        return inside.sum(axis=0) - inside

    counts = outside_each_fold(np.ones(len(codes)))
    means = np.zeros((*shape, targets.shape[1]))
    for k, target in enumerate(targets.T):
        sums = outside_each_fold(target)
        # The variance between levels, from pairs of different rows that share a level.
        pairs = max(counts[-1] @ (counts[-1] - 1), 1)
        between = np.clip((sums[-1] @ sums[-1] - target @ target) / pairs, 1e-3, 0.9)
        means[..., k] = sums / (counts + (1 - between) / between)
    return 2 * means
