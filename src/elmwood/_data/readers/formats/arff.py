"""ARFF and KEEL: declarations of the columns, above rows of CSV.

SciPy's reader is not used, because it refuses KEEL, string columns and labels beyond ASCII.
"""

import re

import pyarrow as pa

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.formats.delimited import as_utf8
from elmwood._data.readers.formats.dialect import Dialect
from elmwood._data.readers.formats.lines import Lines
from elmwood._data.readers.formats.plain import Plain
from elmwood._data.readers.names import complete
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Bytes, Sheet

_DATA = re.compile(rb"(?i)\n[ \t]*+@data\b")
_ATTRIBUTE = re.compile(
    r"""(?im)^[ \t]*+@attribute\s+(?:'((?:[^'\\\n]|\\.)*+)'|"([^"\n]*)"|([^\s{]+))\s*(\{|\w+)"""
)
_OUTPUTS = re.compile(r"(?im)^[ \t]*+@outputs?[ \t]+(.+)")


def read_arff(data: Bytes, layout: Layout, earlier: Reading | None) -> Sheet:
    data, encoding, notes = as_utf8(data, layout, earlier)
    data = b"\n".join(data[:].splitlines())
    if not (start := _DATA.search(data)):
        raise ValueError("it is an ARFF file with no @data line.")
    head = data[: start.end()].decode()
    declared = _ATTRIBUTE.findall(head)
    names = complete(
        [re.sub(r"\\(.)", r"\1", single) + rest + bare for single, rest, bare, _ in declared]
    )
    # Comments and declarations become empty lines, so that line numbers stay true.
    rows = re.sub(rb"\n[ \t]*+%.*", b"\n", data[start.end() :])
    if not names or not rows.strip():
        raise ValueError("it has no rows." if names else "it has no @attribute lines.")
    if rows.lstrip().startswith(b"{") or any(kind.lower() == "relational" for *_, kind in declared):
        raise ValueError("it is sparse or relational ARFF. Save it as dense ARFF, CSV or LIBSVM.")
    quote = re.search(rb"""[,\s](['"])""", rows)
    separator = layout.separator or ("," if b"," in rows or len(names) == 1 else " ")
    dialect = Dialect(separator, quote[1].decode() if quote else "'", "\\")
    kinds = dict(zip(names, (kind.lower() for *_, kind in declared), strict=True))
    numeric = [name for name in names if kinds[name] in ("numeric", "real", "integer")]
    plain = Plain({} if layout.missing else dict.fromkeys(numeric, pa.float64()))
    above = b"\n" * head.count("\n")
    lines = Lines(
        above + dialect.tidy(rows)[:], len(above) + 1, dialect, names, len(names), plain, notes
    )
    outputs = [name.strip() for line in _OUTPUTS.findall(head) for name in line.split(",")]
    return Sheet(
        names,
        lines.table,
        encoding=encoding,
        notes=notes,
        empty=lines.empty,
        targets=[name for name in outputs if name in kinds] or names[-1:],
        categories={name for name in names if kinds[name] == "{"},
    )
