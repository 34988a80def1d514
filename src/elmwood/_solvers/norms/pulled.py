"""Least squares that pulls the scores and the weights towards goals, each with its own stiffness.

It is factorised over the nodes, or over the rows if they are clearly fewer.
"""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.misfit import Rowwise
from elmwood._solvers.norms.quadratic import damped_factor, solved

# Over the rows, the offset needs some stiffness too. This share of the rows' slows it little.
_ON_OFFSET = 1e-3


class Pulled:
    """`on_rows` is a column, for weights of 1. `on_beta` has one column, or one for each output."""

    def __init__(self, misfit: Rowwise, on_rows: Array, on_beta: Array) -> None:
        self.design = design = misfit.design
        self.on_rows, self.is_dual = on_rows * misfit.weights, design.n_rows < 0.9 * design.width
        on_offset = _ON_OFFSET * self.on_rows.sum() * self.is_dual
        self.on_point = np.pad(on_beta, ((0, 1), (0, 0)), constant_values=on_offset)
        if self.is_dual:
            slack = 1 / self.on_rows[:, 0]
            self.factors = [damped_factor(design.kernel(1 / own), slack) for own in self.on_point.T]
        else:
            is_even = not np.ptp(on_rows)
            gram = on_rows[0] * misfit.gram if is_even else design.gram(self.on_rows[:, 0])
            self.factors = [damped_factor(gram, own) for own in self.on_point.T]

    def towards(self, scores: Array, point: Array) -> tuple[Array, Array]:
        """The best point, and its scores."""
        if self.is_dual:
            forces = self._solved(scores - self.design.times(point))
            return point + self.design.pulls(forces) / self.on_point, scores - forces / self.on_rows
        point = self._solved(self.design.pulls(self.on_rows * scores) + self.on_point * point)
        return point, self.design.times(point)

    def _solved(self, right: Array) -> Array:
        parts = np.hsplit(right, len(self.factors))
        return np.hstack(list(map(solved, self.factors, parts, strict=True)))
