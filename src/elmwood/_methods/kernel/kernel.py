"""A kernel and its settings, as nodes centred on given rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, Backend, empty_columns, is_sparse, to_host
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.threads import Team
from elmwood._basis.base import Group
from elmwood._basis.dense import Projection, Radial
from elmwood._basis.kernels import CityBlock, KernelFunction, Power
from elmwood._basis.layer import Layer

RADIAL = ("rbf", "laplacian", "exponential")
WITH_GAMMA = (*RADIAL, "poly", "sigmoid")
NAMES = (*WITH_GAMMA, "linear")
_BAND = 128
_SAMPLE = 64


@dataclass(frozen=True)
class Kernel:
    """`name` is one of `NAMES`, or a function of two matrices of rows."""

    name: str | Callable[..., Any]
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    def layer(self, centres: Array, backend: Backend) -> Layer:
        """One node for each row of `centres`."""
        return backend.put(Layer((self._group(to_host(centres).T),)))

    def matrix(self, x: Array, backend: Backend) -> Array:
        """The lower triangle of the rows' kernel matrix, in LAPACK's order. The rest is unset."""
        size, rows = x.shape[0], backend.put(x)
        out = empty_columns(size, size, backend.put(np.zeros(0)))
        order = _band_starts(size)

        def write(share: slice) -> None:
            for start in order[share]:
                band = slice(start, start + _BAND)
                out[start:, band] = self.layer(x[band], backend)(rows[start:])

        # A user's function may not be safe in threads, and a small matrix does not repay them.
        if size < 8 * _BAND or callable(self.name) or not backend.is_numpy:
            write(slice(None))
        else:
            with Team() as team:
                team.map(write, len(order), size**2 * (x.shape[1] + 30))
        return out

    def height(self, x: Array) -> float:
        """The typical size of an entry on the diagonal."""
        if self.name in RADIAL:
            return 1.0
        some = x[:: -(-x.shape[0] // _SAMPLE)]
        return float(np.abs(self.matrix(some, Backend()).diagonal()).mean()) or 1.0

    def rounding(self, x: Array, dtype: str) -> float:
        """The relative error of an entry. Distances lose digits far from the origin."""
        lost = 0.0
        if self.name == "poly":
            base = self.gamma * float(squared_norms(x).max()) + abs(self.coef0)
            # Where a product of two entries would overflow, no digit can be trusted.
            if base > float(np.finfo(dtype).max) ** (0.5 / self.degree):
                return 1.0
        if self.name in RADIAL:
            reach = float(squared_norms(x).mean())
            lost = self.gamma * (reach if self.name == "rbf" else reach**0.5)
        return float(np.finfo(dtype).eps) * (1 + lost / 4)

    def natural_gamma(self, x: Array) -> float:
        """The gamma at which a typical pair of rows has an argument of 1."""
        if self.name in ("poly", "sigmoid"):
            sizes = squared_norms(x)
        else:
            order = np.random.default_rng(0).permutation(x.shape[0])[: 4 * _SAMPLE]
            steps = x[order] - x[np.roll(order, 1)]
            sizes = abs(steps).sum(1) if self.name == "laplacian" else squared_norms(steps)
            sizes = sizes**0.5 if self.name == "exponential" else sizes
        return 1 / float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0

    def _group(self, centres: Array) -> Group:
        def each(value: float) -> Array:
            return np.full(centres.shape[1], float(value))

        if is_sparse(centres):
            centres = sparse.csr_array(centres)
        match self.name:
            case "rbf":
                return Radial("gaussian", centres, each(self.gamma**0.5), on_rows=True)
            case "exponential":
                return Radial("laplacian", centres, each(self.gamma), on_rows=True)
            case "laplacian":
                return CityBlock("city-block", centres, each(self.gamma), on_rows=True)
            case "linear":
                return Projection("linear", centres, each(0), on_rows=True)
            case "sigmoid":
                return Projection("tanh", centres * self.gamma, each(self.coef0), on_rows=True)
            case "poly":
                return Power(
                    "poly", centres * self.gamma, each(self.coef0), on_rows=True, degree=self.degree
                )
        return KernelFunction(self.name, centres, each(0), on_rows=True)


def lower_product(matrix: Array, right: Array, team: Team) -> Array:
    """K @ right in float64, where `matrix` is what `Kernel.matrix` gives of K."""
    order, right = _band_starts(len(matrix)), right.astype(matrix.dtype)

    def add_up(share: slice) -> Array:
        total = np.zeros_like(right)
        for start in order[share]:
            stop = start + _BAND
            total[start:stop] += matrix[start:, start:stop].T @ right[start:]
            total[stop:] += matrix[stop:, start:stop] @ right[start:stop]
        return total

    return np.sum(team.map(add_up, len(order), matrix.size * 30), axis=0, dtype=float)


def _band_starts(size: int) -> list[int]:
    """Long and short bands alternate, so that any run of them is a fair share."""
    starts = range(0, size, _BAND)
    return [starts[-(i + 1) // 2 if i % 2 else i // 2] for i in range(len(starts))]
