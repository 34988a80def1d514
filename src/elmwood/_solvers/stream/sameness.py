"""Whether two parts of fitted models are the same, whatever precision holds them."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse


def are_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if dataclasses.is_dataclass(first):
        names = (field.name for field in dataclasses.fields(first) if field.compare)
        return all(are_same(getattr(first, name), getattr(second, name)) for name in names)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(are_same, first, second, strict=True))
    if sparse.issparse(first):
        return bool(first.shape == second.shape and not (first != second).nnz)
    return bool(np.array_equal(first, second))
