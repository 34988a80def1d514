"""What every format hands over: named columns of cells that have no meaning yet."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from mmap import mmap

import pyarrow as pa

from elmwood._data.readers.names import complete
from elmwood._data.readers.wide import SparseColumns

# Copying a large file into memory would take a fifth as long as parsing it, so it is mapped.
Bytes = bytes | mmap
TEXTS = {pa.string(), pa.large_string(), pa.string_view()}


def is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in TEXTS


class NoRowsError(ValueError):
    """Among several files, one may be empty."""


@dataclass
class Sheet:
    names: list[str]
    # Takes the columns whose spelling matters, which a text format must not turn into numbers.
    load: Callable[[Collection[str]], pa.Table]
    named: bool = True
    separator: str = ""
    encoding: str = ""
    title: str = ""  # within a workbook
    notes: list[str] = field(default_factory=list)
    # Where `load` left out rows that hold nothing, counted from 0 among all rows.
    empty: list[int] = field(default_factory=list)
    # What the format itself says: the targets, the categories, and columns that are no inputs.
    targets: list[str] = field(default_factory=list)
    categories: set[str] = field(default_factory=set)
    spare: set[str] = field(default_factory=set)
    # Of the columns that `load` may turn into numbers: their decimal mark, and which are no labels.
    decimal_comma: bool | None = None
    continuous: set[str] = field(default_factory=set)
    # Whether this is one run of a larger table's rows, and how many of its file lie before it.
    is_part: bool = False
    rows_above: int = 0
    # Those of `names` that `load` leaves out, because they stay sparse.
    matrix: SparseColumns | None = None

    @classmethod
    def of(cls, table: pa.Table) -> Sheet:
        """The sheet of a format that stores names and types."""
        names = complete(table.column_names)
        typed = zip(names, table.schema.types, strict=True)
        categories = {name for name, kind in typed if pa.types.is_dictionary(kind)}
        return cls(names, lambda _: table.rename_columns(names), categories=categories)

    def narrowed(self, wanted: Collection[str | None]) -> Sheet:
        """With only the `wanted` columns of its sparse matrix, which are loaded like any other."""
        if self.matrix is None:
            return self
        dense, places = self.matrix.dense(wanted), self.matrix.places

        def load(spelled: Collection[str]) -> pa.Table:
            table = self.load(spelled)
            columns = dict(zip(table.column_names, table.columns, strict=True))
            return pa.table(columns | dense) if dense else table

        return replace(
            self, names=[n for n in self.names if n in dense or n not in places], load=load
        )

    def row_number(self, at: int) -> int | str:
        """The number that a user would give to a loaded row: from 1, empty rows included."""
        for empty in self.empty:
            at += empty <= at
        return self.rows_above + at + 1


@contextmanager
def blamed(source: str, sheet: Sheet | None = None) -> Iterator[None]:
    """Errors in the body get the file's name, and what was guessed about it, a likely cause."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{source}: it is not UTF-8 throughout. Name its --encoding.") from error
    except (ValueError, pa.ArrowNotImplementedError) as error:
        notes = sheet.notes if sheet else ()
        guesses = [line for line in notes if re.search(" --(encoding|sheet)", line)]
        # A file in a folder has been named already.
        problem = str(error) if isinstance(error, _BlamedError) else f"{source}: {error}"
        raise _BlamedError(" ".join([problem.replace("\n", ""), *guesses])) from error


class _BlamedError(ValueError):
    pass
