"""The rules' conclusions: the readout, from log firing strengths to outputs.

Arrays have a row for each rule or output, and a column for each row of the data.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from elmwood._arrays.backend import Array, double, like, namespace
from elmwood._arrays.elementwise import DECAY_FLOOR, clip
from elmwood._calibration.probabilities import smoothed
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.soundness import are_places, require_sound
from elmwood._solvers.descent import Vector
from elmwood._solvers.losses import Loss

# Loading Numba takes half a second, which only passes with this many votes repay.
_COMPILED_FROM = 2**19


@dataclass(frozen=True, eq=False)
class ClassVotes:
    """Rule i votes for class `classes[i]`, and a class's probability is its share of the votes.

    The share `label_smoothing` of each vote is spread evenly over all classes.
    """

    classes: Array
    n_classes: int
    label_smoothing: float

    @cached_property
    def members(self) -> Array:
        """Whether each rule votes for each class: (classes, rules)."""
        each = namespace(self.classes).arange(self.n_classes, device=self.classes.device)
        members: Array = self.classes == each[:, None]
        return members

    def __call__(self, log_firing: Array) -> Array:
        """Each class's probability. `log_firing` is overwritten."""
        sums = self.count(log_firing)
        return self.smoothed(sums / sums.sum(axis=0))

    def smoothed(self, shares: Array) -> Array:
        return smoothed(shares, self.label_smoothing, self.n_classes)

    def count(self, votes: Array, n_rows: int = 0) -> Array:
        """Each class's votes. `n_rows` is the size of the whole pass, if this is a part of one.

        `votes` comes as logarithms and is left relative to the strongest, which cannot underflow.
        """
        if _suits_loops(votes, n_rows):
            from elmwood._methods.fuzzy.compiled import exponentiate

            sums = np.zeros((self.n_classes, votes.shape[1]), votes.dtype)
            exponentiate(votes, self.classes, sums)
            return sums
        xp = namespace(votes)
        votes -= xp.max(votes, axis=0)
        clip(votes, low=-DECAY_FLOOR)
        return xp.matmul(like(self.members, votes), xp.exp(votes, out=votes))

    def backward(self, votes: Array, block: Block, loss: Loss, n_rows: int) -> tuple[Array, Array]:
        """The block's weighted loss, and its derivative by the step in `moved`.

        `votes` comes as log firing strengths, and is overwritten by the gradient by them.
        """
        shares = self.count(votes, n_rows)
        total = shares.sum(axis=0)
        shares /= total
        gradient = self.smoothed(shares)
        losses = loss.backward(gradient, block.t.T)
        if block.w is not None:
            losses *= block.w
            gradient *= block.w
        # The shares sum to 1, so only differences from this mean derivative act on a vote.
        gradient -= (gradient * shares).sum(axis=0)
        smoothing = self.label_smoothing
        by_step = double(gradient.sum()) * (smoothing * (1 - smoothing) / self.n_classes)
        gradient *= (1 - smoothing) / total
        if _suits_loops(votes, n_rows):
            from elmwood._methods.fuzzy.compiled import scale_by_class

            scale_by_class(votes, self.classes, gradient)
        else:
            votes *= gradient[self.classes]
        return double(losses).sum(), by_step

    def check_shapes(self, n_rules: int) -> None:
        is_share = 0 <= self.label_smoothing <= 1 and 0 < self.n_classes <= 2**16
        is_sound = self.classes.shape == (n_rules,) and are_places(self.classes, self.n_classes)
        require_sound(is_share and is_sound, "a rule")

    def moved(self, step: Vector) -> ClassVotes:
        """A solver moves the log odds of the label smoothing, so a smoothing of 0 stays 0."""
        return replace(self, label_smoothing=float(expit(logit(self.label_smoothing) + step[0])))

    def step_to(self, other: ClassVotes) -> Vector:
        start, end = self.label_smoothing, other.label_smoothing
        return np.array([logit(end) - logit(start) if start else 0.0])


def _suits_loops(votes: Array, n_rows: int) -> bool:
    return type(votes) is np.ndarray and len(votes) * max(n_rows, votes.shape[1]) >= _COMPILED_FROM
