"""Spreading work over the cores, with BLAS held at one thread so that they do not compete."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.blas import serial_blas as serial_blas

# Handing a share to a waiting thread takes about as long as a tenth of this many multiplications.
_SHARE_COST = 2**23


def shares(n_items: int, most: int) -> list[slice]:
    """At most `most` runs of nearly equal length that cover `range(n_items)`."""
    count = max(1, min(most, n_items))
    return [slice(n_items * i // count, n_items * (i + 1) // count) for i in range(count)]


def in_threads[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work` on every item at once, the first in this thread. No pool outlives the call."""
    if len(items) == 1:
        return [work(items[0])]
    with serial_blas() as cores, ThreadPoolExecutor(len(items) - 1) as pool:
        others = [pool.submit(serial_blas(cores)(work), item) for item in items[1:]]
        return [work(items[0]), *(future.result() for future in others)]


class Team:
    """Threads that stay ready for many short steps. Use it as a context, which holds BLAS."""

    def __enter__(self) -> Self:
        self._hold = serial_blas()
        self.cores = self._hold.__enter__()
        self._pool = ThreadPoolExecutor(max(self.cores - 1, 1))
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._pool.shutdown()
        finally:
            self._hold.__exit__(None, None, None)

    def map[Result](
        self, work: Callable[[slice], Result], n_items: int, cost: float
    ) -> list[Result]:
        """`work` on shares of `range(n_items)`. `cost` is of the whole, in multiplications."""
        if cost < 2 * _SHARE_COST:
            return [work(slice(0, n_items))]
        first, *rest = shares(n_items, min(self.cores, int(cost // _SHARE_COST)))
        others = [self._pool.submit(serial_blas(self.cores)(work), share) for share in rest]
        return [work(first), *(future.result() for future in others)]

    def product(self, left: Array, right: Array) -> Array:
        """left @ right, split along its longer side."""
        out = np.empty((left.shape[0], right.shape[1]), left.dtype)
        # A thin product is limited by memory, as if it were wider.
        cost = max(out.shape) * left.shape[1] * (min(out.shape) + 8)
        if out.shape[0] >= out.shape[1]:
            self.map(lambda s: np.matmul(left[s], right, out=out[s]), out.shape[0], cost)
        else:
            self.map(lambda s: np.matmul(left, right[:, s], out=out[:, s]), out.shape[1], cost)
        return out

    def gram(self, rows: Array) -> Array:
        """rows @ rows.T."""
        cost = rows.size * len(rows) / 2
        return np.asarray(sum(self.map(lambda s: rows[:, s] @ rows[:, s].T, rows.shape[1], cost)))
