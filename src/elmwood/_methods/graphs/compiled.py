"""The smallest few of long rows. Imported on first use, since Numba loads slowly."""

from typing import Any

import numpy as np

from elmwood._arrays.jit import compiler

_compile = compiler()


@_compile
def smallest(values: Any, n_lanes: int, least: Any, columns: Any) -> None:
    """Fill each row of `least`, rising, and its `columns`. A row has `n_lanes` values or more.

    Columns are dealt into lanes, whose minima vectorise. With k values wanted, none lies above
    the k-th smallest minimum, so only k lanes are read again.
    """
    width, count = values.shape[1], least.shape[1]
    minima = np.empty(n_lanes, values.dtype)
    for i in range(len(values)):
        row, found, places = values[i], least[i], columns[i]
        minima[:] = np.inf
        for start in range(0, width, n_lanes):
            run = row[start : start + n_lanes]
            for lane in range(len(run)):
                minima[lane] = run[lane] if run[lane] < minima[lane] else minima[lane]
        limit = _ranked(minima, count)
        found[:], places[:], filled = np.inf, 0, 0
        for lane in range(n_lanes):
            if minima[lane] > limit:
                continue
            for column in range(lane, width, n_lanes):
                value = row[np.uintp(column)]
                if value <= limit and value < found[count - 1]:
                    place, filled = min(filled, count - 1), filled + 1
                    while place > 0 and found[place - 1] > value:
                        found[place], places[place] = found[place - 1], places[place - 1]
                        place -= 1
                    found[place], places[place] = value, column


@_compile
def _ranked(values: Any, count: int) -> Any:
    """The `count`-th smallest, by counting, which has no branch to mispredict."""
    limit = values.dtype.type(-np.inf)
    for i in range(len(values)):
        value, below = values[i], np.int32(0)
        for j in range(len(values)):
            below = np.int32(below + np.int32(values[j] < value))
        limit = max(limit, value if below < count else limit)
    return limit
