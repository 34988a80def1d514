"""What a network reads: rows of [inputs, 1, fixed features]."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import HOST, Array, empty_columns, is_sparse
from elmwood._basis.layer import Layer
from elmwood._basis.soundness import check_part, width_after
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._methods.network.scales import Scales


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    """The encoded inputs on their `scales`, or the `transform` and `fixed` nodes of a refined ELM.

    The column of ones puts the first layer's biases inside its matrix product.
    """

    transform: Any = None
    fixed: Layer | None = None
    scales: Scales | None = None

    @property
    def n_fixed(self) -> int:
        return 0 if self.fixed is None else self.fixed.size

    def __call__(self, x: Array) -> Array:
        if self.transform is not None:
            x = self.transform(x)
        n_rows, n_inputs = x.shape
        if is_sparse(x):
            fixed = [] if self.fixed is None else [self.fixed(x)]
            joined: Array = sparse.hstack([x, np.ones((n_rows, 1), x.dtype), *fixed], "csr")
            return joined
        n_inputs += 0 if self.scales is None else len(self.scales.repeated)
        extended = empty_columns(n_rows, n_inputs + 1 + self.n_fixed, x)
        if self.scales is None:
            extended[:, :n_inputs] = x
        else:
            self.scales.write(x, extended[:, :n_inputs])
        extended[:, n_inputs] = 1
        if self.fixed is not None:
            self.fixed.write(x, extended[:, n_inputs + 1 :])
        return extended

    def trace(self, x: Array) -> tuple[Array, Array | None]:
        """What the hidden layers read of traced rows, and the fixed features."""
        x = x if self.transform is None else self.transform(x)
        fixed = None if self.fixed is None else self.fixed(x)
        return x if self.scales is None else self.scales(x), fixed

    def check_shapes(self, width: int) -> None:
        check_part(self.transform, width)
        check_part(self.fixed, width_after(self.transform, width))

    def rows(self, plain: Rows) -> tuple[Rows, float]:
        """Rows of these features whose weights have a mean of 1, and the mean that they had."""
        backend, exact, unit = plain.backend, replace(plain, backend=HOST), 1.0
        if exact.read(slice(0, 1)).w is not None:
            unit = sum(exact.map(lambda block: (block.w / plain.n_rows).sum(), work_per_row=32))
        features = backend.put(self)

        def source(index: Index, dtype: str) -> Block:
            block = plain.source(index, dtype)
            weights = None if block.w is None else block.w / unit
            return Block(features(backend.put(block.x)), block.t, weights)

        width = source(slice(0, 1), backend.dtype).x.shape[1]
        return replace(plain, source=source, n_inputs=width), float(unit)
