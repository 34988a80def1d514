"""The steps between a pass's two matrix products, fused. Each has a NumPy twin in `ClassVotes`."""

from typing import Any

from elmwood._arrays.compiled import _compile, _exp
from elmwood._arrays.elementwise import DECAY_FLOOR


@_compile
def exponentiate(votes: Any, classes: Any, sums: Any) -> None:
    """votes ← exp(votes - the largest in their column), added into their classes' `sums`."""
    floor, largest = votes.dtype.type(-DECAY_FLOOR), votes[0].copy()
    for i in range(1, len(votes)):
        row = votes[i]
        for n in range(len(row)):
            largest[n] = max(largest[n], row[n])
    for i in range(len(votes)):
        row, total = votes[i], sums[classes[i]]
        for n in range(len(row)):
            vote = _exp(max(row[n] - largest[n], floor))
            row[n] = vote
            total[n] += vote


@_compile
def scale_by_class(votes: Any, classes: Any, factors: Any) -> None:
    for i in range(len(votes)):
        row, factor = votes[i], factors[classes[i]]
        for n in range(len(row)):
            row[n] *= factor[n]
