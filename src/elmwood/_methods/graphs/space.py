"""The coordinates in which rows are compared.

Between wide rows, distances are mostly noise, and between counts of words mostly length.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import CSR, HOST, Array, dense, is_sparse, namespace
from elmwood._arrays.linalg import squared_norms
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.hierarchy.codes import without_outliers
from elmwood._methods.hierarchy.subspace import principal_subspace

_WIDEST_PLAIN, _LEAST_AXES = 64, 50
_ROUNDS = 4
_SAMPLE_CELLS, _LEAST_SAMPLE = 2**21, 4096
_MOST_WORDS = 10_000
# Counts have under `_FILLED` of their cells in use, and mostly in columns that under `_RARE` use.
_FILLED, _RARE = 0.1, 0.25
_NEARLY_ALL = 0.6
# Keeps the zeros of an empty row, and is above the smallest float32.
_LEAST_SQUARE = 1e-30


@dataclass(frozen=True, eq=False)
class TfIdf:
    """As tf-idf: asinh((x - zero) × rate) × rarity in the chosen columns, brought to length 1."""

    columns: Array
    zeros: Array
    rates: Array
    rarities: Array

    def __call__(self, x: Array) -> Array:
        x = x[:, self.columns]
        if not is_sparse(x):
            return unit(namespace(x).asinh((x - self.zeros) * self.rates) * self.rarities)
        values = np.arcsinh(x.data * self.rates[x.indices]) * self.rarities[x.indices]
        owners = np.arange(x.shape[0]).repeat(np.diff(x.indptr))
        values /= np.sqrt(np.bincount(owners, values**2) + _LEAST_SQUARE)[owners]
        weighted: CSR = sparse.csr_array((values, x.indices, x.indptr), shape=x.shape)
        return weighted


@dataclass(frozen=True, eq=False)
class MetricSpace:
    """x @ axes - origin, where there are `axes`. Rows of `counts` are compared by their angles."""

    counts: TfIdf | None
    axes: Array | None
    origin: Array

    def __call__(self, x: Array) -> Array:
        if self.counts is not None:
            return unit(self.counts(x) @ self.axes - self.origin)
        return (dense(x) if self.axes is None else x @ self.axes) - self.origin


def unit(rows: Array) -> Array:
    return rows / (squared_norms(rows)[:, None] + _LEAST_SQUARE) ** 0.5


def learn_space(
    rows: Rows, n_groups: int, rng: np.random.Generator, *, may_reweigh: bool
) -> MetricSpace:
    """Wide rows are seen along their leading axes, less the variance that noise would have."""
    count, some = max(_LEAST_AXES, 2 * n_groups), rows.sample_inputs()
    if rows.n_inputs <= max(_WIDEST_PLAIN, count):
        return MetricSpace(None, None, np.median(dense(some), axis=0))
    most = max(_SAMPLE_CELLS * some.shape[0] // max(some.size, 1), _LEAST_SAMPLE)
    sample = without_outliers(rows).sample(most, rng)
    counts = _counts(sample.x) if may_reweigh else None
    x = sample.x if counts is None else counts(sample.x)
    count = min(count, *x.shape)
    found = principal_subspace(Rows.of(Block(x, w=sample.w), HOST), count, _ROUNDS, 1e-2, rng)
    variances = np.maximum(found.variances, 1e-300)
    axes = found.axes * np.sqrt(1 - 0.99 * variances[-1] / variances)
    return MetricSpace(counts, axes, found.mean @ axes)


def _counts(x: Array) -> TfIdf | None:
    """Scaling has moved the zeros of dense columns, which are then their medians."""
    n_rows, width = x.shape
    zeros = np.zeros(width)
    if not is_sparse(x):
        some = np.sort(x[:: -(-n_rows // 101)], axis=0)
        zeros = some[len(some) // 2]
        if np.mean(some != zeros) > _FILLED:
            return None
    cells = sparse.csr_array(x if is_sparse(x) else x - zeros)
    uses = np.bincount(cells.indices, cells.data != 0, width)
    is_rare = uses <= max(_RARE * n_rows, 2)
    # A column that one row uses joins it to no other.
    columns = np.sort(np.argsort(-uses, kind="stable")[: min(_MOST_WORDS, (uses > 1).sum())])
    if len(columns) <= _WIDEST_PLAIN or uses[is_rare].sum() < uses.sum() / 2:
        return None
    totals, squares = (
        np.bincount(cells.indices, abs(cells.data) ** power, width) for power in (1, 2)
    )
    is_indicator = squares * uses <= 1.001 * totals**2
    # Measurements beside the indicators of levels are a table, and rarity would erase them.
    if is_indicator[is_rare].all() and not is_indicator[uses > _NEARLY_ALL * n_rows].all():
        return None
    uses, totals = uses[columns], totals[columns]
    return TfIdf(columns, zeros[columns], 2 * uses / totals, np.log((n_rows + 1) / uses))
