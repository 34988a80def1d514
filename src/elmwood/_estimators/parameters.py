"""What each parameter may be, and the error that says so."""

import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmwood._basis.types import TYPES
from elmwood._data.encoding.numbers import SCALINGS


@dataclass(frozen=True)
class Allowed:
    """A set of values and its description. Join sets with `|`."""

    description: str
    contains: Callable[[Any], bool]

    def __or__(self, other: Allowed) -> Allowed:
        return Allowed(
            f"{self.description} or {other.description}",
            lambda value: self.contains(value) or other.contains(value),
        )

    def check(self, name: str, value: Any) -> None:
        if not self.contains(value):
            raise ValueError(f"{name} must be {self.description}, not {value!r}.")


def one_of(*words: str) -> Allowed:
    listed = ", ".join(map(repr, words))
    description = listed if len(words) == 1 else f"one of {listed}"
    return Allowed(description, lambda value: isinstance(value, str) and value in words)


def _is_a(value: Any, kind: type) -> bool:
    is_plain = type(value) is int or (type(value) is float and kind is numbers.Real)
    return is_plain or (isinstance(value, kind) and not isinstance(value, bool))


def whole(least: int, most: float = math.inf) -> Allowed:
    return Allowed(
        f"a whole number from {least}" + (f" to {most:,}" if most < math.inf else ""),
        lambda value: _is_a(value, numbers.Integral) and least <= value <= most,
    )


def between(low: float, high: float) -> Allowed:
    return Allowed(
        f"a number from {low} to {high}",
        lambda value: _is_a(value, numbers.Real) and low <= value <= high,
    )


def unless_auto[Value](value: Any, kind: Callable[[Any], Value]) -> Value | None:
    """A checked parameter as the layers below take it: None where they are to choose."""
    return None if isinstance(value, str) else kind(value)


AUTO = one_of("auto")
NONE = Allowed("None", lambda value: value is None)
FLAG = Allowed("True or False", lambda value: isinstance(value, bool | np.bool_))
FUNCTION = Allowed("a function", callable)
NOT_NEGATIVE = Allowed(
    "a finite number from 0", lambda value: _is_a(value, numbers.Real) and 0 <= value < math.inf
)
POSITIVE = Allowed(
    "a finite number above 0", lambda value: NOT_NEGATIVE.contains(value) and value > 0
)
PROJECTION_NODE = one_of("auto", *(name for name in TYPES if TYPES[name].form == "projection"))
SPARSITY = Allowed("a number above 0 and below 1", lambda v: POSITIVE.contains(v) and v < 1)
# For any estimator that has these parameters, unless its own `_allowed` says otherwise.
COMMON = {
    "n_nodes": AUTO | whole(1),
    "alpha": AUTO | NOT_NEGATIVE,
    "fit_intercept": FLAG,
    "warm_start": FLAG,
    "scaling": one_of(*SCALINGS),
    "class_weight": NONE
    | one_of("balanced")
    | Allowed("a dict from label to weight", lambda value: isinstance(value, Mapping)),
    "random_state": NONE
    | whole(0)
    | Allowed(
        "a NumPy generator",
        lambda value: isinstance(value, np.random.Generator | np.random.RandomState),
    ),
    "dtype": Allowed(
        "'auto', 'float32' or 'float64'",
        lambda value: value in ("auto", "float32", "float64", np.float32, np.float64),
    ),
    "device": Allowed(
        "'cpu', 'torch', 'cuda' or 'cuda:N'",
        lambda value: bool(re.fullmatch(r"cpu|torch|cuda(:\d+)?", str(value))),
    ),
    "verbose": FLAG | whole(0) | FUNCTION,
}
