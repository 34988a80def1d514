"""A fitted complex ELM, as a function of the real and imaginary parts side by side."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, is_sparse, like, namespace
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.log_scales import LogScales
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.numbers import Numbers
from elmwood._data.encoding.table import Table
from elmwood._tracing.graph import NotTraceableError
from elmwood._tracing.traced import is_traced


@dataclass(frozen=True, eq=False)
class ComplexInputs:
    """`imaginary` scales the imaginary parts of the numbers, which are the leading features.

    A model of real data has a `clip` to the training ranges and `logs`, for the real parts.
    """

    imaginary: Numbers
    clip: Layer | None = None
    logs: LogScales | None = None

    def beside(self, real: Array, table: Table, index: Index) -> Array:
        """Encoded real parts, and then the imaginary parts of the same rows of `table`."""
        both = [real, self.imaginary.encode(table, index, real.dtype.name)]
        return sparse.hstack(both, "csr") if is_sparse(real) else np.hstack(both)

    def __call__(self, x: Array) -> Array:
        """Complex features, from the rows that `beside` makes."""
        count = len(self.imaginary.columns)
        real, imaginary = x[:, : x.shape[1] - count], x[:, x.shape[1] - count :]
        if self.clip is not None and self.logs is not None:
            self.logs.apply(real := like(self.clip(real), real))
        if is_sparse(real):
            return real + 1j * imaginary
        joined: Array = real + 0j
        joined.imag[:, :count] = imaginary
        return joined

    def rows(self, both: Rows) -> Rows:
        """The same rows with complex features."""

        def source(index: Index, dtype: str) -> Block:
            block = both.source(index, dtype)
            return replace(block, x=self(block.x))

        return replace(both, source=source, n_inputs=both.n_inputs - len(self.imaginary.columns))


@dataclass(frozen=True, eq=False)
class ComplexMachine:
    """No holomorphic function is bounded, so scores are clipped to the modulus `reach`."""

    inputs: ComplexInputs
    machine: Machine
    reach: Array
    is_real: bool

    def __call__(self, x: Array) -> Array:
        if is_traced(x):
            raise NotTraceableError("it computes with complex numbers.")
        scores = self.machine(self.inputs(x))
        scores = scores.real if self.is_real else scores
        xp = namespace(scores)
        return xp.divide(scores, xp.clip(abs(scores) / self.reach, 1.0, None))
