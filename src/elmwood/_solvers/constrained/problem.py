"""The user's constraints in a machine's terms, checked against the rows and the settings."""

from dataclasses import dataclass

import numpy as np

from elmwood._basis.draw import shares_of
from elmwood._basis.layer import Layer
from elmwood._basis.types import name_of, type_of
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.boxes import Box, Space, span_of
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.targets import Classes, Values
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.interface import FitSettings
from elmwood._solvers.proofs import taylor
from elmwood._solvers.proofs.certificate import SMOOTH_NODES, Certificate, certify
from elmwood._solvers.proofs.contradictions import refuse_contradictions
from elmwood._solvers.proofs.demands import Demands, demands_of
from elmwood.constraints import Monotonic

# A classifier's constraints are on its margin.
_MARGIN = Values(np.zeros(1), np.ones(1), True)


@dataclass(frozen=True)
class ConstrainedProblem:
    """`span` is the box that the rows fill. A proof is needed unless clipping meets everything."""

    demands: Demands
    space: Space
    targets: Values
    encoder: Encoder
    span: Box

    @property
    def needs_proof(self) -> bool:
        return bool(self.demands.sides or self.demands.pins)

    def certify_clipping(self) -> Certificate:
        return certify(None, self.demands, [], self.targets, self.space.numbers)


def constrained_problem(rows: Rows, settings: FitSettings) -> ConstrainedProblem:
    """Raises ValueError if the constraints contradict each other or the settings."""
    encoder, targets = settings.encoder, settings.targets
    if encoder.numbers.stays_sparse:
        raise ValueError("Constraints need dense features, and X is sparse and very wide.")
    if not isinstance(targets, Values):
        is_binary = isinstance(targets, Classes) and targets.n_outputs == 2
        if not (is_binary and all(isinstance(each, Monotonic) for each in settings.constraints)):
            raise ValueError("A classifier takes only Monotonic constraints, and only two classes.")
        targets = _MARGIN
    span = span_of(rows)
    space = Space(encoder, span)
    demands = demands_of(settings.constraints, space, targets)
    refuse_contradictions(demands)
    # A proof covers a row with missing values if their draws stay in the region, and stand still
    # while a derivative's column moves.
    named = {int(j) for side in demands.sides for term in side.terms for j in term.features}
    encoder = encoder.imputing_within(span.low, span.high, named)
    unprovable = _unprovable_nodes(settings)
    # With few features, bounds in a region are proved, since clipping there would jump.
    demands = demands.with_clipping(in_regions=False)
    in_regions = bool(unprovable) or rows.n_inputs > TUNING.branch_and_bound_features
    clipped = demands.with_clipping(in_regions=in_regions)
    if not (clipped.sides or clipped.pins):
        return ConstrainedProblem(clipped, space, targets, encoder, span)
    if unprovable:
        raise ValueError(
            f"{clipped.names[(clipped.sides + clipped.pins)[0].source]} cannot be proved for "
            f"{unprovable} nodes, which have no derivative with known bounds. Leave node at "
            f"'auto', or use {SMOOTH_NODES}."
        )
    if not settings.readout.is_ridge or not rows.n_inputs:
        raise ValueError(
            "Constraints other than bounds need a column that varies, and the ridge readout: "
            "leave the norms and powers at their defaults."
        )
    return ConstrainedProblem(demands, space, targets, encoder, span)


def _unprovable_nodes(settings: FitSettings) -> str:
    """The names of the user's node types about which nothing can be proved."""
    if isinstance(settings.init, Layer):
        return "" if taylor.can_expand(settings.init) else "these inherited"
    nodes = () if settings.node is None else shares_of(settings.node)
    return " and ".join(name_of(node) for node in nodes if not type_of(node).series)
