"""Groups in which each node sees only a few features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, dense, namespace
from elmwood._basis.base import Group
from elmwood._data.encoding.soundness import are_places, require_sound
from elmwood._tracing.traced import total


@dataclass(frozen=True, eq=False)
class Narrow(Group):
    """`features` numbers what each node sees, and `weights` has an entry for each of those.

    Where a node has several, they are its slots, which run down the first axis.
    """

    features: Array

    is_narrow = True

    @property
    def is_used(self) -> Array:
        """Whether each slot matters to its node."""
        return np.ones(self.features.shape, bool)

    def parameters(self, n_features: int) -> tuple[Array, Array]:
        weights, used = np.zeros((n_features, self.size)), self.is_used
        weights[self.features[used], np.nonzero(used)[-1]] = self.weights[used]
        return weights, self.biases

    def credit(self, gains: Array, n_features: int) -> Array:
        used = self.is_used
        shares = used * gains / np.atleast_2d(used).sum(axis=0)
        return np.bincount(self.features[used], shares[used], n_features)

    def _check_slots(self, width: int, *arrays: Array) -> None:
        shapes = {array.shape for array in (self.features, self.weights, *arrays)}
        are_alike = self.biases.ndim == 1 and shapes == {(len(self.features), self.size)}
        require_sound(are_alike and are_places(self.features, width), "a group of nodes")


@dataclass(frozen=True, eq=False)
class Local(Narrow):
    """A Laplacian node, exp(-b‖t‖), on a few features.

    tₖ is the distance from the centre aₖ (in `weights`), times the rate `below` or `above` it.
    A rate of zero on one side makes a soft step, and on both sides leaves the feature out.
    """

    below: Array
    above: Array

    def write(self, x: Array, out: Array) -> None:
        if loops := elementwise.compiled_for(out, cost=8):
            rates = self.below * self.biases, self.above * self.biases
            loops.local(np.ascontiguousarray(x.T), self.features, self.weights, *rates, out.T)
            return
        namespace(x).sqrt(self._squares(x[:, self.features], ...).sum(1), out=out)
        elementwise.decay(out)

    def trace(self, x: Array) -> Array:
        # A slot at a time saves memory, and with a row for each feature whole rows are copied.
        features, slots = x.T, np.flatnonzero(self.is_used.any(axis=1)).tolist() or [0]
        terms = (self._squares(features[self.features[k]], np.s_[k, :, None]) for k in slots)
        elementwise.decay(out := np.sqrt(total(terms)))
        return out.T

    def _squares(self, values: Array, slots: Any) -> Array:
        """Each tₖ² b², where `slots` lays the parameters out like the features' `values`."""
        below, above = (self.below * self.biases)[slots], (self.above * self.biases)[slots]
        steps = values - self.weights[slots]
        terms = namespace(values).maximum(-below * steps, above * steps)
        return terms * terms

    @property
    def is_used(self) -> Array:
        return (self.below > 0) | (self.above > 0)

    def label(self) -> str:
        return "laplacian on a few features"

    def check_shapes(self, width: int) -> None:
        self._check_slots(width, self.below, self.above)


@dataclass(frozen=True, eq=False)
class Direct(Narrow):
    """Direct connections: a x + b for one feature x each, clipped to `low` and `high`."""

    low: Array
    high: Array

    def write(self, x: Array, out: Array) -> None:
        xp = namespace(out)
        xp.maximum(dense(x[:, self.features]), self.low, out=out)
        xp.minimum(out, self.high, out=out)
        out *= self.weights
        out += self.biases

    def label(self) -> str:
        return "direct connection"


def direct(
    features: Array,
    low: Array | float = -np.inf,
    high: Array | float = np.inf,
    *,
    weights: Array | float = 1.0,
    biases: Array | float = 0.0,
    dtype: str = "float64",
) -> Direct:
    """Direct connections from these features. By default they pass them on as they are."""
    a, b, low, high = (np.full(len(features), each, dtype) for each in (weights, biases, low, high))
    return Direct("linear", a, b, False, features, low, high)
