"""Accuracy and R² over data in parts, without holding the predictions."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.scores import ErrorSums
from elmwood._data.sources.source import NO_ROWS, Partition, Pass, Source
from elmwood._data.sources.survey import checked_targets


def score(source: Source, predict: Callable[[Any], Array], kind: str) -> float:
    """As scikit-learn's `score`, by which a constant target has an R² of 1 or 0."""
    has_classes = kind == "labels"

    def sums_of(part: Partition) -> ErrorSums:
        with part.blamed():
            y, weights = checked_targets(part, kind)
            assert y is not None
            y, values = y.reshape(len(y), -1), predict(part.X).reshape(len(y), -1)
        if "O" in (y.dtype.kind, values.dtype.kind):  # a file's true is a model's True
            y, values = y.astype(str), values.astype(str)
        return ErrorSums.of(y, values, weights, has_classes=has_classes)

    def task(parts: Sequence[Partition]) -> ErrorSums:
        return reduce(ErrorSums.merge, map(sums_of, parts))

    if (sums := source.fold(task, ErrorSums.merge, Pass())) is None:
        raise ValueError(NO_ROWS)
    if has_classes:
        return sums.accuracy()
    return float(np.where(sums.deviations > 0, sums.r2(), sums.squared == 0).mean())
