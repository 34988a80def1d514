"""Scaling numeric columns and filling their missing values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import CSR, Array, dense
from elmwood._data.blocks.rows import Index, block_rows_for, sample_index
from elmwood._data.encoding.table import Table

SCALINGS = ("standard", "range", "none")
# Wider sparse input is never made dense, not even a block of it.
WIDEST_DENSE = 2048
_SPARSE_BLOCK = 8192
_OTHER_UNITS = 8
# Scaled values are held to this, so that their squares can be summed in float32.
LARGEST_FEATURE = 1e12
_TRIMMED = 0.02
# A value this many ranges beyond all others is a code, such as -999, and no measurement.
_CODE_DISTANCE = 10


@dataclass(frozen=True, eq=False)
class Numbers:
    """(value - centre) / scale for each of `columns`, with missing values at the centre.

    The columns at the positions in `missing_indicators` also get a 0/1 feature: is it missing?
    """

    columns: Array
    centre: Array
    scale: Array
    missing_indicators: Array
    stays_sparse: bool = False

    def encode(
        self, table: Table, rows: Index, dtype: str, on_missing: Callable[[], None] | None = None
    ) -> Array:
        """`on_missing` is called if a value is missing in a column with no indicator."""
        if table.is_sparse and self.stays_sparse:
            return self._encode_sparse(table, rows, dtype)
        raw = dense(table.numbers(rows, self.columns))
        centre, scale = (
            self._single if raw.dtype == dtype == "float32" else (self.centre, self.scale)
        )
        values = _scaled(raw, centre, scale)
        has_indicators = len(self.missing_indicators) > 0
        indicators = np.isnan(values[:, self.missing_indicators]) if has_indicators else None
        flat = values.ravel("K")
        if not np.vdot(flat, flat) < LARGEST_FEATURE**2:
            _refuse_infinite(np.isinf(raw).any(axis=0), self.columns, table)
            n_indicated = 0 if indicators is None else np.count_nonzero(indicators)
            if _fill_and_clip(values) > n_indicated and on_missing:
                on_missing()
        if indicators is not None:
            return np.concatenate([values, indicators], axis=1, dtype=dtype)
        return values.astype(dtype, copy=False)

    @cached_property
    def indicated(self) -> Array:
        """The columns that have a missing indicator."""
        return self.columns[self.missing_indicators]

    @cached_property
    def unindicated(self) -> Array:
        return np.delete(self.columns, self.missing_indicators)

    def without_indicators(self) -> Numbers:
        return replace(self, missing_indicators=self.missing_indicators[:0])

    @cached_property
    def _single(self) -> tuple[Array, Array]:
        """The centre and scale in float32, which is twice as fast, if that holds them well."""
        is_moderate = (abs(self.centre) <= 8 * self.scale) & (abs(np.log10(self.scale)) < 9)
        dtype = "float32" if is_moderate.all() else "float64"
        return self.centre.astype(dtype), self.scale.astype(dtype)

    @cached_property
    def _places(self) -> Array:
        """Each column's place among the features, or -1. The last stands for all later columns."""
        places = np.full(self.columns.max(initial=0) + 2, -1, np.int32)
        places[self.columns] = np.arange(len(self.columns))
        return places

    def _encode_sparse(self, table: Table, rows: Index, dtype: str) -> Array:
        """SciPy's choice of columns would cost as much for one row as the table is wide."""
        raw = table.sparse_rows(rows)
        places, data, starts = self._places.take(raw.indices, mode="clip"), raw.data, raw.indptr
        if not (is_kept := places >= 0).all():
            kept = np.flatnonzero(is_kept)
            places, data, starts = places[kept], data[kept], kept.searchsorted(starts)
        values = data / self.scale.take(places)
        if not np.vdot(values, values) < LARGEST_FEATURE**2:
            _refuse_infinite(places[np.isinf(data)], self.columns, table)
            _fill_and_clip(values)
        parts = values.astype(dtype, copy=False), places, starts.astype(raw.indptr.dtype)
        encoded: CSR = sparse.csr_array(parts, shape=(raw.shape[0], len(self.columns)))
        # Otherwise SciPy does this later through a view, and leaves the original corrupt.
        encoded.sum_duplicates()
        if not encoded.data.all():
            encoded.eliminate_zeros()
        return encoded


def learn_numbers(
    table: Table, columns: Array, scaling: str, counted: Array | None, keeps_constants: bool
) -> Numbers:
    """Learn from the rows numbered in `counted`, or all. Constant columns are usually left out."""
    if table.is_sparse and len(columns) > WIDEST_DENSE:
        return _learn_sparse(table, columns, scaling, counted, keeps_constants)
    rows = fixed_sample(table, sample_size(len(columns)), counted)
    sample = np.array(dense(table.numbers(rows, columns)).T, dtype=float, order="C")
    _refuse_infinite(np.isinf(sample).any(axis=1), columns, table)
    sample.sort(axis=1)
    has_missing, has_values = np.isnan(sample[:, -1]), ~np.isnan(sample[:, 0])
    has_indicator = has_missing & has_values
    if scaling == "none":
        zeros = np.zeros(len(columns))
        return Numbers(columns, zeros, zeros + 1, np.flatnonzero(has_indicator))
    centre, scale = _centre_and_scale(sample, bool(has_missing.any()))
    # A column that is constant in the sample may still vary in a few other rows.
    unsure = np.flatnonzero((scale == 0) | (scaling == "range"))
    if len(unsure):
        low, high = _extremes(table, columns[unsure], counted)
        scale[unsure] = high / 2 - low / 2
        if scaling == "range":
            centre = high / 2 + low / 2
    if keeps_constants:
        # An empty column has neither a scale nor a kind: what comes later may well be text.
        scale = np.where((scale == 0) & has_values, np.maximum(np.abs(centre), 1), scale)
    kept = (scale > 0) | has_indicator
    # A column with one value says something only by being missing.
    scale[scale == 0] = np.inf
    return Numbers(columns[kept], centre[kept], scale[kept], np.flatnonzero(has_indicator[kept]))


def sample_size(n_columns: int) -> int:
    """The most rows that the scaling and the missing indicators are learnt from."""
    return min(4096, max(2**20 // max(n_columns, 1), 1024))


def fixed_sample(table: Table, most: int, counted: Array | None) -> Index:
    """A fair sample that is the same whatever the model's seed."""
    rng = np.random.default_rng(0)
    if counted is None:
        return sample_index(table.n_rows, most, rng)
    return counted[sample_index(len(counted), most, rng)]


def _centre_and_scale(ordered: Array, has_missing: bool) -> tuple[Array, Array]:
    """The mean and deviation of each sorted row, with the outer 2% of either side pulled in.

    Sides are counted without ties at the median, so a mostly zero column keeps its other
    values; and the scale is at least a quarter of the range, so they do not become huge.
    """
    each = np.arange(len(ordered))
    known = np.maximum(np.count_nonzero(ordered == ordered, axis=1), 1)
    median = ordered[each, known // 2][:, None]
    below = np.count_nonzero(ordered < median, axis=1)
    above = np.count_nonzero(ordered > median, axis=1)
    low = np.nan_to_num(ordered[each, (below * _TRIMMED).astype(int)])
    high = np.nan_to_num(ordered[each, known - 1 - (above * _TRIMMED).astype(int)])
    low, high = _without_codes(ordered, low, high, median[:, 0])
    span = high - low
    # Working within [0, 1] keeps the squares of extreme scales finite.
    unit = np.clip(ordered, low[:, None], high[:, None], out=ordered)
    unit -= low[:, None]
    unit /= np.where(span > 0, span, 1)[:, None]
    if has_missing:
        np.nan_to_num(unit, copy=False)
    mean = unit.sum(axis=1) / known
    variance = np.einsum("ij,ij->i", unit, unit) / known - mean**2
    return low + span * mean, span * np.sqrt(np.maximum(variance, 1 / 16))


def _without_codes(ordered: Array, low: Array, high: Array, median: Array) -> tuple[Array, Array]:
    """The ends, moved in past a far value that is too common to have been trimmed."""
    each, last = np.arange(len(ordered)), ordered.shape[1] - 1
    above = ordered[each, np.minimum(np.count_nonzero(ordered <= low[:, None], axis=1), last)]
    below = ordered[each, np.maximum(np.count_nonzero(ordered < high[:, None], axis=1) - 1, 0)]
    is_low = (above < median) & ((above - low) / _CODE_DISTANCE > high - above)
    is_high = (below > median) & ((high - below) / _CODE_DISTANCE > below - low)
    return np.where(is_low, above, low), np.where(is_high, below, high)


def _extremes(table: Table, columns: Array, counted: Array | None) -> tuple[Array, Array]:
    low, high = np.full(len(columns), np.nan), np.full(len(columns), np.nan)
    for rows in _blocks(table, counted, block_rows_for(len(columns))):
        values = dense(table.numbers(rows, columns))
        low = np.fmin(low, np.fmin.reduce(values, axis=0))
        high = np.fmax(high, np.fmax.reduce(values, axis=0))
    _refuse_infinite(np.isinf(low) | np.isinf(high), columns, table)
    return np.nan_to_num(low), np.nan_to_num(high)


def _learn_sparse(
    table: Table, columns: Array, scaling: str, counted: Array | None, keeps_constants: bool
) -> Numbers:
    """Zeros stay zeros. Columns share one scale, so that counts and tf-idf keep their meaning.

    One whose values are of quite another size is in other units, and has its own.
    """
    largest, totals, counts = np.zeros((3, len(columns)))
    for rows in _blocks(table, counted, _SPARSE_BLOCK):
        part = cast(CSR, table.numbers(rows, columns))
        if not part.has_canonical_format:
            part = part.copy()
            part.sum_duplicates()
        sizes = np.nan_to_num(np.abs(part.data, dtype=float), copy=False, posinf=np.inf)
        totals += np.bincount(part.indices, sizes / table.n_rows, len(columns))
        counts += np.bincount(part.indices, sizes > 0, len(columns))
        if scaling == "range":
            np.maximum.at(largest, part.indices, sizes)
    _refuse_infinite(np.isinf(totals), columns, table)
    is_used = counts > 0
    own = totals[is_used] * (table.n_rows / counts[is_used])
    shared = np.median(own) if len(own) and scaling == "standard" else 1.0
    scale = np.full(len(columns), shared)
    if scaling == "range":
        scale[is_used] = largest[is_used]
    elif scaling == "standard":
        scale[is_used] = np.where(abs(np.log(own / shared)) > np.log(_OTHER_UNITS), own, shared)
    kept = np.flatnonzero(is_used | keeps_constants | (scaling == "none"))
    return Numbers(columns[kept], np.zeros(len(kept)), scale[kept], kept[:0], stays_sparse=True)


def _blocks(table: Table, counted: Array | None, step: int) -> Iterator[Index]:
    for start in range(0, table.n_rows if counted is None else len(counted), step):
        rows = slice(start, start + step)
        yield rows if counted is None else counted[rows]


def _refuse_infinite(where: Array, columns: Array, table: Table) -> None:
    if len(faulty := columns[where]):
        raise ValueError(
            f"Column {table.name(faulty[0])!r} contains infinity. "
            "Replace it with a finite number, or with NaN if it is missing."
        )


@np.errstate(over="ignore")
def _scaled(raw: Array, centre: Array, scale: Array) -> Array:
    values = raw - centre
    values /= scale
    return values


def _fill_and_clip(values: Array) -> int:
    """Returns the number of missing values."""
    values[is_nan := np.isnan(values)] = 0
    np.clip(values, -LARGEST_FEATURE, LARGEST_FEATURE, out=values)
    return int(np.count_nonzero(is_nan))
