"""Functions that overwrite their argument, by the fastest means for its device and size."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, is_tensor, namespace

# exp(-40) is below rounding, and its square is not yet a float32 denormal, which would be slow.
DECAY_FLOOR = 40.0
# Loading Numba takes half a second. Float32 is chosen only for work that repays it.
_EXP_FROM = 2**11
_COMPILED_FROM = {4: 2**14, 8: 2**18}


def compiled_for(z: Array, cost: int = 1) -> Any:
    """The compiled loops if they suit `z`, or else None. `cost` is NumPy's, in activations."""
    if type(z) is not np.ndarray or not z.flags.forc:
        return None
    if z.size * cost < _COMPILED_FROM[z.itemsize]:
        return None
    return loops()


def loops() -> Any:
    from elmwood._arrays import compiled

    return compiled


def clip(z: Array, low: Array | float | None = None, high: Array | float | None = None) -> None:
    if is_tensor(z):
        z.clamp_(low, high)
        return
    if low is not None:
        np.maximum(z, low, out=z)
    if high is not None:
        np.minimum(z, high, out=z)


def tanh(z: Array) -> None:
    if compiled := compiled_for(z):
        compiled.logistic(z.ravel("K"), *map(z.dtype.type, (2, 2, -1)))
    elif type(z) is np.ndarray and z.itemsize == 8 and z.size >= _EXP_FROM:
        # NumPy's tanh in float64 takes over twice as long as its exp.
        np.exp(np.minimum(np.multiply(z, -2, out=z), DECAY_FLOOR, out=z), out=z)
        z += 1
        np.divide(2, z, out=z)
        z -= 1
    else:
        namespace(z).tanh(z, out=z)


def sigmoid(z: Array) -> None:
    if compiled := compiled_for(z):
        compiled.logistic(z.ravel("K"), *map(z.dtype.type, (1, 1, 0)))
    else:
        z *= 0.5
        tanh(z)
        z += 1
        z *= 0.5


def decay(z: Array) -> None:
    """z ← exp(-z), but no smaller than exp(-40)."""
    if compiled := compiled_for(z):
        compiled.decay(z.ravel("K"), z.dtype.type(DECAY_FLOOR))
    else:
        clip(z, high=DECAY_FLOOR)
        z *= -1
        namespace(z).exp(z, out=z)
