# mypy: disable-error-code="no-any-return"
"""The rules as arrays, and their outputs."""

from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType

import numpy as np

from elmwood._arrays.backend import Array, namespace
from elmwood._arrays.elementwise import DECAY_FLOOR, clip
from elmwood._records import record

# Loading Numba takes half a second, which only passes with this many votes repay.
_COMPILED_FROM = 2**19


@record("fuzzy_gaussians")
@dataclass(frozen=True, eq=False)
class Gaussians:
    """Rule i votes for class `classes[i]` with exp(log_weights[i] - ½ Σⱼ pᵢⱼ (zⱼ - cᵢⱼ)²).

    c is `centres` and p is `precisions`, one over the squared widths; 0 means no condition.
    The share `doubt` of each vote is spread evenly over all classes.

    Features after the first `n_numbers` are 0/1 marks. On two values any Gaussian is log-linear,
    so their zⱼ² is left out: that halves their cost, and cᵢⱼ = 0 then favours neither value.
    """

    centres: Array
    precisions: Array
    log_weights: Array
    classes: Array
    n_numbers: int
    n_classes: int
    doubt: float

    def __len__(self) -> int:
        return len(self.classes)

    def on_features(self, kept: Array) -> Gaussians:
        """`kept` is a mask."""
        centres, precisions = self.centres[:, kept], self.precisions[:, kept]
        n_numbers = int(kept[: self.n_numbers].sum())
        return replace(self, centres=centres, precisions=precisions, n_numbers=n_numbers)

    def hedged(self, powers: Array) -> Gaussians:
        """Raising a Gaussian membership to a power multiplies its precision by that power."""
        return replace(self, precisions=self.precisions * powers)

    def log_memberships(self, rule: int | slice | Array, z: Array) -> Array:
        """Of each row and feature of z, in one rule or in a rule for each row."""
        squares = (z - self.centres[rule]) ** 2
        squares[..., self.n_numbers :] -= z[..., self.n_numbers :] ** 2
        return -0.5 * self.precisions[rule] * squares

    def matrices(self, n_rows: int = 0) -> Matrices:
        slopes = self.precisions * self.centres
        constants = self.log_weights - 0.5 * np.einsum("ij,ij->i", slopes, self.centres)
        curves = -0.5 * self.precisions[:, : self.n_numbers]
        coefficients = np.concatenate([curves, slopes, constants[:, None]], axis=1)
        members = (self.classes == np.arange(self.n_classes)[:, None]).astype(float)
        return Matrices(coefficients, members, self.classes, self.doubt, n_rows)


@dataclass(frozen=True)
class Matrices:
    """The rules as a device computes them. Results have a column for each row of the data.

    `n_rows` is the size of the whole pass, if that is known.
    """

    coefficients: Array
    members: Array
    classes: Array
    doubt: float
    n_rows: int

    def votes(self, expanded: Array) -> tuple[Array, Array]:
        """Each rule's vote relative to the strongest, which cannot underflow; and each class's."""
        votes = self.coefficients @ expanded.T
        if self._suits_loops(votes):
            sums = np.zeros((len(self.members), votes.shape[1]), votes.dtype)
            _loops().exponentiate(votes, self.classes, sums)
            return votes, sums
        xp = namespace(votes)
        votes -= xp.max(votes, axis=0)
        clip(votes, low=-DECAY_FLOOR)
        xp.exp(votes, out=votes)
        return votes, self.members @ votes

    def scale_by_class(self, votes: Array, factors: Array) -> None:
        if self._suits_loops(votes):
            _loops().scale_by_class(votes, self.classes, factors)
        else:
            votes *= factors[self.classes]

    def doubted(self, shares: Array) -> Array:
        return shares * (1 - self.doubt) + self.doubt / self.members.shape[0]

    def probabilities(self, expanded: Array) -> Array:
        sums = self.votes(expanded)[1]
        return self.doubted(sums / sums.sum(axis=0))

    def _suits_loops(self, votes: Array) -> bool:
        n_votes = len(votes) * max(self.n_rows, votes.shape[1])
        return type(votes) is np.ndarray and n_votes >= _COMPILED_FROM


def _loops() -> ModuleType:
    return import_module("elmwood._methods.fuzzy.compiled")
