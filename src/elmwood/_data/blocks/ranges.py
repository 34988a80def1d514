"""Features' ranges for a model to keep, which must not spell out the row that sets them."""

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense

_FEWEST_TELLING = 3
_MOST_COPIES = 16
_STEPS = 8


def ranges_of(x: Array) -> Array:
    """Each column's lower and upper end, as two rows.

    The largest firm is the largest in most columns. Ends that one row or its copies set so are
    rounded outwards, as are all those of sparse rows, where most columns have few values.
    """
    ends = np.array([dense(end).ravel() for end in (x.min(axis=0), x.max(axis=0))])
    if sparse.issparse(x):
        return rounded_outwards(ends).astype(ends.dtype)
    if min(x.shape) < _FEWEST_TELLING:
        return ends
    at_end = np.array([x == end for end in ends])
    sides, columns = np.nonzero(at_end.sum(axis=1, dtype=np.int32) <= _MOST_COPIES)
    are_at_end = at_end[sides, :, columns]
    rows, last = are_at_end.argmax(axis=1), len(x) - 1 - are_at_end[:, ::-1].argmax(axis=1)
    is_one_row = rows == last
    is_one_row[~is_one_row] = (x[rows[~is_one_row]] == x[last[~is_one_row]]).all(axis=1)
    sides, columns, rows = sides[is_one_row], columns[is_one_row], rows[is_one_row]
    counts = np.bincount(rows)[rows]
    is_telling = (counts >= _FEWEST_TELLING) & (counts > len(set(columns.tolist())) / 2)
    sides, columns = sides[is_telling], columns[is_telling]
    ends[sides, columns] = rounded_outwards(ends)[sides, columns]
    return ends


def rounded_outwards(ends: Array) -> Array:
    """Lower and upper ends, each moved by less than an eighth of the distance between them."""
    widths = np.ptp(ends, axis=0)
    steps = 2.0 ** np.floor(np.log2(np.where(widths > 0, widths, 1) / _STEPS)) * [[-1], [1]]
    return np.where(widths > 0, np.ceil(ends / steps) * steps, ends)
