"""A stand-in for an array, which records the NumPy arithmetic that is done on it.

So a part of a model is traced by calling it, and its formula needs no second form. The formula
must not branch on the numbers or count the rows: `is_traced` lets it skip a shortcut that does.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from scipy import sparse

from elmwood._arrays.backend import Array
from elmwood._tracing.graph import PRIMITIVES, UFUNCS, NotTraceableError, Op, graph_of, mark


def is_traced(array: object) -> bool:
    return type(array) is Traced


def op_of(array: Array) -> Op:
    return cast(Traced, array).op


def _array_of(op: Op) -> Array:
    return cast(Array, Traced(op))


def variable(example: Array) -> Array:
    """An input of a graph. `example` is one row."""
    return _array_of(Op("input", (), {}, example))


def as_traced(given: Any, dtype: DTypeLike) -> Array:
    """A traced array in this dtype. A number, an array or a sparse matrix becomes a constant."""
    if is_traced(given):
        return cast(Array, given.astype(dtype))
    value = given.astype(dtype, copy=False) if sparse.issparse(given) else np.asarray(given, dtype)
    return _array_of(Op("constant", (), {}, value))


def primitive(kind: str, *operands: Array, **attributes: Any) -> Array:
    """The result of one of `PRIMITIVES`, for traced operands."""
    inputs = tuple(map(op_of, operands))
    with np.errstate(all="ignore"):
        example = PRIMITIVES[kind](*(op.example for op in inputs), **attributes)
    return _array_of(Op(kind, inputs, attributes, np.asarray(example)))


def total(terms: Iterable[Array]) -> Array:
    # With the terms made first, onnxruntime holds one at a time. Otherwise it holds them all.
    return functools.reduce(operator.add, list(terms))


def smallest(values: Array, count: int) -> tuple[Array, Array]:
    """The `count` smallest of each traced row, rising, and their columns."""
    columns = primitive("argsmallest", values, count=count)
    return primitive("take_along_axis", values, columns, axis=1), columns


def either(
    test: Any, then: Callable[[], list[Array]], otherwise: Callable[[], list[Array]]
) -> list[Array]:
    """The arrays that one of two functions makes, by a traced scalar. Only that one is run."""
    branches = {}
    for name, make in ("then", then), ("otherwise", otherwise):
        since = mark()
        branches[name] = graph_of([], [op_of(each) for each in make()], since)
    outer = [op for branch in branches.values() for op in branch.outer]
    choice = Op("if", (op_of(test), *outer), branches, np.zeros(0))
    taken = branches["then" if op_of(test).example else "otherwise"]
    return [
        _array_of(Op("item", (choice,), {"place": place}, output.example))
        for place, output in enumerate(taken.outputs)
    ]


def repeated(step: Callable[[Array, Array], Array], count: int, start: Array) -> Array:
    """`start` after `step(turn, value)` for each of `count` turns, which keep its shape."""
    since, example = mark(), op_of(start).example
    turn, value = variable(np.zeros((), np.int64)), variable(example)
    body = graph_of([op_of(turn), op_of(value)], [op_of(step(turn, value))], since)
    inputs = op_of(start), *body.outer
    return _array_of(Op("loop", inputs, {"body": body, "count": count}, example))


class Traced(NDArrayOperatorsMixin):
    """To be changed in place is to stand for a later operation. `shape` is that for one row.

    Arrays and numbers that meet it take its precision.
    """

    device = "cpu"

    def __init__(self, op: Op, *, is_view: bool = False) -> None:
        self.op, self._is_view = op, is_view

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.op.example.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.op.example.shape

    @property
    def ndim(self) -> int:
        return self.op.example.ndim

    @property
    def T(self) -> Traced:
        return self.transpose(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Traced:
        return self.transpose(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2)

    def transpose(self, *axes: int) -> Traced:
        return self._view("transpose", axes=axes)

    def reshape(self, *shape: int) -> Traced:
        """The axis of the rows must be given as -1."""
        return self._view("reshape", shape=shape)

    def copy(self) -> Traced:
        return Traced(self.op)

    def astype(self, dtype: DTypeLike, order: str = "K", *, copy: bool = True) -> Traced:
        if self.dtype != dtype:
            return self._then("cast", dtype=np.dtype(dtype))
        return self.copy() if copy else self

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised = self.copy() if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def take(self, index: Any, axis: int) -> Traced:
        return self._then("take", as_traced(index, np.int64), axis=axis % self.ndim)

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> Traced:
        numbers = self.astype(np.int64) if self.dtype == bool else self
        return numbers._then("sum", axis=axis, keepdims=keepdims)

    def max(self, axis: int | None = None, *, keepdims: bool = False) -> Traced:
        return self._then("max", axis=axis, keepdims=keepdims)

    def min(self, axis: int | None = None, *, keepdims: bool = False) -> Traced:
        return self._then("min", axis=axis, keepdims=keepdims)

    def all(self, axis: int | None = None) -> Any:
        return np.logical_not(self).sum(axis) == 0

    def argmax(self, axis: int) -> Traced:
        return self._then("argmax", axis=axis)

    def __getitem__(self, key: Any) -> Traced:
        """Slices, whole numbers, new axes and at most one array of indices."""
        items = key if isinstance(key, tuple) else (key,)
        arrays = [item for item in items if not isinstance(item, slice | int | None)]
        if len(arrays) > 1 or any(_dtype_of(each).kind not in "iu" for each in arrays):
            raise NotTraceableError("it picks elements by an index or a mask. Use numpy.where.")
        result, axis = self, 0
        for item in items:
            n_after = result.ndim - axis - (item is not None)
            if item is None:
                result = result._then("expand_dims", axis=axis)
            elif not isinstance(item, slice):
                result = result.take(item, axis)
            elif item != slice(None):
                result = result.take(np.arange(result.shape[axis])[item], axis)
            axis = result.ndim - n_after
        return Traced(result.op, is_view=not arrays)

    def __setitem__(self, key: Any, result: Any) -> None:
        """Into the whole array, or into whole columns of a matrix."""
        match key:
            case EllipsisType() if not self._is_view:
                pass
            case (slice(start=None, stop=None), columns) if not self._is_view and self.ndim == 2:
                order = np.arange(width := self.shape[1])
                written = np.atleast_1d(order[columns])
                order[written] = width + np.arange(len(written))
                result = np.hstack([self, result.reshape(-1, len(written))])[:, order]
            case _:
                raise NotTraceableError("it writes into a part of an array. Use numpy.where.")
        self.op = op_of(as_traced(result, self.dtype))

    def __bool__(self) -> NoReturn:
        raise NotTraceableError("it branches on the numbers. Use numpy.where.")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NotTraceableError("it leaves NumPy's elementwise functions.")

    def __len__(self) -> NoReturn:
        raise NotTraceableError("it counts the rows, or takes them one by one.")

    __iter__ = __len__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        name, (out,) = ufunc.__name__, options.pop("out", [None])
        if method != "__call__" or options or not (name in UFUNCS or name in _COMPOSED):
            raise NotTraceableError(f"traced formulas have no {name}.")
        if name == "power" and type(given[1]) is int and given[1] == 2:
            result = np.square(given[0])
        elif name in _COMPOSED:
            result = _COMPOSED[name](*given)
        elif name.startswith("logical"):
            result = primitive(name, *(as_traced(each, bool) for each in given))
        else:
            operands = _alike(given, may_be_whole=name in _WHOLE)
            if name in ("floor_divide", "remainder") and operands[0].dtype.kind == "f":
                raise NotTraceableError(f"traced formulas have {name} only for whole numbers.")
            result = primitive(name, *operands)
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(
        self, function: Any, _: Any, given: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        if (name := function.__name__) in _FUNCTIONS:
            return _FUNCTIONS[name](*given, **options)
        if name in ("argmax", "astype", "clip", "max", "min", "sum", "take"):
            return getattr(given[0], name)(*given[1:], **options)
        raise NotTraceableError(f"traced formulas have no numpy.{name}.")

    def _then(self, kind: str, *others: Array, **attributes: Any) -> Traced:
        return cast(Traced, primitive(kind, cast(Array, self), *others, **attributes))

    def _view(self, kind: str, **attributes: Any) -> Traced:
        """A write to it would not reach this array, and so is refused."""
        return Traced(self._then(kind, **attributes).op, is_view=True)


def _dtype_of(operand: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = (operand if hasattr(operand, "dtype") else np.asarray(operand)).dtype
    return dtype


def _alike(operands: Sequence[Any], *, may_be_whole: bool = True) -> list[Array]:
    reals = [each.dtype for each in operands if is_traced(each) and each.dtype.kind == "f"]
    is_whole = may_be_whole and all(_dtype_of(each).kind in "iu" for each in operands)
    dtype = np.result_type(*reals) if reals else np.int64 if is_whole else np.float64
    return [as_traced(each, dtype) for each in operands]


_WHOLE = {"add", "subtract", "multiply", "floor_divide", "remainder", "minimum", "equal"}
_COMPOSED: dict[str, Callable[..., Any]] = {
    "arcsinh": lambda z: np.copysign(np.log(abs(z) + np.sqrt(z * z + 1)), z),
    "bitwise_and": np.logical_and,
    "bitwise_or": np.logical_or,
    "copysign": lambda z, signs: np.where(signs < 0, -(size := abs(z)), size),
    "expit": lambda z: (1 + np.tanh(z / 2)) / 2,
    "expm1": lambda z: np.exp(z) - 1,
    "invert": np.logical_not,
    "log1p": lambda z: np.log(1 + z),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "positive": lambda z: z.copy(),
    "square": lambda z: z * z,
    "tan": lambda z: np.sin(z) / np.cos(z),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "concatenate": lambda parts, axis=0: primitive("concat", *_alike(parts), axis=axis),
    "empty_like": lambda model, dtype=None: as_traced(0, dtype or model.dtype),
    "hstack": lambda parts: np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0].copy(),
    "nonzero": lambda mask: tuple(map(primitive("nonzero", mask).__getitem__, range(mask.ndim))),
    "where": lambda test, *both: primitive("where", as_traced(test, bool), *_alike(both)),
    "zeros_like": lambda model: as_traced(0, model.dtype),
}
