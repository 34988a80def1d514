"""Nyström's method: the kernel at some of the rows is a hidden layer for the usual readout."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from elmwood._arrays.backend import HOST, Array, like
from elmwood._arrays.linalg import product
from elmwood._basis.base import Basis
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._methods.kernel.kernel import Kernel
from elmwood._solvers.ridge.ridge import fit_ridge
from elmwood._solvers.ridge.solution import Ridge, Solution

_BAND = 256
# Whitening magnifies rounding by one over the root of the least pivot.
_SINGLE_PIVOT = 1e3
_FIRM_SHARE, _SLIGHT = 0.9, 10


@dataclass(frozen=True, eq=False)
class _Whitened(Basis):
    """`inner` times the upper triangle `mix`, so that a plain ridge is the kernel's own norm."""

    inner: Layer
    mix: Array

    on_rows = True

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def biases(self) -> Array:
        return self.mix[0, :]

    def write(self, x: Array, out: Array) -> None:
        values = self.inner(x)
        for start in range(0, self.size, _BAND):
            stop = start + _BAND
            product(values[:, :stop], self.mix[:stop, start:stop], out[:, start:stop])


@dataclass(frozen=True)
class Landmarks:
    """The rows that were `kept`, and whether their whitened nodes can be found in float32."""

    kept: Array
    layer: Layer
    bears_single: bool


def whitened(kernel: Kernel, candidates: Array, detail: float, *, any_precision: bool) -> Landmarks:
    """A candidate is dropped if the others explain all but `detail` of its kernel's height.

    With `any_precision`, so are those that would rule out float32, if they are few or slight.
    """
    height = kernel.height(candidates)
    matrix = kernel.matrix(candidates, HOST)
    factor, pivots, rank, _ = lapack.dpstrf(matrix, detail * height, lower=1, overwrite_a=1)
    least = _SINGLE_PIVOT * kernel.rounding(candidates, "float32")
    n_firm = int(np.count_nonzero(factor.diagonal()[:rank] ** 2 >= least * height))
    is_single = any_precision and (n_firm >= _FIRM_SHARE * rank or least <= _SLIGHT * detail)
    rank = n_firm if is_single else rank
    factor = np.tril(factor[:rank, :rank]) if rank else np.ones((1, 1))
    kept = candidates[pivots[: len(factor)] - 1]
    nodes = _Whitened(kernel.layer(kept, HOST), lapack.dtrtri(factor, lower=1)[0].T)
    return Landmarks(kept, Layer((nodes,)), is_single)


def fit_landmarks(
    rows: Rows,
    kernel: Kernel,
    candidates: Array,
    ridge: Ridge,
    detail: float,
    *,
    any_precision: bool,
) -> tuple[Array, Solution]:
    """The candidates that were kept, and the readout of a node at each."""
    found = whitened(kernel, candidates, detail, any_precision=any_precision)
    solution = fit_ridge(rows, found.layer, ridge, any_precision=found.bears_single)
    nodes = found.layer.groups[0]
    beta = like(nodes.mix, solution.beta) @ solution.beta
    return found.kept, replace(solution, layer=nodes.inner, beta=beta)
