"""The files that make up one table, and a pass over their sheets."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.cache import DiskCache, has_room
from elmwood._data.readers.formats.chunks import sheets_of
from elmwood._data.readers.formats.detect import format_of
from elmwood._data.readers.formats.packed import streamed
from elmwood._data.readers.formats.parquet import is_parquet, parquet_file
from elmwood._data.readers.options import Layout
from elmwood._data.readers.sheet import NoRowsError, Sheet, blamed

_COUNTED = re.compile(r"(?s)((?:Skipped|Left out) .*?): ([\d,]+)(\.| \(.*)")
_MOST_NOTES = 50
_CELLS_OF_A_PIECE = 1 << 23
# Tables pack 3 to 30 times.
_USUAL_PACKING = 8


@dataclass(frozen=True)
class File:
    """`keys` are the columns that its folders give it, as in year=2024/part-0.parquet."""

    path: str
    stamp: tuple[int, int]
    keys: tuple[tuple[str, str], ...] = ()
    row_groups: range | None = None
    rows_above: int = 0
    cache: DiskCache | None = None

    def each_sheet[Result](
        self,
        read: Callable[[Sheet], Result],
        layout: Layout,
        earlier: Reading | None,
        notes: Notes,
        wanted: Sequence[str] = (),
    ) -> Iterator[Result]:
        """`read` of each sheet, which it must load."""
        keys, above = dict(self.keys), self.rows_above
        stored = [name for name in wanted if name not in keys]

        def load_counted(sheet: Sheet, spelled: Collection[str]) -> pa.Table:
            nonlocal above
            table = sheet.load([name for name in spelled if name in sheet.names])
            above += len(table) + len(sheet.empty)
            for name in (name for name in keys if name not in sheet.names):
                cell = None if keys[name] == "__HIVE_DEFAULT_PARTITION__" else keys[name]
                table = table.append_column(name, pa.repeat(pa.scalar(cell, "string"), len(table)))
            return table

        with blamed(self.path):
            try:
                for sheet in self._sheets(layout, earlier, stored):
                    part = replace(
                        sheet,
                        names=list(dict.fromkeys([*sheet.names, *keys])),
                        load=partial(load_counted, sheet),
                        is_part=True,
                        rows_above=above,
                    )
                    with blamed(self.path, sheet):
                        result = read(part)
                    notes.add(self.path, sheet.notes)
                    yield result
            except NoRowsError:
                notes.add(self.path, ["Skipped files with no rows: 1."])
            if _stamp(self.path) != self.stamp:
                raise ValueError("it has changed since it was first opened. Start again.")

    def _sheets(
        self, layout: Layout, earlier: Reading | None, wanted: list[str]
    ) -> Iterator[Sheet]:
        """The pass that judges the columns has no `earlier` reading, and fills the cache."""
        sheets = sheets_of(self.path, layout, earlier, wanted, self.row_groups)
        if self.cache is None:
            return sheets
        if earlier is None:
            return self.cache.recorded(self.path, sheets)
        return self.cache.replayed(self.path) or sheets

    def pieces(self) -> list[File]:
        """Runs of its rows that can be read apart."""
        if not is_parquet(self.path):
            return [self]
        with blamed(self.path), parquet_file(self.path) as file:
            groups = [file.metadata.row_group(group) for group in range(file.num_row_groups)]
        pieces, start, above, n_rows = [], 0, 0, 0
        for stop, group in enumerate(groups, 1):
            n_rows += group.num_rows
            if n_rows * group.num_columns >= _CELLS_OF_A_PIECE or stop == len(groups):
                pieces.append(replace(self, row_groups=range(start, stop), rows_above=above))
                start, above, n_rows = stop, above + n_rows, 0
        return pieces

    def size(self) -> int:
        """Roughly the bytes that its cells take in memory."""
        with blamed(self.path):
            if is_parquet(self.path):
                with parquet_file(self.path) as file:
                    return int(8 * file.metadata.num_rows * file.metadata.num_columns)
            with Path(self.path).open("rb") as raw, streamed(self.path) as stream:
                start = stream.read(1 << 10)
                is_text = format_of(start).name == "delimited text"
                is_packed = is_text and start != raw.read(1 << 10)
                return self.stamp[0] * (_USUAL_PACKING if is_packed else 1)


def files_in(sources: Sequence[str]) -> list[File]:
    """A folder's files are taken at any depth, but for names that start with "." or "_"."""
    files: dict[tuple[int, int], File] = {}
    for source in sources:
        found = list(_below(Path(source), ()))
        if not found:
            raise ValueError(f"the folder {source} holds no files.")
        for file in found:
            status = Path(file.path).stat()
            if (twin := files.setdefault((status.st_dev, status.st_ino), file)) is not file:
                raise ValueError(
                    f"{file.path} and {twin.path} are one file, whose rows would count twice."
                )
    return list(files.values())


def with_disk_cache(files: list[File]) -> list[File]:
    """The files for one fit. Any but Parquet are parsed once, if there is room for their cells."""
    if is_parquet(files[0].path) or not has_room(2 * sum(file.size() for file in files)):
        return files
    cache = DiskCache()
    return [replace(file, cache=cache) for file in files]


def _below(path: Path, keys: tuple[tuple[str, str], ...]) -> Iterator[File]:
    if not path.is_dir():
        stamp = _stamp(str(path))
        if not path.is_file():
            raise ValueError(f"{path} is a pipe or a device, which cannot be read several times.")
        yield File(str(path), stamp, keys)
        return
    for inner in sorted(path.iterdir(), key=_in_counting_order):
        name, equals, value = map(unquote, inner.name.partition("="))
        if equals and inner.is_dir():
            yield from _below(inner, (*keys, (name, value)))
        elif not inner.name.startswith((".", "_")):
            yield from _below(inner, keys)


def _in_counting_order(path: Path) -> tuple[str, str]:
    """So that part-2 comes before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(30), path.name), path.name


def _stamp(path: str) -> tuple[int, int]:
    status = Path(path).stat()
    return status.st_size, status.st_mtime_ns


@dataclass
class Notes:
    """What the sheets of a pass had to say, with like counts added up."""

    found: dict[str, tuple[str, int, str]] = field(default_factory=dict)

    def add(self, path: str, lines: Sequence[str]) -> None:
        for line in lines:
            if counted := _COUNTED.fullmatch(line):
                first, count, rest = self.found.get(counted[1], (path, 0, counted[3]))
                self.found[counted[1]] = first, count + int(counted[2].replace(",", "")), rest
            elif len(self.found) < _MOST_NOTES:
                self.found.setdefault(line, (path, 0, ""))

    def lines(self, *, with_files: bool) -> list[str]:
        return [
            (f"{text}: {count:,}{rest}" if count else text)
            + f" First in {Path(path).name}." * with_files
            for text, (path, count, rest) in self.found.items()
        ]
