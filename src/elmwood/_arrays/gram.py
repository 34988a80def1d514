"""Σ rowsᴴ rows over blocks of rows, which is most of the work of a large fit."""

from typing import cast

import numpy as np

from elmwood._arrays.backend import Array, Tensor, double, is_tensor, namespace
from elmwood._arrays.linalg import adjoint

# Narrower bands waste less on the diagonal, but leave part of a GPU idle.
_BAND = 1024
# A GPU adds a product's terms one after another, so in float32 a long one loses a digit.
_RUN = 1024


class GramSum:
    """The sum is in float64, whatever the precision of the blocks."""

    def __init__(self) -> None:
        self._total: Array | None = None
        self._scratch: Array | None = None

    def add(self, rows: Array) -> None:
        if is_tensor(rows):
            self._add_lower(rows)
        elif self._total is None:
            self._total = double(adjoint(rows) @ rows)
        else:
            self._scratch = np.matmul(adjoint(rows), rows, out=self._scratch)
            self._total += self._scratch

    def total(self) -> Array:
        total = self._total
        assert total is not None
        if is_tensor(total):
            for start in range(_BAND, len(total), _BAND):
                band = slice(start, start + _BAND)
                total[:start, band] = adjoint(total[band, :start])
        return total

    def _add_lower(self, rows: Tensor) -> None:
        """NumPy knows that the product is symmetric, and does half the work. PyTorch does not."""
        width = rows.shape[1]
        if self._total is None:
            self._total = namespace(rows).zeros(
                (width, width), dtype=double(rows[:0]).dtype, device=rows.device
            )
        for start in range(0, width, _BAND):
            stop = start + _BAND
            band = cast(Tensor, self._total[start:stop, :stop])
            if band.dtype == rows.dtype:
                band.addmm_(adjoint(rows[:, start:stop]), rows[:, :stop])
                continue
            single = rows.new_zeros(band.shape)
            for run in rows.split(_RUN):
                single.addmm_(adjoint(run[:, start:stop]), run[:, :stop])
            band += single
