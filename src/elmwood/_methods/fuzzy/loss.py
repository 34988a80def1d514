"""The rules' loss and its exact gradient, summed over blocks of rows.

The paper's equation 22 leaves out the terms that pass through the other classes' outputs.
They are included here.
"""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from elmwood._arrays.backend import Array, double, to_host
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._solvers.losses import Loss, ProbabilityLogLoss, SquaredLoss

LOSSES: dict[str, Loss] = {"log": ProbabilityLogLoss(), "squared": SquaredLoss()}


class RuleGradient(NamedTuple):
    """Derivatives by the fields of `RuleBase` with the same names."""

    centres: Array
    precisions: Array
    log_weights: Array
    conclusions: float


def loss_and_gradient(rules: RuleBase, rows: Rows, loss: str) -> tuple[float, RuleGradient]:
    """Of the mean loss, in one pass over expanded `rows`."""
    coefficients = rows.backend.put(rules.coefficients)
    conclusions = (
        rules.conclusions if rows.backend.is_numpy else rows.backend.put(rules.conclusions)
    )

    def sums_of(block: Block) -> list[Any]:
        firing = coefficients @ block.x.T
        total, by_conclusions = conclusions.backward(firing, block, LOSSES[loss], rows.n_rows)
        weight = len(block) if block.w is None else double(block.w).sum()
        return [weight, total, by_conclusions, double(firing @ block.x)]

    def task(blocks: Iterator[Block]) -> list[Any]:
        # A trial step may overflow. The solver sees that in the loss, and steps back.
        with np.errstate(all="ignore"):
            return reduce(_added, map(sums_of, blocks))

    *scalars, by_coefficient = rows.reduce(
        task,
        _added,
        block_rows=rows.block_rows(4 * len(rules) + 2 * rows.n_inputs),
        work_per_row=(len(rules) + 8) * (2 * rows.n_inputs + rows.n_outputs + 60),
    )
    weight, total, by_conclusions = map(float, scalars)
    by_premises = _by_premises(rules, to_host(by_coefficient) / weight)
    return total / weight, RuleGradient(*by_premises, by_conclusions / weight)


def _added(first: list[Any], second: list[Any]) -> list[Any]:
    return list(map(add, first, second, strict=True))


def _by_premises(rules: RuleBase, by_coefficient: Array) -> tuple[Array, Array, Array]:
    """The chain rule through `RuleBase.coefficients`."""
    k = rules.n_numbers
    by_linear, by_constant = by_coefficient[:, k:-1], by_coefficient[:, -1:]
    about_centre = by_linear - rules.centres * by_constant
    by_precision = rules.centres * (by_linear + about_centre)
    by_precision[:, :k] -= by_coefficient[:, :k]
    return rules.precisions * about_centre, 0.5 * by_precision, by_constant[:, 0]


def row_losses(rules: RuleBase, block: Block, loss: str) -> Array:
    """Each row's loss, unweighted, for an expanded block on the host."""
    return LOSSES[loss].value(rules(block.x), block.t.T)
