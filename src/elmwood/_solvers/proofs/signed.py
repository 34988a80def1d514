"""A readout that meets its constraints by construction, given a sign for each node's weight."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer
from elmwood._solvers.proofs.demands import CLEARANCE, Demands, Side
from elmwood._solvers.proofs.enclosure import cells_of, enclose
from elmwood._solvers.proofs.program import Program, pinned_rows

# What a miss of one unit costs while nodes are still being found, against an error in every row.
_FINE = 1e3


@dataclass(frozen=True)
class Signed:
    """Node j serves output `owners[j]`, with a weight of the sign `signs[j]`, or any if 0."""

    layer: Layer
    signs: Array
    owners: Array


@dataclass(frozen=True)
class Settled:
    """`weights` are (intercept and nodes, outputs). `duals` price each summed side's cells."""

    weights: Array
    duals: list[Array]
    misses: Array
    pin_pulls: Array


def summed(demands: Demands) -> list[Side]:
    """The sides that signs alone do not meet."""
    return [side for side in demands.sides if not side.is_sign]


def settle(
    nodes: Signed,
    gram: Array,
    right: Array,
    demands: Demands,
    fit_intercept: bool,
    *,
    may_miss: bool = False,
) -> Settled | None:
    """Least squares with the nodes' worst cases adding up to no violation, or None.

    With `may_miss`, summed sides and pins are only heavily fined, and `misses` says by how
    much each fails.
    """
    n_outputs, layer, sides = right.shape[1], nodes.layer, summed(demands)
    places = np.append(np.zeros(n_outputs, int), 1 + np.arange(layer.size))
    owners = np.append(np.arange(n_outputs), nodes.owners)
    signs = np.append(np.zeros(n_outputs), nodes.signs)
    size, n_slacks = len(places), (len(sides) + len(demands.pins)) * may_miss
    whole = np.diag(np.full(size + n_slacks, _FINE * gram[0, 0]))
    whole[:size, :size] = gram[np.ix_(places, places)] * (owners[:, None] == owners)
    slacks = np.eye(len(sides) + len(demands.pins) + n_outputs, n_slacks)
    pinned, targets = pinned_rows(layer, demands.pins, n_outputs, fit_intercept)
    pinned = np.hstack([pinned[:, places, owners], slacks[len(sides) :][: len(pinned)]])
    program = Program(whole, np.append(right[places, owners], np.zeros(n_slacks)), pinned, targets)
    bound = np.flatnonzero(signs)
    rows, least = [np.eye(size, len(whole))[bound] * signs[bound, None]], [np.zeros(len(bound))]
    for side, slack in zip(sides, slacks, strict=False):
        low, high = enclose(layer, side, cells_of(side), n_outputs)
        worst = np.where(signs < 0, high[:, places, owners], low[:, places, owners]) / side.unit
        rows.append(np.hstack([worst, np.tile(slack, (len(worst), 1))]))
        least.append(np.full(len(worst), CLEARANCE - side.offset / side.unit))
    if (answer := program.solve(np.vstack(rows), np.concatenate(least))) is None:
        return None
    on_signs, *duals = np.split(answer.duals, np.cumsum([len(each) for each in least[:-1]]))
    x = answer.x[:size]
    x[bound[(on_signs > 0) | (x[bound] * signs[bound] < 1e-12)]] = 0
    weights = np.zeros(right.shape)
    weights[places, owners] = x
    duals = [each / side.unit for each, side in zip(duals, sides, strict=True)]
    fines = _FINE * gram[0, 0] * answer.x[size + len(sides) :]
    return Settled(weights, duals, np.abs(answer.x[size:]), fines)
