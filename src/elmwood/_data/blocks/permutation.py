"""Permutation importance, for any function of rows."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.rows import Block, Rows


def permutation_importances(
    predict: Callable[[Array], Array],
    x: Array,
    parts: Sequence[Array],
    n_each: int,
    rng: np.random.Generator,
    *,
    width: int = 0,
) -> Array:
    """Each part's share in the squared change of `predict` when rows take others' values there.

    A part lists columns of `x` that change together, and is tried on `n_each` rows. With `width`,
    the number of nodes that `predict` computes for a row, blocks are shared among threads.
    """
    first, second = (dense(x[rng.integers(x.shape[0], size=n_each)]) for _ in range(2))
    as_given = sparse.csr_array if sparse.issparse(x) else np.asarray
    usual = predict(as_given(first))

    def permuted(index: slice, _: str) -> Block:
        numbers = np.arange(index.start, index.stop)
        rows = first[numbers % n_each]
        for part in range(index.start // n_each, (index.stop - 1) // n_each + 1):
            mine = np.flatnonzero(numbers // n_each == part)[:, None]
            rows[mine, parts[part]] = second[numbers[mine] % n_each, parts[part]]
        return Block(as_given(rows))

    rows = Rows(permuted, n_each * len(parts), x.shape[1], 0).in_dtype(first.dtype.name)
    outputs = rows.map(lambda block: predict(block.x), work_per_row=60 * width, width=width)
    changes = np.concatenate(outputs).reshape(len(parts), *usual.shape) - usual
    squares = np.square(changes, dtype=float).mean(axis=(1, 2))
    return np.asarray(squares / (squares.sum() or 1))
