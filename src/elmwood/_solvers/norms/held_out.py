"""The scores that training rows would get had they been left out, for calibration and intervals.

Each function's last two arguments are those of `Solution.left_out`.
"""

from collections.abc import Callable

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import solve_lower, squared_norms
from elmwood._basis.layer import Machine
from elmwood._data.blocks.rows import Block, Rows, sample_index
from elmwood._data.blocks.splits import k_fold
from elmwood._solvers.norms.pilot import PilotData
from elmwood._solvers.norms.quadratic import damped_factor
from elmwood._solvers.norms.scaling import ScaledTask
from elmwood._solvers.ridge.solution import HeldOut

_ROWS_PER_NODE = 4
_FOLDS = 5
_ENOUGH_HELD = 200


def by_leverage(
    rows: Rows, machine: Machine, gram: Array, centre: Array, most: int, rng: np.random.Generator
) -> Block:
    """For selected nodes under squared loss, whose Gram matrix about `centre` is `gram`."""
    block = rows.sample(most, rng)
    hidden = machine.layer(block.x)
    errors = hidden @ machine.beta + machine.intercept - block.t
    whitened = solve_lower(damped_factor(gram), (hidden - centre).T)
    free = np.maximum(1 - block.weights() * squared_norms(whitened.T), 0.1)
    return _scored(block, block.t + errors / free[:, None])


def by_folds(
    rows: Rows, refit: Callable[[Array], Machine], most: int, rng: np.random.Generator
) -> Block:
    """Rows are really left out, a fold at a time. `refit` takes the numbers of those that stay."""
    block = rows.sample(rows.n_rows, rng)
    splits = k_fold(block, _FOLDS, rng, has_classes=False)
    splits = splits[: -(-_ENOUGH_HELD // len(splits[0].test))]
    scores = np.vstack([refit(train)(block.x[test]) for train, test in splits])
    return _scored(block[np.concatenate([test for _, test in splits])], scores)


def as_under_ridge(
    task: ScaledTask, machine: Machine, most: int, rng: np.random.Generator
) -> Block:
    """A row's score is taken to move, when it is left out, as far as it does under ridge."""
    block = task.rows.sample(max(most, _ROWS_PER_NODE * machine.layer.size), rng)
    data = PilotData(Rows.of(block), block.t, block.weights()[:, None], task.settings.fit_intercept)
    hidden, weights = machine.layer(block.x), data.full_weights()
    scores = hidden @ machine.beta + machine.intercept
    if task.has_outliers:
        weights = data.robust_weights(scores - block.t, data.noise_of(scores - block.t))
    pilot = data.pilot(machine.layer, weights, task.ridge_alpha)
    moves = block.t + pilot.errors - hidden @ pilot.beta - pilot.intercept
    # A row's leverage falls as the rows grow in number.
    scores += moves * (len(block) / task.rows.n_rows)
    some = sample_index(len(block), most, rng)
    return _scored(block[some], scores[some])


def _scored(block: Block, scores: Array) -> Block:
    return HeldOut(scores, block.t, block.w, lambda: block.x)
