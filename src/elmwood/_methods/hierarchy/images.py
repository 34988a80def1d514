"""Images as rows of a table: their shape, and one scale for all their pixels."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.encoding.encoder import Encoder, learn_encoder
from elmwood._data.encoding.numbers import fixed_sample
from elmwood._data.encoding.table import Table, as_array

_SAMPLE = 512
_LEAST_SIDE = 8
_LEAST_LIKENESS = 0.2
_LEAST_RETURN = 0.15


def with_channels(shape: Any) -> tuple[int, ...]:
    return (*map(int, shape), 1)[:3]


def flattened(X: Any) -> tuple[Any, tuple[int, ...] | None]:
    """A stack of images as a table, and their shape. Anything else is left as it is."""
    if isinstance(X, list | tuple) and X and np.ndim(X[0]) in (2, 3):
        if len(shapes := {np.shape(image) for image in X}) > 1:
            raise ValueError(f"The images differ in shape: {sorted(shapes)[:3]}. Resize them.")
    elif getattr(X, "ndim", 2) not in (3, 4):
        return X, None
    stack = as_array(X)
    if stack.ndim == 4 and stack.shape[1] in (1, 3) and stack.shape[3] >= _LEAST_SIDE:
        raise ValueError(
            f"X has shape {stack.shape}, and seems to have its channels first. Put them last, with "
            "np.moveaxis(X, 1, -1), or pass flat rows and image_shape."
        )
    return stack.reshape(len(stack), math.prod(stack.shape[1:])), with_channels(stack.shape[1:])


def square_shape(table: Table, counted: Array | None) -> tuple[int, ...] | None:
    """The shape, if the columns are plainly the pixels of square grey images.

    A pixel is like the next one, less like that half a line on, and again like the one below.
    A smooth curve is not like that. Nor do pixels have means that lie far apart, as units do.
    """
    side = math.isqrt(table.n_columns)
    if side < _LEAST_SIDE or side**2 != table.n_columns or table.is_sparse:
        return None
    if any(table.storage(column) != "number" for column in range(table.n_columns)):
        return None
    x = _some_pixels(table, counted)
    if not np.isfinite(x).all() or not (largest := np.abs(x).max()):
        return None
    x = x / largest
    x -= (means := x.mean(axis=0))
    if means.var() > 2 * x.var():
        return None
    total = np.vdot(x, x) or 1
    beside, between, below = (np.vdot(x[:, i:], x[:, :-i]) / total for i in (1, side // 2, side))
    is_image = min(beside, below) > max(_LEAST_LIKENESS, between + _LEAST_RETURN)
    return (side, side, 1) if is_image else None


def pixel_encoder(table: Table, shape: tuple[int, ...], counted: Array | None) -> Encoder:
    """Every column stays in its place, and a missing value takes the mean brightness."""
    if math.prod(shape) != table.n_columns:
        raise ValueError(
            f"image_shape {shape} has {math.prod(shape):,} values, but X has "
            f"{table.n_columns:,} columns. Give one column for each pixel and channel."
        )
    encoder = learn_encoder(table, "none", None, counted)
    if others := [name for name, kind in encoder.kinds().items() if kind != "number"]:
        raise ValueError(f"Column {others[0]!r} does not hold numbers, so it is not a pixel.")
    x, numbers = _some_pixels(table, counted), encoder.numbers
    known = x[np.isfinite(x)]
    centre, scale = (known.mean(), np.ptp(known) or 1) if known.size else (0, 1)
    ones = np.ones(table.n_columns)
    numbers = replace(numbers.without_indicators(), centre=centre * ones, scale=scale * ones)
    return replace(encoder, numbers=numbers, covariance=None)


def _some_pixels(table: Table, counted: Array | None) -> Array:
    rows = fixed_sample(table, min(_SAMPLE, 2**22 // table.n_columns + 8), counted)
    return dense(table.numbers(rows, np.arange(table.n_columns))).astype(float)
