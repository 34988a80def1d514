"""What a readout minimises, under the names of the estimators' parameters."""

import math
from dataclasses import dataclass

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.norms import (
    ConcaveNorm,
    ElasticNet,
    HuberNorm,
    MaxNorm,
    Norm,
    PowerNorm,
)
from elmwood._solvers.norms.objective import NormObjective

MAX_ORDER = 100
LOSS_NAMES, PENALTY_NAMES = ("huber",), ("elastic_net",)
# In a loss of an order below 1, an error this small beside the spread of y counts as none.
_EXACT, _EXACT_FOR_CLASSES = 1e-6, 1e-3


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
        return self._loss(by_row=False).is_robust

    @property
    def is_sparse(self) -> bool:
        return self._penalty().is_sparse

    def objective(self, n_outputs: int) -> NormObjective:
        # Taken apart, each class of many is rare, and a robust loss would treat it as outliers.
        loss, penalty = self._loss(by_row=self.has_classes and n_outputs > 2), self._penalty()
        exponents = _exponent(self.loss_power, loss), _exponent(self.penalty_power, penalty)
        return NormObjective(loss, penalty, *exponents)

    def _loss(self, *, by_row: bool) -> Norm:
        if self.loss_norm == "huber":
            return HuberNorm(ties_outputs=by_row)
        if (order := float(self.loss_norm)) < 1:
            return ConcaveNorm(order, _EXACT_FOR_CLASSES if by_row else _EXACT, ties_outputs=by_row)
        if order == math.inf:
            return MaxNorm(ties_outputs=by_row)
        return PowerNorm(order, ties_outputs=by_row and order != 2)

    def _penalty(self) -> Norm:
        by_node = self.sparse_by == "node"
        if self.penalty_norm == "elastic_net":
            return ElasticNet(float(self.l1_ratio), 1.0 - self.l1_ratio, ties_outputs=by_node)
        if (order := float(self.penalty_norm)) < 1:
            return ConcaveNorm(order, ties_outputs=by_node)
        if order == 1:
            return ElasticNet(ties_outputs=by_node)
        return MaxNorm() if order == math.inf else PowerNorm(order)


def _exponent(power: float | None, norm: Norm) -> float:
    """What a norm's total is raised to, so that the norm itself has this power."""
    return 1.0 if power is None else power / (norm.degree or 1)
