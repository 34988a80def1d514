"""What the ELM classifier and regressor share: choosing the nodes, then the readout."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from elmwood._arrays.backend import HOST, Array, Backend
from elmwood._arrays.threads import serial_blas
from elmwood._basis.draw import shares_of
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._estimators.hidden_layer import HiddenLayer, WithNodes
from elmwood._estimators.parameters import AUTO, FLAG, POSITIVE, Allowed
from elmwood._estimators.readout import WithReadout
from elmwood._solvers.growth.importance import column_importances
from elmwood._solvers.growth.policy import Grown, Plan
from elmwood._solvers.growth.report import Growth
from elmwood._solvers.growth.smooth import Smooth, smooth_fit
from elmwood._solvers.norms.outliers import Guide
from elmwood._solvers.ridge.ridge import require_room, sums_for_later
from elmwood._solvers.ridge.rounding import smallest_shift
from elmwood._solvers.ridge.solution import Ridge


class ELM(WithNodes, WithReadout):
    _allowed: ClassVar[Mapping[str, Allowed]] = {
        **WithNodes._allowed,
        **WithReadout._allowed,
        "grow": AUTO | FLAG,
        "effort": POSITIVE,
    }
    _resumable: ClassVar[tuple[str, ...]] = ("sums_", "kept_alpha_", "kept_rows_")

    machine_: Machine
    growth_: Growth | None
    importances_: Array | None
    sums_: Any

    @property
    def layer_(self) -> Any:  # type: ignore[override]
        self._require_fitted()
        return self.machine_.layer

    @property
    def hidden_layer_(self) -> HiddenLayer:
        """The fitted nodes, as a transformer of raw rows."""
        layer = HiddenLayer(self.n_nodes_, scaling=self.scaling, device=self.device)
        layer.encoder_, layer.layer_, layer.dtype_ = self.encoder_, self.layer_, self.dtype_
        if hasattr(self, "reading_"):
            layer.reading_ = self.reading_
        return layer

    @property
    def feature_importances_(self) -> Array:
        """`importances` on the training rows. Only a grown model keeps them."""
        self._require_fitted()
        if self.importances_ is None:
            raise AttributeError(
                "Only a grown model has feature_importances_. Call importances(X)."
            )
        return self.importances_

    def importances(self, X: Any) -> Array:
        """Each column's share in how much the outputs change when its values are shuffled."""
        encoder, rng = self._encoder(), np.random.default_rng(0)
        rows = self._rows(self._table(X), encoder)
        x = Backend(dtype=self.dtype_).put(rows.sample(4096, rng).x)
        return column_importances(self.machine_, encoder, x, 2**15, rng)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose the nodes and solve for the readout, starting afresh."""
        with self._fitting(X):
            encoder, rng = self._inherited_encoder(), self._rng()
            with serial_blas():
                rows = self._training_rows(
                    X, y, sample_weight, scaling=self.scaling, encoder=encoder
                )
            self._learn(rows, rng)
        return self

    def _learn(self, rows: Rows, rng: np.random.Generator) -> None:
        ridge = self._ridge()
        self.growth_ = self.importances_ = self.sums_ = None
        self._objective()
        if plan := self._plan():
            guide, grown = self._grow(rows, plan, rng)
            if grown:
                self._adopt(rows, guide, plan, grown, ridge, rng)
                return
        n_nodes = min(1000, 2 * rows.n_rows) if self.n_nodes == "auto" else self.n_nodes
        require_room(rows.n_rows, n_nodes, rows.n_outputs, rows.backend.device)
        with serial_blas():
            layer = self._drawn_layer(rows, n_nodes, rng)
        self._solve(rows, layer, ridge, rng)

    def _ridge(self) -> Ridge:
        alpha = getattr(self, "kept_alpha_", None) if self.alpha == "auto" else float(self.alpha)
        return Ridge(alpha, self.fit_intercept)

    def _plan(self) -> Plan | None:
        """How to grow, or None for one pass."""
        shares = {} if AUTO.contains(self.node) else shares_of(self.node)
        if isinstance(self.init, WithNodes) or "fuzzy" in shares:
            if self.grow != "auto" and self.grow:
                raise ValueError("Inherited and fuzzy nodes cannot be grown. Set grow=False.")
            return None
        if not (self.n_nodes == "auto" if self.grow == "auto" else self.grow):
            return None
        nodes = tuple(shares) or ("tanh",) * (self.init != "auto")
        task, is_kept = self.targets_.task, self._is_default_readout()
        is_squared = task == "values" or not is_kept
        most_nodes = None if self.n_nodes == "auto" else self.n_nodes
        drawing = nodes, self.init, self.weight_scale
        return Plan(task, is_squared, self.effort, most_nodes, *drawing, is_kept, is_kept)

    def _adopt(
        self,
        rows: Rows,
        guide: Guide,
        plan: Plan,
        grown: Grown,
        ridge: Ridge,
        rng: np.random.Generator,
    ) -> None:
        """Give the grown nodes, or smooth ones that do better, the readout that was asked for.

        `guide` holds the targets that the nodes were grown for.
        """
        machine, x = Backend(dtype="float32").put(grown.machine), grown.sample.x
        with serial_blas():
            budget = max(1024, len(grown.sample) // 8)
            shares = column_importances(machine, self.encoder_, x, budget, rng, grown.credit)
        self.importances_ = shares
        if plan.task == "values" and not plan.most_nodes:
            owned = shares[self.encoder_.owners()]
            # Growth counts rows at a mean weight of 1.
            unit = float(HOST.put(guide.rows.sample(256, rng).weights()).mean())
            given = ridge.alpha / unit if self._is_ridge() and ridge.alpha is not None else None
            with serial_blas():
                smooth = smooth_fit(plan, grown, owned, given, rng)
            if smooth is not None:
                if self._is_ridge() and ridge.alpha is None:
                    ridge = replace(ridge, alpha=unit * smooth.alpha)
                self._solve(rows, smooth.layer, ridge, rng)
                if self.alpha == "auto" and self._is_ridge():
                    self._keep_smooth(smooth, grown, unit)
                return
        self.growth_ = grown.report
        if self._is_default_readout():
            self._keep_readout(rows, grown, rng)
            if grown.report.is_swamped:
                advice = "If they are errors, correct them or use loss_norm='huber'."
                warnings.warn(f"{self._outliers_line(grown.report)}. {advice}", stacklevel=2)
        else:
            ridge = Ridge(grown.alpha if ridge.alpha is None else ridge.alpha, ridge.fit_intercept)
            self._solve(rows, machine.layer, ridge, rng, guide.restored(grown.unseen))

    def _keep_smooth(self, smooth: Smooth, grown: Grown, unit: float) -> None:
        """Give the solved readout its trend. `unit` is the rows' mean weight."""
        self.machine_, self.kept_alpha_ = smooth.continued(self.machine_), self.alpha_

    def _keep_readout(self, rows: Rows, grown: Grown, rng: np.random.Generator) -> None:
        """Use the readout that the nodes grew with, and prepare for a ridge one to take over."""
        # Small models are cheap in float64, where a row's result does not depend on its batch.
        # Beside outliers, float32 would lose the other targets.
        is_double = rows.n_rows < 2000 or grown.report.n_outliers
        self.dtype_ = self._backend("float64" if is_double else "float32").dtype
        self.machine_ = Backend(dtype=self.dtype_).put(grown.machine)
        self.alpha_, self.solver_ = grown.alpha, "an extended Cholesky factor"
        is_encoded = len(grown.sample) == rows.n_rows and self.dtype_ == "float32"
        if is_encoded and rows.sample(1, rng).w is None:
            rows = Rows.of(Block(grown.sample.x, grown.sample.t), rows.backend, rows.progress)
        self.sums_ = grown.sums if self.dtype_ == "float32" else None
        self.sums_ = self.sums_ or sums_for_later(rows.in_dtype(self.dtype_), self.layer_)
        # Nodes that were chosen on the rows would mislead a later choice of ridge.
        self.kept_alpha_ = max(
            grown.alpha / 2, smallest_shift(self.sums_.gram, self.sums_.rounding)
        )
        if grown.report.loss == "log":
            # A ridge readout that takes over from this one needs rows to be calibrated on.
            self.kept_rows_ = rows.sample(min(400, 2**18 // rows.n_inputs + 20), rng)
        self._learn_calibration(
            lambda _: grown.unseen, rows.n_rows, are_logits=grown.report.loss == "log"
        )

    def _solve(
        self,
        rows: Rows,
        layer: Layer,
        ridge: Ridge,
        rng: np.random.Generator,
        unseen: Block | None = None,
    ) -> None:
        """Nodes that were chosen on the rows bring their own held-out scores, `unseen`."""
        layer, solution = self._readout(rows, layer, ridge, rng)
        machine = Machine(layer, solution.beta, solution.intercept)
        self.machine_ = Backend(dtype=solution.dtype).put(machine)
        self.alpha_, self.dtype_, self.solver_ = solution.alpha, solution.dtype, solution.method
        self.sums_ = rows.backend.kept(solution.sums)
        self._learn_calibration(lambda most: unseen or solution.left_out(most, rng), rows.n_rows)

    def _outliers_line(self, growth: Growth) -> str:
        shifts = ", ".join(f"{each:,.4g}" for each in (growth.shift * self.targets_.scale)[:8])
        return (
            f"Targets far beyond the rest: {growth.n_outliers:,}, of which what no column "
            f"explains adds {shifts} to a typical prediction"
        )

    def _details(self) -> list[str]:
        lines = super()._details()
        if self.growth_ is not None:
            lines += self.growth_.describe(self.n_nodes_)
            if self.growth_.n_outliers and self._is_default_readout():
                lines.append(self._outliers_line(self.growth_))
        elif self.importances_ is not None:
            lines.append("Growth: these smooth nodes did better on held-out rows than grown ones")
        if (shares := self.importances_) is not None:
            top = [j for j in np.argsort(-shares)[:8] if shares[j] >= 0.005]
            listed = ", ".join(f"{self.encoder_.name(j)} {shares[j]:.0%}" for j in top)
            lines.append(f"Most important columns: {listed or 'none'}")
        return [*lines, self._readout_line()]
