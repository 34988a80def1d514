"""Spreading work over the cores, with BLAS held at one thread so that they do not compete."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before it can be found)
from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Handing a share to a waiting thread takes about as long as a tenth of this many multiplications.
_SHARE_COST = 2**23


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


class _Hold:
    """BLAS's thread count is global, so the first holder lowers it and the last restores it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.cores = 1
        self.limiter: Any = None

    def acquire(self) -> int:
        with self.lock:
            if not self.holders:
                counts = [library.num_threads for library in _blas().lib_controllers]
                self.cores = min(counts, default=os.cpu_count() or 1)
                self.limiter = _blas().limit(limits=1)
            self.holders += 1
            return self.cores

    def release(self) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.limiter.restore_original_limits()


_HOLD = _Hold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_HOLD, "lock", threading.Lock()))


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS at one thread, and give the number of cores that it was allowed. May be nested.

    Hold it across a whole run of small steps: after a threaded call, OpenBLAS's idle threads
    spin for tens of milliseconds and take cores from ours.
    """
    cores = _HOLD.acquire()
    try:
        yield cores
    finally:
        _HOLD.release()


def shares(n_items: int, most: int) -> list[slice]:
    """At most `most` runs of nearly equal length that cover `range(n_items)`."""
    count = max(1, min(most, n_items))
    return [slice(n_items * i // count, n_items * (i + 1) // count) for i in range(count)]


def in_threads(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """`work` on every item at once, the first in this thread. No pool outlives the call."""
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(len(items) - 1) as pool:
        others = [pool.submit(work, item) for item in items[1:]]
        return [work(items[0]), *(future.result() for future in others)]


class Team:
    """Threads that stay ready for many short steps. Use it as a context, which holds BLAS."""

    def __enter__(self) -> Self:
        self.cores = _HOLD.acquire()
        self._pool = ThreadPoolExecutor(max(self.cores - 1, 1))
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
        _HOLD.release()

    def map(self, work: Callable[[slice], _Result], n_items: int, cost: float) -> list[_Result]:
        """`work` on shares of `range(n_items)`. `cost` is of the whole, in multiplications."""
        if cost < 2 * _SHARE_COST:
            return [work(slice(0, n_items))]
        first, *rest = shares(n_items, min(self.cores, int(cost // _SHARE_COST)))
        others = [self._pool.submit(work, share) for share in rest]
        return [work(first), *(future.result() for future in others)]

    def product(self, left: Any, right: Any) -> Any:
        """left @ right, split along its longer side."""
        out = np.empty((left.shape[0], right.shape[1]), left.dtype)
        # A thin product is limited by memory, as if it were wider.
        cost = max(out.shape) * left.shape[1] * (min(out.shape) + 8)
        if out.shape[0] >= out.shape[1]:
            self.map(lambda s: np.matmul(left[s], right, out=out[s]), out.shape[0], cost)
        else:
            self.map(lambda s: np.matmul(left, right[:, s], out=out[:, s]), out.shape[1], cost)
        return out

    def gram(self, rows: Any) -> Any:
        """rows @ rows.T."""
        cost = rows.size * len(rows) / 2
        return sum(self.map(lambda s: rows[:, s] @ rows[:, s].T, rows.shape[1], cost))
