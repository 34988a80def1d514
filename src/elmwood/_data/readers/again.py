"""Reading a table as a model's training table was read, whatever its own cells would suggest."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from elmwood._data.encoding.messages import quoted
from elmwood._data.encoding.reading import Column, Reading
from elmwood._data.readers import names
from elmwood._data.readers.columns.convert import Converter
from elmwood._data.readers.dataset import Dataset, assemble, each_column
from elmwood._data.readers.joined import opened
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.sheet import Sheet


def read_again(
    source: str, layout: Layout, reading: Reading, roles: Roles, *, labelled: bool
) -> Dataset:
    """The inputs. If `labelled`, the targets too: those of `roles`, or else of training."""
    with opened(source, layout, reading) as sheet:
        return converted(sheet, layout, reading, roles, labelled=labelled)


def converted(
    sheet: Sheet, layout: Layout, reading: Reading, roles: Roles, *, labelled: bool
) -> Dataset:
    wanted = {c.name: c for c in (*reading.inputs, *(reading.targets if labelled else ()))}
    given = _given_targets(sheet, reading, roles.targets)
    found = _place(sheet, reading, list(wanted), given)
    carried = [names.find(name, sheet.names) for name in roles.carried]
    spelled = [found[c.name] for c in wanted.values() if c.kind == "category" or c.missing]
    sheet = sheet.narrowed([*(found[name] for name in wanted), *carried])
    raw = sheet.load([*spelled, *carried])
    converter = Converter(raw, layout, sheet, reading)
    converter.kinds = {found[name]: column.kind for name, column in wanted.items()}

    def read(name: str) -> pa.ChunkedArray:
        return converter.convert(wanted[name], found[name])[0]

    values = each_column(read, list(wanted))
    sheet.notes += new_categories(values, reading.targets if labelled else [])
    data = assemble(values, reading, sheet, skip_unlabelled=roles.skip_unlabelled)
    data.carried = {name: raw[name] for name in carried}
    return data


def new_categories(values: Any, columns: Sequence[Column]) -> list[str]:
    """A note for each of the converted `columns` that has any."""
    notes = []
    for column in (column for column in columns if column.categories):
        seen = values[column.name].chunk(0).dictionary.to_pylist()
        if new := sorted(set(seen).difference(column.categories)):
            notes.append(f"Not seen in training, in {column.name!r}: {quoted(new)}.")
    return notes


def _given_targets(sheet: Sheet, reading: Reading, references: Sequence[str]) -> dict[str, str]:
    if references and len(references) != len(reading.target_names):
        raise ValueError(f"the model needs {len(reading.target_names)} of --target, or none.")
    pairs = zip(reading.target_names, references, strict=False)
    return {name: names.find(reference, sheet.names) for name, reference in pairs}


def _place(
    sheet: Sheet, reading: Reading, wanted: list[str], given: dict[str, str]
) -> dict[str, str]:
    """The sheet's name for each wanted column: by name, or by position if names are lacking."""
    free = [name for name in sheet.names if name not in given.values()]

    def sought(columns: list[Column]) -> list[str]:
        return [column.name for column in columns if column.name not in given]

    if sheet.named:
        found = names.match(sought(reading.columns), free) | given
        missing = [name for name in wanted if name not in found]
        if not missing:
            return found
        if reading.named:
            problem = names.absent(missing[0], sheet.names, taken=found.values())
            is_target = missing[0] in reading.target_names
            raise ValueError(problem + " Name the target with --target." * is_target)
    useful = [column for column in reading.columns if column.kind != "ignored"]
    orders = map(sought, (reading.columns, reading.others, reading.inputs, useful))
    fitting = {
        len(order): order for order in reversed(list(orders)) if set(wanted) <= {*order, *given}
    }
    if (order := fitting.get(len(free))) is None:
        counts = " or ".join(str(count + len(given)) for count in sorted(fitting))
        raise ValueError(
            f"it has {len(sheet.names)} columns and no names to match them by; "
            f"the model needs {counts}, in the order of training."
        )
    if reading.named or sheet.named:
        sheet.notes.append(f"Columns are taken by position, as {quoted(order)}.")
    return dict(zip(order, free, strict=True)) | given
