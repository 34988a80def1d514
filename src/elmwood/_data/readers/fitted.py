"""How to read a file for a fitted model, whether it was trained on a file or in Python."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from elmwood._data.encoding.reading import Column, Reading
from elmwood._data.encoding.targets import Classes
from elmwood._data.readers.wide import InputTable


def reading_of(model: Any, present: Collection[str] = ()) -> Reading:
    """The stored reading, or else one made from what the model knows.

    Columns that the estimator found no use for are not asked for, unless known to be `present`.
    """
    if not isinstance(reading := getattr(model, "reading_", None), Reading):
        targets = _targets(model) if hasattr(model, "targets_") else []
        named = hasattr(model, "feature_names_in_")
        return Reading([*_inputs(model).values(), *targets], [c.name for c in targets], named)
    kinds, remark = model.columns_, "it never varies, or never repeats"
    unused = {column.name for column in reading.inputs if kinds.get(column.name) == "ignored"}
    unused.difference_update(present)
    if len(unused) == len(kinds):
        return reading
    columns = [
        Column(c.name, "ignored", remark) if c.name in unused else c for c in reading.columns
    ]
    return replace(reading, columns=columns)


def adopt(model: Any, reading: Reading) -> None:
    """Give a fitted model its table's reading, as far as that is true of what it was fitted on.

    The user may have picked or changed columns, or given other targets.
    """
    encoder = model.encoder_
    if len(reading.sparse) == encoder.n_columns:
        # A matrix has no names, which later files, rules, pages and exports need.
        encoder = replace(encoder, names=tuple(reading.sparse))
    elif reading.sparse or encoder.names is None:
        return
    exact = {column.name for column in reading.inputs if column.exact}
    categories = (replace(c, exact=encoder.name(c.column) in exact) for c in encoder.categories)
    model.encoder_ = replace(encoder, categories=tuple(categories))
    inputs, targets = {} if reading.sparse else _inputs(model), reading.target_names

    def kept(column: Column) -> Column:
        if column.name in targets and column.name not in inputs:
            return column
        if (own := inputs.pop(column.name, None)) is None:
            return column if column.kind == "ignored" else Column(column.name, "ignored")
        if own.kind not in (column.kind, "ignored"):
            return own
        # A level that came once may be a name, and the model does not hold it either.
        return replace(column, categories=sorted(own.categories))

    own_targets = []
    if hasattr(model, "targets_") and not _has_targets(model, reading):
        own_targets, targets = _targets(model), []
    columns = {column.name: kept(column) for column in reading.columns}
    columns |= inputs | {column.name: column for column in own_targets}
    targets = [name for name in targets if name not in (encoder.names or ())]
    targets += [column.name for column in own_targets]
    model.reading_ = replace(reading, columns=list(columns.values()), target_names=targets)


def _inputs(model: Any) -> dict[str, Column]:
    columns = {name: Column(name, kind) for name, kind in model.columns_.items()}
    for category in model.encoder_.categories:
        column = columns[model.encoder_.name(category.column)]
        column.categories = [level for level in category.levels if level is not None]
    return columns


def _has_targets(model: Any, reading: Reading) -> bool:
    given, own = reading.targets, _targets(model)
    if [c.kind for c in given] != [c.kind for c in own] or given[0].name in model.columns_:
        return False
    return len(own) > 1 or set(own[0].categories) <= set(given[0].categories)


def _targets(model: Any) -> list[Column]:
    name = "target" if "target" not in model.columns_ else "true target"
    if isinstance(model.targets_, Classes):
        return [Column(name, "category", categories=[str(c) for c in model.classes_.tolist()])]
    count = model.targets_.n_outputs
    names = [f"{name}{k}" for k in range(1, count + 1)] if count > 1 else [name]
    kind, labels = ("category", ["0", "1"]) if hasattr(model, "classes_") else ("number", [])
    return [Column(name, kind, categories=labels) for name in names]


def arranged_for(model: Any, inputs: InputTable) -> InputTable:
    """With nulls for the columns that the model ignores: one trained on an array counts them."""
    if not isinstance(inputs, pa.Table):
        return inputs
    columns = dict(zip(inputs.column_names, inputs.columns, strict=True))
    for name in map(model.encoder_.name, model.encoder_.durations or ()):
        if name in columns:  # as the reader's seconds
            columns[name] = (
                pc.round(pc.multiply(columns[name], 1e6)).cast("int64").cast("duration[us]")
            )
    unused = pa.nulls(len(inputs), pa.float64())
    return pa.table({name: columns.get(name, unused) for name in model.columns_})
