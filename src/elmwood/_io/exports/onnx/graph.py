"""An ONNX graph that is written by doing NumPy arithmetic on its values.

A function written for arrays, such as a node type's `activate`, thereby needs no second form.
"""

import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper, numpy_helper

from elmwood._arrays.backend import dense
from elmwood._io.exports.outcome import NotExactError

# A protocol buffer ends at 2 GiB, and the nodes need some of that.
_MOST_BYTES = 2 * 10**9


class Graph:
    """No value gets one of the names `reserved` for the inputs and outputs."""

    def __init__(self, reserved: Container[str]) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._names = (name for i in itertools.count() if (name := f"v{i}") not in reserved)
        self._bytes = 0

    def input(self, name: str, dtype: Any, shape: Sequence[int]) -> Value:
        """`shape` is that of one row."""
        value = Value(self, name, np.dtype(dtype))
        self._inputs.append(_declared(name, value.dtype, shape))
        return value

    def output(self, name: str, value: Value, shape: Sequence[int]) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_declared(name, value.dtype, shape))

    def value(self, given: Any, dtype: Any) -> Value:
        """A value, number, array or sparse matrix as a value of this type."""
        if isinstance(given, Value):
            return given.astype(dtype)
        self._bytes += int(np.prod(np.shape(given))) * np.dtype(dtype).itemsize
        if self._bytes > _MOST_BYTES:
            raise NotExactError("as dense matrices, its weights pass the format's limit of 2 GB.")
        name, array = next(self._names), np.asarray(dense(given), dtype, order="C")
        self._constants[name] = numpy_helper.from_array(array, name)
        return Value(self, name, array.dtype)

    def apply(self, kind: str, *inputs: Value, dtype: Any = None, **attributes: Any) -> Value:
        """An operator's result, which has the type of its first input unless that is given."""
        name, names = next(self._names), [value.name for value in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], **attributes))
        return Value(self, name, inputs[0].dtype if dtype is None else np.dtype(dtype))

    def smallest(self, values: Value, count: int) -> tuple[Value, Value]:
        """The `count` smallest of each row, rising, and their columns."""
        names, size = [next(self._names), next(self._names)], self.value([count], np.int64)
        self._nodes.append(helper.make_node("TopK", [values.name, size.name], names, largest=0))
        return Value(self, names[0], values.dtype), Value(self, names[1], np.dtype(np.int64))

    def either(
        self, test: Value, then: Callable[[], list[Value]], other: Callable[[], list[Value]]
    ) -> list[Value]:
        """The values that one of two functions makes. Only that one's nodes are run."""
        (first, values), (second, _) = self._subgraph(then), self._subgraph(other)
        results = [Value(self, next(self._names), value.dtype) for value in values]
        names, branches = [v.name for v in results], {"then_branch": first, "else_branch": second}
        self._nodes.append(helper.make_node("If", [test.name], names, **branches))
        return results

    def repeated(self, step: Callable[[Value, Value], Value], count: int, start: Value) -> Value:
        """`start` after `step(turn, value)` for each of `count` turns."""
        types = np.dtype(np.int64), np.dtype(bool), start.dtype
        turn, going, value = given = [Value(self, next(self._names), each) for each in types]
        body, _ = self._subgraph(lambda: [going, step(turn, value)], given)
        return self.apply(
            "Loop",
            self.value(count, np.int64),
            self.value(True, bool),
            start,
            dtype=start.dtype,
            body=body,
        )

    def _subgraph(
        self, make: Callable[[], list[Value]], inputs: Sequence[Value] = ()
    ) -> tuple[onnx.GraphProto, list[Value]]:
        def declared(value: Value, shape: Any = None) -> onnx.ValueInfoProto:
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            return helper.make_tensor_value_info(value.name, kind, shape)

        outer, self._nodes = self._nodes, []
        values = [self.apply("Identity", value) for value in make()]
        nodes, self._nodes = self._nodes, outer
        # A loop's turn and condition are scalars.
        given = [declared(value, None if i > 1 else []) for i, value in enumerate(inputs)]
        return helper.make_graph(nodes, next(self._names), given, [*map(declared, values)]), values

    def finished(self, name: str) -> onnx.GraphProto:
        """Without what no output depends on, of which runtimes complain."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(_inputs_of(node))
                nodes.append(node)
        constants = [tensor for key, tensor in self._constants.items() if key in needed]
        return helper.make_graph(nodes[::-1], name, self._inputs, self._outputs, constants)


def _inputs_of(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs_of(inner)


def _declared(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


class Value(NDArrayOperatorsMixin):
    """Stands in for an array. To be changed in place is to stand for a later result.

    Arrays and numbers that meet a value take its precision.
    """

    def __init__(self, graph: Graph, name: str, dtype: np.dtype[Any]) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    def astype(self, dtype: Any) -> Value:
        if self.dtype == dtype:
            return self.copy()
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.apply("Cast", self, dtype=dtype, to=to)

    def copy(self) -> Value:
        return Value(self.graph, self.name, self.dtype)

    def clip(self, low: Any, high: Any) -> Any:
        raised = self if low is None else np.maximum(self, low)
        return raised if high is None else np.minimum(raised, high)

    def take(self, index: Any, axis: int) -> Value:
        return self.graph.apply("Gather", self, self.graph.value(index, np.int64), axis=axis)

    def along(self, kind: str, axis: int, **attributes: Any) -> Value:
        """An operator that takes its axis as an input, such as ReduceSum or Unsqueeze."""
        return self.graph.apply(kind, self, self.graph.value([axis], np.int64), **attributes)

    @property
    def T(self) -> Value:
        return self.graph.apply("Transpose", self, perm=[1, 0])

    def __getitem__(self, row: Any) -> Value:
        if not isinstance(row, int):
            raise NotExactError("it picks elements by an index or a mask. Use numpy.where.")
        return self.take(row, 0)

    def __setitem__(self, where: Any, result: Any) -> None:
        if where is not Ellipsis:
            raise NotExactError("it writes into a part of an array. Use numpy.where.")
        self.name = self.graph.value(result, self.dtype).name

    def __bool__(self) -> NoReturn:
        raise NotExactError("it branches on the numbers. Use numpy.where.")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise NotExactError("it leaves NumPy's elementwise functions.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        name, (out,) = ufunc.__name__, options.pop("out", [None])
        if method != "__call__" or options or name not in {*_OPERATORS, *_TESTS, *_FORMULAS}:
            raise NotExactError(f"ONNX runtimes have no {name} in full precision.")
        if name in _FORMULAS:
            result = _FORMULAS[name](*given)
        else:
            operands = self._alike(given)
            kind, dtype = (_TESTS[name], bool) if name in _TESTS else (_OPERATORS[name], None)
            result = self.graph.apply(kind, *operands, dtype=dtype)
        if out is None:
            return result
        out[...] = result
        return out

    def __array_function__(
        self, function: Any, _: Any, given: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        match function.__name__, given, bool(options):
            case "where", (test, *choices), False:
                first, second = self._alike(choices)
                condition = self.graph.value(test, bool)
                return self.graph.apply("Where", condition, first, second, dtype=first.dtype)
            case "clip", (value, low, high), False:
                return value.clip(low, high)
            case "hstack", (parts,), False:
                return self.graph.apply("Concat", *self._alike(parts), axis=1)
            case "zeros_like", _, False:
                return self.graph.value(0, self.dtype)
        raise NotExactError(f"numpy.{function.__name__} has no form in ONNX.")

    def _alike(self, operands: Sequence[Any]) -> list[Value]:
        kinds = [each.dtype for each in operands if isinstance(each, Value)]
        reals = [kind for kind in kinds if kind.kind == "f"]
        dtype = np.result_type(*reals) if reals else np.float64
        return [self.graph.value(operand, dtype) for operand in operands]


# NumPy's names for the operators that onnxruntime has in both precisions.
_OPERATORS = {
    "absolute": "Abs",
    "add": "Add",
    "cos": "Cos",
    "divide": "Div",
    "exp": "Exp",
    "log": "Log",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
}
_TESTS = {
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "isnan": "IsNaN",
    "less": "Less",
    "less_equal": "LessOrEqual",
}
_FORMULAS: dict[str, Callable[..., Any]] = {
    "arcsinh": lambda z: np.sign(z) * np.log(abs(z) + np.sqrt(z * z + 1)),
    "expit": lambda z: (1 + np.tanh(z / 2)) / 2,
    "expm1": lambda z: np.exp(z) - 1,
    "log1p": lambda z: np.log(1 + z),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "square": lambda z: z * z,
    "tan": lambda z: np.sin(z) / np.cos(z),
}


def softmax(logits: Any) -> Any:
    return logits.graph.apply("Softmax", logits, axis=1)
