"""Parts of format 1 that have changed: basis."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields, Part

STEPS: dict[str, Callable[[Fields], Any]] = {
    "warp": lambda fields: Part("quantile_transform", fields),
    "link": lambda fields: Part("direct", fields),
    "precomputed": lambda fields: Part("columns", {"columns": fields["weights"]}),
}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {}
