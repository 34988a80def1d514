"""A table as `Rows`, which are encoded a block at a time."""

from collections.abc import Callable
from typing import Any

from elmwood._arrays.backend import Array, Backend
from elmwood._data.blocks.progress import progress_for
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.table import Table


def encoded_rows(
    table: Table,
    encoder: Encoder,
    targets: Callable[[Index, str], Array] | None = None,
    n_outputs: int = 0,
    weights: Array | None = None,
    *,
    backend: Backend,
    verbose: Any,
) -> Rows:
    def source(index: Index, dtype: str) -> Block:
        return Block(
            encoder.encode(table, index, dtype),
            None if targets is None else targets(index, dtype),
            None if weights is None else weights[index],
        )

    is_sparse = table.is_sparse and encoder.numbers.stays_sparse
    shape = table.n_rows, encoder.width, n_outputs
    return Rows(source, *shape, backend, progress_for(verbose), None, is_sparse)
