"""Constraints from --rising, --falling and --constraint. The text is parsed, and never run."""

import ast
import dataclasses
from collections.abc import Sequence
from typing import Any

from elmwood import constraints
from elmwood._cli.models import WORDS
from elmwood._cli.options import ConstraintOptions
from elmwood._data.encoding.reading import Reading
from elmwood._data.readers.names import absent, match

_KINDS: dict[str, Any] = {
    name.lower(): kind
    for name in constraints.__all__
    if dataclasses.is_dataclass(kind := getattr(constraints, name))
}


def constrain(model: Any, given: ConstraintOptions, reading: Reading) -> None:
    """Give an unfitted model the constraints, if there are any."""
    if reading.sparse and any(vars(given).values()):
        raise ValueError("Constraints need a dense table, and this file is wide and sparse.")
    names = [column.name for column in reading.inputs]
    found = [constraints.Monotonic(_column(name, names)) for name in given.rising or ()]
    falling = (_column(name, names) for name in given.falling or ())
    found += [constraints.Monotonic(name, increasing=False) for name in falling]
    found += [_parsed(text, names) for text in given.constraint or ()]
    if found and "constraints" not in model.get_params():
        raise ValueError("Only --model elm takes constraints.")
    if found:
        model.set_params(constraints=found)


def _parsed(text: str, names: Sequence[str]) -> Any:
    try:
        found = _value(ast.parse(text.strip(), mode="eval").body, names)
    except SyntaxError, TypeError, RecursionError:
        found = None
    if not isinstance(found, constraints.Constraint):
        raise ValueError(
            f"--constraint cannot read {text!r}. Write it as in Python, such as Bounded(0, 100), "
            "Slope(age, high=2) or Convex('air speed', region={age: (0, 28)})."
        )
    return found


def _value(node: ast.expr, names: Sequence[str]) -> Any:
    match node:
        case ast.Call(ast.Name(name), given, named) if name.lower() in _KINDS:
            arguments = {str(each.arg): _value(each.value, names) for each in named}
            made = _KINDS[name.lower()](*(_value(each, names) for each in given), **arguments)
            return _with_columns(made, names)
        case ast.Name(word):
            return WORDS.get(word.lower(), word)
        case ast.List(items) | ast.Tuple(items):
            return tuple(_value(item, names) for item in items)
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return {key and _value(key, names): _value(value, names) for key, value in pairs}
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
            return ast.literal_eval(node)
    raise SyntaxError


def _with_columns(made: Any, names: Sequence[str]) -> Any:
    """With its columns spelled as the file spells them."""
    changes: dict[str, Any] = {}
    for field, value in vars(made).items():
        if field in ("feature", "second") and value is not None:
            changes[field] = _column(value, names)
        elif field in ("region", "point") and isinstance(value, dict):
            changes[field] = {_column(key, names): each for key, each in value.items()}
    return dataclasses.replace(made, **changes)


def _column(name: Any, names: Sequence[str]) -> str:
    if found := match([str(name)], names):
        return found[str(name)]
    raise ValueError(f"A constraint must name an input, and {absent(str(name), names)}")
