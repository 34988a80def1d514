"""Row weights, from `sample_weight` and `class_weight`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.table import as_array
from elmwood._data.encoding.targets import Classes, LabelSets


def checked_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(as_array(sample_weight), dtype=float)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but needs one number for each of the "
            f"{n_rows:,} rows."
        )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        raise ValueError("sample_weight must be finite and not negative.")
    return weights


def counted_rows(weights: Array | None) -> Array | None:
    """The numbers of the rows whose weight is not zero, or None for all."""
    if weights is None or weights.all():
        return None
    if not weights.any():
        raise ValueError("Every row has a weight of zero. At least one must be above zero.")
    return np.flatnonzero(weights)


def with_class_weights(
    weights: Array | None,
    class_weight: str | Mapping[Any, float] | None,
    coding: Classes | LabelSets,
    y: Array,
) -> Array | None:
    """A mapping gives each class its factor, and "balanced" gives all the same total weight."""
    if class_weight is None:
        return weights
    codes = _require_classes(coding).codes(y)
    totals = np.bincount(codes, weights, coding.n_outputs)
    factors = class_weight_factors(class_weight, coding, totals)[codes]
    return factors if weights is None else factors * weights


def class_weight_factors(
    class_weight: str | Mapping[Any, float], coding: Classes | LabelSets, totals: Array
) -> Array:
    """For classes whose rows have these total weights."""
    labels = _require_classes(coding).labels.tolist()
    if isinstance(class_weight, str):
        return float(totals.sum() / max(np.count_nonzero(totals), 1)) / np.where(totals, totals, 1)
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a rare class, so an unknown key is a fault only beside an unlisted class.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
    return class_factors(class_weight, coding)


def class_factors(class_weight: Mapping[Any, float], coding: Classes | LabelSets) -> Array:
    labels = _require_classes(coding).labels.tolist()
    factors = np.array([class_weight.get(label, 1.0) for label in labels], dtype=float)
    if not (factors.min() >= 0 and factors.max() < np.inf):
        raise ValueError("class_weight must be finite and not negative.")
    return factors


def _require_classes(coding: Classes | LabelSets) -> Classes:
    if isinstance(coding, LabelSets):
        raise ValueError("class_weight needs one label a row. Use sample_weight for multilabel y.")
    return coding
