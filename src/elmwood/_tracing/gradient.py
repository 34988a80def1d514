"""Input gradients of any formula that can be traced, by reverse-mode differentiation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._tracing.graph import NotTraceableError, Op, OpGraph, evaluate, graph_of
from elmwood._tracing.traced import op_of, variable

# The results that a block of rows keeps for the way back.
_BLOCK_CELLS = 2**21


def input_gradients(function: Callable[[Array], Array], x: Array) -> Array:
    """The derivatives of `function` at each row of a dense x, as (rows, outputs, features).

    `function` maps each row by itself to a row of outputs, and holds its arrays on the host.
    A clip counts as passing a value at its lower end and not at its upper; a cusp is level.
    """
    try:
        given = variable(x[:1])
        graph = graph_of([op_of(given)], [op_of(function(given))])
        active = _active_ops(graph)
    except NotTraceableError as error:
        raise ValueError(f"The model has no known derivative: {error}") from None
    step = max(_BLOCK_CELLS // max(sum(op.example.size for op in active), 1), 1)
    blocks = (x[start : start + step] for start in range(0, len(x), step))
    with np.errstate(all="ignore"):
        return np.concatenate([_jacobians(graph, active, block) for block in blocks])


def _active_ops(graph: OpGraph) -> set[Op]:
    """Those that move smoothly with the input."""
    moving, active = set(graph.inputs), set(graph.inputs)
    for op in graph.ops:
        if moving.isdisjoint(op.inputs):
            continue
        moving.add(op)
        if op.example.dtype.kind != "f":
            continue
        if op.kind not in _RULES or (op.kind == "cast" and op.inputs[0] not in active):
            raise NotTraceableError("it jumps, as hardlimit nodes do.")
        active.add(op)
    return active


def _jacobians(graph: OpGraph, active: set[Op], x: Array) -> Array:
    (given,), (output,) = graph.inputs, graph.outputs
    results = evaluate(graph, {given: x})
    n_outputs = output.example.shape[1]
    found = np.empty((len(x), n_outputs, x.shape[1]))
    for k, seed in enumerate(np.eye(n_outputs)):
        adjoints = {output: np.tile(seed, (len(x), 1))}
        for op in reversed(graph.ops):
            if (adjoint := adjoints.pop(op, None)) is None:
                continue
            operands = [results[each] for each in op.inputs]
            for place, each in enumerate(op.inputs):
                if each in active:
                    rule, shape = _RULES[op.kind], operands[place].shape
                    share = rule(place, adjoint, results[op], *operands, **op.attributes)
                    share = _summed_to(share, shape)
                    adjoints[each] = adjoints[each] + share if each in adjoints else share
        found[:, k] = adjoints.get(given, 0)
    return found


def _summed_to(adjoint: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    if adjoint.shape == shape:
        return adjoint
    padded = (1,) * (adjoint.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.asarray(adjoint.sum(axes)).reshape(shape)


def _of_matmul(place: int, g: Array, _: Array, a: Array, b: Array) -> Any:
    if b.ndim == 1:
        return g[..., None] * (a if place else b)
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    if place:
        return a.mT @ g
    return g @ (b.T if b.ndim == 2 else b.mT)


def _of_take(_: int, g: Array, __: Array, source: Array, index: Array, axis: int) -> Any:
    before, size, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    parts = np.ones(index.size), index.ravel() % size, np.arange(index.size + 1)
    taken = g.reshape(math.prod(before), index.size, math.prod(after)).swapaxes(0, 1)
    sums = sparse.csc_array(parts, (size, index.size)) @ taken.reshape(-1, source.size // size)
    return np.moveaxis(sums.reshape(size, *before, *after), 0, axis)


def _of_take_along_axis(_: int, g: Array, __: Array, x: Array, index: Array, axis: int) -> Array:
    """No index comes twice in a row."""
    np.put_along_axis(spread := np.zeros(x.shape), index, g, axis)
    return spread


def _of_concat(place: int, g: Array, _: Array, *parts: Array, axis: int) -> Array:
    start = sum(part.shape[axis] for part in parts[:place])
    return g.swapaxes(0, axis)[start : start + parts[place].shape[axis]].swapaxes(0, axis)


def _of_sum(_: int, g: Array, __: Array, x: Array, axis: int, keepdims: bool) -> Array:
    return np.broadcast_to(g if keepdims else np.expand_dims(g, axis), x.shape)


def _of_extreme(_: int, g: Array, y: Array, x: Array, axis: int, keepdims: bool) -> Any:
    g, y = (each if keepdims else np.expand_dims(each, axis) for each in (g, y))
    return (is_extreme := x == y) * (g / is_extreme.sum(axis, keepdims=True))


# Each gives the adjoint of its operand number i, from the adjoint g of its result y.
_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda i, g, y, a, b: g,
    "subtract": lambda i, g, y, a, b: -g if i else g,
    "multiply": lambda i, g, y, a, b: g * (a if i else b),
    "divide": lambda i, g, y, a, b: -g * y / b if i else g / b,
    "power": lambda i, g, y, a, b: g * (y * np.log(a) if i else b * a ** (b - 1)),
    "negative": lambda i, g, y, a: -g,
    "matmul": _of_matmul,
    "absolute": lambda i, g, y, a: np.where(a < 0, -g, g),
    "maximum": lambda i, g, y, a, b: g * (a < b if i else a >= b),
    "minimum": lambda i, g, y, a, b: g * (a >= b if i else a < b),
    "sqrt": lambda i, g, y, a: g / np.where(y > 0, 2 * y, np.inf),
    "exp": lambda i, g, y, a: g * y,
    "log": lambda i, g, y, a: g / a,
    "sin": lambda i, g, y, a: g * np.cos(a),
    "cos": lambda i, g, y, a: -g * np.sin(a),
    "tanh": lambda i, g, y, a: g * (1 - y * y),
    "where": lambda i, g, y, test, a, b: g * (test if i == 1 else ~test),
    "cast": lambda i, g, y, a, dtype: g,
    "sum": _of_sum,
    "max": _of_extreme,
    "min": _of_extreme,
    "take": _of_take,
    "take_along_axis": _of_take_along_axis,
    "concat": _of_concat,
    "reshape": lambda i, g, y, a, shape: g.reshape(a.shape),
    "expand_dims": lambda i, g, y, a, axis: g.reshape(a.shape),
    "transpose": lambda i, g, y, a, axes: g.transpose(np.argsort(axes)),
}
