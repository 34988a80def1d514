"""An ELM that is proved to obey its `constraints`, and any ELM's gradients."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.threads import serial_blas
from elmwood._basis.draw import draw_layer, shares_of
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.types import TYPES, name_of, type_of
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.boxes import Space, span_of
from elmwood._data.encoding.queries import Queries
from elmwood._data.encoding.targets import Classes, Values
from elmwood._estimators.hidden_layer import WithNodes
from elmwood._estimators.online import OnlineELM
from elmwood._estimators.parameters import AUTO, NONE, Allowed
from elmwood._solvers.growth.importance import column_importances
from elmwood._solvers.proofs import taylor
from elmwood._solvers.proofs.certificate import Certificate, certify, verdict_on
from elmwood._solvers.proofs.contradictions import refuse_contradictions
from elmwood._solvers.proofs.demands import Demands, demands_of
from elmwood._solvers.proofs.enclosure import can_enclose
from elmwood._solvers.proofs.fitting import FEW, Request, fit_proved
from elmwood.constraints import Constraint, Monotonic, ProofError

CONSTRAINTS = NONE | Allowed(
    "a list of constraints from elmwood.constraints",
    lambda value: isinstance(value, list | tuple) and all(isinstance(c, Constraint) for c in value),
)
_SMOOTH = ", ".join(name for name, kind in TYPES.items() if kind.series)
# A classifier's constraints are on its margin.
_MARGIN = Values(np.zeros(1), np.ones(1), True)


class ConstrainedELM(OnlineELM):
    """`span_` is the box that the training rows fill."""

    _allowed: ClassVar[Mapping[str, Allowed]] = {**OnlineELM._allowed, "constraints": CONSTRAINTS}

    proved_: Certificate

    @property
    def certificate_(self) -> Certificate | None:
        """The proof of the constraints that `fit` was given, or None if there were none."""
        self._require_fitted()
        return vars(self).get("proved_")

    def outside_certified(self, X: Any) -> Array:
        """Whether each row lies outside the region of any of the constraints."""
        if (certificate := self.certificate_) is None:
            raise ValueError("The model was fitted without constraints, so nothing is certified.")

        def on_block(block: Block) -> Array:
            is_inside = np.ones(len(block), bool)
            for region in certificate.regions:
                is_inside &= region.holds(block.x)
            return ~is_inside

        queries = Queries(self.encoder_, self._table(X))
        rows = self._on_host(queries.table)
        is_outside = np.concatenate(rows.map(on_block, work_per_row=30 * rows.n_inputs))
        for some, mixture, x in queries.stand_ins("float64", 1):
            has_gap = ~queries.is_known(some).all(axis=(1, 2))
            is_outside[some[has_gap]] = (mixture.mean(on_block(Block(x))) > 0)[has_gap]
        return is_outside

    def _verify(self, constraints: Any) -> Certificate:
        space = Space(self._encoder(), self._span())
        CONSTRAINTS.check("constraints", constraints)
        demands, machine = demands_of(constraints or (), space, self.targets_), self.machine_
        machine = HOST.put(machine)
        can_try = taylor.can_expand(machine.layer) or can_enclose(machine.layer, None)
        if not can_try or self._is_clipped():
            raise ValueError(
                f"Only a model of {_SMOOTH} nodes whose output is not clipped can be verified "
                "after fitting. Give the constraints to fit instead."
            )
        with serial_blas():
            verdicts = [verdict_on(machine, side) for side in demands.sides]
        certificate = certify(machine, demands, verdicts, self.targets_, space.numbers, self.dtype_)
        return replace(certificate, limits=())

    def _learn(self, rows: Rows, rng: np.random.Generator) -> None:
        if not self.constraints:
            super()._learn(rows, rng)
            return
        self._refuse_unprovable()
        self.span_ = span_of(rows)
        space = Space(self.encoder_, self.span_)
        targets = _MARGIN if self._is_binary() else self.targets_
        demands = demands_of(self.constraints, space, targets)
        refuse_contradictions(demands)
        if covariance := self.encoder_.covariance:
            # A proof covers a row with gaps if its draws stay in the region, and stand still
            # while a derivative's column moves.
            named = {j for side in demands.sides for term in side.terms for j in term.features}
            limits = np.array([self.span_.low, self.span_.high], float)
            covariance = replace(covariance, limits=limits, unheeded=tuple(sorted(map(int, named))))
            self.encoder_ = replace(self.encoder_, covariance=covariance)
        unfit = self._unfit_nodes()
        # With few features, bounds in a region are proved, since clipping there would jump.
        demands = demands.with_clipping(in_regions=False)
        clipped = demands.with_clipping(in_regions=bool(unfit) or rows.n_inputs > FEW)
        if not (clipped.sides or clipped.pins):
            # Clipping is the least change that obeys the bounds, so any model will do.
            self.proved_ = certify(None, clipped, [], targets, space.numbers)
            super()._learn(rows, rng)
            self.machine_, self.dtype_, self.sums_ = HOST.put(self.machine_), "float64", None
            return
        if unfit:
            raise ValueError(
                f"{clipped.names[(clipped.sides + clipped.pins)[0].source]} cannot be proved for "
                f"{unfit} nodes, which have no derivative with known bounds. Leave node at "
                f"'auto', or use {_SMOOTH}."
            )
        if not self._is_ridge() or not rows.n_inputs:
            raise ValueError(
                "Constraints other than bounds need a column that varies, and the ridge readout: "
                "leave the norms and powers at their defaults."
            )
        with serial_blas():
            self._learn_proved(rows, demands, space, rng)

    def _learn_proved(
        self, rows: Rows, demands: Demands, space: Space, rng: np.random.Generator
    ) -> None:
        is_binary, is_inherited = self._is_binary(), isinstance(self.init, WithNodes)
        node = "tanh" if AUTO.contains(self.node) else self.node

        def draw(count: int, scale: float) -> Layer:
            if is_inherited:
                return self._drawn_layer(rows, count, rng)
            return draw_layer(rows, count, node, self.init, scale * self.weight_scale, rng)

        is_chosen = not (AUTO.contains(self.node) and AUTO.contains(self.init))
        n_nodes = None if AUTO.contains(self.n_nodes) else int(self.n_nodes)
        request = Request(
            draw, is_chosen, is_inherited, n_nodes, self._ridge(), self.effort, is_binary
        )
        fit = fit_proved(rows, demands, request, rng)
        machine, unseen = fit.machine, fit.unseen
        targets = _MARGIN if is_binary else self.targets_
        self.proved_ = certify(machine, fit.demands, fit.verdicts, targets, space.numbers)
        if not self.proved_:
            raise ProofError(f"No model was found that can be proved.\n{self.proved_}")
        if is_binary:
            # These scores differ by the margin times a power of two, so the proof carries over.
            scale, levels = (0.5, [0, 0]) if fit.are_logits else (1, [1, 0])
            both = np.array([-scale, scale])
            machine = Machine(machine.layer, machine.beta * both, machine.intercept * both + levels)
            unseen = replace(unseen, x=unseen.x * both + levels, t=unseen.t * [-1, 1] + [1, 0])
        self.machine_, self.alpha_, self.dtype_ = machine, fit.alpha, "float64"
        self.solver_, self.growth_, self.sums_ = "least squares under constraints", None, None
        x = HOST.put(rows.sample(2048, rng).x)
        self.importances_ = column_importances(machine, self.encoder_, x, 4096, rng)
        self._learn_calibration(lambda _: unseen, rows.n_rows, are_logits=fit.are_logits)

    def _refuse_unprovable(self) -> None:
        if self._backend().dtype != "float64":
            raise ValueError("A model with constraints predicts in float64. Leave dtype at 'auto'.")
        if self.encoder_.numbers.stays_sparse:
            raise ValueError("Constraints need dense features, and X is sparse and very wide.")
        are_monotonic = all(isinstance(each, Monotonic) for each in self.constraints)
        if not isinstance(self.targets_, Values) and not (self._is_binary() and are_monotonic):
            raise ValueError("A classifier takes only Monotonic constraints, and only two classes.")

    def _unfit_nodes(self) -> str:
        """The names of the user's node types about which nothing can be proved."""
        if isinstance(self.init, WithNodes):
            return "" if taylor.can_expand(self.init.layer_) else "these inherited"
        nodes = () if AUTO.contains(self.node) else shares_of(self.node)
        return " and ".join(name_of(node) for node in nodes if not type_of(node).series)

    def _predictions(self, x: Array, scores: Array) -> Array:
        """Predictions as (rows, outputs), within any bounds."""
        values = self.targets_.values(scores)
        return values if self.certificate_ is None else self.certificate_.clip(x, values)

    def _is_clipped(self) -> bool:
        is_bounded = getattr(self.targets_, "bounds", None) is not None
        return is_bounded or (self.certificate_ is not None and self.certificate_.is_clipped)

    def _is_binary(self) -> bool:
        return isinstance(self.targets_, Classes) and self.targets_.n_outputs == 2

    def _require_online(self, method: str) -> None:
        if "proved_" in vars(self):
            raise ValueError(f"{method} would void the proof of this model's constraints. Use fit.")
        super()._require_online(method)

    def _details(self) -> list[str]:
        lines = super()._details()
        if self.certificate_ is None:
            return lines
        if self.growth_ is None:
            lines = [line for line in lines if not line.startswith("Growth")]
        return [*lines, *str(self.certificate_).splitlines()]
