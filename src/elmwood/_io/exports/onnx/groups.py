"""The groups of nodes. Their activations are not here: each node type's own is traced."""

import operator
from typing import Any

import numpy as np

from elmwood._arrays import elementwise
from elmwood._arrays.backend import dense, double
from elmwood._basis.dense import MOST_GROWTH, Damped, Fuzzy, Projection, Radial
from elmwood._basis.narrow import Link, Local
from elmwood._basis.steps import HINGE, STEP, UNUSED, Steps, hinge
from elmwood._basis.types import Node, name_of, type_of
from elmwood._io.exports.onnx.graph import softmax
from elmwood._io.exports.onnx.tracing import form_of, total, traced
from elmwood._io.exports.outcome import NotExactError
from elmwood._methods.graphs.anchors import LEAST_GAP, Blend
from elmwood._methods.graphs.space import LEAST_SQUARE, Space
from elmwood._methods.hierarchy.fields import Fields
from elmwood._methods.hierarchy.stack import Beside
from elmwood._methods.hierarchy.subnetworks import Subnetworks
from elmwood._methods.kernel.nodes import CityBlock, Function, Power, Precomputed


def _activated(node: Node, z: Any) -> Any:
    if isinstance(node, str):
        type_of(node).activate(z)
        return z
    try:
        return node(z).astype(z.dtype)
    except Exception as error:
        reason = error if isinstance(error, NotExactError) else "it is not NumPy arithmetic alone."
        raise NotExactError(f"it uses your function {name_of(node)}, and {reason}") from error


def _decayed(z: Any) -> Any:
    elementwise.decay(z)
    return z


@form_of(Projection)
def _projection(group: Projection | Damped, x: Any) -> Any:
    return _activated(group.node, x @ group.weights + group.biases)


@form_of(Damped)
def _damped(group: Damped, x: Any) -> Any:
    envelope = np.maximum(x @ group.damping + group.offsets, -MOST_GROWTH)
    return _projection(group, x) * _decayed(envelope)


@form_of(Radial)
def _radial(group: Radial, x: Any) -> Any:
    z, centres = x.astype(np.float64) if type_of(group.node).has_cusp else x, group.weights
    norms = (double(centres) ** 2).sum(axis=0)
    squares = (z @ (-2 * centres) + (z * z).along("ReduceSum", 1) + norms).astype(x.dtype)
    return _activated(group.node, np.maximum(squares * group.biases**2, 0))


@form_of(Fuzzy)
def _fuzzy(group: Fuzzy, x: Any) -> Any:
    z, centres, precisions = x.astype(np.float64), double(group.weights), double(group.rates) ** 2
    logs = z @ (2 * precisions * centres) - (z * z) @ precisions - (precisions * centres**2).sum(0)
    return softmax(logs).astype(x.dtype)


def _unit(rows: Any) -> Any:
    return rows / np.sqrt((rows * rows).along("ReduceSum", 1) + LEAST_SQUARE)


@form_of(Space)
def _graph_space(space: Space, x: Any) -> Any:
    if (counts := space.counts) is None:
        return (x if space.axes is None else x @ space.axes) - space.origin
    x = np.arcsinh((x.take(counts.columns, 1) - counts.zeros) * counts.rates) * counts.rarities
    return _unit(_unit(x) @ space.axes - space.origin)


@form_of(Blend)
def _blend(blend: Blend, x: Any) -> Any:
    graph, anchors, used = x.graph, blend.anchors, np.arange(blend.anchors.n_used)
    squares = traced(blend.space, x) @ anchors.weights + anchors.biases
    squares, nodes = graph.smallest(squares, min(len(used) + 1, anchors.size))
    gaps = squares.take([-1], 1) - squares.take(used, 1) + LEAST_GAP
    shares = np.square(gaps / gaps.along("ReduceSum", 1))
    shares = (shares / shares.along("ReduceSum", 1)).along("Unsqueeze", 1)
    return (shares @ graph.value(blend.beta, x.dtype).take(nodes.take(used, 1), 0)).along(
        "Squeeze", 1
    )


@form_of(Local)
def _local(group: Local, x: Any) -> Any:
    # With a row for each feature, picking the features copies whole rows.
    features = x.T
    below, above = (group.biases * rates for rates in (group.below, group.above))

    def square(slot: int) -> Any:
        steps = features.take(group.features[slot], 0) - group.weights[slot, :, None]
        return np.square(np.maximum(steps * -below[slot, :, None], steps * above[slot, :, None]))

    slots = np.flatnonzero(group.is_used.any(axis=1)).tolist() or [0]
    return _decayed(np.sqrt(total(map(square, slots)))).T


@form_of(Link)
def _link(group: Link, x: Any) -> Any:
    return x.take(group.features, 1).clip(group.low, group.high) * group.weights + group.biases


@form_of(Steps)
def _steps(group: Steps, x: Any) -> Any:
    def factor(slot: int) -> Any:
        t = (x.take(group.features[slot], 1) - group.weights[slot]) * group.rates[slot]
        shapes = group.shapes[slot]
        return hinge(t, 0) * (shapes == HINGE) + hinge(t, 1) * (shapes == STEP) + (shapes == UNUSED)

    return total(map(factor, range(len(group.features))), operator.mul) * group.biases


@form_of(CityBlock)
def _city_block(group: CityBlock, x: Any) -> Any:
    # A feature at a time, or memory would grow as rows × features × nodes.
    terms = (abs(x.take([k], 1) - centres) for k, centres in enumerate(dense(group.weights)))
    return _decayed(total(terms) * group.biases)


@form_of(Power)
def _power(group: Power, x: Any) -> Any:
    return total([x @ group.weights + group.biases] * group.degree, operator.mul)


@form_of(Function)
def _function(group: Function, x: Any) -> Any:
    raise NotExactError(f"its kernel is your function {name_of(group.node)}. Use a named one.")


@form_of(Precomputed)
def _precomputed(group: Precomputed, x: Any) -> Any:
    return x.take(group.weights, 1)


@form_of(Beside)
def _beside(beside: Beside, x: Any) -> Any:
    return np.hstack([x, traced(beside.codes, x)])


@form_of(Subnetworks)
def _subnetworks(group: Subnetworks, x: Any) -> Any:
    return np.hstack([traced(machine, x) for machine in group.machines])


@form_of(Fields)
def _fields(fields: Fields, x: Any) -> Any:
    graph = x.graph
    weights, biases, across = (
        graph.value(part, x.dtype) for part in (fields.weights, fields.biases, fields.across)
    )

    def strip(pixels: Any) -> Any:
        pooled = across @ abs(x.take(pixels, 1) @ weights + biases)
        return graph.apply("Flatten", pooled).along("Unsqueeze", 1)

    strips = np.hstack([strip(pixels) for pixels in fields.pixels])
    return np.sqrt(graph.apply("Flatten", fields.down @ strips))
