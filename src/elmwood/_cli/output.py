"""Writing predictions, so that labels stay text and no file is lost."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from elmwood._cli.terminal import note
from elmwood._data.encoding.messages import visible
from elmwood._io.model_file.atomic import check_writable, replacing

# What a spreadsheet would run as a formula, unless it is a number or a lone sign.
_FORMULA, _NUMBER = r"^(\s*[-+=@]|[\t\r])", r"^ *[-+]?[\d.,]*([eE][-+]?\d+)?%?$"


def check_output(output: str | None, *inputs: str | None) -> None:
    """Refuse, before the work starts, an output that cannot be written or is also an input."""
    if output is None:
        return
    for folder in (Path(given) for given in inputs if given and Path(given).is_dir()):
        if Path(output).resolve().is_relative_to(folder.resolve()):
            raise ValueError(f"{output} lies in {folder}, whose files are all read as data.")
    if Path(output).is_file():
        for given in filter(None, inputs):
            if Path(given).exists() and Path(given).samefile(output):
                raise ValueError(f"{output} is also an input, and would be lost. Name another.")
    check_writable(output)


def write_tables(tables: Iterator[pa.Table], output: str | None, *, verbatim: bool) -> None:
    """Parquet if `output` is named so, and otherwise CSV in UTF-8. There is at least one table."""
    first = next(tables)
    tables = itertools.chain([first], tables)
    if output is None or output == "-":
        sys.stdout.flush()
        _write_csv(tables, sys.stdout.buffer, verbatim=verbatim)
        return
    with replacing(output) as file:
        if output.lower().endswith(".parquet"):
            from pyarrow import parquet

            with parquet.ParquetWriter(file, first.schema) as writer:
                for table in tables:
                    writer.write_table(table.cast(first.schema))
        else:
            _write_csv(tables, file, verbatim=verbatim)


def _write_csv(tables: Iterator[pa.Table], file: BinaryIO, *, verbatim: bool) -> None:
    guarded = 0

    def safe(cells: pa.ChunkedArray) -> pa.ChunkedArray:
        nonlocal guarded
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            return cells
        text = cells.cast(pa.string())
        if not verbatim and pc.any(signed := _holds(text, _FORMULA)).as_py():
            formula = pc.and_not(signed, _holds(text, _NUMBER))
            guarded += pc.sum(formula).as_py()
            text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
        if file.isatty():
            return pa.chunked_array(
                [[cell and visible(cell) for cell in text.to_pylist()]], pa.string()
            )
        return text

    def parts() -> Iterator[pa.Table]:
        names = None
        for table in tables:
            if names is None:
                names = safe(pa.chunked_array([table.column_names])).to_pylist()
                yield pa.table([[name] for name in names], names)
            rows = pa.table([safe(cells) for cells in table.columns], names)
            if rows.num_columns == 1 and rows.column(0).null_count:  # readers skip an empty line
                rows = pa.table([rows.column(0).cast(pa.string()).fill_null("")], names)
            yield rows

    for part in parts():
        texts = [cells for cells in part.columns if cells.type == pa.string()]
        awkward = r'[,"\r\n]' + "|^$" * (part.num_columns == 1)
        # Arrow quotes all text or none.
        needed = any(pc.any(_holds(text, awkward)).as_py() for text in texts)
        options = csv.WriteOptions(
            include_header=False, quoting_style="needed" if needed else "none"
        )
        csv.write_csv(part, file, options)
    if guarded:
        note(
            f"Cells that look like formulas got a leading ': {guarded:,}. --verbatim leaves it off."
        )


def _holds(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, pattern)
