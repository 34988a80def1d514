"""Telling a table's rows that have equal inputs, before they are encoded."""

import hashlib
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from elmwood._arrays.backend import Array
from elmwood._data.readers.wide import InputTable

_FEW_LEVELS = 12


def fingerprints(inputs: InputTable) -> Array:
    """A 64-bit number for each row, the same for the same values in any chunk or file."""
    if not isinstance(inputs, pa.Table):
        places = _mix(np.zeros(inputs.shape[1], np.uint64), np.arange(inputs.shape[1]))
        sums = np.zeros(inputs.nnz + 1, np.uint64)
        np.cumsum(_mix(places[inputs.indices], inputs.data), out=sums[1:])
        return np.asarray(np.diff(sums[inputs.indptr]))
    mixed = np.zeros(len(inputs), np.uint64)
    for cells in inputs.columns:
        if pa.types.is_dictionary(cells.type):
            coded = cells.combine_chunks()
            digests = (hashlib.sha256(text.encode()) for text in coded.dictionary.to_pylist())
            hashes = [int.from_bytes(each.digest()[:6]) for each in digests]
            cells = pa.array(hashes, pa.int64()).take(coded.indices)
        elif pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.int64())
        _mix(mixed, cells)
    return mixed


def _mix(mixed: Array, cells: ArrayLike) -> Array:
    """Stir a number into each of `mixed`, in place."""
    # Adding zero turns -0.0 into 0.0.
    mixed ^= (np.asarray(cells, dtype=float) + 0.0).view(np.uint64)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    return mixed


def repeats_are_natural(inputs: InputTable, n_distinct: int) -> bool:
    """Whether the inputs are a few levels each, and the table has most of their combinations."""
    if not isinstance(inputs, pa.Table):
        return False
    levels: list[int] = []
    for cells in inputs.columns:
        is_category = pa.types.is_dictionary(cells.type)
        levels.append(len(pc.unique(cells)))
        if (levels[-1] > _FEW_LEVELS and not is_category) or math.prod(levels) > 2 * n_distinct:
            return False
    return True
