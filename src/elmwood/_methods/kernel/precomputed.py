"""Kernel matrices that the user has computed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._basis.layer import Layer
from elmwood._basis.transforms import Columns
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.numbers import Numbers
from elmwood._data.encoding.table import as_table


def square_matrix(data: Any) -> Array:
    matrix = _finite(data)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            "With kernel='precomputed', X must be the square matrix of the training rows against "
            f"themselves, but has shape {matrix.shape}. For a table of features, choose another "
            "kernel."
        )
    some = np.arange(len(matrix))[:: -(-len(matrix) // 256)]
    across, down = matrix[some].astype(float), matrix[:, some].T
    if np.abs(across - down).max() > 1e-4 * np.abs(across).max():
        raise ValueError(
            "With kernel='precomputed', X must be symmetric. Give its rows and columns the same "
            "order, or use (X + X.T) / 2."
        )
    return matrix


def new_matrix(data: Any, n_training_rows: int, owner: str) -> Array:
    matrix = _finite(data)
    if matrix.shape[1] != n_training_rows:
        raise ValueError(
            f"X has {matrix.shape[1]} features, but {owner} is expecting {n_training_rows} "
            "features as input: with kernel='precomputed', one column for each training row."
        )
    return matrix


def _finite(data: Any) -> Array:
    is_boxed = isinstance(data, np.ndarray) and data.dtype.kind == "O"
    table = as_table(data.astype(float) if is_boxed else data)
    matrix = dense(table.numbers(slice(0, table.n_rows), np.arange(table.n_columns)))
    if not np.isfinite([matrix.min(), matrix.max()]).all():
        raise ValueError("The kernel matrix contains NaN or infinity. Every entry must be finite.")
    return matrix


def lookup_in(matrix: Array) -> Callable[[Array, Array], Array]:
    return lambda rows, columns: matrix[rows.astype(np.intp), columns.astype(np.intp).T]


def encoder_for(size: int) -> Encoder:
    """Passes a matrix on unchanged."""
    columns = np.arange(size)
    return Encoder(size, None, Numbers(columns, np.zeros(size), np.ones(size), columns[:0]), (), ())


def layer_for(numbers: Array) -> Layer:
    return Layer((Columns(numbers[:, 0].astype(np.int64)),))
