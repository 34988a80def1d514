"""A readout that meets its constraints by construction, given a sign for each node's weight."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.base import Group
from elmwood._basis.layer import Layer
from elmwood._data.encoding.boxes import Box
from elmwood._solvers.constrained.program import QuadraticProgram, equality_rows
from elmwood._solvers.constrained.steps import plain_steps
from elmwood._solvers.growth.factor import AllowedSigns
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.proofs.enclosure import allowed_signs, cells_of, enclose
from elmwood._solvers.proofs.system import CLEARANCE, ConstraintSystem, Inequality

# The cost of a violation of one unit during growth, against that error in every row.
_PENALTY = 1e3


@dataclass(frozen=True)
class SignedNodes:
    """Node j serves output `owners[j]`, with a weight of the sign `signs[j]`, or any if 0."""

    layer: Layer
    signs: Array
    owners: Array


@dataclass(frozen=True)
class SignedSolution:
    """`weights` are (intercept and nodes, outputs). `duals` are for summed inequalities' cells."""

    weights: Array
    duals: list[Array]
    violations: Array
    equality_duals: Array


def summed(system: ConstraintSystem) -> list[Inequality]:
    """The inequalities that signs alone do not meet."""
    return [inequality for inequality in system.inequalities if not inequality.is_sign]


def solve_signed(
    nodes: SignedNodes,
    grams: Array,
    right: Array,
    system: ConstraintSystem,
    *,
    fit_intercept: bool,
    is_soft: bool = False,
) -> SignedSolution | None:
    """Least squares with the nodes' worst cases adding up to no violation, or None.

    `grams` has a matrix for each output. If `is_soft`, summed inequalities and equalities
    are only heavily penalised, and `violations` says by how much each fails.
    """
    n_outputs, layer, inequalities = right.shape[1], nodes.layer, summed(system)
    places = np.append(np.zeros(n_outputs, int), 1 + np.arange(layer.size))
    owners = np.append(np.arange(n_outputs), nodes.owners)
    signs = np.append(np.zeros(n_outputs), nodes.signs)
    size, n_slacks = len(places), (len(inequalities) + len(system.equalities)) * is_soft
    whole = np.diag(np.full(size + n_slacks, _PENALTY * grams[0, 0, 0]))
    whole[:size, :size] = grams[owners[:, None], places[:, None], places] * (
        owners[:, None] == owners
    )
    slacks = np.eye(len(inequalities) + len(system.equalities) + n_outputs, n_slacks)
    pinned, targets = equality_rows(
        layer, system.equalities, n_outputs, fit_intercept=fit_intercept
    )
    pinned = np.hstack([pinned[:, places, owners], slacks[len(inequalities) :][: len(pinned)]])
    program = QuadraticProgram(
        whole, np.append(right[places, owners], np.zeros(n_slacks)), pinned, targets
    )
    bound = np.flatnonzero(signs)
    rows, least = [np.eye(size, len(whole))[bound] * signs[bound, None]], [np.zeros(len(bound))]
    for inequality, slack in zip(inequalities, slacks, strict=False):
        low, high = enclose(layer, inequality, cells_of(inequality), n_outputs)
        worst = np.where(signs < 0, high[:, places, owners], low[:, places, owners])
        rows.append(np.hstack([worst / inequality.unit, np.tile(slack, (len(worst), 1))]))
        least.append(np.full(len(worst), CLEARANCE - inequality.offset / inequality.unit))
    if (answer := program.solve(np.vstack(rows), np.concatenate(least))) is None:
        return None
    solution, multipliers = answer
    on_signs, *duals = np.split(multipliers, np.cumsum([len(each) for each in least[:-1]]))
    x = solution[:size]
    x[bound[(on_signs > 0) | (x[bound] * signs[bound] < 1e-12)]] = 0
    weights = np.zeros(right.shape)
    weights[places, owners] = x
    duals = [each / inequality.unit for each, inequality in zip(duals, inequalities, strict=True)]
    equality_duals = _PENALTY * grams[0, 0, 0] * solution[size + len(inequalities) :]
    return SignedSolution(weights, duals, np.abs(solution[size:]), equality_duals)


class StepSigns:
    """One output's constraints, as the `SignConstraints` of a grower whose nodes are steps.

    The duals of each solve say which new nodes would relieve the constraints that are tight. But
    where many cells fail alike, nodes for a few of them relieve nothing, so after a round that
    has stalled, nodes are judged by their worst case over the whole region.
    """

    def __init__(self, system: ConstraintSystem, *, fit_intercept: bool) -> None:
        self.system, self.fit_intercept = system, fit_intercept
        self.violation, self.has_stalled = np.inf, False
        self.duals: list[Array] = [np.zeros(0) for _ in summed(system)]
        self.equality_duals = np.zeros(len(system.equalities))

    def lagrangian(self, nodes: Group, gradients: Array) -> tuple[Array, AllowedSigns]:
        """A node that enters a summed inequality takes the sign with the steeper descent."""
        layer, equalities = Layer((nodes,)), self.system.equalities
        may_rise, may_fall = allowed_signs(layer, self.system.inequalities)
        is_free = may_rise & may_fall
        rising, falling = np.array([gradients[:, 0]] * 2, float)
        for inequality, duals in zip(summed(self.system), self.duals, strict=True):
            cells, tight = cells_of(inequality), np.flatnonzero(duals)
            # The tight cells, and then the whole box.
            ends = (cells.low[tight], inequality.box.low), (cells.high[tight], inequality.box.high)
            low, high = (
                e[:, 1:, 0] for e in enclose(layer, inequality, Box(*map(np.vstack, ends)))
            )
            is_free &= (low[-1] == 0) & (high[-1] == 0)
            priced = np.full(len(tight), -1) if self.has_stalled else np.arange(len(tight))
            rising -= duals[tight] @ low[priced]
            falling -= duals[tight] @ high[priced]
        if equalities:
            points = np.array([equality.point for equality in equalities])
            pinned = self.equality_duals @ HOST.put(layer)(points)
            rising, falling = rising - pinned, falling - pinned
        rises = may_rise & (~may_fall | (-rising > falling))
        signs = AllowedSigns(rises | is_free, (may_fall & ~rises) | is_free)
        return np.where(rises, rising, falling)[:, None], signs

    def solve(self, nodes: list[Group], signs: Array, gram: Array, right: Array) -> Array | None:
        signed = SignedNodes(Layer((plain_steps(nodes),)), signs, np.zeros(len(signs), int))
        found = solve_signed(
            signed, gram[None], right, self.system, fit_intercept=self.fit_intercept, is_soft=True
        )
        if found is None:
            return None
        before, self.violation = self.violation, float(found.violations.max(initial=0))
        is_stuck = self.violation > max(0.9 * before, TUNING.max_violation)
        self.has_stalled = is_stuck and not self.has_stalled
        self.duals, self.equality_duals = found.duals, found.equality_duals
        return found.weights
