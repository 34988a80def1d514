"""How predictions depend on a column, measured by altering it in real rows."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.permutation import permutation_importances
from elmwood._inspect.plots.sample import Sample

_MOST_LEVELS = 12
_TRIMMED = 0.02
_SHUFFLED_ROWS, _FEWEST_ROWS, _MOST_SHUFFLED_CELLS = 2**14, 16, 2**26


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
