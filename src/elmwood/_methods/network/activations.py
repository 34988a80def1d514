"""The hidden nodes' functions, each with its derivative in terms of its own output."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array, namespace
from elmwood._arrays.elementwise import sigmoid, tanh

_CORNER = 0.01
# Loading Numba takes half a second, which only blocks with this many outputs repay.
_COMPILED_FROM = 2**18


class Activation(NamedTuple):
    """`apply(z)` works in place. `chain(errors, h)` multiplies `errors` by the derivative, and
    may overwrite the outputs `h`. Random weights have the deviation `gain` / √inputs."""

    apply: Callable[[Array], None]
    chain: Callable[[Array, Array], None]
    gain: float


def _relu(z: Array) -> None:
    xp = namespace(z)
    # NumPy compares with a row of zeros twice as fast as with the number.
    xp.maximum(z, xp.zeros_like(z[0]), out=z)


def _loops(z: Array) -> ModuleType | None:
    suits = type(z) is np.ndarray and z.size >= _COMPILED_FROM and z.flags.c_contiguous
    return import_module("elmwood._methods.network.compiled") if suits else None


def _squareplus(z: Array) -> None:
    """(z + √(z² + 4c)) / 2: a ReLU with a rounded corner, at which solvers do not stick."""
    if loops := _loops(z):
        loops.squareplus(z.ravel(), z.dtype.type(_CORNER))
        return
    z *= 0.5
    root = z * z
    root += _CORNER
    z += namespace(z).sqrt(root, out=root)


def _chain_squareplus(errors: Array, h: Array) -> None:
    if loops := _loops(errors):
        loops.chain_squareplus(errors.ravel(), h.ravel(), h.dtype.type(_CORNER))
        return
    h *= h
    errors *= h
    h += _CORNER
    errors /= h


def _chain_relu(errors: Array, h: Array) -> None:
    errors *= h > 0


def _chain_tanh(errors: Array, h: Array) -> None:
    h *= h
    h *= errors
    errors -= h


def _chain_sigmoid(errors: Array, h: Array) -> None:
    errors *= h
    h *= errors
    errors -= h


ACTIVATIONS = {
    "squareplus": Activation(_squareplus, _chain_squareplus, 2**0.5),
    "relu": Activation(_relu, _chain_relu, 2**0.5),
    "tanh": Activation(tanh, _chain_tanh, 2**0.5),
    "sigmoid": Activation(sigmoid, _chain_sigmoid, 3.0),
}
