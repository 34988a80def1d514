"""What a readout minimises, under the names of the estimators' parameters."""

from dataclasses import dataclass

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.objective import (
    LOSSES,
    MOST_ORDER,
    PENALTIES,
    Objective,
    exponent,
    loss_named,
    penalty_named,
)
from elmwood._solvers.norms.powers import Powers

MAX_ORDER = MOST_ORDER
LOSS_NAMES, PENALTY_NAMES = tuple(LOSSES), tuple(PENALTIES)


@dataclass(frozen=True, kw_only=True, eq=False)
class ReadoutSettings:
    """‖H β + intercept - y‖_q ^ loss_power + alpha ‖β‖_p ^ penalty_power. The defaults are ridge.

    None stands for "auto". `target_scales` turn the rows' targets into the user's units, in which
    `alpha` and `huber_threshold` are given. `any_precision` allows float32 where it loses nothing.
    """

    alpha: float | None = None
    fit_intercept: bool = True
    loss_norm: float | str = 2
    penalty_norm: float | str = 2
    loss_power: float | None = None
    penalty_power: float | None = None
    l1_ratio: float = 0.5
    huber_threshold: float | None = None
    sparse_by: str = "weight"
    tol: float = 1e-6
    max_iter: int = 200
    has_classes: bool = False
    target_scales: Array | float = 1.0
    any_precision: bool = False

    @property
    def is_ridge(self) -> bool:
        are_squared = self.loss_power in (None, 2) and self.penalty_power in (None, 2)
        return bool(are_squared and self.loss_norm == self.penalty_norm == 2)

    @property
    def is_robust(self) -> bool:
        """Whether the loss lets outliers count for less than squared loss does."""
        return self.objective(1).loss.is_robust

    @property
    def is_sparse(self) -> bool:
        return self.objective(1).penalty.is_sparse

    def objective(self, n_outputs: int) -> Objective:
        # Taken apart, each class of many is rare, and a robust loss would treat it as outliers.
        by_row = self.has_classes and n_outputs > 2
        loss = loss_named(self.loss_norm, self.huber_threshold, by_row)
        penalty = penalty_named(self.penalty_norm, self.l1_ratio, self.sparse_by == "node")
        powers = (
            exponent(self.loss_power or "auto", loss),
            exponent(self.penalty_power or "auto", penalty),
        )
        return Objective(loss, penalty, Powers(*powers))
