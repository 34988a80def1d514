"""File formats, told apart by content. A new one is a reader and a line in `FORMATS`."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.arff import read_arff
from elmwood._data.readers.delimited import read_delimited
from elmwood._data.readers.matrices import read_libsvm, read_matlab
from elmwood._data.readers.options import Layout
from elmwood._data.readers.packed import check_unpacked, read_bytes
from elmwood._data.readers.sheet import Bytes, Sheet
from elmwood._data.readers.workbook import read_workbook

EXAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")


class Format(NamedTuple):
    name: str
    start: bytes  # a pattern for the first bytes
    read: Callable[[Bytes, Layout, Reading | None], Sheet] | None = None


def _read_parquet(data: Bytes, layout: Layout, earlier: Reading | None) -> Sheet:
    from pyarrow import parquet

    with parquet_damage():
        file = parquet.ParquetFile(pa.BufferReader(data))
        # Runs of equal values take no room in the file, and eight bytes each in memory.
        check_unpacked(file.metadata.num_rows * file.metadata.num_columns, len(data))
        table = file.read()
        table.validate(full=True)
    return Sheet.of(table)


@contextmanager
def parquet_damage() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"it is a cut or damaged Parquet file ({error}).") from error


_BOM = rb"(\xef\xbb\xbf)?"
# The first rows may be all zeros, and so have a label alone.
_LIBSVM_ROW = (
    rb"(\s|#[^\r\n]*+|[-+\d.eE]++[ \t]*+[\r\n])*+"
    rb"[-+\d.,eE]++([ \t]++(qid|0|[1-9]\d*+):[-+\d.eE]++)++[ \t]*+([\r\n#]|\Z)"
)
FORMATS = (
    Format("a Parquet file", rb"PAR1[\x15\x19]|PAR1$", _read_parquet),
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


@contextmanager
def opened(source: str, layout: Layout, earlier: Reading | None = None) -> Iterator[Sheet]:
    """The cells of a file or an `example:NAME`. `earlier` is how the training table was read.

    Errors in the body get the file's name, and what was guessed about it, which may be the cause.
    """
    with blamed(source):
        sheet = whole_sheet(source, layout, earlier)
    with blamed(source, sheet):
        yield sheet


@contextmanager
def blamed(source: str, sheet: Sheet | None = None) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{source}: it is not UTF-8 throughout. Name its --encoding.") from error
    except (ValueError, pa.ArrowNotImplementedError) as error:
        guesses = [
            line
            for line in (sheet.notes if sheet else ())
            if re.search(" --(encoding|sheet)", line)
        ]
        # A file in a folder has been named already.
        problem = str(error) if isinstance(error, _BlamedError) else f"{source}: {error}"
        raise _BlamedError(" ".join([problem.replace("\n", ""), *guesses])) from error


class _BlamedError(ValueError):
    pass


def format_of(data: Bytes) -> Format:
    start = data[: 1 << 20]
    return next(form for form in FORMATS if re.match(form.start, start))


def whole_sheet(source: str, layout: Layout, earlier: Reading | None) -> Sheet:
    if source.startswith("example:"):
        return _example(source.removeprefix("example:"))
    if Path(source).is_dir():
        from elmwood._data.readers.files import files_in
        from elmwood._data.readers.joined import Joined

        return Joined.over(files_in([source]), layout, earlier)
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
