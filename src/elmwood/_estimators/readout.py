"""The parameters that say what an ELM's readout minimises, and the solver that they call for."""

import math
import numbers
import warnings
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from elmwood._arrays.memory import require_memory
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.targets import Values
from elmwood._data.sources.rows import PartedRows
from elmwood._estimators.parameters import (
    AUTO,
    POSITIVE,
    Allowed,
    between,
    one_of,
    unless_auto,
    whole,
)
from elmwood._estimators.supervised import Supervised
from elmwood._solvers.growth.policy import Grown, Plan, grow
from elmwood._solvers.norms.fit import Request, fit_norms
from elmwood._solvers.norms.newton import Limits
from elmwood._solvers.norms.objective import (
    LOSSES,
    MOST_ORDER,
    PENALTIES,
    Objective,
    exponent,
    loss_named,
    penalty_named,
)
from elmwood._solvers.norms.outliers import Guide, grown_past_outliers
from elmwood._solvers.norms.powers import Powers
from elmwood._solvers.ridge.ridge import fit_ridge
from elmwood._solvers.ridge.solution import Ridge, Solution

_ORDER = between(0, MOST_ORDER) | Allowed(
    "'inf'", lambda value: isinstance(value, str | numbers.Real) and value in ("inf", math.inf)
)


class WithReadout(Supervised):
    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "penalty_norm": _ORDER | one_of(*PENALTIES),
        "loss_norm": _ORDER | one_of(*LOSSES),
        "penalty_power": AUTO | POSITIVE,
        "loss_power": AUTO | POSITIVE,
        "l1_ratio": between(0, 1),
        "huber_threshold": AUTO | POSITIVE,
        "sparse_by": one_of("weight", "node"),
        "tol": POSITIVE,
        "max_iter": whole(1),
    }

    @property
    def n_iter_(self) -> int:
        """The solver's steps. Ridge takes one."""
        self._require_fitted()
        return int(getattr(self, "n_steps_", 1))

    def _rows_in_parts(self, parts: PartedRows) -> Rows:
        """Only a squared loss is a sum over blocks. The others revisit each row's error."""
        rows = super()._rows_in_parts(parts)
        if self.loss_norm == 2:
            return rows
        require_memory(
            16.0 * rows.n_rows * (rows.n_inputs + 8 * rows.n_outputs),
            f"loss_norm={self.loss_norm!r} holds all {rows.n_rows:,} rows, which",
            "Use loss_norm=2, or fewer rows.",
        )
        return rows.held()

    def _is_ridge(self) -> bool:
        """Whether the objective is Σ w r² + alpha Σ β²."""
        are_squared = self.penalty_power in ("auto", 2) and self.loss_power in ("auto", 2)
        return bool(are_squared and self.penalty_norm == self.loss_norm == 2)

    def _is_default_readout(self) -> bool:
        """Whether the readout is left to us, so a grown layer may keep the one it grew with."""
        return AUTO.contains(self.alpha) and bool(self.fit_intercept) and self._is_ridge()

    def _readout(
        self, rows: Rows, layer: Layer, ridge: Ridge, rng: np.random.Generator
    ) -> tuple[Layer, Solution]:
        """The readout for a layer, and the nodes that it uses.

        Under other norms, an alpha in `ridge` that is not the user's is only a guide.
        """
        any_precision = AUTO.contains(self.dtype)
        if self._is_ridge() or (self.alpha == 0 and self.loss_norm == 2):
            return layer, fit_ridge(rows, layer, ridge, any_precision=any_precision)
        are_values = isinstance(self.targets_, Values)
        request = Request(
            self._objective(),
            unless_auto(self.alpha, float),
            ridge.fit_intercept,
            Limits(float(self.tol), int(self.max_iter)),
            self.targets_.scale if are_values else np.ones(rows.n_outputs),
            not are_values,
            any_precision,
            ridge.alpha if self.alpha == "auto" else None,
        )
        fitted = fit_norms(rows, layer, request, rng)
        self.n_steps_ = fitted.n_steps
        if fitted.threshold is not None:
            self.huber_threshold_ = fitted.threshold
        if not fitted.has_converged:
            message = (
                f"The readout did not converge to tol={self.tol:g}: it stopped after "
                f"{fitted.n_steps:,} steps. Raise max_iter, alpha or tol."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return fitted.layer, fitted.solution

    def _objective(self) -> Objective:
        """Raises if the parameters contradict each other."""
        for term, named in (("loss", LOSSES), ("penalty", PENALTIES)):
            name, power = getattr(self, f"{term}_norm"), getattr(self, f"{term}_power")
            if name in named and power != "auto":
                raise ValueError(f"{term}_norm={name!r} takes no power. Set {term}_power='auto'.")
        threshold = unless_auto(self.huber_threshold, float)
        # Taken apart, each class of many is rare, and a robust loss would treat it as outliers.
        by_row = self.targets_.n_outputs > 2 and not isinstance(self.targets_, Values)
        loss = loss_named(self.loss_norm, threshold, by_row)
        penalty = penalty_named(self.penalty_norm, self.l1_ratio, self.sparse_by == "node")
        if self.sparse_by == "node" and not penalty.is_sparse:
            raise ValueError(
                f"sparse_by='node' needs a sparse penalty, not penalty_norm={self.penalty_norm}. "
                "Set it to 1 or less, or to 'elastic_net'."
            )
        powers = Powers(exponent(self.loss_power, loss), exponent(self.penalty_power, penalty))
        return Objective(loss, penalty, powers)

    def _grow(self, rows: Rows, plan: Plan, rng: np.random.Generator) -> tuple[Guide, Grown | None]:
        """Nodes are chosen by squared loss, so for a robust one they follow tamed targets.

        Gives the rows that the nodes were grown on, too.
        """
        if plan.task == "values" and self._objective().loss.is_robust:
            return grown_past_outliers(rows, self.fit_intercept, lambda r: grow(r, plan, rng))
        return Guide(rows), grow(rows, plan, rng)
