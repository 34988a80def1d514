"""Short cuts for complete arrays of floats, on which encoding would cost more than coding.

Their encoding is affine, so it can be applied to the few weights instead of the many rows.
"""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, Backend
from elmwood._basis.dense import Projection
from elmwood._basis.types import type_of
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._methods.hierarchy.subspace import has_small_scatter, scatter_of

# The encoder clips larger values, so they take the usual way.
_LARGEST_SQUARE = 1e20
_FOLDED_FROM = 2**14


def is_plain(x: Any) -> bool:
    return type(x) is np.ndarray and x.ndim == 2 and x.dtype in ("float32", "float64")


def plain_scatter(block: Block, backend: Backend) -> tuple[Array, Array] | None:
    """The columns' scatter matrix and mean, or None if the rows need the encoder after all."""
    if not block.x.size or not has_small_scatter(len(block), block.x.shape[1], 0):
        return None
    scatter, mean = scatter_of(Rows.of(block, backend))
    spreads = scatter.diagonal()
    # In float32, the squares of tiny values vanish.
    is_tiny = (spreads < 1 / _LARGEST_SQUARE) & (block.x[:64] != block.x[0]).any(axis=0)
    is_sound = spreads.max() < _LARGEST_SQUARE and _is_moderate(mean) and not is_tiny.any()
    return (scatter, mean) if is_sound else None


def encoded_scatter(encoder: Encoder, scatter: Array, mean: Array) -> tuple[Array, Array]:
    """The scatter matrix and mean of the features, from those of the columns."""
    numbers = encoder.numbers
    kept, scale = numbers.columns, numbers.scale
    return scatter[kept][:, kept] / scale / scale[:, None], (mean[kept] - numbers.centre) / scale


def _is_moderate(values: Array) -> bool:
    """False also if any is NaN or infinite."""
    flat = values.ravel("K")
    with np.errstate(all="ignore"):
        return bool(np.einsum("i,i", flat, flat) < _LARGEST_SQUARE)


def plain_codes(encoder: Encoder, nodes: Projection, x: Any) -> Array | None:
    """The nodes' outputs, or None if the rows need the encoder after all."""
    numbers, dtype = encoder.numbers, nodes.weights.dtype
    if not (is_plain(x) and x.size >= _FOLDED_FROM and x.shape[1] == encoder.n_columns):
        return None
    if encoder.categories or len(numbers.missing_indicators):
        return None
    # Far from zero, the rounding of the products would show unless the rows are centred first.
    if (abs(numbers.centre) > 100 * numbers.scale).any():
        return None
    weights = np.zeros((encoder.n_columns, nodes.size), dtype)

    def on_block(block: Block) -> Array | None:
        with np.errstate(all="ignore"):
            z = block.x @ weights
            z += biases
        if not _is_moderate(z):
            return None
        type_of(nodes.node).activate(z)
        return z

    with np.errstate(all="ignore"):
        weights[numbers.columns] = nodes.weights / numbers.scale[:, None]
        biases = (nodes.biases - numbers.centre @ weights[numbers.columns]).astype(dtype)
    rows = Rows.of(Block(x), Backend(dtype=dtype.name))
    work = nodes.size * (x.shape[1] + 30)
    found = rows.map(on_block, work_per_row=work, width=nodes.size)
    if len(parts := [part for part in found if part is not None]) < len(found):
        return None
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
