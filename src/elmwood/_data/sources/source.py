"""What a source of parts is, and the one that any re-iterable of batches makes."""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from elmwood._arrays.backend import Array, to_host
from elmwood._arrays.threads import serial_blas
from elmwood._data.blocks.progress import Progress, silent
from elmwood._data.encoding.table import as_frame

# Small batches are handled together, up to about this many rows or cells.
_GROUP_ROWS = 2**15
_GROUP_CELLS = 2**22
NO_ROWS = "The data has no rows. If it is an iterator, it may have been used up."


@dataclass(frozen=True)
class Partition:
    """Raw rows, their place among the parts, and a `name` for messages.

    `origin` is whatever the source made them from.
    """

    X: Any
    y: Any = None
    weights: Any = None
    name: str = ""
    number: int = 0
    origin: Any = None

    def __len__(self) -> int:
        return int(self.X.shape[0] if hasattr(self.X, "shape") else len(self.X))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError) as error:
            raise ValueError(f"{self.name}: {error}") from error

    def with_columns(self, y: Any, weights: Any) -> Partition:
        """With the targets and weights taken out of X, where they are given as column names."""
        wanted = [*column_names(y), *column_names(weights)]
        if not wanted:
            return self
        with self.blamed():
            if (frame := as_frame(self.X)) is None:
                raise ValueError("Columns can be named only in data frames. Give (X, y) pairs.")
            if missing := [name for name in wanted if name not in frame.columns]:
                raise ValueError(f"There is no column {missing[0]!r} among {frame.columns[:20]}.")
        y, weights = (
            nw.to_native(frame[names if isinstance(names, str) else list(names)])
            if column_names(names)
            else own
            for names, own in ((y, self.y), (weights, self.weights))
        )
        return replace(self, X=nw.to_native(frame.drop(wanted)), y=y, weights=weights)


def column_names(given: Any) -> list[str]:
    """`given` as a list of names, which is empty unless it is one name or several."""
    if isinstance(given, str):
        return [given]
    are_names = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    return list(given) if are_names else []


type PartitionTask[Sum] = Callable[[Sequence[Partition]], Sum]


@dataclass(frozen=True)
class Pass:
    """How a pass runs. It starts after `done` groups whose total is `total`, and says how far
    it is to `report(groups, rows, total)`. With `needs_inputs` false, X may lack its columns."""

    is_threaded: bool = True
    needs_inputs: bool = True
    done: int = 0
    total: Any = None
    report: Callable[[int, int, Any], None] = lambda *_: None


class Source(ABC):
    """Rows that are read a part at a time. `checkpoint` keeps long passes' progress, if set."""

    is_remote = False
    is_one_shot = False
    checkpoint: Any = None
    reading: Any = None
    """How files were read for a fit, which the model keeps."""

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError(
            "This estimator or method needs its rows in memory, and X is read in parts. "
            "Give it an array or a frame: a sample of the rows, or one batch at a time."
        )

    def like(self, model: Any) -> Source:
        """These rows, read as a fitted model's were."""
        return self

    def identity(self) -> Any:
        """What changes with the data, as far as can be told without reading it."""
        return None

    @abstractmethod
    def labelled(
        self, y: Any, weights: Any, kind: str | None = None, progress: Progress = silent
    ) -> Source:
        """These rows with the targets and weights that were given to `fit`."""

    @abstractmethod
    def fold[Sum](
        self, task: PartitionTask[Sum], merge: Callable[[Sum, Sum], Sum], how: Pass
    ) -> Sum | None:
        """`task` on groups of parts that are not empty, merged in order."""

    @abstractmethod
    def outputs(self, function: Callable[[Any], Array], example: Array) -> Array:
        """`function` of each part's X, joined. `example` is an output with no rows."""


@dataclass(frozen=True)
class Batches(Source):
    """Each call of `read` gives the batches anew: X, (X, y), (X, y, weights) or `Partition`s."""

    read: Callable[[], Iterable[Any]]
    checkpoint: Any = None
    y: Any = None
    weights: Any = None
    is_one_shot: bool = False

    def labelled(self, y: Any, weights: Any, *_: Any, **__: Any) -> Batches:
        if any(given is not None and not column_names(given) for given in (y, weights)):
            raise ValueError(
                "For data in parts, y and sample_weight are column names, or else None with "
                "batches of (X, y) or (X, y, weights)."
            )
        return replace(self, y=y, weights=weights)

    def fold[Sum](
        self, task: PartitionTask[Sum], merge: Callable[[Sum, Sum], Sum], how: Pass
    ) -> Sum | None:
        total: Sum | None = how.total
        n_rows = 0
        waiting: deque[tuple[int, int, Future[Sum]]] = deque()

        def collect() -> None:
            nonlocal total
            done, rows_so_far, future = waiting.popleft()
            total = future.result() if total is None else merge(total, future.result())
            how.report(done, rows_so_far, total)

        with serial_blas() as cores, ThreadPoolExecutor(cores if how.is_threaded else 1) as pool:
            for done, group in enumerate(_grouped(iter(self)), 1):
                n_rows += sum(map(len, group))
                if done > how.done:
                    waiting.append((done, n_rows, pool.submit(serial_blas(cores)(task), group)))
                if len(waiting) > cores:
                    collect()
            while waiting:
                collect()
        return total

    def outputs(self, function: Callable[[Any], Array], example: Array) -> Array:
        found = [example]
        for part in self:
            with part.blamed():
                found.append(function(part.X))
        return np.concatenate(found)

    def __iter__(self) -> Iterator[Partition]:
        numbers = itertools.count()
        for place, batch in enumerate(self.read(), 1):
            if not isinstance(batch, Partition):
                batch = _part_of(batch, f"Batch {place:,}")
            if len(batch):
                yield replace(batch, number=next(numbers)).with_columns(self.y, self.weights)


def _part_of(batch: Any, name: str) -> Partition:
    # PyTorch's DataLoader gives lists.
    is_list = isinstance(batch, list) and batch and getattr(batch[0], "ndim", 0) == 2
    items = batch if isinstance(batch, tuple) or is_list else [batch]
    if not 1 <= len(items) <= 3 or not hasattr(items[0], "__len__"):
        raise TypeError(f"{name} is not X, (X, y) or (X, y, weights).")
    X, y, weights = (*map(to_host, items), None, None)[:3]
    return Partition(X, y, weights, name)


def _grouped(parts: Iterator[Partition]) -> Iterator[list[Partition]]:
    group: list[Partition] = []
    n_rows = 0
    for part in parts:
        group.append(part)
        n_rows += len(part)
        if n_rows >= _GROUP_ROWS or n_rows * getattr(part.X, "shape", (1,))[-1] >= _GROUP_CELLS:
            yield group
            group, n_rows = [], 0
    if group:
        yield group
