"""The scores that training rows would get had they been left out, for calibration and intervals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.linalg import solve_lower, squared_norms
from elmwood._basis.layer import Machine
from elmwood._data.blocks.rows import Block, Rows, sample_index
from elmwood._solvers.norms.outliers import Targets
from elmwood._solvers.norms.quadratic import damped_factor
from elmwood._solvers.ridge.solution import Ridge, Unseen

_ROWS_PER_NODE = 4
_FOLDS = 5
_ENOUGH_HELD = 200


@dataclass(frozen=True)
class ByLeverage:
    """For selected nodes under squared loss, whose centred Gram matrix is `gram`."""

    rows: Rows
    machine: Machine
    gram: Array
    centre: Array

    def __call__(self, most: int, rng: np.random.Generator) -> Block:
        block, machine = self.rows.sample(most, rng), HOST.put(self.machine)
        hidden = machine.layer(block.x)
        errors = hidden @ machine.beta + machine.intercept - block.t
        whitened = solve_lower(damped_factor(self.gram), (hidden - self.centre).T)
        free = np.maximum(1 - block.weights() * squared_norms(whitened.T), 0.1)
        return Unseen(block.t + errors / free[:, None], block.t, block.w, lambda: block.x)


@dataclass(frozen=True)
class ByFolds:
    """Rows are really left out, a fold at a time, until there are enough of them.

    `refit` takes the numbers of the rows that stay.
    """

    rows: Rows
    refit: Callable[[Array], Machine]

    def __call__(self, most: int, rng: np.random.Generator) -> Block:
        block = HOST.put(self.rows.source(slice(0, self.rows.n_rows), "float64"))
        folds = np.array_split(rng.permutation(len(block)), min(_FOLDS, len(block)))
        folds = folds[: -(-_ENOUGH_HELD // len(folds[0]))]
        scores = []
        for fold in folds:
            rest = np.delete(np.arange(len(block)), fold)
            scores.append(HOST.put(self.refit(rest))(block.x[fold]))
        held = block[np.concatenate(folds)]
        return Unseen(np.vstack(scores), held.t, held.w, lambda: held.x)


@dataclass(frozen=True)
class AsUnderRidge:
    """A row's score is taken to move, when it is left out, as far as it does under ridge."""

    rows: Rows
    machine: Machine
    ridge: Ridge
    has_outliers: bool

    def __call__(self, most: int, rng: np.random.Generator) -> Block:
        machine = HOST.put(self.machine)
        block = self.rows.sample(max(most, _ROWS_PER_NODE * machine.layer.size), rng)
        weights, hidden = block.weights()[:, None], machine.layer(block.x)
        targets = Targets(Rows.of(block), block.t, weights, self.ridge.fit_intercept)
        scores, tamed = hidden @ machine.beta + machine.intercept, targets.as_given()
        if self.has_outliers:
            tamed = targets.tamed(scores - block.t, targets.noise_of(scores - block.t))
        pilot = targets.pilot(machine.layer, tamed, self.ridge.alpha)
        moves = block.t + pilot.errors - hidden @ pilot.beta - pilot.intercept
        # A row's leverage falls as the rows grow in number.
        scores += moves * (len(block) / self.rows.n_rows)
        kept = block[some := sample_index(len(block), most, rng)]
        return Unseen(scores[some], kept.t, kept.w, lambda: kept.x)
