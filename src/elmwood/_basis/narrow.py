# mypy: disable-error-code="attr-defined"
"""Groups in which each node sees only a few features."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, namespace
from elmwood._basis.dense import Group
from elmwood._records import record


@record("local")
@dataclass(frozen=True, eq=False)
class Local(Group):
    """A Laplacian node, exp(-b‖t‖), on the few `features` that are listed for it.

    tₖ is the distance from the centre aₖ (in `weights`), times the rate `below` or `above` it.
    A rate of zero on one side makes a soft step, and on both sides leaves the feature out.
    """

    features: Array
    below: Array
    above: Array

    def write(self, x: Array, out: Array) -> None:
        below, above = self.below * self.biases, self.above * self.biases
        if loops := elementwise.compiled_for(out, cost=8):
            x = np.ascontiguousarray(x.T)
            loops.local(x, self.features, self.weights, below, above, out.T)
            return
        xp, steps = namespace(x), x[:, self.features] - self.weights
        terms = xp.maximum(-below * steps, above * steps)
        xp.sqrt((terms * terms).sum(1), out=out)
        elementwise.decay(out)

    @property
    def is_used(self) -> Array:
        return (self.below > 0) | (self.above > 0)

    def parameters(self, n_features: int) -> tuple[Array, Array]:
        centres, used = np.zeros((n_features, self.size)), self.is_used
        centres[self.features[used], np.nonzero(used)[1]] = self.weights[used]
        return centres, self.biases

    def label(self) -> str:
        return "laplacian on a few features"


@record("link")
@dataclass(frozen=True, eq=False)
class Link(Group):
    """a x + b for one feature x each, held between `low` and `high`."""

    features: Array
    low: Array
    high: Array

    def write(self, x: Array, out: Array) -> None:
        xp, taken = namespace(out), x[:, self.features]
        xp.maximum(taken.toarray("F") if sparse.issparse(x) else taken, self.low, out=out)
        xp.minimum(out, self.high, out=out)
        out *= self.weights
        out += self.biases

    def parameters(self, n_features: int) -> tuple[Array, Array]:
        weights = np.zeros((n_features, self.size))
        weights[self.features, np.arange(self.size)] = self.weights
        return weights, self.biases

    def label(self) -> str:
        return "direct link"
