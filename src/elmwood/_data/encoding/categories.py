"""Turning a categorical column into numbers."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Index
from elmwood._data.blocks.splits import hashed_folds
from elmwood._data.encoding.cells import level_of
from elmwood._data.encoding.spellings import Spellings
from elmwood._data.encoding.table import Table
from elmwood._data.encoding.targets import usual_limits

_FOLDS = 5
FEW_LEVELS = 32
"""Up to this many, each level has an indicator. Among more, one seen once may be a name."""
_MOST_INDICATORS = 256
_MOST_MEANS = 8
_QUANTILE_ROWS = 4096
# Tukey's outer fences lie this many interquartile ranges out.
_FENCE, _SIGNIFICANCE = 3, 0.05
MOST_STAND_INS = 64
"""The most predictions that are averaged for one row."""


class StandIns(NamedTuple):
    """The `codes` that an unknown level is averaged over, and their `shares` of the training rows.

    `sample` holds MOST_STAND_INS of them, stratified and shuffled, to weigh equally.
    """

    codes: Array
    shares: Array
    sample: Array


@dataclass(frozen=True, eq=False)
class Category:
    """A 0/1 feature for each of the first `n_indicators` levels.

    Those are the most common, and then any whose targets stand apart.

    With more levels than that, each that repeats may have `means`: how its targets differ from the
    average, shrunk by how little is known of it. The last row, all zeros, is for the `n_rare`
    rows whose levels came once. `counts` has the rows of each level, and `exact` is as in
    `Spellings`.

    While training, `means` has one such table for each fold of the rows, made from the other
    folds, so that no row's own target leaks into its inputs.
    """

    column: int
    levels: tuple[str | None, ...]
    n_indicators: int
    means: Array
    counts: tuple[int, ...] = field(compare=False)
    n_rare: int = field(default=0, compare=False)
    exact: bool = False

    @property
    def has_means(self) -> bool:
        return bool(self.means.size)

    @cached_property
    def width(self) -> int:
        return self.n_indicators + int(self.means.shape[-1])

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.levels, exact=self.exact)

    @cached_property
    def stand_ins(self) -> StandIns:
        counts = np.array([*self.counts, self.n_rare])
        codes = np.flatnonzero(counts)
        if self.means.size:
            # In the order of their effects, a few strata stand well for thousands of levels.
            codes = codes[np.argsort(self.means[codes, -1], kind="stable")]
        shares = counts[codes] / counts.sum()
        # Each column has an order of its own, and this generator's is the same in every NumPy.
        turns = np.random.RandomState(self.column).permutation(MOST_STAND_INS)
        sample = codes[shares.cumsum().searchsorted((turns + 0.5) / MOST_STAND_INS)]
        return StandIns(codes, shares, sample)

    def codes(self, cells: list[Any], places: Array) -> Array:
        """Each row's place among the levels. That after the last stands for any other."""
        return np.array(self.spellings.places(cells))[places]

    def write(self, codes: Array, folds: Array | None, out: Array) -> None:
        """Fill `out`, which starts as zeros."""
        (rows,) = (codes < self.n_indicators).nonzero()
        out[rows, codes[rows]] = 1
        if self.means.size:
            means = self.means[folds, codes] if self.means.ndim == 3 else self.means[codes]
            out[:, self.n_indicators :] = means

    def for_prediction(self) -> Category:
        return replace(self, means=self.means[-1].copy() if self.means.ndim == 3 else self.means)


def learn_category(
    table: Table,
    column: int,
    rows: Index,
    targets: Callable[[], Array] | None,
    keeps_constants: bool = False,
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

    def keeping(n_kept: int, n_indicators: int, means: Array | None = None) -> Category:
        kept = tuple(counts[level] for level in levels[:n_kept])
        means = np.zeros((0, 0)) if means is None else means
        n_rare = len(places) - sum(kept)
        return Category(column, tuple(levels[:n_kept]), n_indicators, means, kept, n_rare)

    if len(levels) <= FEW_LEVELS:
        return keeping(len(levels), len(levels))
    if targets is None:
        return keeping(repeated, min(repeated, _MOST_INDICATORS))
    common = sum(count >= max(5, len(places) / 500) for count in counts.values())
    n_indicators = min(common, FEW_LEVELS)
    codes, values = keeping(len(levels), 0).codes(cells, places), targets()
    limits = usual_limits(values[:: -(-len(values) // _QUANTILE_ROWS)])
    is_apart = _stand_apart(codes, len(levels), values, limits)
    directions = _main_directions(values.clip(*limits))
    # Such a level's indicator says it all. Its mean would be shrunk, and would vary by the fold.
    directions[is_apart[codes]] = 0
    means = _cross_fitted_means(codes, len(levels), folds_of(table, rows), directions)
    has_indicator = is_apart | (np.arange(len(levels)) < n_indicators)
    order = np.argsort(~has_indicator, kind="stable")
    levels = [levels[code] for code in order]
    # A value seen once may be a name or an address, and its mean gives away that row's target.
    return keeping(repeated, int(has_indicator.sum()), means[:, [*order[:repeated], -1]])


def rows_for_levels(table: Table, column: int, sample: Index, counted: Array | None) -> Index:
    """All rows if each of the column's levels can have an indicator, so none is missed."""
    every = slice(0, table.n_rows) if counted is None else counted
    if isinstance(sample, slice) or (counted is not None and len(sample) == len(counted)):
        return sample

    def has_few(rows: Index) -> bool:
        cells, places = table.distinct(rows, column)
        present = np.flatnonzero(np.bincount(places)).tolist()
        return len({level_of(cells[place]) for place in present}) <= FEW_LEVELS

    return every if has_few(sample[::64]) and has_few(every) else sample


def folds_of(table: Table, rows: Index) -> Array:
    return hashed_folds(table.row_numbers(rows), _FOLDS)


def _stand_apart(codes: Array, n_levels: int, targets: Array, limits: Array) -> Array:
    """Whether each level has far more targets beyond the fences or `limits` than chance gives.

    It takes two rows, and half of the level's. The clearest few are kept.
    """
    low, high = np.quantile(targets[:: -(-len(targets) // _QUANTILE_ROWS)], [0.25, 0.75], axis=0)
    reach = np.where(high - low > 1e-9, _FENCE * (high - low), np.inf)
    low, high = np.maximum(low - reach, limits[0]), np.minimum(high + reach, limits[1])
    counts, p_values = np.bincount(codes, minlength=n_levels), np.ones(n_levels)
    sides = np.hstack([targets < low, targets > high])
    for is_far in sides.T[sides.any(axis=0)]:
        far = np.bincount(codes[is_far], minlength=n_levels)
        (some,) = np.nonzero((far > 1) & (2 * far >= counts))
        tail = bdtrc(far[some] - 1, counts[some], is_far.mean())
        p_values[some] = np.minimum(p_values[some], tail)
    is_apart = p_values * np.count_nonzero(counts > 1) < _SIGNIFICANCE
    is_apart[np.argsort(p_values, kind="stable")[FEW_LEVELS:]] = False
    return is_apart


def _main_directions(targets: Array) -> Array:
    """The leading principal components of the targets with compressed tails, of unit variance."""
    low, middle, high = np.quantile(
        targets[:: -(-len(targets) // _QUANTILE_ROWS)], [0.25, 0.5, 0.75], axis=0
    )
    is_spread = high - low > 1e-9
    compressed = np.arcsinh((targets - middle) / np.where(is_spread, high - low, 1))
    targets = np.where(is_spread, compressed, targets)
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
