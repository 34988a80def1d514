"""How predictions depend on a column, measured by altering it in real rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.permutation import permutation_importances
from elmwood._data.blocks.rows import even_slices
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.numbers import fixed_sample
from elmwood._data.encoding.table import as_table
from elmwood._estimators.base import Estimator

_MOST_LEVELS = 12
_TRIMMED = 0.02
_SHUFFLED_ROWS, _FEWEST_ROWS, _MOST_SHUFFLED_CELLS = 2**14, 16, 2**26
_CELLS_AT_ONCE = 2**22


def encoder_of(model: Any) -> Encoder:
    if not isinstance(model, Estimator):
        raise TypeError(f"The model must be an elmwood estimator, not {type(model).__name__}.")
    return model._encoder()


def column_number(encoder: Encoder, column: str | int) -> int:
    """The position of a column that the model uses, from its name or position."""
    j = encoder.position(column)
    if j not in encoder.owners():
        raise ValueError(f"The model ignores the column {encoder.name(j)!r}. Choose another.")
    return j


@dataclass(frozen=True)
class Sample:
    """`values` has dates in days, and for a category the level's place in `levels`."""

    model: Any
    values: Array
    levels: dict[int, tuple[str | None, ...]]

    @classmethod
    def of(cls, model: Any, X: Any, most: int) -> Sample:
        """Up to `most` rows in a random order, which is the same each time."""
        encoder = encoder_of(model)
        table = model._table(X)
        rows = fixed_sample(table, min(most, max(16, _CELLS_AT_ONCE // table.n_columns)), None)
        numbers = dense(table.numbers(rows, encoder.numbers.columns))
        values, levels = np.zeros((len(numbers), table.n_columns)), {}
        values[:, encoder.numbers.columns] = numbers
        for category in encoder.categories:
            values[:, category.column] = category.codes(*table.distinct(rows, category.column))
            # Every new level is treated alike, so any text that is no level stands for them.
            new = max((level or "" for level in category.levels), key=len) + "?"
            levels[category.column] = (*category.levels, new)
        return cls(model, np.random.default_rng(0).permutation(values), levels)

    def outputs(self, values: Array) -> Array:
        """Probabilities or predictions, a column for each class or target."""
        X: Any = values
        if self.levels:
            import pyarrow as pa

            columns = list(values.T)
            for j, levels in self.levels.items():
                columns[j] = pa.array(levels, pa.string()).take(columns[j].astype(np.intp))
            X = pa.table(columns, list(self.model.columns_))
        predict = self.model.predict_proba if is_classifier(self.model) else self.model.predict
        if np.iscomplexobj(outputs := predict(as_table(X))):
            raise TypeError("The model's predictions are complex, so no one curve can show them.")
        return np.reshape(outputs, (len(values), -1))

    def with_column_at(self, column: int, grid: Array, n_rows: int) -> Array:
        """Outputs for the first rows, with the column at each value: (value, row, output)."""
        rows, parts = self.values[:n_rows], []
        for part in even_slices(slice(0, len(grid)), max(1, _CELLS_AT_ONCE // rows.size)):
            values = np.tile(rows, (len(grid[part]), 1))
            values[:, column] = grid[part].repeat(len(rows))
            parts.append(self.outputs(values))
        return np.concatenate(parts).reshape(len(grid), len(rows), -1)


@dataclass(frozen=True, eq=False)
class Effect:
    """The outputs when `column` is set to each value of `grid`, or to each of `levels`.

    `mean`, and the 10th and 90th percentiles `low` and `high`, are over the rows. Each has a
    column for each of the model's outputs numbered in `outputs`.
    """

    column: int
    grid: Array
    levels: tuple[str | None, ...]
    outputs: Array
    mean: Array
    low: Array
    high: Array

    def of_outputs(self, kept: Array) -> Effect:
        parts = {name: getattr(self, name)[:, kept] for name in ("mean", "low", "high")}
        return replace(self, outputs=self.outputs[kept], **parts)

    def strongest(self, most: int) -> Effect:
        """With only the outputs that change most."""
        order = np.argsort(-np.ptp(self.mean, axis=0), kind="stable")
        return self.of_outputs(np.sort(order[:most]))


def span_of(cells: Array) -> tuple[float, float] | None:
    """The range without its outer values, unless nothing would be left. None if it is empty."""
    if not len(known := cells[np.isfinite(cells)]):
        return None
    low, high = np.quantile(known, [_TRIMMED, 1 - _TRIMMED])
    return (low, high) if low < high else (known.min(), known.max())


def effect_of(
    sample: Sample, column: int, n_rows: int, n_points: int, span: tuple[float, float] | None = None
) -> Effect | None:
    """Averaged over the first `n_rows`. None if the column has no values to span."""
    levels = sample.levels.get(column, ())[:-1][:_MOST_LEVELS]
    if levels:
        grid = np.arange(len(levels), dtype=float)
    elif (ends := span or span_of(sample.values[:, column])) is None:
        return None
    else:
        grid, cells = np.linspace(*ends, n_points), sample.values[:, column]
        distinct = np.unique(cells[np.isfinite(cells)])
        # Between a few repeated values the model has learnt nothing, and is never asked.
        if span is None and len(distinct) <= min(_MOST_LEVELS, len(cells) // 5):
            grid = distinct
    outputs = sample.with_column_at(column, grid, n_rows)
    low, high = np.quantile(outputs, [0.1, 0.9], axis=1)
    mean = outputs.mean(axis=1, dtype=float)
    return Effect(column, grid, levels, np.arange(mean.shape[1]), mean, low, high)


def column_importances(sample: Sample, scales: Array | float) -> Array | None:
    """Each raw column's permutation importance for the outputs / `scales`, in any model.

    None if there are too many columns to try each.
    """
    kinds = np.array(list(sample.model.columns_.values()))
    columns, shares = np.flatnonzero(kinds != "ignored"), np.zeros(len(kinds))
    if not 0 < len(columns) * len(kinds) * _FEWEST_ROWS <= _MOST_SHUFFLED_CELLS:
        return None
    n_rows = min(max(_SHUFFLED_ROWS // len(columns), _FEWEST_ROWS), len(sample.values))
    shares[columns] = permutation_importances(
        lambda values: sample.outputs(values) / scales,
        sample.values,
        list(columns[:, None]),
        n_rows,
        np.random.default_rng(0),
    )
    return shares
