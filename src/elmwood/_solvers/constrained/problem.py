"""The user's constraints in a machine's terms, checked against the rows and the settings."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._basis.draw import shares_of
from elmwood._basis.layer import Layer
from elmwood._basis.types import name_of, type_of
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.boxes import Box, ColumnSpace, span_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.targets import Classes, Values
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.interface import FitSettings
from elmwood._solvers.proofs import taylor
from elmwood._solvers.proofs.certificate import SMOOTH_NODES, Certificate, certify
from elmwood._solvers.proofs.contradictions import refuse_contradictions
from elmwood._solvers.proofs.system import ConstraintSystem, system_of

# A classifier's constraints are on its margin.
_MARGIN = Values(np.zeros(1), np.ones(1), True)


@dataclass(frozen=True)
class ConstrainedProblem:
    """`span` is the box that the rows fill. A proof is needed unless clipping meets everything."""

    system: ConstraintSystem
    space: ColumnSpace
    targets: Values
    encoder: Encoder
    span: Box

    @property
    def needs_proof(self) -> bool:
        return bool(self.system.inequalities or self.system.equalities)

    def certify_clipping(self) -> Certificate:
        return certify(None, self.system, [], self.targets, self.space.numbers)


def constrained_problem(rows: Rows, settings: FitSettings) -> ConstrainedProblem:
    """Raises ValueError if the constraints contradict each other or the settings."""
    encoder, targets = settings.encoder, settings.targets
    if encoder.numbers.stays_sparse:
        raise ValueError("Constraints need dense features, and X is sparse and very wide.")
    if not isinstance(targets, Values):
        if not (isinstance(targets, Classes) and targets.n_outputs == 2):
            raise ValueError("A classifier takes only Monotonic constraints, and only two classes.")
        targets = _MARGIN
    span = span_of(rows)
    space = ColumnSpace(encoder, span)
    system = system_of(settings.constraints, space, targets)
    refuse_contradictions(system)
    # A proof covers a row with missing values if their draws stay in the region, and stand still
    # while a derivative's column moves.
    named = {int(j) for each in system.inequalities for term in each.terms for j in term.features}
    encoder = encoder.imputing_within(span.low, span.high, named)
    unprovable = _unprovable_nodes(settings)
    # With few features, bounds in a region are proved, since clipping there would jump.
    system = system.with_clipping(in_regions=False)
    in_regions = bool(unprovable) or rows.n_inputs > TUNING.branch_and_bound_features
    clipped = system.with_clipping(in_regions=in_regions)
    if not (clipped.inequalities or clipped.equalities):
        return ConstrainedProblem(clipped, space, targets, encoder, span)
    if unprovable:
        source = (clipped.inequalities + clipped.equalities)[0].source
        raise ValueError(
            f"{clipped.names[source]} cannot be proved for "
            f"{unprovable} nodes, which have no derivative with known bounds. Leave node at "
            f"'auto', or use {SMOOTH_NODES}."
        )
    readout = settings.readout
    if readout.loss_norm == "huber":
        readout = replace(readout, loss_norm=2)
    if not readout.is_ridge or not rows.n_inputs:
        raise ValueError(
            "Constraints other than bounds need a column that varies, and the ridge readout: "
            "leave the norms and powers at their defaults, or use loss_norm='huber'."
        )
    return ConstrainedProblem(system, space, targets, encoder, span)


def _unprovable_nodes(settings: FitSettings) -> str:
    """The names of the user's node types about which nothing can be proved."""
    if isinstance(settings.init, Layer):
        return "" if taylor.can_expand(settings.init) else "these inherited"
    nodes = () if settings.node is None else shares_of(settings.node)
    return " and ".join(name_of(node) for node in nodes if not type_of(node).series)
