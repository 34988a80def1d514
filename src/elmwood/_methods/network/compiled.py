"""The default activation and its slope, each in one pass. The NumPy twins are in `activations`."""

from typing import Any

import numpy as np

from elmwood._arrays.compiled import _compile


@_compile
def squareplus(z: Any, corner: Any) -> None:
    half = z.dtype.type(0.5)
    for i in range(z.size):
        value = half * z[i]
        z[i] = value + np.sqrt(value * value + corner)


@_compile
def chain_squareplus(errors: Any, h: Any, corner: Any) -> None:
    for i in range(h.size):
        square = h[i] * h[i]
        errors[i] *= square / (square + corner)
