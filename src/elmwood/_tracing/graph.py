"""A graph of primitive operations, which knows no file format and no runtime."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array

UFUNCS = (
    *("add", "subtract", "multiply", "divide", "power", "negative", "matmul"),
    *("absolute", "sign", "rint", "floor_divide", "remainder", "maximum", "minimum"),
    *("sqrt", "exp", "log", "sin", "cos", "tanh"),
    *("equal", "greater", "greater_equal", "less", "less_equal", "isnan"),
    *("logical_and", "logical_or", "logical_not"),
)
"""Their operands have one dtype, and broadcast. Whole numbers are divided only if not negative."""


def _add_rows(start: Array, index: Array, rows: Array) -> Array:
    np.add.at(total := start.copy(), index, rows)
    return total


def _put_rows(start: Array, index: Array, rows: Array) -> Array:
    (changed := start.copy())[index] = rows
    return changed


def _lookup(texts: Array, codes: Mapping[str, int], default: int) -> Array:
    return np.array([codes.get(text, default) for text in texts.flat], int).reshape(texts.shape)


PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in UFUNCS},
    "matmul": operator.matmul,
    "where": np.where,
    "cast": lambda x, dtype: x.astype(dtype),
    "sum": np.add.reduce,
    "max": np.maximum.reduce,
    "min": np.minimum.reduce,
    "argmax": np.argmax,
    "argsmallest": lambda x, count: np.argsort(x, axis=1, kind="stable")[:, :count],
    "take": np.take,
    "take_along_axis": np.take_along_axis,
    "concat": lambda *parts, axis: np.concat(parts, axis=axis),
    "reshape": lambda x, shape: x.reshape(shape),
    "expand_dims": np.expand_dims,
    "transpose": np.transpose,
    "lookup": _lookup,
    "nonzero": lambda x: np.array(np.nonzero(x), np.int64),
    "add_rows": _add_rows,
    "put_rows": _put_rows,
}
"""What each kind of operation computes, from its inputs by position and its attributes by keyword.

A writer of graphs handles these, and five kinds that give a graph its structure:

- "input" and "constant". A constant's value is its `example`, which may be sparse.
- "if" runs the graph `then` or `otherwise`, by its first input. "item" is its output at `place`.
- "loop" runs the graph `body` of (turn, value) `count` times, starting from its first input.

The further inputs of "if" and "loop" are the outer operations that their graphs read.
"""


class NotTraceableError(ValueError):
    """A formula cannot be put into a graph. The message is the reason."""


_NUMBERS = itertools.count()


@dataclass(frozen=True, eq=False)
class Op:
    """`example` is its result for one row, and so gives its shape and dtype.

    Operations are numbered as they are made, which is an order in which they can run.
    """

    kind: str
    inputs: tuple[Op, ...]
    attributes: Mapping[str, Any]
    example: Array
    number: int = field(default_factory=_NUMBERS.__next__)


@dataclass(frozen=True)
class OpGraph:
    """The `ops` that the `outputs` need, in order. A graph within another reads `outer` ones."""

    inputs: Sequence[Op]
    ops: Sequence[Op]
    outputs: Sequence[Op]
    outer: Sequence[Op]


def mark() -> int:
    """A number above that of every operation so far."""
    return next(_NUMBERS)


def graph_of(inputs: Sequence[Op], outputs: Sequence[Op], since: int = -1) -> OpGraph:
    """Operations that were made before the mark `since` belong to an outer graph."""
    seen, waiting = set(inputs), list(outputs)
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += op.inputs if op.number > since else ()
    ordered = sorted(seen.difference(inputs), key=lambda op: op.number)
    outer = [op for op in ordered if op.number < since]
    return OpGraph(inputs, ordered[len(outer) :], outputs, outer)
