"""The groups of nodes that only kernels need. Each node is the kernel at one training row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, dense, is_tensor, like, namespace, to_host
from elmwood._basis.base import Group
from elmwood._basis.dense import project
from elmwood._basis.types import name_of
from elmwood._data.encoding.soundness import require_sound
from elmwood._tracing.graph import NotTraceableError
from elmwood._tracing.traced import is_traced, total

_HIGHEST_DEGREE = 100


@dataclass(frozen=True, eq=False)
class CityBlock(Group):
    """exp(-b‖x - a‖₁)."""

    def write(self, x: Array, out: Array) -> None:
        if is_traced(x):
            # A feature at a time, or memory would grow as rows × features × nodes.
            out[...] = total(abs(x[:, [k]] - each) for k, each in enumerate(dense(self.weights)))
        elif is_tensor(out):
            out[...] = namespace(out).cdist(x, self.weights.T, p=1)
        elif sparse.issparse(x):
            from sklearn.metrics.pairwise import manhattan_distances

            out[...] = manhattan_distances(x, self.weights.T) if x.shape[1] else 0
        elif out.T.flags.c_contiguous and elementwise.compiled_for(out, 1 + x.shape[1] // 16):
            from elmwood._basis.compiled_kernels import city_blocks

            city_blocks(np.ascontiguousarray(x.T), np.ascontiguousarray(self.weights), out.T)
        else:
            out[...] = cdist(x, self.weights.T, "cityblock")
        out *= self.biases
        elementwise.decay(out)

    def check_shapes(self, width: int) -> None:
        require_sound(self.weights.shape == (width, *self.biases.shape), "a kernel")


@dataclass(frozen=True, eq=False)
class Power(Group):
    """(a·x + b) to the power `degree`."""

    degree: int

    def write(self, x: Array, out: Array) -> None:
        project(x, self.weights, self.biases, out)
        base = out * 1
        with np.errstate(over="ignore"):
            for _ in range(self.degree - 1):
                out *= base
        if not is_traced(out) and not namespace(out).isfinite(out).all():
            raise ValueError(
                "The polynomial kernel overflows on these rows. Lower gamma or degree, or use "
                "dtype='float64'."
            )

    def check_shapes(self, width: int) -> None:
        require_sound(1 <= self.degree <= _HIGHEST_DEGREE, "a kernel's degree")


@dataclass(frozen=True, eq=False)
class KernelFunction(Group):
    """The user's function `node` of two matrices of rows, which runs on the host."""

    def write(self, x: Array, out: Array) -> None:
        function: Any = self.node
        rows = (to_host(x), to_host(self.weights).T)
        values = np.asarray(dense(function(*rows)))
        is_real = values.dtype.kind in "biuf"
        if values.shape != tuple(out.shape) or not is_real or not np.isfinite(values).all():
            raise ValueError(
                f"The kernel {name_of(self.node)} must return finite real numbers, one for each "
                f"pair of rows: shape {tuple(out.shape)}. It returned shape {values.shape}."
            )
        out[...] = like(values, out)

    def trace(self, x: Array) -> Array:
        raise NotTraceableError(f"its kernel is your function {self.label()}. Use a named one.")
