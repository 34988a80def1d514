"""The rows that nodes are chosen on: a sample of bounded size, held in memory."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array, is_sparse
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import draw_sample
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.ridge.solution import HeldOut

# Float32 would round lighter rows to zero, and left-out errors are divided by a weight's root.
_MIN_WEIGHT = 1e-20


@dataclass(frozen=True, eq=False, kw_only=True)
class GrowthSample(Block):
    """Rows on the host in float32. Their weights are divided by `mean_weight`, to average 1.

    Each class is drawn `oversampling` times too often, so that a rare one has enough rows.
    """

    mean_weight: float
    oversampling: Array

    def held_out(self, tested: Array, scores: Array) -> HeldOut:
        """The rows with these numbers, in float64, with their `scores` in place of inputs."""
        parts = scores, self.t[tested], self.w[tested]
        return HeldOut(*HOST.put(parts), lambda: self.x[tested])


def sample_size(rows: Rows, effort: float) -> int:
    first = rows.sample_inputs()
    cells = rows.n_outputs + (first.nnz / first.shape[0] if is_sparse(first) else rows.n_inputs)
    size = min(TUNING.max_rows, TUNING.max_cells / cells) * effort
    return int(max(size, TUNING.small_table_rows))


def growth_sample(
    rows: Rows, size: int, rng: np.random.Generator, *, has_classes: bool = False
) -> GrowthSample:
    per_class = min(TUNING.rare_class_rows, -(-size // (2 * rows.n_outputs))) * has_classes
    block, oversampling = draw_sample(rows, size, rng, least_per_class=per_class, dtype="float32")
    weights = HOST.put(block.weights())
    mean = float(weights.mean())
    weights = np.maximum(weights / mean, _MIN_WEIGHT).astype(np.float32)
    return GrowthSample(block.x, block.t, weights, mean_weight=mean, oversampling=oversampling)
