"""The gradient of one output of a machine."""

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer
from elmwood._tracing.gradient import input_gradients


def gradient(layer: Layer, x: Array, beta: Array) -> Array:
    return input_gradients(lambda rows: layer(rows) @ beta[:, None], x)[:, 0]
