"""Reading a table for the first time, and deciding what each column means."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from elmwood._data.encoding.reading import Column, Reading
from elmwood._data.readers import names
from elmwood._data.readers.columns.convert import Converter
from elmwood._data.readers.columns.digits import code_remark, has_leading_zeros, identifier_remark
from elmwood._data.readers.columns.meaning import are_labels, codes_of, meaning_of
from elmwood._data.readers.dataset import Dataset, assemble, each_column
from elmwood._data.readers.joined import opened
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.sheet import Sheet, is_text

_Read = tuple[Column, pa.ChunkedArray]
_USUAL_TARGETS = ("target", "label", "class")


def read_training(source: str, layout: Layout, roles: Roles) -> Dataset:
    with opened(source, layout) as sheet:
        return decided(sheet, layout, roles)


def decided(sheet: Sheet, layout: Layout, roles: Roles, *, labelled: bool = True) -> Dataset:
    if labelled and len(sheet.names) < 2:
        raise ValueError("it has one column, not inputs and a target. Name its --separator.")
    targets = _targets(sheet, roles.targets) if labelled else []
    kinds = _chosen_kinds(roles, sheet.names, targets)
    group, time = (
        None if c is None else names.find(c, sheet.names) for c in (roles.group, roles.time)
    )
    if sheet.matrix is not None and layout.missing:
        raise ValueError(
            "a wide sparse file has no missing values, only zeros, so --missing cannot apply."
        )
    sheet = sheet.narrowed([*targets, *kinds, group, time])
    labels = set(targets) - (set() if roles.task == "classify" else sheet.continuous)
    raw = sheet.load([*labels, *kinds, *filter(None, [group])])
    converter = Converter(raw, layout, sheet)
    others = [name for name in sheet.names if name not in targets]

    spelled = _spellings_that_tell(converter, others)

    def read_input(name: str) -> _Read:
        if name not in kinds and (name == group or name in sheet.spare):
            remark = "names the groups" if name == group else "lies outside the main matrix"
            return Column(name, "ignored", remark), raw[name]
        declared = "category" if name in sheet.categories else None
        column, values = _read(converter, name, kinds.get(name, declared))
        if column.kind != "number" or name in kinds:
            return column, values
        nameless_first = name == "column1" == sheet.names[0]
        if len(others) > 1 and (remark := identifier_remark(name, values, nameless_first)):
            return Column(name, "ignored", remark), values
        text = converter.text(name).trimmed(column.missing) if name in spelled else None
        if not column.unit and (remark := code_remark(name, values, text)):
            return _converted(converter, codes_of(converter, name, remark))
        return column, values

    declared = {} if roles.task else dict.fromkeys(sheet.categories, "category")
    read = _read_targets(converter, targets, declared | kinds, roles.task)
    read |= each_column(read_input, others)
    columns = [read[name][0] for name in sheet.names]
    reading = Reading(columns, targets, sheet.named, sheet.separator, sheet.encoding, sheet.title)
    if sheet.matrix is not None:
        _keep_sparse(reading, sheet.matrix.places)
    if not reading.inputs and not reading.sparse:
        reasons = "; ".join(f"{c.name!r}: {c.remark}" for c in reading.others[:5])
        raise ValueError(
            f"no column is left to learn from ({reasons or 'all are targets'}). "
            "Keep one with --number or --category."
        )
    values = {name: cells for name, (_, cells) in read.items()}
    data = assemble(values, reading, sheet, skip_unlabelled=roles.skip_unlabelled)
    counted = np.delete(data.kept, sheet.empty)
    if group is not None:
        data.groups = _complete(converter, group, "category", "--group", counted)
    if time is not None:
        data.times = _complete(converter, time, kinds.get(time), "--time", counted)
    return data


def _keep_sparse(reading: Reading, in_matrix: Collection[str]) -> None:
    """The matrix's columns are its inputs, but for those that were given another part."""
    numbers = {c.name for c in reading.inputs if c.kind == "number" and c.name in in_matrix}
    reading.columns = [column for column in reading.columns if column.name not in numbers]
    taken = {column.name for column in reading.columns}
    reading.sparse = [name for name in in_matrix if name not in taken]


def _spellings_that_tell(converter: Converter, inputs: Sequence[str]) -> set[str]:
    """The columns of text. But records of a fixed width have no header, and pad every number."""
    texts = {name for name in inputs if is_text(converter.cells[name].type)}
    if converter.sheet.named:
        return texts
    n_padded = sum(has_leading_zeros(converter.cells[name]) for name in texts)
    return set() if 2 * n_padded > len(inputs) else texts


def _targets(sheet: Sheet, references: Sequence[str]) -> list[str]:
    if references:
        return list(dict.fromkeys(names.find(name, sheet.names) for name in references))
    if sheet.targets:
        return sheet.targets
    found = names.match(_USUAL_TARGETS, sheet.names)
    if usual := [found[name] for name in _USUAL_TARGETS if name in found][:1]:
        return usual
    sheet.notes.append(
        f"The target is the last column, {sheet.names[-1]!r}. --target picks another."
    )
    return sheet.names[-1:]


def _complete(
    converter: Converter, name: str, kind: str | None, option: str, rows: NDArray[np.bool_]
) -> pa.ChunkedArray:
    """The values of the column that rows are split by."""
    column, values = _read(converter, name, None if kind == "ignored" else kind)
    if column.kind not in (("category",) if option == "--group" else ("number", "date")):
        raise ValueError(f"{name!r} cannot serve for {option}: it is empty, or has no order.")
    if len(empty := np.flatnonzero(rows & np.asarray(values.is_null()))):
        row = converter.sheet.row_number(empty[0])
        raise ValueError(f"row {row} has no {name!r}, which {option} needs in every row.")
    values = values.filter(rows)
    return values.combine_chunks().indices if column.kind == "category" else values


def _chosen_kinds(roles: Roles, columns: Sequence[str], targets: Sequence[str]) -> dict[str, str]:
    chosen = {"ignored": roles.ignored, "number": roles.numbers, "date": roles.dates}
    chosen |= {"category": roles.categories, "exact": roles.exact}
    kinds: dict[str, str] = {}
    for kind, references in chosen.items():
        for name in (names.find(reference, columns) for reference in references):
            if kinds.setdefault(name, kind) != kind:
                raise ValueError(f"{name!r} cannot be both {kinds[name]} and {kind}.")
            if kind == "ignored" and name in targets:
                raise ValueError(f"{name!r} is the target, so it cannot be ignored. Pass --target.")
    return kinds


def _read(converter: Converter, name: str, kind: str | None, *, is_target: bool = False) -> _Read:
    return _converted(converter, meaning_of(converter, name, kind, is_target=is_target))


def _converted(converter: Converter, column: Column) -> _Read:
    name, cells = column.name, converter.cells[column.name]
    if column.kind == "ignored":
        return column, cells
    values, continental = converter.convert(column, name)
    if values.null_count == len(values):
        return Column(name, "ignored", f"holds no {column.kind}"), cells
    return replace(column, continental=continental), values


def _read_targets(
    converter: Converter, targets: Sequence[str], kinds: dict[str, str], task: str | None
) -> dict[str, _Read]:
    asked = {"classify": "category", "regress": "number"}.get(task or "")
    read = {
        name: _read(converter, name, kinds.get(name, asked), is_target=True) for name in targets
    }
    for name, (column, _) in read.items():
        if column.kind not in ("number", "category"):
            problem = "it holds dates" if column.kind == "date" else column.remark
            raise ValueError(f"{name!r} cannot be the target ({problem}). Check --target, --task.")
        if asked not in (None, column.kind):
            raise ValueError(f"{name!r} is a {column.kind}, which --task {task} contradicts.")

    def has_classes(name: str) -> bool:
        column, values = read[name]
        if column.kind == "category" or asked or name in kinds:
            return column.kind == "category"
        few = len(targets) == 1 or pc.count_distinct(values).as_py() <= 2
        return few and are_labels(name, values)

    if all(map(has_classes, targets)):
        numbers = [name for name in targets if read[name][0].kind == "number"]
        read |= {name: _read(converter, name, "category") for name in numbers}
    if len(read) > 1 and {len(column.categories) for column, _ in read.values()} not in ({0}, {2}):
        raise ValueError("several targets must be all numbers, or all of two classes each.")
    return read
