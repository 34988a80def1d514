"""Whether the parts of a model from a file fit the features that they read."""

import dataclasses
from typing import Any

import numpy as np

from elmwood._data.encoding.soundness import check_encoder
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
        if name != "encoder":
            check_part(list(fields.values()), width)


def width_after(transform: Any, width: int) -> int:
    """Checks a transform, if there is one, and measures how many features it gives."""
    check_part(transform, width)
    return width if transform is None else int(transform(np.zeros((1, width))).shape[1])
