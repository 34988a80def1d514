"""Complex tables as two real ones, scaled alike so that no angle changes."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense, is_sparse
from elmwood._data.encoding.cells import is_missing
from elmwood._data.encoding.encoder import Encoder, learn_encoder
from elmwood._data.encoding.numbers import Numbers, learn_numbers
from elmwood._data.encoding.table import ArrayTable, Table, as_array, as_frame
from elmwood._data.encoding.targets import Values, learn_values, target_array

# As Python, NumPy and MATLAB write them.
_NUMBER = r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
_WRITTEN = re.compile(rf"\(?([-+]?{_NUMBER}(?=[-+]))?[-+]?{_NUMBER}[ij]\)?")


def parts(data: Any) -> tuple[Any, Any]:
    """The real part of a table, and the imaginary part, or None if there is none."""
    if type(data) is np.ndarray and data.dtype.kind in "fc":
        return _split(data) if data.dtype.kind == "c" else (data, None)
    if isinstance(data, Table):
        return data, None
    if is_sparse(data):
        return (data.real, data.imag) if data.dtype.kind == "c" else (data, None)
    if (frame := as_frame(data)) is not None:
        return _frame_parts(data) if frame.implementation.is_pandas() else (data, None)
    values = np.ma.filled(data, np.nan) if _is_complex(data) and np.ma.isMA(data) else data
    values = as_array(values)
    return _split(values) if _is_complex(values) else (values, None)


def _is_complex(values: Any) -> bool:
    kind = getattr(getattr(values, "dtype", None), "kind", "")
    if kind in ("O", "U"):
        cells = np.ravel(values)
        return any(isinstance(cell, complex | np.complexfloating) for cell in cells) or any(
            isinstance(cell, str) and _WRITTEN.fullmatch(_tidied(cell)) for cell in cells[:1000]
        )
    return kind == "c"


def _tidied(text: str) -> str:
    return text.replace(" ", "").lower()


def _number(cell: Any) -> complex:
    if isinstance(cell, str):
        cell = re.sub(r"(?<=[\d.])i", "j", _tidied(cell)) or None
    return complex(np.nan if is_missing(cell) else cell)


def _split(values: Array) -> tuple[Array, Array]:
    """A value that lacks either part is missing in both."""
    try:
        values = values if values.dtype.kind == "c" else np.vectorize(_number, [complex])(values)
    except TypeError, ValueError:
        raise ValueError(
            "Complex numbers are mixed with text. Use a pandas frame with one kind in a column, "
            "and the dtype 'category' for labels such as '2i'."
        ) from None
    if (is_missing := np.isnan(values)).any():
        values = np.where(is_missing, complex(np.nan, np.nan), values)
    return values.real, values.imag


def _frame_parts(frame: Any) -> tuple[Any, Any]:
    if frame.ndim == 1:
        return _split(frame.to_numpy()) if _is_complex(frame) else (frame, None)
    found = {
        name: _split(cells.to_numpy())
        for name, cells in frame.items()
        if cells.dtype.name != "category" and _is_complex(cells)
    }
    if not found:
        return frame, None
    real, imaginary = frame.copy(), type(frame)(0.0, frame.index, frame.columns)
    for name, both in found.items():
        real[name], imaginary[name] = both
    return real, imaginary


def zeros_like(table: Table) -> Table:
    shape = (table.n_rows, table.n_columns)
    if table.is_sparse:
        return ArrayTable(sparse.csr_array(shape), is_sparse=True)
    return ArrayTable(np.broadcast_to(0.0, shape))


def learn_encoders(
    real: Table, imaginary: Table, scaling: str, counted: Array | None
) -> tuple[Encoder, Numbers]:
    """The encoder of the real parts, and the scaling of the imaginary ones."""
    encoder = learn_encoder(real, scaling, None, counted)
    first = encoder.numbers
    numeric = [j for j in range(real.n_columns) if real.storage(j) == "number"]
    second = learn_numbers(imaginary, np.array(numeric, np.intp), scaling, counted, False)
    columns = np.union1d(first.columns, second.columns)
    centres, scales = np.zeros((2, 2, len(columns)))
    for centre, scale, numbers, table in zip(
        centres, scales, (first, second), (real, imaginary), strict=True
    ):
        # A part that never varies was left out, but the other part may keep its column.
        if len(columns) > len(numbers.columns) and not numbers.stays_sparse:
            row = table.numbers(slice(0, 1) if counted is None else counted[:1], columns)
            centre[:] = np.nan_to_num(dense(row))[0]
        places = np.searchsorted(columns, numbers.columns)
        centre[places], scale[places] = numbers.centre, np.nan_to_num(numbers.scale, posinf=0)
    scale = np.ones(len(columns)) if scaling == "none" else np.hypot(*scales)
    scale[scale == 0] = np.inf
    indicated = np.searchsorted(columns, first.indicated)
    joint = Numbers(columns, centres[0], scale, indicated, first.stays_sparse)
    return replace(encoder, numbers=joint), replace(joint.without_indicators(), centre=centres[1])


def learn_targets(y: Any, n_rows: int, owner: str, *, centred: bool) -> tuple[Values, Array]:
    """The scaling of the targets, whose centre is complex if they are, and y as numbers."""
    real, imaginary = (None, None) if y is None else parts(y)
    coding, real = learn_values(target_array(real, n_rows, owner), centred=centred)
    if imaginary is None:
        return coding, real
    other, imaginary = learn_values(target_array(imaginary, n_rows, owner), centred=centred)
    y, centre = real + 1j * imaginary, coding.centre + 1j * other.centre
    reach = abs(y.reshape(n_rows, -1) - centre).mean(axis=0)
    return Values(centre, np.where(reach > 0, reach, 1), coding.is_flat), y
