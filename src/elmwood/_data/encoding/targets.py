"""Labels and values as target matrices, and scores as labels and values again."""

import numbers
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from elmwood._arrays.backend import Array
from elmwood._data.encoding.cells import is_missing, numbers_from
from elmwood._data.encoding.table import FrameTable, as_array, as_frame

_CHUNK = 2**16
type Task = Literal["values", "classes", "labels"]

_MOST_CLASSES = 10_000
MARGIN = 0.25
"""How far a default model may go beyond a range of the training rows, as a share of it."""
# Outliers are at most one target in this many, and lie this many times further out than the rest.
_OUTLIERS_ONE_IN, _OUTLIER_GAP = 5, 5
# Among fewer rows, a gap cannot be told from a long tail.
_OUTLIERS_FROM = 50


@dataclass(frozen=True, eq=False)
class Classes:
    """One 0/1 target for each of the sorted `labels`."""

    task: ClassVar[Task] = "classes"
    labels: Array

    @property
    def n_outputs(self) -> int:
        return len(self.labels)

    @cached_property
    def _code_of(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.labels.tolist())}

    def codes(self, y: Array) -> Array:
        if y.dtype.kind == "O":
            return np.fromiter(map(self._code_of.__getitem__, y.tolist()), np.intp, len(y))
        return np.searchsorted(self.labels, y)

    def encode(self, y: Array, dtype: str = "float64") -> Array:
        targets = np.zeros((self.n_outputs, len(y)), dtype).T
        targets[np.arange(len(y)), self.codes(y)] = 1
        return targets

    def decode(self, scores: Array) -> Array:
        return self.labels[scores.argmax(axis=1)]


@dataclass(frozen=True, eq=False)
class LabelSets:
    """Multilabel targets: any number of 0/1 columns may be set in a row."""

    task: ClassVar[Task] = "labels"
    n_outputs: int
    dtype: str

    @property
    def labels(self) -> Array:
        return np.arange(self.n_outputs)

    def encode(self, y: Array, dtype: str = "float64") -> Array:
        return y.astype(dtype)

    def decode(self, scores: Array) -> Array:
        return (scores > 0.5).astype(self.dtype)


@dataclass(frozen=True, eq=False)
class Values:
    """Regression targets as (y - centre) / scale. `is_flat` if y had one dimension.

    If the targets' range is kept in `low` and `high`, predictions are clipped to `bounds`.
    """

    task: ClassVar[Task] = "values"
    centre: Array
    scale: Array
    is_flat: bool
    low: Array | None = None
    high: Array | None = None

    @property
    def n_outputs(self) -> int:
        return len(self.scale)

    def encode(self, y: Array, dtype: str = "float64") -> Array:
        scaled: Array = (y.reshape(len(y), -1) - self.centre) / self.scale
        return scaled.astype(dtype, copy=False)

    @cached_property
    def bounds(self) -> tuple[Array, Array] | None:
        if self.low is None or self.high is None:
            return None
        margin = MARGIN * self.high - MARGIN * self.low
        return self.low - margin, self.high + margin

    def values(self, scores: Array) -> Array:
        """As (rows, outputs), in the units of y."""
        values: Array = scores * self.scale + self.centre
        if self.bounds is not None:
            values = np.minimum(np.maximum(values, self.bounds[0]), self.bounds[1])
        return values

    def decode(self, scores: Array) -> Array:
        values = self.values(scores)
        return values[:, 0] if self.is_flat else values

    def bounded(self, y: Array) -> Values:
        """With the range of `y` kept."""
        low, high = range_of(y)
        return replace(self, low=low, high=high)

    def widened(self, y: Array) -> Values:
        """With any range that is kept extended to `y`. It is `self` if nothing changes."""
        if self.low is None or self.high is None or not len(y):
            return self
        y = y.reshape(len(y), -1)
        if not (np.count_nonzero(y < self.low) or np.count_nonzero(y > self.high)):
            return self
        low, high = range_of(y)
        return replace(self, low=np.minimum(low, self.low), high=np.maximum(high, self.high))


def range_of(y: Array) -> Array:
    """Each output's least and greatest value, as two rows."""
    y = y.reshape(len(y), -1)
    return np.array([y.min(axis=0), y.max(axis=0)], dtype=float)


def target_array(y: Any, n_rows: int, owner: str) -> Array:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if type(y) is not np.ndarray and (frame := as_frame(y)) is not None:
        table, everything = FrameTable(frame), slice(0, len(frame))
        columns = [
            frame[:, j].to_numpy()
            if table.storage(j) == "number" and not frame[:, j].null_count()
            else np.array(table.cells(everything, j), dtype=object)
            for j in range(table.n_columns)
        ]
        is_series = len(getattr(y, "shape", "1")) == 1
        y = columns[0] if is_series else np.column_stack(columns)
    values = y.toarray() if sparse.issparse(y) else as_array(y)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the two parts of y a column each.")
    if values.ndim not in (1, 2) or len(values) != n_rows or not values.size:
        raise ValueError(f"X has {n_rows:,} rows, but y has shape {values.shape}. They must match.")
    return values


def learn_labels(y: Array, *, multilabel: bool) -> tuple[Classes | LabelSets, Array]:
    """The coding of class labels, and y in the shape that it encodes."""
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Use y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        y = y[:, 0]
    distinct = _distinct(y)
    if y.ndim == 2:
        if not multilabel or not distinct <= {0, 1}:
            wanted = "one column of labels" + (", or several of 0 and 1" if multilabel else "")
            raise ValueError(f"y has shape {y.shape}, but must be {wanted}.")
        return LabelSets(y.shape[1], y.dtype.name if y.dtype.kind != "O" else "int64"), y
    if any(isinstance(label, float) and not label.is_integer() for label in distinct):
        raise ValueError("Unknown label type: y is continuous. Use a regressor, or text labels.")
    are_text = {isinstance(label, str) for label in distinct}
    if len(are_text) > 1:
        raise ValueError("Unknown label type: y mixes text and numbers. Make it one or the other.")
    are_numbers = all(isinstance(label, numbers.Real) for label in distinct)
    dtype = None if y.dtype.kind == "O" and are_numbers else y.dtype
    return Classes(np.array(sorted(distinct), dtype=dtype)), y


def require_outputs(n_outputs: int, known: Classes | LabelSets | Values) -> None:
    if n_outputs != known.n_outputs:
        raise ValueError(f"y has {n_outputs} outputs, but the model {known.n_outputs}.")


def checked_values(y: Array) -> Array:
    """Regression targets as finite numbers."""
    if y.dtype.kind not in "biuf":
        try:
            y = numbers_from(y.ravel().tolist(), "y").reshape(y.shape)
        except ValueError:
            raise ValueError("y holds text. Correct it, or use a classifier.") from None
    for start in range(0, len(y), _CHUNK):
        if np.count_nonzero(np.isfinite(part := y[start : start + _CHUNK])) < part.size:
            where = tuple(np.argwhere(~np.isfinite(part))[0])
            raise _bad_target(part[where], start + where[0])
    return y


def learn_values(y: Array, *, centred: bool = True) -> tuple[Values, Array]:
    """The scaling of regression targets, and y as numbers."""
    y = checked_values(y)
    sample = y[:: -(-len(y) // _CHUNK)].reshape(-1, y.size // len(y)).astype(float)
    # Outliers must not set the scale, or float32 would lose the other targets.
    sample = sample.clip(*usual_limits(sample))
    centre = sample.mean(axis=0) * centred
    sample -= centre
    # Dividing first keeps the squares of extreme scales finite.
    reach = np.abs(sample).max(axis=0)
    reach[reach == 0] = 1
    scale = reach * np.sqrt(np.mean((sample / reach) ** 2, axis=0))
    return Values(centre, np.where(scale > 0, scale, 1), y.ndim == 1), y


def usual_limits(values: Array) -> Array:
    """Each column's two limits, as rows. Outliers, set apart by a wide gap, lie beyond them."""
    if len(values) < _OUTLIERS_FROM:
        return np.outer([-np.inf, np.inf], np.ones(values.shape[1]))
    return np.array(
        [[-_upper_limit(-each[::-1]), _upper_limit(each)] for each in np.sort(values.T)]
    ).T


def _upper_limit(ordered: Array) -> float:
    """The last value before the outliers or, if there are none, where they would begin."""
    distinct = ordered[np.r_[True, ordered[1:] > ordered[:-1]]]
    outer, outer_rows = len(distinct) // _OUTLIERS_ONE_IN, len(ordered) // _OUTLIERS_ONE_IN
    start, inner = distinct[outer], max(distinct[-2 - outer :][0], ordered[-1 - outer_rows])
    far = distinct[(distinct >= inner) & (distinct > start)]
    gaps = np.flatnonzero((far[1:] - start) / _OUTLIER_GAP > far[:-1] - start)
    if len(gaps):
        return float(far[gaps[0]])
    return float(start + _OUTLIER_GAP * (far[-1] - start)) if len(far) else np.inf


def _distinct(y: Array) -> set[Any]:
    distinct: set[Any] = set()
    for start in range(0, len(y), _CHUNK):
        cells = (part := y[start : start + _CHUNK]).ravel()
        is_quicker_whole = cells.dtype.kind in "OUS" or len(cells) < 64
        found = set((cells if is_quicker_whole else np.unique(cells)).tolist())
        if any(map(_is_unusable, found)):
            position = next(i for i, cell in enumerate(cells) if _is_unusable(cell))
            raise _bad_target(cells[position], start + position * len(part) // len(cells))
        distinct |= found
        if len(distinct) > _MOST_CLASSES:
            raise ValueError(
                f"y has over {_MOST_CLASSES:,} different labels, which is the limit. "
                "If it is continuous, use a regressor."
            )
    return distinct


def _is_unusable(label: Any) -> bool:
    return is_missing(label) or label in (np.inf, -np.inf)


def _bad_target(value: Any, row: int) -> ValueError:
    fault = "a missing value (NaN)" if is_missing(value) else "infinity"
    return ValueError(f"y contains {fault} in row {row}. Drop that row, or give it a target.")
