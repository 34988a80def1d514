"""How a table was read, in words."""

from collections.abc import Sequence

from rich.cells import cell_len

from elmwood._data.encoding.messages import quoted, visible
from elmwood._data.encoding.reading import Column, Reading

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_MOST_LISTED = 25


def figure(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.4g}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [min(40, max(map(cell_len, column))) for column in zip(*cells, strict=True)]
    return [
        "  ".join(c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def describe_file(n_rows: int, reading: Reading) -> str:
    traits = [f"{n_rows:,} rows", f"{len(reading.columns) + len(reading.sparse):,} columns"]
    if reading.separator:
        traits.append(f"split at {_SEPARATORS.get(reading.separator, repr(reading.separator))}")
    traits += [reading.encoding, "" if reading.named else "no header"]
    return ", ".join(filter(None, traits))


def describe_columns(reading: Reading, *, everything: bool = False) -> list[str]:
    return [f"  {line}" for line in aligned(column_rows(reading, everything=everything))]


def column_rows(reading: Reading, *, everything: bool) -> list[tuple[str, str, str]]:
    """Each column's name, kind and details. In a wide table, those read alike share a row."""
    rows = [(column.name, column.kind, _details(column)) for column in reading.others]
    alike: dict[tuple[str, str], list[str]] = {}
    for name, kind, details in rows:
        alike.setdefault((kind, details), []).append(name)
    for (kind, details), names in alike.items():
        if len(names) > _MOST_LISTED and not everything:
            rows = [row for row in rows if row[1:] != (kind, details)]
            rows.insert(0, (f"{len(names):,} columns", kind, f"{quoted(names, 3)} {details}"))
    if names := reading.sparse:
        rows.insert(0, (f"{len(names):,} columns", "number", f"{quoted(names, 3)} kept sparse"))
    for column in reading.targets:
        task = "classes" if column.kind == "category" else "continuous"
        rows.append((column.name, "target", f"{task}: {_details(column)}".rstrip(": ")))
    return rows


def _details(column: Column) -> str:
    parts = []
    if column.categories:
        parts.append(f"{len(column.categories):,} ({quoted(column.categories, 4)})")
    if column.kind == "date" and column.continental is not None:
        parts.append("day first" if column.continental else "month first")
    elif column.continental:
        parts.append("decimal commas")
    return "; ".join(filter(None, [*parts, column.remark]))
