"""The semi-supervised ELM: a ridge readout that must also change little along the graph's edges."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg
from scipy import sparse

from elmwood._arrays.backend import HOST, Array, dense
from elmwood._arrays.linalg import solve_lower
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.graphs.anchors import Anchors, QuadraticForms, penalty
from elmwood._methods.graphs.space import MetricSpace
from elmwood._solvers.ridge.path import RidgePath

# In order of preference.
_SMOOTHINGS = (1.0, 10.0, 0.1, 0.01)
_MOST_HELD_OUT = 2000
# Scores smaller than this are not stretched, since they may be mere rounding.
_ROUNDING = 1e-9
# A mean within this many standard errors of zero is taken for chance.
_ERRORS = 3


@dataclass(frozen=True)
class SpreadLabels:
    """`held_out` has labelled rows' scores, each as if its label had been left out."""

    beta: Array
    smoothing: float
    held_out: Block
    errors: Array


@dataclass(frozen=True)
class _Modes:
    """The ridge `path` in a basis for β in which the graph's penalty is the identity.

    H and T are those of the labelled rows, weighted and about their means, `mean` and `shares`.
    """

    path: RidgePath
    mean: Array
    shares: Array
    weight: float


def spread_labels(
    labelled: Rows,
    space: MetricSpace,
    anchors: Anchors,
    forms: QuadraticForms,
    smoothing: float | None,
    alpha: float,
    rng: np.random.Generator,
) -> SpreadLabels:
    """A `smoothing` of None is the first of a few that no other clearly beats.

    With few labels the outputs shrink, and the fitted intercept would give nearly every row the
    commonest label. So they are centred over all rows, as in Poisson learning, and a line fitted
    to the left-out scores undoes the shrinking.
    """
    held_out = labelled.sample(_MOST_HELD_OUT, rng)
    hidden, weights = anchors.matrix(space(held_out.x)), held_out.weights()
    cost = penalty(forms, anchors, alpha)
    if labelled.n_rows <= min(anchors.size, _MOST_HELD_OUT):
        modes = _modes_of_few(Block(hidden, held_out.t, weights), cost)
    else:
        modes = _modes_of_many(labelled, space, anchors, cost)
    path = modes.path
    along, wanted = hidden @ path.vectors - modes.mean @ path.vectors, held_out.t - modes.shares
    offset = (modes.mean - forms.mean) @ path.vectors
    # Leaving a label out also moves the intercept away from it, which is no part of that.
    moved = (
        wanted * (weights / np.maximum(modes.weight - weights, _ROUNDING * modes.weight))[:, None]
    )

    def solved(strength: float) -> SpreadLabels:
        gains = 1 / (path.squares + strength * modes.weight / labelled.n_rows)
        solution = gains[:, None] * path.right
        leverages = weights * (along**2 @ gains + 1 / modes.weight)
        residuals = (wanted - along @ solution) / np.maximum(1 - leverages, 1e-6)[:, None]
        centred = wanted - residuals + offset @ solution + moved
        middle = _clear_mean(replace(held_out, x=centred))
        found = centred - middle
        energy = weights @ (found * found).sum(1)
        is_flat = energy <= _ROUNDING**2 * weights.sum()
        stretch = 1.0 if is_flat else max(weights @ (found * wanted).sum(1) / energy, 1.0)
        beta = path.vectors @ (solution * stretch)
        errors = ((stretch * found - wanted) ** 2).sum(1) * weights
        beta += modes.shares - forms.mean @ beta - stretch * middle
        return SpreadLabels(
            beta, strength, replace(held_out, x=modes.shares + stretch * found), errors
        )

    fits = [solved(strength) for strength in (_SMOOTHINGS if smoothing is None else [smoothing])]
    best = min(fits, key=lambda fit: fit.errors.sum())
    return next(fit for fit in fits if _is_close(fit.errors - best.errors))


def _modes_of_few(labelled: Block, cost: Array) -> _Modes:
    """With fewer labels than nodes, they span all the modes that matter."""
    weight, roots = labelled.w.sum(), np.sqrt(labelled.w)[:, None]
    hidden = dense(labelled.x)
    mean, shares = labelled.w @ hidden / weight, labelled.w @ labelled.t / weight
    factor = scipy.linalg.cholesky(cost.T, lower=True, overwrite_a=True, check_finite=False)
    whitened = solve_lower(factor, (roots * (hidden - mean)).T)
    energies, turn = np.linalg.eigh(whitened.T @ whitened)
    is_kept = energies > 1e-13 * max(energies[-1], weight / len(labelled))
    energies, turn = energies[is_kept], turn[:, is_kept]
    basis = solve_lower(factor, whitened @ (turn / np.sqrt(energies)), transposed=True)
    cross = (turn * np.sqrt(energies)).T @ (roots * (labelled.t - shares))
    return _Modes(RidgePath(energies, basis, cross), mean, shares, weight)


def _modes_of_many(labelled: Rows, space: MetricSpace, anchors: Anchors, cost: Array) -> _Modes:
    space, nodes = labelled.backend.put((space, anchors))

    def on_block(block: Block) -> list[Array]:
        hidden = nodes.matrix(space(block.x))
        targets, weights = HOST.put((block.t, block.weights()))
        across = sparse.csr_array((hidden * weights[:, None]).T)
        return [across @ hidden, across @ targets]

    gram, cross = labelled.sum(on_block, width=anchors.size, stage="Reading labels")
    # The rows of H, and those of T, each sum to 1.
    weight = cross.sum()
    mean, shares = cross.sum(axis=1) / weight, cross.sum(axis=0) / weight
    energies, basis = scipy.linalg.eigh(gram.toarray() - np.outer(weight * mean, mean), cost)
    right = basis.T @ (cross - np.outer(weight * mean, shares))
    return _Modes(RidgePath(np.maximum(energies, 0), basis, right), mean, shares, weight)


def _clear_mean(scores: Block) -> Array:
    """The scores' mean, shrunk to zero unless it stands out from their scatter in each class."""
    shares = scores.weights() / scores.weights().sum()
    members = scores.t * shares[:, None]
    centres = members.T @ scores.x / np.maximum(members.sum(axis=0), 1e-300)[:, None]
    variance = shares**2 @ ((scores.x - scores.t @ centres) ** 2).sum(axis=1)
    mean: Array = shares @ scores.x
    mean *= max(1 - _ERRORS**2 * variance / (mean @ mean or 1), 0)
    return mean


def _is_close(excess: Array) -> bool:
    """Within one standard error."""
    return bool(excess.mean() <= excess.std() / len(excess) ** 0.5)
