"""Accuracy and R² over data in parts, without holding the predictions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.sums import Moments, copy_inputs
from elmwood._data.sources.source import Part, Pass, Source
from elmwood._data.sources.survey import checked_targets


def score(source: Source, predict: Callable[[Any], Array], kind: str) -> float:
    def block_of(part: Part) -> Block:
        with part.blamed():
            y, weights = checked_targets(part, kind)
            y, guesses = y.reshape(len(y), -1), predict(part.X).reshape(len(y), -1)
        if kind == "labels":
            if "O" in (y.dtype.kind, guesses.dtype.kind):  # a file's true is a model's True
                y, guesses = y.astype(str), guesses.astype(str)
            y = errors = (guesses != y).any(axis=1, keepdims=True)
        else:
            errors = (guesses - y) ** 2
        return Block(errors, y.astype(float), None if weights is None else weights + 1e-300)

    def task(parts: Sequence[Part]) -> Moments:
        block = Block.stack(list(map(block_of, parts)))
        return Moments.of([block], copy_inputs, block.x.shape[1])

    if (sums := source.fold(task, Moments.merge, Pass())) is None:
        raise ValueError("The data has no rows. If it is an iterator, it may have been used up.")
    errors = sums.mean[: len(sums.mean) // 2]
    if kind == "labels":
        return float(1 - errors[0])
    variances = sums.gram.diagonal()[len(errors) :] / sums.weight
    return float(np.mean(1 - np.divide(errors, variances, 1.0 * (errors > 0), where=variances > 0)))
