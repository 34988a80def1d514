"""Whether the parts of an encoder from a file fit each other."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.encoder import Encoder

# Hashed sparse features are the widest real input.
_MOST_COLUMNS = 2**28


def require_sound(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} does not fit the rest")


def are_places(index: Array, count: int) -> bool:
    return index.dtype.kind == "i" and bool(((index >= 0) & (index < count)).all())


def check_encoder(encoder: Encoder) -> None:
    numbers, count = encoder.numbers, encoder.n_columns
    require_sound(0 < count <= _MOST_COLUMNS, "the number of columns")
    require_sound(encoder.names is None or len(set(encoder.names)) == count, "the list of names")
    shapes = {part.shape for part in (numbers.columns, numbers.centre, numbers.scale)}
    require_sound(shapes == {(len(numbers.columns),)} and (numbers.scale > 0).all(), "the scaling")
    require_sound(np.isfinite(numbers.centre).all(), "the scaling")
    require_sound(
        are_places(numbers.missing_indicators, len(numbers.columns)), "the list of indicators"
    )
    for category in encoder.categories:
        levels, means = len(category.levels), category.means
        require_sound(0 <= category.n_indicators <= levels and means.ndim == 2, "a category")
        require_sound(not means.shape[1] or len(means) == levels + 1, "a category")
        counts = (*category.counts, category.n_rare)
        require_sound(len(counts) == levels + 1 and min(counts) >= 0 and any(counts), "a category")
    if (known := encoder.covariance) is not None:
        parts = known.columns, known.codes, known.mean, known.spread, known.noise, known.strata[0]
        size, rank = known.loadings.shape
        shapes = {part.shape for part in parts}
        has_shapes = shapes == {(size,)} and rank <= size and known.ends.shape == (2, size)
        require_sound(has_shapes and (known.noise > 0).all(), "the covariance")
        arrays = *parts, known.loadings, known.strata, known.ends
        require_sound(all(np.isfinite(each).all() for each in arrays), "the covariance")
    used = np.array(encoder.used)
    require_sound(not len(used) or are_places(used, count), "a column's number")
    require_sound(len(np.unique(used)) == len(used), "a column's number")
