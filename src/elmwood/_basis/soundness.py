"""Whether the nodes from a file fit the features that they read."""

import dataclasses
from typing import Any

import numpy as np

from elmwood._data.encoding.soundness import are_places, check_encoder, require_sound
from elmwood._records import NAMES

_HIGHEST_DEGREE = 100


def check_part(part: Any, width: int, dtype: str) -> None:
    """Compiled loops check no index, so those that they will follow are checked here.

    `width` is the number of features that reach `part`.
    """
    if isinstance(part, list | tuple):
        for item in part:
            check_part(item, width, dtype)
    if (name := NAMES.get(type(part))) is None or name == "encoder":
        return
    fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    if name == "sketch":
        check_encoder(part.encoder)
        width = part.encoder.width
    if (warp := fields.pop("warp", None)) is not None:
        check_part(warp, width, dtype)
        width = warp(np.zeros((1, width), dtype)).shape[1]
    require_sound(_is_sound(name, part, width), f"a record {name!r}")
    check_part(list(fields.values()), width, dtype)


def _is_sound(name: str, part: Any, width: int) -> bool:
    match name:
        case "warp":
            (size,), steps = part.columns.shape, len(part.slopes)
            are_alike = (part.knots.shape, part.slopes.shape) == ((steps + 1, size), (steps, size))
            return are_alike and are_places(part.columns, width)
        case "local" | "steps":
            rest = (part.below, part.above) if name == "local" else (part.rates, part.shapes)
            (size,), shapes = part.biases.shape, {a.shape for a in (part.weights, *rest)}
            are_alike = shapes == {part.features.shape} == {(len(part.features), size)}
            return are_alike and are_places(part.features, width)
        case "city_block":
            return bool(part.weights.shape == (width, *part.biases.shape))
        case "power":
            return bool(1 <= part.degree <= _HIGHEST_DEGREE)
        case "fuzzy_gaussians":
            are_alike = part.classes.shape == part.log_weights.shape == part.centres.shape[:1]
            is_share = 0 <= part.doubt <= 1 and 0 < part.n_classes <= 2**16
            return bool(are_alike and is_share and are_places(part.classes, part.n_classes))
    return True
