"""The features that rules speak of, and the expansion that makes firing a matrix product."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from elmwood._arrays.backend import Array, dense, empty_columns, is_sparse, like, namespace
from elmwood._arrays.elementwise import clip
from elmwood._arrays.threads import shares
from elmwood._basis.log_scales import NO_LOG_SCALES, LogScales
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.encoder import EncodedFeature

MOST_FEATURES = 2048
# In training, values further out are clipped here: they would only swamp the gradient's rounding.
_FARTHEST, _FARTHEST_CLASS = 1e4, 300.0
# Among a column's distinct values, so that a value which most rows share fills only one term.
# On a log scale, where small values repeat and large ones do not, they are a bell curve's.
_CUT_SHARES, _CUT_ROWS = np.array([0.1, 0.35, 0.65, 0.9]), 1024
_STRATA = 16
FEWEST_ROWS = 3
"""What is learnt from fewer rows than this could give them away."""
# Of a column with many levels, those in fewer rows than this all count as "any other".
_MANY_LEVELS, _LEAST_LEVEL_ROWS = 32, 5
_LEAST_SPARSE_ROWS = 2
# Averages take values no further out than this, or one outlier would decide them.
_PLAUSIBLE = 30.0


@dataclass(frozen=True, eq=False)
class InputSpace:
    """z = (x[:, features] - shift) * stretch, for encoded rows x, with some features on `logs`.

    `columns` has each feature's column in the user's table. A rule's memberships on the
    features of one column make one condition. `cuts` has the values of z at which one
    linguistic term ends and the next begins, and `quantiles` the means of equal strata of z.
    `ranges` has a row of least and a row of greatest values, to which x is clipped first.
    """

    features: Array
    columns: Array
    shift: Array
    stretch: Array
    is_number: Array
    cuts: Array
    quantiles: Array
    logs: LogScales
    ranges: Array | None

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, kept: Array) -> InputSpace:
        """`kept` is a mask."""
        arrays = {field.name: getattr(self, field.name)[kept] for field in fields(self)[:-2]}
        ranges = None if self.ranges is None else self.ranges[:, kept]
        return InputSpace(**arrays, logs=self.logs.on_features(kept), ranges=ranges)

    @cached_property
    def n_numbers(self) -> int:
        """Numbers come first, and then 0/1 indicators."""
        return int(self.is_number.sum())

    @property
    def width(self) -> int:
        """Of an expanded row."""
        return self.n_numbers + len(self) + 1

    @cached_property
    def groups(self) -> Array:
        """Each feature's column, numbered from 0 among the columns in use."""
        return np.unique(self.columns, return_inverse=True)[1]

    @cached_property
    def ends(self) -> Array:
        """The `ranges` in z, or infinite."""
        xp = namespace(self.shift)
        if self.ranges is None:
            return xp.stack([self.shift - np.inf, self.shift + np.inf])
        return self.placed(xp.asarray(self.ranges, copy=True))

    def encoded(self, z: Array) -> Array:
        """The values of the features that give these rows of z."""
        x, logs = z / self.stretch + self.shift, self.logs
        places = x[:, logs.columns] / logs.stretches + logs.shifts
        x[:, logs.columns] = logs.origins + logs.knees * np.sinh(places)
        return x

    def expand(self, x: Array, farthest: float = np.inf) -> Array:
        """[z² of the numbers, z, 1] for each row."""
        x = dense(x if len(self) == x.shape[1] else x[:, self.features])
        expanded = empty_columns(x.shape[0], self.width, x)
        z = expanded[:, self.n_numbers : -1]
        z[...] = x
        clip(self.placed(z), *like(self.ends.clip(-farthest, farthest), z))
        return self._completed(expanded)

    def trace(self, x: Array) -> Array:
        """The same for traced rows, without the column of ones."""
        z = self.placed(x[:, self.features]).clip(*self.ends)
        return np.hstack([z[:, : self.n_numbers] ** 2, z])

    def expanded_block(self, block: Block) -> Block:
        return Block(self.expand(block.x, _FARTHEST), np.asfortranarray(block.t), block.w)

    def expanded(self, rows: Rows) -> Rows:
        """The rows as training reads them. Memory holds them if it can, or else their z alone."""

        def inner(block: Block) -> Block:
            block = self.expanded_block(block)
            return replace(block, x=block.x[:, self.n_numbers : -1].copy("F"))

        def outer(block: Block) -> Block:
            expanded = empty_columns(len(block), self.width, block.x)
            expanded[:, self.n_numbers : -1] = block.x
            return replace(block, x=self._completed(expanded))

        whole, half = (
            _through(self.expanded_block, rows, self.width),
            _through(inner, rows, len(self)),
        )
        if (held := whole.cached()) is not whole:
            return held
        return whole if (held := half.cached()) is half else _through(outer, held, self.width)

    def placed(self, values: Array) -> Array:
        """Overwrites the features' values with their z."""
        self.logs.apply(values)
        values -= like(self.shift, values)
        values *= like(self.stretch, values)
        return values

    def _completed(self, expanded: Array) -> Array:
        k = self.n_numbers
        numbers = expanded[:, k : 2 * k]
        namespace(expanded).multiply(numbers, numbers, out=expanded[:, :k])
        expanded[:, -1] = 1
        return expanded


def _through(step: Callable[[Block], Block], rows: Rows, width: int) -> Rows:
    def source(index: Index, dtype: str) -> Block:
        return step(rows.source(index, dtype))

    return replace(rows, source=source, n_inputs=width)


def sum_by_group(values: Array, groups: Array) -> Array:
    """Sums along the last axis, one for each of the groups 0, 1, ..."""
    if (groups == np.arange(len(groups))).all():
        return values
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.add.reduceat(values[..., order], starts, axis=-1)


def learn_space(
    sample: Block, features: list[EncodedFeature], logs: LogScales = NO_LOG_SCALES
) -> InputSpace:
    """Centre every feature. Of too many, keep those whose class means differ most."""
    if len(logs):
        sample = replace(sample, x=sample.x.copy())
        logs.apply(sample.x)
    x = sample.x if is_sparse(sample.x) else np.clip(sample.x, -_PLAUSIBLE, _PLAUSIBLE)
    counts, sums = sample.t.sum(axis=0), np.asarray(x.T @ sample.t)
    totals = sums.sum(axis=1)
    columns = np.array([feature.column for feature in features], dtype=np.intp)
    is_number = np.array([feature.kind == "number" for feature in features], dtype=bool)
    if is_sparse(x):
        is_rare = np.bincount(x.indices, minlength=len(features)) < _LEAST_SPARSE_ROWS
    else:
        is_rare = (np.bincount(columns)[columns] > _MANY_LEVELS) & (totals < _LEAST_LEVEL_ROWS)
    usable = np.flatnonzero(np.isfinite([feature.scale for feature in features]) & ~is_rare)
    between = (sums - np.outer(totals, counts) / len(sample)) ** 2 @ (1 / np.maximum(counts, 1))
    kept = np.sort(usable[np.argsort(-between[usable], kind="stable")[:MOST_FEATURES]])
    # Indicators and sparse values end at 1. Stretched, they spread about as far as scaled numbers.
    shift = totals[kept] / len(sample)
    stretch = np.where(is_number[kept], 4.0 if is_sparse(x) else 1.0, 2.0)
    if not is_sparse(x):
        stretch /= _excess(sample, kept)
    z = (dense(x[:: -(-len(sample) // _CUT_ROWS)][:, kept]) - shift) * stretch
    logs = logs.on_features(np.isin(np.arange(len(features)), kept))
    ordered = np.sort(z.T, axis=1)
    strata = shares(len(z), min(_STRATA, len(z) // FEWEST_ROWS))
    quantiles = np.column_stack([ordered[:, each].mean(axis=1) for each in strata])
    cuts = _cuts(ordered)
    cuts[logs.columns] = ndtri(_CUT_SHARES) * stretch[logs.columns, None]
    return InputSpace(
        kept, columns[kept], shift, stretch, is_number[kept], cuts, quantiles, logs, None
    )


def _excess(sample: Block, kept: Array) -> Array:
    """How much each feature must shrink, so that a rare class far out on it is not clipped."""
    sizes, excess = abs(sample.x[:, kept]), np.ones(len(kept))
    is_far = sizes.max(axis=0) > _FARTHEST_CLASS
    far, labels = sizes[:, is_far], sample.t.argmax(axis=1)
    for label in np.unique(labels[(far > _FARTHEST_CLASS).any(axis=1)]):
        typical = np.median(far[labels == label], axis=0)
        excess[is_far] = np.maximum(excess[is_far], typical / _FARTHEST_CLASS)
    return excess


def _cuts(ordered: Array) -> Array:
    is_new = np.diff(ordered, axis=1, prepend=-np.inf) > 0
    distinct, counts = ordered[is_new], is_new.sum(axis=1, keepdims=True)
    whole, part = np.divmod(_CUT_SHARES * (counts - 1), 1)
    # Always between two values, since a cut on one would be that row's own.
    places: Array = (
        counts.cumsum(axis=0) - counts + whole + part.clip(*_CUT_SHARES[[0, -1]]) * (counts > 1)
    )
    return np.interp(places, np.arange(len(distinct)), distinct) if ordered.size else places
