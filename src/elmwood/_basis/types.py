"""The node types. Each is one record here, under the name that users and model files know."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import logit

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, like, namespace, to_host
from elmwood._basis.calculus import BELL, COSINE, LINE, SIGMOID, TANH, Series
from elmwood._tracing.graph import NotTraceableError
from elmwood._tracing.traced import is_traced

type Node = str | Callable[[Any], Any]
"""A type's name, or the user's own function of a projection."""


@dataclass(frozen=True)
class NodeType:
    """`activate` overwrites a·x + b (a "projection") or b²‖x - a‖² (a "radial" node).

    `gain` is the spread of a·x, or the typical b‖x - a‖, at which the node is most useful.
    `inverse` gives the projection at which the output is this share of its range.
    `series` lets constraints be proved. Exports and input gradients come from tracing `activate`.
    """

    form: Literal["projection", "radial", "damped", "fuzzy"]
    activate: Callable[[Array], None]
    gain: float
    inverse: Callable[[Array], Array] | None = None
    has_cusp: bool = False
    series: Series | None = None


def _relu(z: Array) -> None:
    elementwise.clip(z, low=0)


def _fourier(z: Array) -> None:
    namespace(z).cos(z, out=z)


def _hardlimit(z: Array) -> None:
    z[...] = z >= 0


def _linear(z: Array) -> None:
    pass


def _multiquadric(z: Array) -> None:
    z += 1
    namespace(z).sqrt(z, out=z)


def _laplacian(z: Array) -> None:
    namespace(z).sqrt(z, out=z)
    elementwise.decay(z)


def _morlet(z: Array) -> None:
    xp = namespace(z)
    wave = xp.cos(1.75 * xp.sqrt(z))
    z *= 0.5
    elementwise.decay(z)
    z *= wave


def _mexican_hat(z: Array) -> None:
    elementwise.clip(z, high=2 * elementwise.DECAY_FLOOR)
    hat = 1 - z
    z *= 0.5
    elementwise.decay(z)
    z *= hat


TYPES = {
    "sigmoid": NodeType("projection", elementwise.sigmoid, 2.0, inverse=logit, series=SIGMOID),
    "tanh": NodeType(
        "projection", elementwise.tanh, 1.0, inverse=lambda share: logit(share) / 2, series=TANH
    ),
    "relu": NodeType("projection", _relu, 1.0),
    "fourier": NodeType("projection", _fourier, 1.2, series=COSINE),
    "hardlimit": NodeType("projection", _hardlimit, 1.0),
    "linear": NodeType("projection", _linear, 1.0, series=LINE),
    "gaussian": NodeType("radial", elementwise.decay, 1.2, series=BELL),
    "multiquadric": NodeType("radial", _multiquadric, 2.0),
    "laplacian": NodeType("radial", _laplacian, 1.0, has_cusp=True),
    "wavelet": NodeType("radial", _morlet, 1.0),
    "morlet": NodeType("radial", _morlet, 1.0),
    "mexican_hat": NodeType("radial", _mexican_hat, 1.0),
    "laplace": NodeType("damped", _fourier, 1.2),
    "fuzzy": NodeType("fuzzy", elementwise.decay, math.sqrt(2)),
}


def type_of(node: Node) -> NodeType:
    if isinstance(node, str):
        return TYPES[node]

    def activate(z: Array) -> None:
        z[...] = _traced(node, z) if is_traced(z) else _checked(node, z)

    return NodeType("projection", activate, 1.0)


def _checked(function: Callable[[Array], Any], z: Array) -> Array:
    values = np.asarray(function(to_host(z)))
    if values.shape != tuple(z.shape) or not np.isfinite(values).all():
        raise ValueError(
            f"The node function {name_of(function)} must return one finite number for each "
            "number that it is given, in an array of the same shape."
        )
    return like(values, z)


def _traced(function: Callable[[Array], Array], z: Array) -> Array:
    try:
        return function(z)
    except Exception as error:
        reason = error if isinstance(error, NotTraceableError) else "it is not NumPy arithmetic."
        raise NotTraceableError(
            f"it uses your function {name_of(function)}, and {reason}"
        ) from error


def name_of(node: Node) -> str:
    return node if isinstance(node, str) else getattr(node, "__name__", type(node).__name__)
