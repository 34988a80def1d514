# mypy: disable-error-code="arg-type, no-any-return"
"""Points that stand for a few near rows each, so that no node is made from a single row."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense
from elmwood._arrays.linalg import squared_norms

_POOL = 384
_MEMBERS = 4
# In warped units. Exact means that overlap could be solved for their rows.
_NOISE = 0.02


@dataclass(frozen=True)
class Prototypes:
    """`points` as rows, with the `residuals` (outputs, points) and `odds` of their first rows."""

    points: Array
    residuals: Array
    odds: Array


def prototypes(x: Array, residuals: Array, errors: Array, rng: np.random.Generator) -> Prototypes:
    """For rows drawn by their `errors`, the mean of the nearest whose residuals point that way."""
    priorities = errors / (1 - rng.random(len(errors)))
    pool = np.argsort(-priorities)[:_POOL]
    odds = np.maximum(errors, priorities[pool[-1]] * (len(errors) > _POOL))
    # The mean of a row's copies would be that row.
    keys = (x[pool] * rng.normal(size=x.shape[1])).sum(axis=1)
    pool = pool[np.unique(keys, return_index=True)[1]]
    x, residuals, count = x[pool], residuals[:, pool], min(_MEMBERS, len(pool))
    distances = squared_distances(x, x)
    distances += distances.max() * (np.dot(residuals.T, residuals) < 0)
    members = []
    for _ in range(count):
        members.append(distances.argmin(axis=1))
        distances[np.arange(len(pool)), members[-1]] = np.inf
    points = sum(x[each] for each in members) / np.float32(count)
    if sparse.issparse(x):
        # A feature that only one member has would point to that row.
        points = points * (sum((x[each] != 0).astype(np.int8) for each in members) > 1)
    else:
        points += _NOISE * rng.standard_normal(points.shape, np.float32)
    return Prototypes(points, residuals, odds[pool])


def squared_distances(first: Array, second: Array) -> Array:
    return squared_norms(second) - 2 * dense(first @ second.T) + squared_norms(first)[:, None]
