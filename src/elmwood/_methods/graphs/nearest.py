"""Exact searches for the nearest rows, with no OpenMP, which a forked child cannot use."""

import numpy as np
from scipy.spatial import KDTree

from elmwood._arrays.backend import Array, is_tensor
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.threads import Team
from elmwood._data.blocks.rows import even_slices
from elmwood._tracing import traced

_TILE_CELLS = 2**20
_COMPILED_FROM = 2**16
# Float32 cannot rank squared distances below this share of a row's squared length.
_RESOLVED = 1e-4


def smallest(values: Array, count: int) -> tuple[Array, Array]:
    """The `count` smallest values of each row, with the largest last, and their columns."""
    if traced.is_traced(values):
        return traced.smallest(values, count)
    if is_tensor(values):
        return tuple(values.topk(count, largest=False))
    n_rows, n_lanes = len(values), 32 * (1 + count // 12)
    if values.size < _COMPILED_FROM or values.shape[1] < n_lanes:
        columns = values.argpartition(count - 1)[:, :count]
        return values[np.arange(n_rows)[:, None], columns], columns
    from elmwood._methods.graphs import compiled

    least, columns = np.empty((n_rows, count), values.dtype), np.empty((n_rows, count), np.intp)
    compiled.smallest(values, n_lanes, least, columns)
    return least, columns


def neighbours(x: Array, count: int) -> tuple[Array, Array]:
    """For each of these distinct, centred rows, the nearest others' squared distances and numbers.

    The farthest comes last.
    """
    size, width = x.shape
    with Team() as team:
        # A tree pays only while its cells are small in every direction.
        if 0 < width <= np.log2(size) - 6:
            distances, others = KDTree(x).query(x, range(2, count + 2), workers=team.cores)
            return distances**2, others
        unit = float(abs(x).max(initial=0)) or 1.0
        squares, others = _scan((x / unit).astype("float32"), np.arange(size), count, team)
        squares *= unit**2
        floor = np.maximum(_RESOLVED * squared_norms(x), 1e-30 * unit**2)
        if len(again := np.flatnonzero(squares[:, -1] <= floor)):
            squares[again], others[again] = _scan(x, again, count, team)
    return squares, others


def _scan(x: Array, asked: Array, count: int, team: Team) -> tuple[Array, Array]:
    """One product gives ‖a‖² - 2 x·a for every other row a."""
    norms = squared_norms(x)
    left = np.column_stack([x[asked], np.ones(len(asked), x.dtype)])
    right = np.vstack([-2 * x.T, norms])
    squares, others = np.empty((len(asked), count)), np.empty((len(asked), count), np.intp)
    step = min(max(_TILE_CELLS // len(x), 32), len(asked))

    def scan(share: slice) -> None:
        buffer = np.empty((step, len(x)), x.dtype)
        for rows in even_slices(share, step):
            tile = np.matmul(left[rows], right, out=buffer[: rows.stop - rows.start])
            tile[np.arange(len(tile)), asked[rows]] = np.inf
            squares[rows], others[rows] = smallest(tile, count)

    team.map(scan, len(asked), len(asked) * len(x) * (len(right) + 30))
    return np.maximum(squares + norms[asked, None], 0), others
