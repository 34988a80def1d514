"""A table too large for memory: decided on a sample, then read a chunk at a time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.again import converted
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.files import File, Notes
from elmwood._data.readers.joined import JoinedSheet
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.sheet import Sheet, blamed
from elmwood._data.readers.training import decided


def read_sample(
    name: str,
    files: Sequence[File],
    layout: Layout,
    roles: Roles,
    report: Callable[[int], None],
    *,
    labelled: bool = True,
    skims: bool = False,
) -> tuple[Dataset, int]:
    """A sample with what it says of the columns, and the number of rows in all.

    Its notes are of all rows. Whether some lack a target is left to later passes.
    """
    with blamed(name):
        sheet = JoinedSheet.over(files, layout, None, is_sample=True, skims=skims, report=report)
    with blamed(name, sheet):
        data = decided(sheet, layout, replace(roles, skip_unlabelled=True), labelled=labelled)
    data.notes = [line for line in data.notes if not line.startswith("Left out rows with no")]
    return data, sheet.n_rows


def datasets_of(
    file: File,
    layout: Layout,
    reading: Reading,
    roles: Roles,
    notes: Notes,
    *,
    labelled: bool,
    only: Collection[str] | None = None,
) -> Iterator[tuple[str, Dataset]]:
    """Each chunk as `read_again` reads it, and where it lies. `only` limits the inputs."""
    spare = {c.name for c in reading.inputs if only is not None and c.name not in only}
    columns = [replace(c, kind="ignored") if c.name in spare else c for c in reading.columns]
    narrow = replace(reading, columns=columns)
    wanted = [column.name for column in narrow.inputs]
    wanted += [*roles.carried, *(roles.targets or reading.target_names if labelled else ())]

    def read(sheet: Sheet) -> tuple[str, Dataset]:
        place = f"{file.path}, from row {sheet.rows_above + 1:,}" if sheet.rows_above else file.path
        return place, converted(sheet, layout, narrow, roles, labelled=labelled)

    return file.each_sheet(read, layout, reading, notes, wanted)
