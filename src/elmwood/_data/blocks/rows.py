"""Encoded rows, read a block at a time and reduced on all cores."""

import functools
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays import cuda
from elmwood._arrays.backend import HOST, Array, Backend, namespace
from elmwood._arrays.threads import in_threads, serial_blas, shares
from elmwood._data.blocks.progress import Progress, silent

type Index = Any
"""A slice with a start and a stop, or an array of row numbers."""
type MaybeNone = Any
"""As in typeshed: the value may be None, but most readers know that it is not."""


_BLOCK_CELLS = 2**20
_SCRATCH_BYTES = 2**30
# No more, so that a block of sparse rows can still be made dense.
_SPARSE_GAIN = 32
# Below this many multiplications, starting a thread costs more than it saves.
_THREAD_WORK = 2**23


@dataclass(frozen=True, eq=False)
class Block:
    """Inputs `x`, targets `t` (None when predicting) and weights `w` (None when all are 1)."""

    x: Array
    t: Array | MaybeNone = None
    w: Array | MaybeNone = None

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def __getitem__(self, index: Index) -> Block:
        t, w = (None if part is None else part[index] for part in (self.t, self.w))
        return Block(self.x[index], t, w)

    def weights(self) -> Array:
        return namespace(self.t).ones_like(self.t[:, 0].real) if self.w is None else self.w

    @staticmethod
    def stack(blocks: Sequence[Block]) -> Block:
        has_targets = blocks[0].t is not None
        xp = namespace(blocks[0].t if has_targets else blocks[0].x)
        inputs = [block.x for block in blocks]
        weighted = any(block.w is not None for block in blocks)
        return Block(
            sparse.vstack(inputs, "csr") if sparse.issparse(inputs[0]) else xp.concat(inputs),
            xp.concat([block.t for block in blocks]) if has_targets else None,
            xp.concat([block.weights() for block in blocks]) if weighted else None,
        )


@dataclass(frozen=True, eq=False)
class _Placed(Block):
    index: Index = None


def block_rows_for(width: int) -> int:
    """Rows in a block that stays in cache when each row has `width` numbers."""
    return min(max(_BLOCK_CELLS // max(width, 1), 256), 16384)


def sample_index(n_rows: int, most: int, rng: np.random.Generator) -> Index:
    """All rows, or `most` of them drawn evenly, in order."""
    if n_rows <= most:
        return slice(0, n_rows)
    return np.sort(rng.choice(n_rows, most, replace=False, shuffle=False))


def even_slices(share: slice, most: int) -> list[slice]:
    """Runs of at most `most` rows, of which the first is the longest."""
    n_blocks = -(-(share.stop - share.start) // most)
    size = -(-(share.stop - share.start) // n_blocks)
    return [slice(i, min(i + size, share.stop)) for i in range(share.start, share.stop, size)]


@dataclass(frozen=True)
class Rows:
    """`source(index, dtype)` encodes the rows asked for, so they never need to exist whole.

    Data that is not in memory has `parts`, which runs the reductions. Its rows are slow to
    reach by number, but for those of a fair sample, `parts.pool`.
    """

    source: Callable[[Index, str], Block]
    n_rows: int
    n_inputs: int
    n_outputs: int
    backend: Backend = HOST
    progress: Progress = silent
    parts: Any = None
    is_sparse: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's workers report no progress."""
        return vars(self) | {"progress": silent}

    @staticmethod
    def of(block: Block, backend: Backend = HOST, progress: Progress = silent) -> Rows:
        n_outputs = 0 if block.t is None else block.t.shape[1]
        n_rows, n_inputs = block.x.shape
        shape, is_sparse = (n_rows, n_inputs, n_outputs), sparse.issparse(block.x)
        return Rows(lambda index, _: block[index], *shape, backend, progress, None, is_sparse)

    @property
    def input_cells(self) -> int:
        """About how many numbers a row's inputs take."""
        return self.n_inputs // (_SPARSE_GAIN if self.is_sparse and self.backend.is_numpy else 1)

    def in_dtype(self, dtype: str) -> Rows:
        return replace(self, backend=replace(self.backend, dtype=dtype))

    def block_rows(self, width: int) -> int:
        """A processor's blocks stay in its cache, and a GPU's follow its free memory."""
        if self.backend.is_cuda:
            return cuda.block_rows(self.backend.device, width)
        return block_rows_for(width)

    def read(self, index: Index = None) -> Block:
        """The given rows, or all, on the backend. Do not write to them."""
        index = slice(0, self.n_rows) if index is None else index
        return self.backend.put(self.source(index, self.backend.dtype))

    def sample(self, most: int, rng: np.random.Generator) -> Block:
        """A fair sample on the host, in float64."""
        return HOST.put(self.source(self.sample_index(most, rng), "float64"))

    def sample_inputs(self) -> Array:
        """The inputs of a few rows, the same whatever the model's seed."""
        return self.sample(64, np.random.default_rng(0)).x

    def sample_index(self, most: int, rng: np.random.Generator) -> Index:
        if self.parts is None or most > len(self.parts.pool):
            return sample_index(self.n_rows, most, rng)
        return self.parts.pool[sample_index(len(self.parts.pool), most, rng)]

    def shuffled(self, most: int, rng: np.random.Generator) -> Array:
        """The numbers of a fair sample that is quick to reach, in random order."""
        most = most if self.parts is None else min(most, len(self.parts.pool))
        return rng.permutation(np.r_[self.sample_index(most, rng)])

    def subset(self, chosen: Any) -> Rows:
        """The rows with these numbers, or all for None."""
        if chosen is None:
            return self
        source = self.source
        if self.parts is not None:
            return Rows.of(source(chosen, "float64"), self.backend, self.progress)
        return replace(
            self, source=lambda index, dtype: source(chosen[index], dtype), n_rows=len(chosen)
        )

    def cached(self, most_bytes: int = 2**30) -> Rows:
        """These rows encoded once, for many passes, if that takes no more than `most_bytes`."""
        cells = self.n_rows * (self.n_inputs + self.n_outputs)
        if cells * np.dtype(self.backend.dtype).itemsize > most_bytes:
            return self
        if self.parts is not None and self.parts.must_stream:
            return self
        return self.in_memory()

    def in_memory(self) -> Rows:
        whole = Block.stack(self.map(lambda block: block, work_per_row=self.n_inputs * 32))
        return Rows.of(whole, self.backend, self.progress)

    def map[Result](
        self, function: Callable[[Block], Result], *, work_per_row: int, width: int = 0
    ) -> list[Result]:
        """`function` of each block, in order. No checkpoint keeps these."""
        return self.fold(
            lambda block: [function(block)],
            operator.add,
            work_per_row=work_per_row,
            width=width,
            is_sum=False,
        )

    def fold[Sum](
        self,
        function: Callable[[Block], Sum],
        merge: Callable[[Sum, Sum], Sum],
        *,
        work_per_row: int,
        width: int = 0,
        stage: str | None = None,
        is_sum: bool = True,
    ) -> Sum:
        """`function` of each block, merged in order. It makes `width` numbers a row."""
        return self.reduce(
            lambda blocks: functools.reduce(merge, map(function, blocks)),
            merge,
            block_rows=self.block_rows(max(width, self.input_cells)),
            work_per_row=work_per_row,
            stage=stage,
            is_sum=is_sum,
        )

    def stacked(
        self, function: Callable[[Array], Array], *, work_per_row: int, width: int
    ) -> Array:
        """`function` of each block's inputs, written straight into one array on the host."""
        source, lock = self.source, threading.Lock()
        whole: list[Array] = []

        def write(block: Any) -> None:
            part = function(block.x)
            with lock:
                if not whole:
                    whole.append(np.empty_like(part, shape=(self.n_rows, *part.shape[1:])))
            whole[0][block.index] = part

        placed = replace(self, source=lambda i, dtype: _Placed(source(i, dtype).x, index=i))
        placed.map(write, work_per_row=work_per_row, width=width)
        return whole[0]

    def sum(self, function: Callable[[Block], list[Any]], *, width: int, stage: str) -> list[Any]:
        """The totals of what `function` lists for each block, making `width` numbers a row."""

        def add(first: list[Any], second: list[Any]) -> list[Any]:
            return [a + b for a, b in zip(first, second, strict=True)]

        work = width * (self.n_inputs + 30)
        return self.fold(function, add, work_per_row=work, width=width, stage=stage)

    def reduce[Sum](
        self,
        task: Callable[[Iterator[Block]], Sum],
        merge: Callable[[Sum, Sum], Sum],
        *,
        block_rows: int,
        work_per_row: int,
        scratch_bytes: int = 0,
        stage: str | None = None,
        is_sum: bool = True,
    ) -> Sum:
        """Run `task` on the blocks of each core's share of the rows, and merge the results.

        A share's first block is its largest, so a task can allocate its buffers once.
        `work_per_row` (multiplications) and `scratch_bytes` (per task) limit the threads.
        Progress is reported if the `stage` is named. A checkpoint keeps the result if it `is_sum`.
        """
        stopped = threading.Event()
        done: list[int] = []

        def blocks(share: slice) -> Iterator[Block]:
            for index in even_slices(share, block_rows):
                if stopped.is_set() and index.start > share.start:
                    return
                yield self.read(index)
                done.append(index.stop - index.start)
                if stage and share.start == 0:
                    self.progress(stage, min(sum(done), self.n_rows - 1), self.n_rows)

        def run(share: slice) -> Sum:
            try:
                return task(blocks(share))
            except BaseException:
                stopped.set()
                raise

        most = min(
            self.n_rows * work_per_row // _THREAD_WORK, _SCRATCH_BYTES // (scratch_bytes + 1)
        )
        is_threaded = most >= 2 and self.backend.is_numpy
        total: Sum
        if self.parts is not None:
            total = self.parts.reduce(
                self, task, merge, block_rows, stage, is_threaded=is_threaded, is_sum=is_sum
            )
        elif not is_threaded:
            total = run(slice(0, self.n_rows))
        else:
            with serial_blas() as cores:
                parts = in_threads(run, shares(self.n_rows, min(cores, most)))
                total = functools.reduce(merge, parts)
        if stage:
            self.progress(stage, self.n_rows, self.n_rows)
        return total
