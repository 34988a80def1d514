"""Parsed sheets in a temporary file, so that a fit's several passes parse the text once.

The file has no name, so not even a kill leaves it behind.
"""

import copy
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any

import pyarrow as pa

from elmwood._data.readers.sheet import Sheet


class DiskCache:
    """It takes at most half of the free space. A file that it does not hold is parsed again."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._kept: dict[str, list[tuple[Sheet, int, int]]] = {}
        self._lock, self._process = threading.Lock(), os.getpid()
        self._end, self._is_full = 0, False

    def __reduce__(self) -> Any:
        return DiskCache, ()

    def recorded(self, path: str, sheets: Iterator[Sheet]) -> Iterator[Sheet]:
        """The same sheets, each of which is kept as it is loaded."""
        if path in self._kept:  # the table is being read anew, with other columns as text
            self._kept, self._end = {}, 0
        kept: list[tuple[Sheet, int, int]] = []
        start = self._end

        def load(sheet: Sheet, spelled: Collection[str]) -> pa.Table:
            table, at = sheet.load(spelled), self._end
            self._is_full = self._is_full or not self._write(table)
            # The sheet's own `load` would keep its text in memory.
            kept.append((copy.deepcopy(replace(sheet, load=lambda _: None)), at, self._end - at))
            return table

        for sheet in sheets:
            yield replace(sheet, load=partial(load, sheet))
        if not self._is_full:
            self._kept[path] = kept
        elif self._file is not None:
            self._end = self._file.truncate(start)

    def replayed(self, path: str) -> Iterator[Sheet] | None:
        # A forked process shares the file's position, and could not trust it.
        if path not in self._kept or os.getpid() != self._process:
            return None
        return (
            replace(copy.deepcopy(sheet), load=partial(self._read, at, size))
            for sheet, at, size in self._kept[path]
        )

    def _write(self, table: pa.Table) -> bool:
        if not has_room(self._end + 2 * table.nbytes):
            return False
        with suppress(OSError):
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, _close, self._file)
            self._file.seek(self._end)
            with pa.ipc.new_stream(self._file, table.schema) as writer:
                writer.write_table(table)
            self._file.flush()
            self._end = self._file.tell()
            return True
        # What a failed write left in the buffer would fail every later call.
        if self._file is not None:
            _close(self._file)
        self._file, self._kept = None, {}
        return False

    def _read(self, at: int, size: int, _: object) -> pa.Table:
        assert self._file is not None
        with self._lock:
            self._file.seek(at)
            content = self._file.read(size)
        return pa.ipc.open_stream(content).read_all()


def has_room(n_bytes: int) -> bool:
    with suppress(OSError):
        return n_bytes < shutil.disk_usage(tempfile.gettempdir()).free
    return False


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):
        file.close()
