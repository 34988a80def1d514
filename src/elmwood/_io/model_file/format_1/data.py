"""Parts of format 1 that have changed: data."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields, Part


def _renamed(kind: str, **new_names: str) -> Callable[[Fields], Part]:
    return lambda fields: Part(kind, {new_names.get(k, k): value for k, value in fields.items()})


def _category(fields: Fields) -> Part:
    """Levels were not counted, and an unknown one had no indicator, as a rare one has now."""
    counts = {"counts": (0,) * len(fields["levels"]), "n_rare": 1}
    return _renamed("category", n_marked="n_indicators")(fields | counts)


STEPS: dict[str, Callable[[Fields], Any]] = {
    "category": _category,
    "column_reading": _renamed("column_reading", gaps="missing"),
    "numbers": _renamed("numbers", gaps="missing_indicators"),
    "reliability": _renamed("reliability", promised="predicted"),
}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {}
