"""Trying a model out when none of its rows are at hand."""

import copy
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.encoder import Encoder


def typical_rows(encoder: Encoder, count: int, rng: np.random.Generator) -> Array:
    """Made-up raw rows, in which each column has about its training centre and spread."""
    numbers = encoder.numbers
    rows = np.zeros((count, encoder.n_columns), object if encoder.categories else float)
    scale = np.where(np.isinf(numbers.scale), 0, numbers.scale)
    with np.errstate(over="ignore"):
        steps = scale * rng.standard_normal((count, len(numbers.columns)))
        values = np.nan_to_num(numbers.centre + steps)
    if numbers.stays_sparse:
        values *= rng.random(values.shape) < 0.01
    values[3::4, numbers.missing_indicators] = np.nan
    rows[:, numbers.columns] = values
    for category in encoder.categories:
        levels = np.array(category.levels or [None], dtype=object)
        rows[:, category.column] = rng.choice(levels, count)
    return rows


def on_host(model: Any) -> Any:
    """The same fitted model, which runs on the CPU and reports no progress."""
    twin = copy.copy(model)
    twin.device, twin.verbose = "cpu", False
    return twin
