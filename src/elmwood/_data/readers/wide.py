"""The columns of a wide sparse file, which stay one matrix from the file to the model."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._arrays.memory import require_memory
from elmwood._data.encoding.numbers import WIDEST_DENSE
from elmwood._data.readers import names

type InputTable = Any
"""An Arrow table, or a CSR array."""

# With more of its cells filled, a table is about as small, and its columns can be centred.
_MOST_FILLED = 0.25


def is_wide(matrix: Any) -> bool:
    return bool(
        sparse.issparse(matrix)
        and matrix.shape[1] > WIDEST_DENSE
        and matrix.nnz <= _MOST_FILLED * math.prod(matrix.shape)
    )


@dataclass
class SparseColumns:
    values: Any
    places: dict[str, int]

    def dense(self, wanted: Iterable[str | None]) -> dict[str, pa.Array]:
        """Those of the `wanted` columns that are here."""
        found = {name: self.places[name] for name in wanted if name and name in self.places}
        return dict(zip(found, columns_of(self.values[:, [*found.values()]]), strict=True))

    def inputs(self, wanted: Sequence[str], notes: list[str]) -> Any:
        """These columns in this order, in which equal rows store equal values."""
        found = names.match(wanted, list(self.places))
        if lacking := next((name for name in wanted if name not in found), None):
            raise ValueError(f"its sparse matrix has no column {lacking!r}, which the model needs.")
        matrix = self.values[:, [self.places[found[name]] for name in wanted]]
        matrix.sum_duplicates()
        if len(infinite := np.flatnonzero(np.isinf(matrix.data))):
            row = matrix.indptr.searchsorted(infinite[0], "right")
            name = wanted[matrix.indices[infinite[0]]]
            raise ValueError(f"row {row} of column {name!r} is infinite. Correct it.")
        if (are_nan := np.isnan(matrix.data)).any():
            matrix.data[are_nan] = 0
            notes.append(
                f"Missing values in the sparse matrix are read as zeros: {are_nan.sum():,}."
            )
        matrix.eliminate_zeros()
        return matrix


def columns_of(matrix: Any) -> list[pa.Array]:
    names.check_count(matrix.shape[1])
    if sparse.issparse(matrix):
        remedy = "In Python, the estimators take a sparse matrix as it is."
        require_memory(8 * math.prod(matrix.shape), "Reading the table", remedy)
        matrix = matrix.toarray(order="F")
    return [
        pa.array(cells) for cells in matrix.astype(matrix.dtype.newbyteorder("="), copy=False).T
    ]


def rows_of(inputs: InputTable, numbers: Array) -> InputTable:
    return inputs.take(numbers) if isinstance(inputs, pa.Table) else inputs[numbers]


def stacked(first: InputTable, second: InputTable) -> InputTable:
    if sparse.issparse(first):
        return sparse.vstack([first, second], "csr")
    return pa.concat_tables([first, second], promote_options="permissive")
