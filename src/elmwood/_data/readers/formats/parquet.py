"""Parquet files, whole or a chunk at a time."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from re import match
from typing import Any

import pyarrow as pa

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers import names
from elmwood._data.readers.formats.packed import check_unpacked
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import Bytes, Sheet

SIGNATURE = rb"PAR1[\x15\x19]|PAR1$"
_CELLS, _ROWS = 1 << 21, (1 << 8, 1 << 17)


def is_parquet(path: str) -> bool:
    with Path(path).open("rb") as file:
        return match(SIGNATURE, file.read(5)) is not None


@contextmanager
def parquet_file(source: str | pa.BufferReader) -> Iterator[Any]:
    """Damage that is found while it is open becomes a `ValueError`."""
    from pyarrow.parquet import ParquetFile

    # Unless it is buffered, a column of a row group is read whole, however long.
    settings = {"buffer_size": 1 << 16, "pre_buffer": False} if isinstance(source, str) else {}
    try:
        with ParquetFile(source, page_checksum_verification=True, **settings) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ValueError(f"it is a cut or damaged Parquet file ({error}).") from error


def read_parquet(data: Bytes, layout: Layout, earlier: Reading | None) -> Sheet:
    with parquet_file(pa.BufferReader(data)) as file:
        # Runs of equal values take no room in the file, and eight bytes each in memory.
        check_unpacked(file.metadata.num_rows * file.metadata.num_columns, len(data))
        table = file.read()
        table.validate(full=True)
    return Sheet.of(table)


def parquet_sheets(path: str, wanted: Sequence[str], row_groups: range | None) -> Iterator[Sheet]:
    with parquet_file(path) as file:
        sheet = Sheet.of(file.schema_arrow.empty_table())
        stored = dict(zip(sheet.names, file.schema_arrow.names, strict=True))
        found = names.match(wanted, sheet.names)
        chosen = [*found.values()] if wanted and len(found) == len(set(wanted)) else sheet.names
        size = min(max(_CELLS // len(stored), _ROWS[0]), _ROWS[1])
        groups = range(file.num_row_groups) if row_groups is None else row_groups
        counts = [file.metadata.row_group(group).num_rows for group in range(groups.stop)]
        columns = None if chosen is sheet.names else [stored[name] for name in chosen]
        n_rows = 0
        for table in _evenly(file.iter_batches(size, groups, columns), size):
            table.validate(full=True)
            named = (table if columns is None else table.select(columns)).rename_columns(chosen)
            yield replace(sheet, load=Sheet.of(named).load, notes=[])
            n_rows += len(table)
        if n_rows != (expected := sum(counts[groups.start :])):
            raise OSError(f"{n_rows:,} rows were read, of {expected:,}")


def _evenly(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Where Arrow ends a batch depends on the columns read, but every pass must cut alike."""
    waiting, n_rows = [], 0
    for batch in batches:
        waiting.append(batch)
        n_rows += len(batch)
        if n_rows >= size:
            table = pa.Table.from_batches(waiting)
            yield table[:size]
            n_rows -= size
            waiting = table[size:].to_batches() if n_rows else []
    if n_rows:
        yield pa.Table.from_batches(waiting)
