"""The records that models are made of, other than nodes, as functions of the graph's values."""

from typing import Any

import numpy as np

from elmwood._basis.gated import Clip, Gated
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.log_scales import LogScales
from elmwood._basis.warp import Columns, Warp
from elmwood._calibration.probabilities import LINK_PLACES, LINK_WIDTHS, Calibration, smoothed
from elmwood._io.exports.onnx import groups  # noqa: F401 (registers their forms)
from elmwood._io.exports.onnx.graph import softmax
from elmwood._io.exports.onnx.tracing import form_of, total, traced
from elmwood._methods.fuzzy.gaussians import Gaussians
from elmwood._methods.fuzzy.space import Space
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._methods.network.scales import KNEE, Scales

# The most numbers a row in one step of a warp. Fewer and larger steps are quicker on single rows.
_WARP_CELLS = 1024


@form_of(Machine)
def _machine(machine: Machine, x: Any) -> Any:
    return traced(machine.layer, x) @ machine.beta + machine.intercept


@form_of(Layer)
def _layer(layer: Layer, x: Any) -> Any:
    x = traced(layer.warp, x)
    return np.hstack([traced(group, x) for group in layer.groups])


@form_of(Gated)
def _gated(layer: Gated, x: Any) -> Any:
    gate = layer.gate
    values = x.take(gate.columns, 1)
    distances = np.maximum(np.maximum(gate.low - values, values - gate.high), 0.0)
    return _layer(layer, x) * ((distances @ gate.rates[:, None]).clip(0.0, 1.0) * gate.height)


@form_of(Clip)
def _clip(clip: Clip, x: Any) -> Any:
    values = x.take(clip.columns, 1)
    if len(clip.added):
        values = values + x.take(clip.added, 1) @ clip.onto
    return (values.clip(clip.low, clip.high) - clip.centre) / clip.scale


@form_of(Columns)
def _columns(columns: Columns, x: Any) -> Any:
    return x.take(columns.columns, 1)


@form_of(Warp)
def _warp(warp: Warp, x: Any) -> Any:
    x = x.take(warp.columns, 1).along("Unsqueeze", 1)
    step = max(_WARP_CELLS // max(len(warp.columns), 1), 1)

    def rise(start: int) -> Any:
        parts = warp.knots[:-1], warp.knots[1:], warp.slopes
        low, high, slopes = (part[start : start + step] for part in parts)
        return ((x.clip(low, high) - low) * slopes).along("ReduceSum", 1, keepdims=0)

    return total(map(rise, range(0, len(warp.slopes), step)))


def calibrated(calibration: Calibration, scores: Any, n_classes: int) -> Any:
    def rise(s: Any) -> Any:
        slope, *shares = calibration.mixes.T
        bends = zip(shares, LINK_PLACES.flat, LINK_WIDTHS.flat, strict=False)
        return sum((np.arcsinh((s - at) / width) * share for share, at, width in bends), s * slope)

    scores = scores.astype(np.float64)
    if calibration.mixes.ndim == 1:
        return smoothed(softmax(rise(scores)), calibration.smoothing, n_classes)
    return smoothed(
        (1 + np.tanh((rise(scores) - rise(1 - scores)) / 2)) / 2, calibration.smoothing, 2
    )


def _with_logs(logs: LogScales, x: Any, width: int) -> Any:
    if not len(logs):
        return x
    bent = np.arcsinh((x.take(logs.columns, 1) - logs.origins) / logs.knees)
    places = np.arange(width)
    places[logs.columns] = width + np.arange(len(logs))
    return np.hstack([x, (bent - logs.shifts) * logs.stretches]).take(places, 1)


def _scaled(scales: Scales, x: Any, width: int) -> Any:
    """`width` is that of the result."""
    z = _with_logs(scales.logs, x, width - len(scales.repeated))
    if len(scales.repeated):
        z = np.hstack([z, x.take(scales.repeated, 1) * scales.factors])
    return z.clip(-KNEE, KNEE) + np.sign(z) * KNEE * np.log(np.maximum(abs(z), KNEE) / KNEE)


def network_scores(features: Any, network: Any, x: Any) -> Any:
    h = x = traced(features.warp, x)
    if features.scales is not None:
        h = _scaled(features.scales, x, network.layers[0].shape[1] - 1)
    for depth, layer in enumerate(network.layers):
        if depth:
            ACTIVATIONS[network.activation].apply(h)
        h = h @ layer[:, :-1].T + layer[:, -1]
    return h if features.fixed is None else h + traced(features.fixed, x) @ network.direct.T


@form_of(Space)
def _space(space: Space, x: Any) -> Any:
    x = x.take(space.features, 1)
    x = _with_logs(space.logs, x if space.ranges is None else x.clip(*space.ranges), len(space))
    return (x - space.shift) * space.stretch


@form_of(Gaussians)
def _gaussians(rules: Gaussians, z: Any) -> Any:
    matrices, k = rules.matrices(), rules.n_numbers
    numbers, coefficients = z.take(np.arange(k), 1), matrices.coefficients.T
    logs = np.hstack([numbers * numbers, z]) @ coefficients[:-1] + coefficients[-1]
    return softmax(logs) @ matrices.doubted(matrices.members).T
