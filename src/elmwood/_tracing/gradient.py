"""Input gradients of any formula that can be traced, by reverse-mode differentiation."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._tracing.graph import PRIMITIVES, NotTraceableError, Op, OpGraph, graph_of
from elmwood._tracing.traced import op_of, variable

type Pullback = Callable[[Array], Array]
"""From the adjoint of an operation's result to that of one operand."""

# In all the results that a block of rows passes through.
_BLOCK_CELLS = 2**21


def jacobian_of(function: Callable[[Array], Array], width: int) -> Callable[[Array], Array]:
    """What gives the derivatives of `function` at dense rows, as (rows, outputs, features).

    `function` maps each row by itself to a row of outputs, and holds its arrays on the host.
    A clip counts as passing a value at its lower end and not at its upper; a cusp is level.
    """
    try:
        given = variable(np.zeros((1, width)))
        graph = graph_of([op_of(given)], [op_of(function(given))])
        active = _active_ops(graph)
    except NotTraceableError as error:
        raise ValueError(f"The model has no known derivative: {error}") from None
    step = max(_BLOCK_CELLS // max(sum(op.example.size for op in active), 1), 1)

    def jacobians(x: Array) -> Array:
        blocks = (x[start : start + step] for start in range(0, len(x), step))
        with np.errstate(all="ignore"):
            return np.concatenate([_jacobians(graph, active, block) for block in blocks])

    return jacobians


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
    tape, n_outputs = _forward(graph, active, x), output.example.shape[1]
    found = np.empty((len(x), n_outputs, x.shape[1]))
    for k, seed in enumerate(np.eye(n_outputs)):
        adjoints = {output: np.tile(seed, (len(x), 1))}
        for op, pullbacks in reversed(tape):
            if (adjoint := adjoints.pop(op, None)) is not None:
                for operand, shape, pullback in pullbacks:
                    share = _summed_to(pullback(adjoint), shape)
                    adjoints[operand] = adjoints[operand] + share if operand in adjoints else share
        found[:, k] = adjoints.get(given, 0)
    return found


def _forward(
    graph: OpGraph, active: set[Op], x: Array
) -> list[tuple[Op, list[tuple[Op, tuple[int, ...], Pullback]]]]:
    """Each operation, with the shape and the pullback of each of its active operands."""
    last_users = {operand: op for op in graph.ops for operand in op.inputs}
    results, tape = {graph.inputs[0]: x}, []
    for op in graph.ops:
        if op.kind == "constant":
            results[op] = op.example
            continue
        operands = [results[each] for each in op.inputs]
        y = results[op] = PRIMITIVES[op.kind](*operands, **op.attributes)
        pullbacks = []
        for i, each in enumerate(op.inputs):
            if op in active and each in active:
                pullback = _RULES[op.kind](i, y, *operands, **op.attributes)
                pullbacks.append((each, operands[i].shape, pullback))
            # Memory that is used again at once is far quicker than fresh pages.
            if last_users[each] is op:
                results.pop(each, None)
        tape.append((op, pullbacks))
    return tape


def _summed_to(adjoint: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    if adjoint.shape == shape:
        return adjoint
    padded = (1,) * (adjoint.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.asarray(adjoint.sum(axes)).reshape(shape)


def _same(adjoint: Array) -> Array:
    return adjoint


def _times(slope: Array) -> Pullback:
    return partial(np.multiply, slope)


def _shaped(shape: tuple[int, ...]) -> Pullback:
    return lambda g: g.reshape(shape)


def _of_matmul(i: int, _: Array, a: Array, b: Array) -> Pullback:
    other = a if i else b
    if b.ndim == 1:
        return lambda g: g[..., None] * other
    if a.ndim == 1:
        return (lambda g: a[:, None] * g[..., None, :]) if i else lambda g: np.matvec(b, g)
    other = other.T if other.ndim == 2 else other.mT
    return (lambda g: other @ g) if i else lambda g: g @ other


def _of_take(_: int, __: Array, x: Array, index: Array, axis: int) -> Pullback:
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    parts = np.ones(index.size), index.ravel() % size, np.arange(index.size + 1)
    adder = sparse.csc_array(parts, (size, index.size))
    n_before, n_after = math.prod(before), math.prod(after)

    def pullback(g: Array) -> Array:
        taken = g.reshape(n_before, index.size, n_after).swapaxes(0, 1)
        sums: Array = adder @ taken.reshape(index.size, n_before * n_after)
        return sums.reshape(size, n_before, n_after).swapaxes(0, 1).reshape(*before, size, *after)

    return pullback


def _of_take_along_axis(_: int, __: Array, x: Array, index: Array, axis: int) -> Pullback:
    """No index comes twice in a row."""

    def pullback(g: Array) -> Array:
        np.put_along_axis(spread := np.zeros(x.shape), index, g, axis)
        return spread

    return pullback


def _of_concat(i: int, _: Array, *parts: Array, axis: int) -> Pullback:
    start = sum(part.shape[axis] for part in parts[:i])
    stop = start + parts[i].shape[axis]
    return lambda g: g.swapaxes(0, axis)[start:stop].swapaxes(0, axis)


def _of_sum(_: int, __: Array, x: Array, axis: int, keepdims: bool) -> Pullback:
    shape = x.shape
    return lambda g: np.broadcast_to(g if keepdims else np.expand_dims(g, axis), shape)


def _of_extreme(_: int, y: Array, x: Array, axis: int, keepdims: bool) -> Pullback:
    is_extreme = x == (y if keepdims else np.expand_dims(y, axis))
    counts = is_extreme.sum(axis, keepdims=True)
    return lambda g: is_extreme * (g.reshape(counts.shape) / counts)


# Each gives the pullback to the operand number i, from the result y and the operands.
_RULES: dict[str, Callable[..., Pullback]] = {
    "add": lambda i, y, a, b: _same,
    "subtract": lambda i, y, a, b: np.negative if i else _same,
    "multiply": lambda i, y, a, b: _times(a if i else b),
    "divide": lambda i, y, a, b: _times(-y / b if i else 1 / b),
    "power": lambda i, y, a, b: _times(y * np.log(a) if i else b * a ** (b - 1)),
    "negative": lambda i, y, a: np.negative,
    "matmul": _of_matmul,
    "absolute": lambda i, y, a: _times(np.where(a < 0, -1.0, 1.0)),
    "maximum": lambda i, y, a, b: _times(a < b if i else a >= b),
    "minimum": lambda i, y, a, b: _times(a >= b if i else a < b),
    "sqrt": lambda i, y, a: _times(0.5 / np.where(y > 0, y, np.inf)),
    "exp": lambda i, y, a: _times(y),
    "log": lambda i, y, a: _times(1 / a),
    "sin": lambda i, y, a: _times(np.cos(a)),
    "cos": lambda i, y, a: _times(-np.sin(a)),
    "tanh": lambda i, y, a: _times(1 - y * y),
    "where": lambda i, y, test, a, b: _times(test if i == 1 else ~test),
    "cast": lambda i, y, a, dtype: _same,
    "sum": _of_sum,
    "max": _of_extreme,
    "min": _of_extreme,
    "take": _of_take,
    "take_along_axis": _of_take_along_axis,
    "concat": _of_concat,
    "reshape": lambda i, y, a, shape: _shaped(a.shape),
    "expand_dims": lambda i, y, a, axis: _shaped(a.shape),
    "transpose": lambda i, y, a, axes: partial(np.transpose, axes=np.argsort(axes).tolist()),
}
