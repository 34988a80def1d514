# mypy: disable-error-code="arg-type, assignment, no-any-return, return-value"
"""The exact gradient of a machine's outputs in its features, on the host in float64."""

from functools import singledispatch
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense, empty_columns
from elmwood._basis.dense import MOST_GROWTH, Damped, Fuzzy, Group, Projection, Radial
from elmwood._basis.gated import Clip, Gated
from elmwood._basis.layer import Layer
from elmwood._basis.narrow import Link, Local
from elmwood._basis.steps import Steps
from elmwood._basis.types import name_of, type_of
from elmwood._basis.warp import Warp


@singledispatch
def gradient(nodes: Any, x: Array, beta: Array) -> Array:
    """The gradient of nodes(x) @ beta for each row of a dense x. `beta` is one output's."""
    raise ValueError(f"Nodes of the kind {nodes.label()!r} have no gradient here.")


@gradient.register
def _of_layer(nodes: Layer, x: Array, beta: Array) -> Array:
    warp = nodes.warp
    seen = x if warp is None else warp(x)
    parts = zip(nodes.groups, nodes.edges, nodes.edges[1:], strict=False)
    total = sum(gradient(group, seen, beta[start:stop]) for group, start, stop in parts)
    if warp is None:
        return total
    if isinstance(warp, Clip):
        values = x[:, warp.columns]
        total *= ((warp.low <= values) & (values < warp.high)) / warp.scale
    if isinstance(warp, Warp):
        values = x[:, warp.columns]
        pieces = zip(warp.knots, warp.knots[1:], warp.slopes, strict=False)
        total *= sum(slope * ((low <= values) & (values < high)) for low, high, slope in pieces)
    return _scattered(total, warp.columns, x)


@gradient.register
def _of_gated(nodes: Gated, x: Array, beta: Array) -> Array:
    gate, layer = nodes.gate, Layer(nodes.groups, nodes.warp)
    values, opening = x[:, gate.columns], gate(x)
    sides = 1.0 * (values > gate.high) - (values < gate.low)
    rises = (opening < gate.height) * gate.height * gate.rates * sides
    of_gate = _scattered(rises * (layer(x) @ beta)[:, None], gate.columns, x)
    return opening * gradient(layer, x, beta) + of_gate


@gradient.register
def _of_projection(nodes: Projection, x: Array, beta: Array) -> Array:
    return (_slopes(nodes, x) * beta) @ dense(nodes.weights).T


@gradient.register
def _of_radial(nodes: Radial, x: Array, beta: Array) -> Array:
    pulls = _slopes(nodes, x) * (2 * beta * nodes.biases**2)
    return x * pulls.sum(axis=1, keepdims=True) - pulls @ dense(nodes.weights).T


@gradient.register
def _of_damped(nodes: Damped, x: Array, beta: Array) -> Array:
    damping = x @ nodes.damping + nodes.offsets
    waves = _slopes(nodes, x) * np.exp(-np.maximum(damping, -MOST_GROWTH)) * beta
    decays = _outputs(nodes, x) * (damping > -MOST_GROWTH) * beta
    return waves @ dense(nodes.weights).T - decays @ dense(nodes.damping).T


@gradient.register
def _of_fuzzy(nodes: Fuzzy, x: Array, beta: Array) -> Array:
    shares, precisions = _outputs(nodes, x), nodes.rates**2
    pulls = 2 * shares * (beta - (shares @ beta)[:, None])
    return pulls @ (precisions * nodes.weights).T - x * (pulls @ precisions.T)


@gradient.register
def _of_local(nodes: Local, x: Array, beta: Array) -> Array:
    steps = x[:, nodes.features] - nodes.weights
    rates = np.where(steps < 0, nodes.below, nodes.above) * nodes.biases
    slope = type_of(nodes.node).slope
    assert slope
    pulls = 2 * beta * slope(np.square(rates * steps).sum(axis=1))
    return _scattered(pulls[:, None] * rates * rates * steps, nodes.features, x)


@gradient.register
def _of_link(nodes: Link, x: Array, beta: Array) -> Array:
    values = x[:, nodes.features]
    is_free = (nodes.low <= values) & (values < nodes.high)
    return _scattered(is_free * nodes.weights * beta, nodes.features, x)


@gradient.register
def _of_steps(nodes: Steps, x: Array, beta: Array) -> Array:
    slots = range(len(nodes.features))
    values = [nodes.factor(x, slot) for slot in slots]
    pulls = [
        nodes.factor(x, slot, 1) * np.prod(values[:slot] + values[slot + 1 :], axis=0)
        for slot in slots
    ]
    return _scattered(np.stack(pulls, axis=1) * (beta * nodes.biases), nodes.features, x)


def _slopes(nodes: Group, x: Array) -> Array:
    if (slope := type_of(nodes.node).slope) is None:
        raise ValueError(f"{name_of(nodes.node)} nodes have no known derivative.")
    argument = empty_columns(len(x), nodes.size, x)
    nodes._argument(x, argument)
    return slope(argument)


def _outputs(nodes: Group, x: Array) -> Array:
    return Layer((nodes,))(x)


def _scattered(pulls: Array, features: Array, x: Array) -> Array:
    """Each row's pulls, added up by the feature that they belong to."""
    places = np.arange(len(x))[:, None] * x.shape[1] + features.ravel()
    return np.bincount(places.ravel(), pulls.ravel(), x.size).reshape(x.shape)
