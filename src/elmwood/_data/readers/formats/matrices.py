"""Formats that hold matrices and no column names: LIBSVM and MATLAB."""

import io
import json
import math
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv
from scipy import sparse

from elmwood._arrays.memory import require_memory
from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers import names
from elmwood._data.readers.formats.packed import check_unpacked
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Bytes, Sheet
from elmwood._data.readers.wide import SparseColumns, columns_of, is_wide

_FEATURE = re.compile(r"feature\d+")
_TARGET_NAMES = ("target", "targets", "label", "labels", "class", "y", "t", "gnd")
_LOADER = """
import io, json, pickle, sys
from scipy.io import loadmat
wanted, file = json.loads(sys.stdin.buffer.readline()), io.BytesIO(sys.stdin.buffer.read())
pickle.dump(loadmat(file, variable_names=wanted, spmatrix=False), sys.stdout.buffer, protocol=5)
"""


def read_libsvm(data: Bytes, layout: Layout, earlier: Reading | None) -> Sheet:
    """`label`, and `feature7` for index 7. An index that a file never uses stands for zeros."""
    try:
        labels, values, indices, starts = _libsvm_rows(data)
    except ValueError as error:
        cause = str(error).rpartition(": ")[2]  # Arrow's first words are about CSV
        raise ValueError(
            f"it starts as a LIBSVM file, but is not one throughout ({cause})."
        ) from error
    used = np.sort(pc.unique(indices))
    names.check_count(len(used), names.SPARSE_LIMIT)
    places = np.asarray(pc.index_in(indices, pa.array(used)))
    known = [*(column.name for column in earlier.inputs), *earlier.sparse] if earlier else []
    features = [f"feature{index}" for index in used.tolist()]
    features = [*dict.fromkeys([*features, *filter(_FEATURE.fullmatch, known)])]
    # Unlike the array's constructor, the matrix's narrows the indices to 32 bits.
    shape = len(labels), len(features)
    matrix = sparse.csr_array(sparse.csr_matrix((values, places, starts), shape))
    if earlier and not earlier.named and is_wide(matrix) and np.ptp(used) >= len(used):
        raise ValueError(
            "the model was fitted on columns without names, so it cannot tell which index is "
            "which column. In Python, fit it on the whole of read_table(...).X."
        )
    parts = [(["label"], labels), (features, matrix)]
    return replace(_sheet_of(parts, matrix, earlier), targets=["label"])


def _libsvm_rows(data: Bytes) -> tuple[pa.Array, Any, Any, Any]:
    """The labels, and the parts of a CSR matrix.

    Arrow parses the pairs as a table with one on each line, in which a label has the index -1.
    That is several times as fast as scikit-learn's reader.
    """
    lines = data[:].removeprefix(b"\xef\xbb\xbf").splitlines()
    lines = [row for line in lines if (row := line.partition(b"#")[0].strip())]
    labels = [line.split(None, 1)[0] for line in lines]
    text = b"\n-1:".join([b"", *lines]).translate(bytes.maketrans(b" \t\f\v", b"\n" * 4))
    del lines
    types = {"index": pa.int32(), "value": pa.float64()}
    pairs = csv.read_csv(
        pa.BufferReader(re.sub(rb"\nqid:.*", b"", text)),
        csv.ReadOptions(column_names=list(types)),
        csv.ParseOptions(delimiter=":", quote_char=False),
        csv.ConvertOptions(column_types=types, null_values=[]),
    )
    indices = np.asarray(pairs["index"])
    is_label = indices < 0
    if is_label.sum() != len(labels) or not (is_label[1:] | (indices[1:] > indices[:-1])).all():
        raise ValueError("a row's indices must rise, and none can be negative")
    starts = np.append(np.flatnonzero(is_label), len(indices)) - np.arange(len(labels) + 1)
    values = np.asarray(pairs["value"])[~is_label]
    return pa.array(labels, pa.string()), values, indices[~is_label], starts


def _sheet_of(parts: list[tuple[list[str], Any]], main: Any, earlier: Reading | None) -> Sheet:
    """Columns and matrices side by side, under their names. The `main` one may stay sparse."""
    stays = is_wide(main) or (earlier and earlier.sparse and main.dtype.kind in "biuf")
    header, columns, matrix = [], [], None
    for own, values in parts:
        if stays and values is main:
            require_memory(16 * main.shape[0], "Reading the table", "")
            places = {name: at for at, name in enumerate(own)}
            matrix = SparseColumns(sparse.csr_array(main, dtype=float), places)
        else:
            header += own
            columns += [values] if isinstance(values, pa.Array) else columns_of(values)
    if matrix is None:
        return Sheet.of(pa.table(columns, header))
    if repeated := [name for name in header if name in matrix.places]:
        raise ValueError(f"more than one column is named {quoted(repeated)}.")
    # Even with no column beside the matrix, the table has its rows.
    table = pa.table([pa.nulls(main.shape[0]), *columns], ["", *header]).remove_column(0)
    return Sheet([name for own, _ in parts for name in own], lambda _: table, matrix=matrix)


def read_matlab(data: Bytes, layout: Layout, earlier: Reading | None) -> Sheet:
    """The largest variable, and those with as many rows. Columns of X are X1, X2 and so on."""
    variables = _variables(data, layout.sheet)
    main = max(variables, key=lambda name: math.prod(variables[name].shape))
    if len(variables[main].shape) != 2:
        raise ValueError(f"{main!r} has shape {variables[main].shape}. Reshape it to a matrix.")
    height, width = variables[main].shape
    shapes = [value.shape for name, value in variables.items() if name != main]
    # MATLAB's own toolboxes keep a sample in each column.
    across = any(width in shape for shape in shapes) and not any(height in s for s in shapes)
    # A lone row is a vector, unless training read it as a matrix.
    known = [*(column.name for column in earlier.columns), *earlier.sparse] if earlier else []
    is_vector = height == 1 and f"{main}1" not in known
    n_rows = width if (across and height > 1) or is_vector else height
    groups: dict[str, list[str]] = {}
    for name, value in variables.items():
        if len(value.shape) == 2 and n_rows in value.shape:
            variables[name] = value if value.shape[0] == n_rows else value.T
            names.check_count(count := variables[name].shape[1], names.SPARSE_LIMIT)
            groups[name] = [f"{name}{j}" for j in range(1, count + 1)] if count > 1 else [name]
    sheet = _sheet_of([(groups[n], variables[n]) for n in groups], variables[main], earlier)
    if left := [name for name in variables if name not in groups]:
        sheet.notes.append(f"Variables left out, for their other sizes: {quoted(left)}.")
    found = names.match(_TARGET_NAMES, list(groups))
    sheet.targets = next((groups[found[name]] for name in _TARGET_NAMES if name in found), [])
    # Beside a matrix of inputs, other variables are labels in several forms, or notes.
    if len(groups[main]) > 1:
        sheet.spare = {column for name in groups if name != main for column in groups[name]}
    return sheet


def _variables(data: Bytes, asked: str | None) -> dict[str, Any]:
    from scipy.io import whosmat

    if data[:10] == b"MATLAB 7.3":
        raise ValueError("it is a MATLAB 7.3 file. Save it again with save(..., '-v7').")
    try:
        listed = whosmat(io.BytesIO(data))
    except Exception as error:  # SciPy raises many kinds
        raise ValueError(f"it is a cut or damaged MATLAB file ({error}).") from error
    known = [name for name, _, _ in listed]
    wanted = [name.strip() for name in asked.split(",")] if asked else known
    if missing := set(wanted).difference(known):
        raise ValueError(f"it has no variable {missing.pop()!r}, only {quoted(known, 12)}.")
    check_unpacked(
        sum(math.prod(s) for n, s, kind in listed if n in wanted and kind != "sparse"), len(data)
    )
    loaded = _loaded(data, wanted)
    variables = {name: _plain(loaded[name]) for name in wanted if name in loaded}
    variables = {name: value for name, value in variables.items() if value is not None}
    if not variables:
        raise ValueError("it holds no real matrix. Save a struct or table's matrices on their own.")
    return variables


def _loaded(data: Bytes, wanted: list[str]) -> Any:
    """SciPy's reader runs in a process of its own, since one damaged byte can crash it."""
    request = b"\n".join([json.dumps(wanted).encode(), data])
    command = [sys.executable, "-P", "-c", _LOADER]
    done = subprocess.run(command, input=request, capture_output=True, check=False)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines() if done.returncode == 1 else []
        cause = lines[-1] if lines else "SciPy's reader crashed on it"
        raise ValueError(f"it is a cut or damaged MATLAB file ({cause}).")
    return pickle.loads(done.stdout)


def _plain(value: Any) -> Any:
    """A variable as a matrix of numbers or text, or None if it is neither."""
    kind = getattr(getattr(value, "dtype", None), "kind", "")
    if not kind or 0 in value.shape:
        return None
    if sparse.issparse(value):
        value = value if value.format in ("csr", "csc") else value.tocsc()
        value.check_format(full_check=True)
    if kind == "U":
        return np.char.strip(value).reshape(-1, 1)
    if kind == "O" and all(getattr(cell, "size", 2) <= 1 for cell in value.flat):
        text = [str(cell.item()) if cell.size else "" for cell in value.flat]
        return np.array(text).reshape(value.shape)
    return value if kind in ("b", "i", "u", "f") else None
