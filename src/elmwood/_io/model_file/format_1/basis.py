"""Parts of format 1 that have changed: basis."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields, Part


def with_transform(kind: str) -> Callable[[Fields], Part]:
    """The step for a record whose field `warp` is now `transform`."""

    def step(fields: Fields) -> Part:
        transform = fields.pop("warp", None)
        return Part(kind, fields | {"transform": transform})

    return step


STEPS: dict[str, Callable[[Fields], Any]] = {
    "layer": with_transform("layer"),
    "gated": with_transform("gated"),
    "warp": lambda fields: Part("quantile_transform", fields),
    "link": lambda fields: Part("direct", fields),
    "precomputed": lambda fields: Part("columns", {"columns": fields["weights"]}),
}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {}
