"""The traced forms of the records that cannot yet be called on traced rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from elmwood._data.encoding.targets import MARGIN
from elmwood._methods.graphs.anchors import LEAST_GAP
from elmwood._methods.hierarchy.fields import Fields
from elmwood._methods.hierarchy.stack import Beside
from elmwood._methods.hierarchy.subnetworks import Subnetworks
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._tracing.traced import as_traced, is_traced, smallest


def machine_of(model: Any) -> Callable[[Any], Any]:
    for name in ("machine_", "layer_", "codes_"):
        if name in vars(model):
            return vars(model)[name]  # type: ignore[no-any-return]
    if hasattr(model, "blend_"):
        return partial(_blend, model.blend_)
    return partial(_network if hasattr(model, "network_") else _fuzzy, model)


def link_of(model: Any) -> Any:
    return (lambda scores: scores) if model._link() is np.asarray else model._link()


def predictions(model: Any, x: Any, scores: Any) -> Any:
    values, certificate = model.targets_.values(scores), getattr(model, "certificate_", None)
    for limit in () if certificate is None else certificate.limits:
        is_its = np.arange(values.shape[1]) == limit.output
        if limit.box is not None:
            is_its = is_its & limit.box.holds(x)[:, None]
        values = np.where(is_its, values.clip(limit.low, limit.high), values)
    return values


def _blend(blend: Any, x: Any) -> Any:
    space, anchors, count = blend.space, blend.anchors, blend.anchors.n_used
    z = space(x)
    squares, nodes = smallest(anchors.squares(z), min(count + 1, anchors.size))
    gaps = squares[:, -1:] - squares[:, :count] + LEAST_GAP
    shares = (gaps / gaps.sum(1)[:, None]) ** 2
    shares /= shares.sum(1)[:, None]
    return (shares[:, None, :] @ as_traced(blend.beta, x.dtype)[nodes[:, :count]])[:, 0]


def _network(model: Any, given: Any) -> Any:
    features, network = model.features_, model.network_
    x = given if features.warp is None else features.warp(given)
    h = x if features.scales is None else features.scales(x)
    for depth, layer in enumerate(network.layers):
        if depth:
            ACTIVATIONS[network.activation].apply(h)
        h = h @ layer[:, :-1].T + layer[:, -1]
    if features.fixed is not None:
        h = h + features.fixed(x) @ network.direct.T
    if (guard := getattr(model, "guard_", None)) is None:
        return h
    (low, high), (least, most), margin = guard.features, guard.targets, MARGIN
    if len(low):
        beyond = np.maximum(np.maximum(low - given, given - high), 0) @ guard.rates[:, None]
        margin = np.maximum(beyond, MARGIN)
    reach = margin * (most - least)
    return np.minimum(np.maximum(h, least - reach), most + reach)


def _fuzzy(model: Any, x: Any) -> Any:
    space, rules = model.space_, model.draft_.rules
    x = x[:, space.features]
    space.logs.apply(x := x if space.ranges is None else x.clip(*space.ranges))
    z, matrices = (x - space.shift) * space.stretch, rules.matrices()
    numbers, coefficients = z[:, : rules.n_numbers], matrices.coefficients.T
    logs = np.hstack([numbers * numbers, z]) @ coefficients[:-1] + coefficients[-1]
    votes = np.exp(logs - logs.max(1, keepdims=True))
    return (votes / votes.sum(1, keepdims=True)) @ matrices.doubted(matrices.members).T


def _fields(fields: Fields, x: Any) -> Any:
    weights, biases, across = (
        as_traced(part, x.dtype) for part in (fields.weights, fields.biases, fields.across)
    )
    width = len(fields.across) * len(fields.biases)
    strips = [(across @ abs(x[:, each] @ weights + biases)) for each in fields.pixels]
    joined = np.hstack([strip.reshape(-1, 1, width) for strip in strips])
    return np.sqrt((fields.down @ joined).reshape(-1, fields.size))


def _beside(beside: Any, x: Any, plain: Any = Beside.__call__) -> Any:
    return np.hstack([x, beside.codes(x)]) if is_traced(x) else plain(beside, x)


def _subnetworks(group: Subnetworks, x: Any) -> Any:
    return np.hstack([machine(x) for machine in group.machines])


for kind, form in ((Fields, _fields), (Subnetworks, _subnetworks), (Beside, _beside)):
    setattr(kind, "__call__", form)  # noqa: B010
