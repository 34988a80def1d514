"""What regressors share: predictions in the units of y, and intervals around them."""

import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from elmwood._arrays.backend import HOST, Array, to_host
from elmwood._arrays.threads import serial_blas
from elmwood._calibration.imputed import sensitivities, shrinkage_of, spurious_share
from elmwood._calibration.intervals import FEWEST_ERRORS, MOST_ERRORS, Intervals, learn_intervals
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.queries import Mixture, Pooled
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.targets import (
    Values,
    learn_values,
    require_outputs,
    target_array,
)
from elmwood._data.sources.training import source_of
from elmwood._estimators.supervised import Supervised
from elmwood._solvers.ridge.solution import HeldOut


class Regressor(RegressorMixin, Supervised):
    _kind = "values"

    targets_: Values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the outputs."""
        return self._score(X, y, sample_weight, RegressorMixin.score)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """`(low, high)`, between which this share of new rows' targets fall, on average.

        After `fit` it rests on held-out errors, and is close. After `calibrate_intervals` it is
        guaranteed for rows that are drawn as those were.
        """
        self._require_fitted()
        if not (isinstance(coverage, numbers.Real) and 0 < coverage < 1):
            raise ValueError(f"coverage must be a share above 0 and below 1, not {coverage!r}.")
        if (intervals := self.intervals_) is None:
            raise ValueError(
                "This model has measured no errors on held-out rows. Call "
                "calibrate_intervals(X, y) on rows that it has not learnt from."
            )
        factors, count = intervals.factors(float(coverage)), self.targets_.n_outputs

        def ends(found: Array) -> Array:
            values, reach = found[:, :count], factors * found[:, count:]
            return np.hstack([values - reach, values + reach])

        def mixed_ends(mixture: Mixture, found: Array) -> Array:
            values = self._mean_of(mixture, found[:, :count])
            offsets = found[:, :count] - values[mixture.owners]
            reach = intervals.reach(float(coverage), mixture, offsets, found[:, count:])
            return np.hstack([values - reach, values + reach])

        both = self._on_rows(X, partial(self._with_noise, intervals), Pooled(ends, mixed_ends))
        return self._flat(both[:, :count]), self._flat(both[:, count:])

    def calibrate_intervals(self, X: Any, y: Any) -> Self:
        """Set the intervals' widths by rows that `fit` never saw. Predictions do not change."""
        self._require_fitted()
        if source_of(X) is not None:
            raise ValueError("calibrate_intervals takes a table in memory. A few thousand rows do.")
        count = self.targets_.n_outputs
        shape = self.intervals_ or Intervals(None, np.zeros((0, count)), None, is_strict=True)

        def mixed(mixture: Mixture, found: Array) -> Array:
            sizes = mixture.mean(found[:, count:])
            return np.hstack([self._mean_of(mixture, found[:, :count]), sizes])

        found = self._on_rows(X, partial(self._with_noise, shape), Pooled(np.asarray, mixed))
        values, sizes = np.hsplit(np.asarray(to_host(found)), 2)
        coding, y = learn_values(target_array(y, len(values), type(self).__name__))
        require_outputs(coding.n_outputs, self.targets_)
        ratios = np.abs(y.reshape(values.shape) - values) / sizes
        self.intervals_ = Intervals(shape.noise, ratios, None, is_strict=True)
        return self

    def _learn_calibration(
        self, held_out: Callable[[int], Block], n_rows: int, *, are_logits: bool = False
    ) -> None:
        """Learn intervals from `held_out(most)`, the scores of rows that had no part in them."""
        with serial_blas():
            found = held_out(int(np.clip(n_rows // 64, FEWEST_ERRORS, MOST_ERRORS)))
            x = found.inputs() if isinstance(found, HeldOut) else np.zeros((len(found), 0))
            some = slice(None, None, -(-len(found) // MOST_ERRORS))
            found, x = found[some], x[some]
            scores = self.targets_.encode(self._predictions(x, found.x))
            self.intervals_ = learn_intervals(Block(scores, found.t, found.w), x)

    def _decoder(self) -> Callable[[Array], Array]:
        return Pooled(self.targets_.decode, self._decode_mixture)

    def _decode_mixture(self, mixture: Mixture, scores: Array) -> Array:
        return self._flat(self._mean_of(mixture, self.targets_.values(scores)))

    def _predictions(self, x: Array, scores: Array) -> Array:
        """Predictions as (rows, outputs), within any bounds."""
        return self.targets_.values(scores)

    def _mean_of(self, mixture: Mixture, values: Array) -> Array:
        """Each row's prediction, from those of its stand-ins."""
        mean = mixture.mean(values)
        if mixture.is_imputed.any():
            change = shrinkage_of(mixture, self.targets_.encode(values), self._spurious_share())
            mean += change * self.targets_.scale
        return mean

    def _sensitivities(self, mixture: Mixture, x: Array) -> Array | float:
        values = self._predictions(x, HOST.put(self.machine_)(x))
        return sensitivities(mixture, self.targets_.encode(values), self._spurious_share())

    def _spurious_share(self) -> Array:
        """Of the variance of predictions over imputed numbers, for each output."""

        def pool(mixture: Mixture, scores: Array) -> Array:
            return spurious_share(mixture, self.targets_.encode(self.targets_.values(scores)))

        nothing = as_table(np.full((1, self.encoder_.n_columns), np.nan))
        return self._scores(nothing, Pooled(np.zeros_like, pool))

    def _outputs(self, x: Array, scores: Array) -> Array:
        return self._predictions(x, scores)

    def _with_noise(self, intervals: Intervals, x: Array, scores: Array) -> Array:
        """Predictions, and beside them the size of their noise."""
        values = self._predictions(x, scores)
        sizes = intervals.sizes(x, self.targets_.encode(values))
        return np.hstack([values, sizes * self.targets_.scale])

    def _on_rows(
        self, X: Any, function: Callable[[Array, Array], Array], finish: Pooled | None = None
    ) -> Array:
        """`function` of each block's features and scores, on the host."""

        def on_block(machine: Callable[[Array], Array], x: Array) -> Array:
            return function(to_host(x), to_host(machine(x)))

        return self._apply(X, self.machine_, on_block, self._width(), finish)

    def _has_flat_output(self) -> bool:
        return self.targets_.is_flat

    def _flat(self, values: Array) -> Array:
        return values[:, 0] if self.targets_.is_flat else values

    def _coding(self, y: Array, known: Any) -> tuple[Any, Array]:
        coding, y = learn_values(y, centred=getattr(self, "fit_intercept", True))
        if known is not None:
            require_outputs(coding.n_outputs, known)
            return known.widened(y), y
        return coding.bounded(y) if self._is_bounded() else coding, y

    def _details(self) -> list[str]:
        lines = [f"Outputs: {self.targets_.n_outputs:,}"]
        if intervals := self.intervals_:
            source = "fresh" if intervals.is_strict else "held-out"
            lines.append(f"Intervals: from {len(intervals.ratios):,} {source} rows")
        return lines
