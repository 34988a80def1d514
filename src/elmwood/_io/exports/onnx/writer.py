"""A graph of primitive operations as ONNX operators that onnxruntime has in both precisions."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from elmwood._arrays.backend import Array, dense
from elmwood._io.exports.outcome import NotExactError
from elmwood._tracing.graph import Op, OpGraph, graph_of

_OPSET, _ML_DOMAIN, _ML_OPSET, _IR = 18, "ai.onnx.ml", 3, 8
# A protocol buffer ends at 2 GiB, and the nodes need some of that.
_MOST_BYTES = 2 * 10**9
# These take the same inputs and attributes as our primitives.
_OPERATORS = {
    "absolute": "Abs",
    "add": "Add",
    "concat": "Concat",
    "cos": "Cos",
    "divide": "Div",
    "equal": "Equal",
    "exp": "Exp",
    "floor_divide": "Div",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "isnan": "IsNaN",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "log": "Log",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "nonzero": "NonZero",
    "power": "Pow",
    "remainder": "Mod",
    "rint": "Round",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "take": "Gather",
    "take_along_axis": "GatherElements",
    "tanh": "Tanh",
    "where": "Where",
}


def model_proto(name: str, inputs: Mapping[str, Op], outputs: Mapping[str, Op]) -> onnx.ModelProto:
    """The first axis of each input and output runs over the rows."""
    writer = _Writer({op: key for key, op in inputs.items()}, {*inputs, *outputs})
    nodes = writer.nodes_of(graph_of(list(inputs.values()), list(outputs.values())), list(outputs))
    ends = (
        [_declared(key, op, ["rows", *op.example.shape[1:]]) for key, op in named.items()]
        for named in (inputs, outputs)
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    opsets += [helper.make_opsetid(_ML_DOMAIN, _ML_OPSET)] * any(node.domain for node in nodes)
    graph = helper.make_graph(nodes, name, next(ends), next(ends), writer.constants)
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR)


def _declared(name: str, op: Op, shape: Sequence[str | int] | None) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(op.example.dtype)
    return helper.make_tensor_value_info(name, kind, shape)


class _Writer:
    """`names` has those of the inputs. No other value gets a name that is `reserved`."""

    def __init__(self, names: dict[Op, str], reserved: set[str]) -> None:
        self.constants: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._names, self._bytes = names, 0
        self._items: dict[Op, list[str]] = {}
        self._unused = (name for i in itertools.count() if (name := f"v{i}") not in reserved)

    def nodes_of(self, graph: OpGraph, output_names: Sequence[str]) -> list[onnx.NodeProto]:
        outer, self._nodes = self._nodes, []
        for op in graph.ops:
            self._names[op] = self._written(op, [self._names[each] for each in op.inputs])
        for op, name in zip(graph.outputs, output_names, strict=True):
            self._nodes.append(helper.make_node("Identity", [self._names[op]], [name]))
        nodes, self._nodes = self._nodes, outer
        return nodes

    def _written(self, op: Op, given: list[str]) -> str:
        """The name of its result."""
        node, settings = self._node, op.attributes
        match op.kind:
            case "constant":
                return self._constant(op.example)
            case "cast":
                return node("Cast", *given, to=helper.np_dtype_to_tensor_dtype(settings["dtype"]))
            case "sum" | "max" | "min":
                axes = [] if settings["axis"] is None else [self._whole(settings["axis"])]
                kind, keepdims = f"Reduce{op.kind.title()}", int(settings["keepdims"])
                return node(kind, *given, *axes, keepdims=keepdims)
            case "argmax":
                return node("ArgMax", *given, axis=settings["axis"], keepdims=0)
            case "argsmallest":
                count = self._whole(settings["count"])
                return self._several("TopK", 2, *given, count, largest=0)[1]
            case "reshape":
                return node("Reshape", *given, self._whole(*settings["shape"]))
            case "expand_dims":
                return node("Unsqueeze", *given, self._whole(settings["axis"]))
            case "transpose":
                return node("Transpose", *given, perm=settings["axes"])
            case "lookup":
                keys, codes = zip(*settings["codes"].items(), strict=True)
                table = {"keys_strings": keys, "values_int64s": codes, "domain": _ML_DOMAIN}
                return node("LabelEncoder", *given, default_int64=settings["default"], **table)
            case "add_rows" | "put_rows":
                start, index, rows = given
                places = node("Unsqueeze", index, self._whole(1))
                if op.kind == "put_rows":
                    return node("ScatterND", start, places, rows)
                # onnxruntime's ScatterND shares repeated places among threads, and this does not.
                places = node("Expand", places, node("Shape", rows))
                return node("ScatterElements", start, places, rows, reduction="add")
            case "if":
                then, otherwise = settings["then"], settings["otherwise"]
                both = {"then_branch": self._inner(then), "else_branch": self._inner(otherwise)}
                self._items[op] = self._several("If", len(then.outputs), given[0], **both)
                return ""
            case "item":
                return self._items[op.inputs[0]][int(settings["place"])]
            case "loop":
                turns, going = np.array(settings["count"], np.int64), np.array(True)
                starts = self._constant(turns), self._constant(going), given[0]
                return node("Loop", *starts, body=self._body(settings["body"]))
        return node(_OPERATORS[op.kind], *given, **settings)

    def _inner(self, graph: OpGraph, inputs: Sequence[onnx.ValueInfoProto] = ()) -> onnx.GraphProto:
        names = [next(self._unused) for _ in graph.outputs]
        outputs = [_declared(name, op, None) for name, op in zip(names, graph.outputs, strict=True)]
        return helper.make_graph(self.nodes_of(graph, names), next(self._unused), inputs, outputs)

    def _body(self, body: OpGraph) -> onnx.GraphProto:
        """ONNX's loops also pass on whether they are still going."""
        (turn, value), going = body.inputs, Op("input", (), {}, np.array(True))
        self._names |= {op: next(self._unused) for op in (turn, going, value)}
        shapes: dict[Op, list[int] | None] = {turn: [], going: [], value: None}
        inputs = [_declared(self._names[op], op, shape) for op, shape in shapes.items()]
        return self._inner(OpGraph([], body.ops, [going, *body.outputs], []), inputs)

    def _node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self._several(kind, 1, *inputs, **attributes)[0]

    def _several(self, kind: str, n_outputs: int, *inputs: str, **attributes: Any) -> list[str]:
        names = [next(self._unused) for _ in range(n_outputs)]
        self._nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def _whole(self, *numbers: int) -> str:
        return self._constant(np.array(numbers, np.int64))

    def _constant(self, array: Array) -> str:
        self._bytes += math.prod(array.shape) * array.dtype.itemsize
        if self._bytes > _MOST_BYTES:
            raise NotExactError("as dense matrices, its weights pass the format's limit of 2 GB.")
        name = next(self._unused)
        self.constants.append(numpy_helper.from_array(np.asarray(dense(array), order="C"), name))
        return name
