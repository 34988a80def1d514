"""What the ridge solvers are given, and what every readout solver gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array, Backend
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.sums import Factor, Moments

type LeftOut = Callable[[int, np.random.Generator], Block]


@dataclass(frozen=True)
class Ridge:
    """Minimise Σ w ‖h β + intercept - t‖² + alpha ‖β‖². An `alpha` of None is to be chosen.

    If some rows may be copies, `n_distinct()` counts the different ones. A stream's choice is at
    least `caution` times the share of the targets' variance that it leaves unexplained.
    """

    alpha: float | None
    fit_intercept: bool = True
    n_distinct: Callable[[], int] | None = None
    caution: float = 0.0

    def free_rows(self, count: float) -> float:
        """How many of `count` rows are evidence for the choice of alpha."""
        return min(count, self.n_distinct() if self.n_distinct else count) - self.fit_intercept


@dataclass(frozen=True, eq=False)
class HeldOut(Block):
    """Rows with held-out scores in place of their inputs, which `inputs()` gives on the host."""

    inputs: Any = None


@dataclass(frozen=True)
class Solution:
    """A readout on the nodes of `layer`, which a sparse penalty has pruned.

    `beta` and `intercept` are in float64, and `dtype` is the precision that H needs.
    `left_out(most, rng)` gives up to `most` training rows on the host, with each row's inputs
    replaced by the scores that it would get had it been left out of the readout.
    `sums` is what ridge needs of the rows to solve again. `huber_threshold` is in the user's units.
    """

    layer: Layer
    beta: Array
    intercept: Array
    alpha: float
    dtype: str
    method: str
    sums: Moments | Factor | Block | None
    left_out: LeftOut
    n_iter: int = 1
    has_converged: bool = True
    huber_threshold: Array | None = None

    @property
    def machine(self) -> Machine:
        """On the host, in the precision that it needs."""
        return Backend(dtype=self.dtype).put(Machine(self.layer, self.beta, self.intercept))
