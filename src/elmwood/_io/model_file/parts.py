"""A model as its file has it, before any class is built."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

type Fields = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Part:
    """Fields hold plain values, arrays and other parts."""

    kind: str
    fields: Fields


def with_each_part(change: Callable[[Part], Any], value: Any) -> Any:
    """`value` with every part in it changed, the innermost first."""
    if isinstance(value, Part):
        return change(Part(value.kind, with_each_part(change, value.fields)))
    if isinstance(value, dict):
        return dict(with_each_part(change, list(value.items())))
    if isinstance(value, list | tuple):
        return type(value)(with_each_part(change, item) for item in value)
    return value
