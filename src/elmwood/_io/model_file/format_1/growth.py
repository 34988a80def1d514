"""Parts of format 1 that have changed: growth."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields, Part


def _growth(fields: Fields) -> Part:
    names = {"n_broad": "n_blended", "broad_share": "blend_share"}
    return Part("growth", {names.get(name, name): value for name, value in fields.items()})


STEPS: dict[str, Callable[[Fields], Any]] = {"growth": _growth}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {}
