"""The user's objective, in units in which the powers of the errors stay in range."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._solvers.norms.norms import HuberNorm, PowerNorm, is_squared
from elmwood._solvers.norms.pilot import Pilot, PilotData
from elmwood._solvers.settings import ReadoutSettings

# In deviations of the noise: with normal errors, this loses 5% of least squares' efficiency.
_HUBER_THRESHOLD = 1.345


class ScaledTask:
    """The solvers see y × `stretch` / `unit`, which is the rows' targets times `scales`.

    `loss` and `penalty` are for those units. The pilot is in the rows' own, and runs on demand.
    """

    def __init__(
        self, rows: Rows, layer: Layer, settings: ReadoutSettings, ridge_alpha: float | None
    ) -> None:
        self.rows, self.layer, self.settings, self.ridge_alpha = rows, layer, settings, ridge_alpha
        self.objective = settings.objective(rows.n_outputs)
        self.loss = self.objective.loss
        penalty = PowerNorm(2) if settings.alpha == 0 else self.objective.penalty
        self.has_outliers = self.loss.is_robust and not settings.has_classes
        self.is_steep = self.loss.degree > 2
        # Under a ridge penalty the rows keep digits that their moments would lose.
        self.uses_moments = is_squared(self.loss) and not is_squared(penalty)
        # Other powers need a search for the penalty's weight, though alpha is given.
        self.is_searched = bool(settings.alpha) and not self.objective.is_plain_sum

        given = settings.target_scales * np.ones(rows.n_outputs)
        self.stretch = self._stretch(given)
        scales = given * self.stretch
        self.unit = float(scales.max()) * self._typical_error(scales / scales.max())
        self.scales, self.penalty = scales / self.unit, penalty.in_unit(self.unit)
        if isinstance(self.loss, HuberNorm):
            self.loss = replace(self.loss, threshold=self._huber_threshold())

    @property
    def log_alpha(self) -> float:
        alpha = self.settings.alpha
        return math.log(alpha) + self.objective.log_alpha_shift(self.unit) if alpha else -math.inf

    @cached_property
    def data(self) -> PilotData:
        return PilotData.of(self.rows, fit_intercept=self.settings.fit_intercept)

    @cached_property
    def pilot(self) -> Pilot:
        if self.has_outliers:
            return self.data.robust_pilot(self.layer, self.ridge_alpha)
        return self.data.pilot(self.layer, self.data.full_weights(), self.ridge_alpha)

    def pilot_errors(self) -> Array:
        return np.asarray(self.data.effective_errors(self.pilot) * self.scales)

    def boundary_errors(self) -> Array:
        """Of a row midway between two classes. The rows that matter are near there."""
        errors = np.full((1, self.rows.n_outputs), 0.5)
        if self.loss.ties_outputs:
            errors[:, 2:] = 0
        return np.asarray(errors * self.scales)

    def _stretch(self, scales: Array) -> Array:
        """One chosen alpha suits all outputs only if they are in like units."""
        if self.settings.alpha is None and len(scales) > 1 and not self.settings.has_classes:
            spreads = scales * (self.data.spread if self.has_outliers else 1)
            return np.asarray(spreads.max() / spreads)
        return np.ones(1 if self.loss.ties_outputs else len(scales))

    def _typical_error(self, scales: Array) -> float:
        """With the rows' targets times `scales`."""
        if self.is_steep:
            least = float(abs(self.pilot.errors * scales).max()) or 1.0
            if not (alpha := self.settings.alpha) or not self.objective.is_plain_sum:
                return least
            # A strong penalty leaves errors whose own cost is about as great as alpha.
            left = alpha ** (1 / self.loss.degree) / np.max(self.settings.target_scales)
            return max(least, min(float(left), 1.0))
        if self.uses_moments or self.settings.has_classes:
            return 1.0
        return float((self.data.spread * scales).max())

    def _huber_threshold(self) -> Array:
        if (given := self.settings.huber_threshold) is not None:
            return given * self.stretch / self.unit
        if self.settings.has_classes:
            return np.asarray(self.loss.sizes(self.boundary_errors())[0])
        return np.asarray(_HUBER_THRESHOLD * self.pilot.noise * self.scales)
