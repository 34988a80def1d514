"""What format 2 holds, as `schema.toml` lists it, and the classes that its parts become."""

import pkgutil
import tomllib
from importlib import resources
from typing import Any, NamedTuple

from elmwood._io.model_file.fields import check_fields
from elmwood._io.model_file.parts import Part


class Kind(NamedTuple):
    """`fields` maps each name in the file to the attribute of the class at `home`."""

    name: str
    home: str
    fields: dict[str, str]


def _kind(name: str, home: str, fields: str) -> Kind:
    pairs = (each.partition("=") for each in fields.split())
    return Kind(name, f"elmwood.{home}", {field: own or field for field, _, own in pairs})


_SCHEMA = tomllib.loads(resources.read_text(__name__, "schema.toml", encoding="utf-8"))
KINDS = {
    name: _kind(name, *entry)
    for section in _SCHEMA["parts"].values()
    for name, entry in section.items()
}
_BY_CLASS = {kind.home: kind for kind in KINDS.values()}


def entries_of(estimator: str) -> list[str]:
    """The names under which an estimator's fitted attributes are saved, without their "_"."""
    return f"{_SCHEMA['model']['entries']} {_SCHEMA['summaries'][estimator]}".split()


def part_of(value: Any) -> Part | None:
    """None if the schema has no kind for this value."""
    if (kind := _BY_CLASS.get(f"{type(value).__module__}:{type(value).__name__}")) is None:
        return None
    return Part(kind.name, {field: getattr(value, own) for field, own in kind.fields.items()})


def built(part: Part) -> Any:
    kind = KINDS[part.kind]
    if odd := kind.fields.keys() ^ part.fields.keys():
        raise ValueError(f"a part {part.kind!r} lacks, or should not have, {sorted(odd)}")
    values = {own: part.fields[field] for field, own in kind.fields.items()}
    record = pkgutil.resolve_name(kind.home)(**values)
    check_fields(record)
    return record
