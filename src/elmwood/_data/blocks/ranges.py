"""Features' ranges for a model to keep, which must not spell out the row that sets them."""

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense

_FEWEST_TELLING = 3
_STEPS = 8


def ranges_of(x: Array) -> Array:
    """Each column's lower and upper end, as two rows.

    The largest firm is the largest in most columns. Ends that one row sets so are rounded outwards.
    """
    ends = np.array([dense(end).ravel() for end in (x.min(axis=0), x.max(axis=0))])
    if sparse.issparse(x) or min(x.shape) < _FEWEST_TELLING:
        return ends
    at_end = np.array([x == end for end in ends])
    sides, columns = np.nonzero(at_end.sum(axis=1, dtype=np.int32) == 1)
    rows = at_end[sides, :, columns].argmax(axis=1)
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
