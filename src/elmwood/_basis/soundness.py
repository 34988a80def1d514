"""Whether the parts of a model from a file fit the features that they read."""

import dataclasses
from typing import Any

import numpy as np

from elmwood._data.encoding.soundness import are_places, check_encoder, require_sound
from elmwood._records import NAMES


def check_part(part: Any, width: int, dtype: str = "") -> None:
    """`width` is the number of features that reach `part`.

    Compiled loops check no index. So a record whose indices they follow, or whose parts read other
    features than it does, has a method `check_shapes(width)`, which answers for its parts too.
    """
    if isinstance(part, list | tuple):
        for item in part:
            check_part(item, width)
    elif hasattr(part, "check_shapes"):
        part.check_shapes(width)
    elif (name := NAMES.get(type(part))) is not None:
        fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        if name == "sketch":
            check_encoder(part.encoder)
            width = part.encoder.width
        if (warp := fields.pop("warp", None)) is not None:
            width = width_after(warp, width)
        if name == "fuzzy_gaussians":
            are_alike = part.classes.shape == part.log_weights.shape == part.centres.shape[:1]
            is_share = 0 <= part.doubt <= 1 and 0 < part.n_classes <= 2**16
            is_sound = are_alike and is_share and are_places(part.classes, part.n_classes)
            require_sound(is_sound, "a rule")
        if name != "encoder":
            check_part(list(fields.values()), width)


def width_after(transform: Any, width: int) -> int:
    """Checks a transform, if there is one, and measures how many features it gives."""
    check_part(transform, width)
    return width if transform is None else int(transform(np.zeros((1, width))).shape[1])
