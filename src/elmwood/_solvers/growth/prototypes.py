"""Points that stand for a few near rows each, so that no node is made from a single row."""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from elmwood._arrays.backend import Array, Matrix, is_sparse
from elmwood._basis.centres import squared_distances
from elmwood._solvers.growth.tuning import TUNING

_MEMBERS = 4
# In transformed units. Exact means that overlap could be solved for their rows.
_NOISE = 0.02


@dataclass(frozen=True)
class Prototypes:
    """`points` as rows, with the `gradients` (outputs, points) and `odds` of their first rows."""

    points: Matrix
    gradients: Array
    odds: Array


def prototypes(x: Matrix, gradients: Array, errors: Array, rng: np.random.Generator) -> Prototypes:
    """For rows drawn by their `errors`, the mean of the nearest whose gradients point that way."""
    priorities = errors / (1 - rng.random(len(errors)))
    pool = np.argsort(-priorities)[: TUNING.prototype_rows]
    odds = np.maximum(errors, priorities[pool[-1]] * (len(errors) > TUNING.prototype_rows))
    # The mean of a row's copies would be that row.
    keys = (x[pool] * rng.normal(size=x.shape[1])).sum(axis=1)
    pool = pool[np.unique(keys, return_index=True)[1]]
    x, gradients, count = x[pool], gradients[:, pool], min(_MEMBERS, len(pool))
    distances = squared_distances(x, x)
    distances += distances.max() * (np.dot(gradients.T, gradients) < 0)
    members = []
    for _ in range(count):
        members.append(distances.argmin(axis=1))
        distances[np.arange(len(pool)), members[-1]] = np.inf
    points = reduce(add, (x[each] for each in members)) / np.float32(count)
    if is_sparse(x):
        # A feature that only one member has would point to that row.
        points = points * (sum((x[each] != 0).astype(np.int8) for each in members) > 1)
    else:
        points += _NOISE * rng.standard_normal(points.shape, np.float32)
    return Prototypes(points, gradients, odds[pool])
