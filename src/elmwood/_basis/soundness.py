"""Whether the parts of a model from a file fit the features that they read."""

import dataclasses
from typing import Any

import numpy as np


def check_part(part: Any, width: int) -> None:
    """`width` is the number of features that reach `part`.

    Compiled loops check no index. So a record whose indices they follow, or whose parts read other
    features than it does, has a method `check_shapes(width)`, which answers for its parts too.
    """
    if isinstance(part, list | tuple):
        for item in part:
            check_part(item, width)
    elif hasattr(part, "check_shapes"):
        part.check_shapes(width)
    elif dataclasses.is_dataclass(part):
        check_part([getattr(part, field.name) for field in dataclasses.fields(part)], width)


def width_after(transform: Any, width: int) -> int:
    """Checks a transform, if there is one, and measures how many features it gives."""
    check_part(transform, width)
    return width if transform is None else int(transform(np.zeros((1, width))).shape[1])
