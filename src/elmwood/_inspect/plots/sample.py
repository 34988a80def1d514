"""A few raw rows in a form that can be altered and predicted, whatever table they came from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.rows import even_slices
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.numbers import fixed_sample
from elmwood._data.encoding.table import as_table
from elmwood._estimators.base import Estimator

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
