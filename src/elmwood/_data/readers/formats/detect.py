"""File formats, told apart by content. A new one is a reader and a line in `FORMATS`."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.formats import parquet
from elmwood._data.readers.formats.arff import read_arff
from elmwood._data.readers.formats.delimited import read_delimited
from elmwood._data.readers.formats.matrices import read_libsvm, read_matlab
from elmwood._data.readers.formats.packed import read_bytes
from elmwood._data.readers.formats.workbook import read_workbook
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Bytes, Sheet

EXAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")


class Format(NamedTuple):
    name: str
    start: bytes  # a pattern for the first bytes
    read: Callable[[Bytes, Layout, Reading | None], Sheet] | None = None


_BOM = rb"(\xef\xbb\xbf)?"
# The first rows may be all zeros, and so have a label alone.
_LIBSVM_ROW = (
    rb"(\s|#[^\r\n]*+|[-+\d.eE]++[ \t]*+[\r\n])*+"
    rb"[-+\d.,eE]++([ \t]++(qid|0|[1-9]\d*+):[-+\d.eE]++)++[ \t]*+([\r\n#]|\Z)"
)
FORMATS = (
    Format("a Parquet file", parquet.SIGNATURE, parquet.read_parquet),
    Format("a workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0", read_workbook),
    Format("a MATLAB file", rb"MATLAB \d\.\d MAT-file", read_matlab),
    Format("an ARFF or KEEL file", _BOM + rb"(\s|%[^\r\n]*+)*+(?i:@relation)\s", read_arff),
    Format("a LIBSVM file", _BOM + _LIBSVM_ROW, read_libsvm),
    Format("a tar archive", rb"(?s:.{257})ustar[\0 ][\0 0]"),
    Format("a JSON file", _BOM + rb'\s*(\{\s*"|\[\s*[\[{])'),
    Format("an HTML or XML file", _BOM + rb"\s*<(?i:\?xml|!doctype|html|table)"),
    Format("a binary file", rb"\x93NUMPY|\x89HDF|\x89PNG|ARROW1|%PDF|SQLite f|(?s:.{8})\{\"__"),
    Format("delimited text", rb"", read_delimited),
)


def format_of(data: Bytes) -> Format:
    start = data[: 1 << 20]
    return next(form for form in FORMATS if re.match(form.start, start))


def whole_sheet(source: str, layout: Layout, earlier: Reading | None) -> Sheet:
    if source.startswith("example:"):
        return _example(source.removeprefix("example:"))
    found = format_of(data := read_bytes(source))
    if found.read is None:
        raise ValueError(f"it is {found.name}, which cannot be read. Save the table as CSV.")
    return found.read(data, layout, earlier)


def _example(name: str) -> Sheet:
    if name not in EXAMPLES:
        raise ValueError(f"there is no such example. Choose from {', '.join(EXAMPLES)}.")
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    target = bunch.target_names[bunch.target] if "target_names" in bunch else bunch.target
    columns = dict(zip(map(str, bunch.feature_names), bunch.data.T, strict=True))
    return Sheet.of(pa.table({**columns, "target": target.tolist()}))
