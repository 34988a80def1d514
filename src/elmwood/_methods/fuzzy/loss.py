"""The rules' loss and its exact gradient, summed over blocks of rows.

The paper's equation 22 leaves out the terms that pass through the other classes' outputs.
They are included here.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from elmwood._arrays.backend import Array, double, namespace, to_host
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.fuzzy.gaussians import Gaussians, Matrices


def _log_loss(outputs: Array, targets: Array) -> tuple[Array, Array]:
    own = (outputs * targets).sum(axis=0)
    return -namespace(own).log(own), targets / -own


def _squared_error(outputs: Array, targets: Array) -> tuple[Array, Array]:
    errors = outputs - targets
    return 0.5 * (errors * errors).sum(axis=0), errors


# Each gives the loss of every row, and its derivatives by the outputs.
LOSSES: dict[str, Callable[[Array, Array], tuple[Array, Array]]] = {
    "log": _log_loss,
    "squared": _squared_error,
}


@dataclass(frozen=True)
class Slopes:
    """The mean loss, and its derivatives by the fields of `Gaussians` with the same names."""

    loss: float
    centres: Array
    precisions: Array
    log_weights: Array
    doubt: float


@dataclass(frozen=True)
class _Sums:
    weight: Array
    loss: Array
    coefficients: Array
    doubt: Array

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(*map(add, vars(self).values(), vars(other).values(), strict=True))


def slopes(rules: Gaussians, rows: Rows, loss: str) -> Slopes:
    """One pass over expanded `rows`."""
    matrices = rows.backend.put(rules.matrices(rows.n_rows))

    def task(blocks: Iterator[Block]) -> _Sums:
        # A trial step may overflow. The solver sees that in the loss, and steps back.
        with np.errstate(all="ignore"):
            return reduce(add, (_sums(matrices, block, loss) for block in blocks))

    sums = rows.reduce(
        task,
        add,
        block_rows=rows.block_rows(4 * len(rules) + 2 * rows.n_inputs),
        work_per_row=(len(rules) + 8) * (2 * rows.n_inputs + rules.n_classes + 60),
    )
    weight, centres, k = float(sums.weight), rules.centres, rules.n_numbers
    by_coefficient = to_host(sums.coefficients) / weight
    by_value, by_one = by_coefficient[:, k:-1], by_coefficient[:, -1:]
    about_centre = by_value - centres * by_one
    by_precision = centres * (by_value + about_centre)
    by_precision[:, :k] -= by_coefficient[:, :k]
    return Slopes(
        float(sums.loss) / weight,
        rules.precisions * about_centre,
        0.5 * by_precision,
        by_one[:, 0],
        float(sums.doubt) / weight,
    )


def _sums(matrices: Matrices, block: Block, loss: str) -> _Sums:
    votes, shares = matrices.votes(block.x)
    total = shares.sum(axis=0)
    shares /= total
    losses, by_output = LOSSES[loss](matrices.doubted(shares), block.t.T)
    if block.w is not None:
        losses *= block.w
        by_output *= block.w
    # The shares sum to 1, so only differences from this mean derivative act on a vote.
    by_output -= (by_output * shares).sum(axis=0)
    by_doubt = double(by_output.sum()) / shares.shape[0]
    by_output *= (1 - matrices.doubt) / total
    matrices.scale_by_class(votes, by_output)
    weight = len(block) if block.w is None else double(block.w).sum()
    return _Sums(weight, double(losses).sum(), double(votes @ block.x), by_doubt)


def row_losses(rules: Gaussians, block: Block, loss: str) -> Array:
    """Each row's loss, unweighted, for an expanded block on the host."""
    return LOSSES[loss](rules.matrices().probabilities(block.x), block.t.T)[0]
