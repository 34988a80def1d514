"""How a table was read: stored in the model, so that later files are read the same way."""

import json
from dataclasses import dataclass, field
from typing import Any

_KEY = "elmwood_table_reading"


@dataclass
class Column:
    """What one column means, and how its cells are spelled."""

    name: str
    kind: str  # "number", "category", "date" or "ignored"
    remark: str = ""
    unit: str = ""
    # Decimal commas in a number, the day before the month in a date. None: it never mattered.
    continental: bool | None = None
    missing: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    exact: bool = False


@dataclass
class Reading:
    """Every column of the training table in its order, and the traits of its file."""

    columns: list[Column]
    target_names: list[str]
    named: bool = True
    separator: str = ""
    encoding: str = ""
    sheet: str = ""
    # The inputs of a wide sparse file. They are one matrix, and are not among `columns`.
    sparse: list[str] = field(default_factory=list)

    @property
    def targets(self) -> list[Column]:
        by_name = {column.name: column for column in self.columns}
        return [by_name[name] for name in self.target_names]

    @property
    def others(self) -> list[Column]:
        """The columns that are not targets, ignored ones included."""
        return [column for column in self.columns if column.name not in self.target_names]

    @property
    def inputs(self) -> list[Column]:
        return [column for column in self.others if column.kind != "ignored"]

    @property
    def words(self) -> set[str]:
        """The categories and the words for missing values: a row with one of them is data."""
        return {word for column in self.columns for word in (*column.categories, *column.missing)}

    @property
    def task(self) -> str:
        return "classify" if self.targets[0].kind == "category" else "regress"


def carrying(X: Any, reading: Reading) -> Any:
    """X with the reading, which an Arrow table keeps when its rows or columns are picked."""
    if hasattr(X, "schema"):
        return X.replace_schema_metadata({_KEY: json.dumps(reading, default=vars)})
    setattr(X, _KEY, reading)
    return X


def carried_by(X: Any) -> Reading | None:
    if type(X).__module__ != "pyarrow.lib":
        return found if isinstance(found := getattr(X, _KEY, None), Reading) else None
    metadata = getattr(getattr(X, "schema", None), "metadata", None) or {}
    if (text := metadata.get(_KEY.encode())) is None:
        return None
    fields = json.loads(text)
    return Reading(**fields | {"columns": [Column(**each) for each in fields["columns"]]})
