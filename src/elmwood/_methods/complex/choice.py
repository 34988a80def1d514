"""Choosing the weights' spread, the ridge and the use of conjugates, by leave-one-out error.

Complex nodes grow without bound, so a weak ridge gives huge values at the rim of the rows. Only
each row's own leverage shows that: the usual generalised cross-validation does not.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array, is_sparse
from elmwood._arrays.threads import serial_blas
from elmwood._basis.complex import draw
from elmwood._data.blocks.rows import Block
from elmwood._solvers.ridge.cautious import probes_of
from elmwood._solvers.ridge.path import LeaveOneOut
from elmwood._solvers.ridge.solution import Ridge

_START, _LEAST, _MOST = 0.5, 0.03, 8.0
# A step must lower the error to this share of itself.
_GAIN = 0.98
# A form whose error starts at this many times the other's is searched no further.
_HOPELESS = 1.5
_MOST_NODES = 100
MOST_ROWS = 1500
# Ridges, as shares of the largest eigenvalue, down to where its rounding begins.
_RIDGES = np.logspace(1, -14, 31)


@dataclass(frozen=True)
class NodeChoice:
    spread: float
    conjugate: bool
    alpha: float | None


@serial_blas()
def choose(
    sample: Block,
    node: str,
    n_nodes: int,
    spread: float | None,
    conjugates: Sequence[bool],
    ridge: Ridge,
    rng: np.random.Generator,
) -> NodeChoice:
    """A `spread` of None is doubled or halved for as long as that helps."""
    is_given = spread is not None and len(conjugates) == 1 and ridge.alpha is not None
    if is_given or len(sample) < 4:
        return NodeChoice(spread or _START, conjugates[0], ridge.alpha)
    size, seed = min(n_nodes, _MOST_NODES, len(sample) // 2), rng.integers(2**32)

    # Where the inputs are real, rows may come anywhere in their box.
    x, probes = sample.x.real, sample.x[:0]
    if not is_sparse(x) and not sample.x.imag.any():
        probes = probes_of(x, x.min(axis=0), x.max(axis=0), rng).astype(sample.x.dtype)

    @functools.cache
    def tried(spread: float, conjugate: bool) -> tuple[float, float]:
        layer = draw(node, size, sample.x, spread, conjugate, np.random.default_rng(seed))
        # Scaled so, these nodes stand for the full number under the same ridge.
        hidden, probed = (layer(each) * (n_nodes / size) ** 0.5 for each in (sample.x, probes))
        return _best_ridge(hidden, probed, sample, ridge)

    def walked(conjugate: bool) -> float:
        best = _START
        for step in (0.5, 2.0):
            while _LEAST < best * step <= _MOST and (
                tried(best * step, conjugate)[0] < _GAIN * tried(best, conjugate)[0]
            ):
                best *= step
        return best

    limit = _HOPELESS * min(tried(spread or _START, each)[0] for each in conjugates)
    hopeful = [each for each in conjugates if not tried(spread or _START, each)[0] > limit]
    found = [(spread or walked(each), each) for each in hopeful]
    spread, conjugate = min(found, key=lambda setting: tried(*setting))
    return NodeChoice(spread, conjugate, tried(spread, conjugate)[1])


def _best_ridge(hidden: Array, probed: Array, sample: Block, ridge: Ridge) -> tuple[float, float]:
    """The least leave-one-out error, magnified by the leverage at the probes, and its alpha."""
    left_out = LeaveOneOut(replace(sample, x=hidden), ridge.fit_intercept)
    # Nodes that do not vary have only their rounding left.
    alphas = _RIDGES * max(left_out.path.squares[-1], 1e-9 * left_out.weights.sum())
    alphas = alphas if ridge.alpha is None else np.array([max(ridge.alpha, alphas[-1])])
    errors = left_out.errors(alphas) * left_out.magnifications(alphas, probed)
    best = int(np.argmin(errors))
    return float(np.min(errors)), float(alphas[best]) if ridge.alpha is None else ridge.alpha
