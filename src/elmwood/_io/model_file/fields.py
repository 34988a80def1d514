"""Whether a value from a file is of the type that its record's field declares."""

import dataclasses
import functools
import numbers
import typing
from typing import Any

_PLAIN = {int: numbers.Integral, float: numbers.Real, bool: int, str: str, type(None): type(None)}


def check_fields(record: Any) -> None:
    kind: Any = type(record)
    for name, declared in _declared(kind):
        if not _conforms(getattr(record, name), declared):
            raise TypeError(f"{kind.__name__}.{name} is of the wrong type")


@functools.cache
def _declared(kind: Any) -> list[tuple[str, Any]]:
    return [(field.name, field.type) for field in dataclasses.fields(kind)]


def _conforms(value: Any, declared: Any) -> bool:
    """Arrays, functions and whatever else is not told apart here always conform."""
    if isinstance(declared, typing.TypeAliasType):
        return _conforms(value, declared.__value__)
    origin, members = typing.get_origin(declared), typing.get_args(declared)
    if origin is typing.Union:
        return any(_conforms(value, member) for member in members)
    if origin is list or (origin is tuple and members[1:] == (...,)):
        if not isinstance(value, list | tuple):
            return False
        return all(_conforms(item, members[0]) for item in value)
    if declared in _PLAIN:
        return isinstance(value, _PLAIN[declared])
    if isinstance(declared, type) and dataclasses.is_dataclass(declared):
        return isinstance(value, declared)
    return True
