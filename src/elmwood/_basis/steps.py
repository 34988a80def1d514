# mypy: disable-error-code="no-any-return"
"""Nodes that are products of smooth steps, whose derivatives have known signs and ranges."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, dense, namespace
from elmwood._basis.dense import Group
from elmwood._records import record

UNUSED, STEP, HINGE = 0, 1, 2


@record("steps")
@dataclass(frozen=True, eq=False)
class Steps(Group):
    """b Πₖ sₖ(rₖ (xₖ - aₖ)) over the few `features` listed for each node, with `rates` r.

    `shapes` says what each s is. A step is 3t² - 2t³ from 0 to 1, and flat on either side.
    A hinge is the integral of a step. An unused factor is 1.
    """

    features: Array
    rates: Array
    shapes: Array

    def write(self, x: Array, out: Array) -> None:
        if loops := elementwise.compiled_for(out, cost=4):
            parts = self.features, self.weights, self.rates, self.shapes, self.biases
            loops.steps(np.ascontiguousarray(dense(x).T), *parts, out.T)
            return
        out[...] = self.biases
        for slot in range(len(self.features)):
            out *= self.factor(x, slot)

    def factor(self, x: Array, slot: int, order: int = 0) -> Array:
        """One factor of each node, or its derivative in its own feature."""
        rates, shapes = self.rates[slot], self.shapes[slot]
        t = (dense(x[:, self.features[slot]]) - self.weights[slot]) * rates
        xp = namespace(t)
        values = xp.where(shapes == HINGE, hinge(t, order), hinge(t, order + 1)) * rates**order
        return xp.where(shapes == UNUSED, xp.full_like(t, not order), values)

    def parameters(self, n_features: int) -> tuple[Array, Array]:
        starts, used = np.zeros((n_features, self.size)), self.shapes != UNUSED
        starts[self.features[used], np.nonzero(used)[1]] = self.weights[used]
        return starts, self.biases

    def label(self) -> str:
        return "product of smooth steps"


def hinge(t: Array, order: int) -> Array:
    """The hinge or one of its first two derivatives, in forms whose rounding is relative."""
    xp = namespace(t)
    inside = xp.clip(t, 0.0, 1.0)
    if order == 0:
        return inside * inside * inside * (1 - inside / 2) + xp.clip(t - 1, 0.0, None)
    return inside * inside * (3 - 2 * inside) if order == 1 else 6 * inside * (1 - inside)
