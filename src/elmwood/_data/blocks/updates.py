"""Changing the sums of rows that have gone: fading them, removing some, recoding targets."""

from dataclasses import replace

import numpy as np
import scipy.linalg

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import triangular_root
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.sums import Factor, Moments, copy_inputs

type Sums = Moments | Factor

NOT_LEARNT = (
    "These rows are not all among those that the model has learnt, with these targets and "
    "weights. Nothing was removed."
)
NOTHING_LEFT = (
    "That would remove every row that the model has learnt, or all but a trace of their weight. "
    "Nothing was removed. Fit the model afresh."
)
# The greatest relative error that a removal may leave in the sums.
_MOST_ROUNDING = 1e-9


def sums_like(model: Sums, block: Block) -> Sums:
    """The sums of a block whose inputs are hidden outputs, in the same form as `model`."""
    return type(model).of([block], copy_inputs, block.x.shape[1])


def as_moments(sums: Sums) -> Moments:
    if isinstance(sums, Moments):
        return sums
    gram = sums.root.T @ sums.root
    return Moments(sums.count, sums.weight, sums.mean, gram, float(np.finfo(float).eps))


def merged(first: Sums, second: Sums) -> Sums:
    if isinstance(first, Factor) and isinstance(second, Factor):
        return first.merge(second)
    return as_moments(first).merge(as_moments(second))


def faded(sums: Sums, factor: float) -> Sums:
    """With every row's weight multiplied by `factor`."""
    if factor == 1:
        return sums
    # The weight must stay a normal number, however long ago its rows came.
    factor = max(factor, 1e-100 / sums.weight)
    sums = replace(sums, count=sums.count * factor, weight=sums.weight * factor)
    if isinstance(sums, Moments):
        return replace(sums, gram=sums.gram * factor)
    return replace(sums, root=sums.root * factor**0.5)


def recoded(sums: Sums, matrix: Array, offset: Array) -> Sums:
    """As if the targets had been `targets @ matrix + offset`."""
    size = len(sums.mean) - len(matrix)

    def changed(rows: Array) -> Array:
        return np.concatenate([rows[..., :size], rows[..., size:] @ matrix], axis=-1)

    mean = changed(sums.mean)
    mean[size:] += offset
    if isinstance(sums, Moments):
        return replace(sums, mean=mean, gram=changed(changed(sums.gram).T))
    return replace(sums, mean=mean, root=changed(sums.root))


def mapped(sums: Sums, matrix: Array, offset: Array) -> Moments:
    """As if the hidden outputs had been `hidden @ matrix + offset`."""
    sums = as_moments(sums)
    whole = scipy.linalg.block_diag(matrix, np.eye(len(sums.mean) - len(matrix)))
    mean = sums.mean @ whole
    mean[: len(offset)] += offset
    return replace(sums, mean=mean, gram=whole.T @ sums.gram @ whole)


def padded(sums: Sums, size: int, count: int) -> Sums:
    """With `count` more nodes after the first `size`, which were zero on every row."""
    places = [size] * count
    sums = replace(sums, mean=np.insert(sums.mean, places, 0))
    if isinstance(sums, Moments):
        return replace(sums, gram=np.insert(np.insert(sums.gram, places, 0, 0), places, 0, 1))
    return replace(sums, root=np.insert(sums.root, places, 0, 1))


def stiffened(sums: Sums, count: int, ridge: float) -> Sums:
    """With a further `ridge` on the first `count` nodes alone."""
    rows = ridge**0.5 * np.eye(count, len(sums.mean))
    if isinstance(sums, Moments):
        return replace(sums, gram=sums.gram + rows.T @ rows)
    return replace(sums, root=triangular_root(np.vstack([sums.root, rows])))


def without(whole: Sums, part: Sums, size: int, *, are_values: bool) -> tuple[Moments, float]:
    """The inverse of a merge, and the greatest share of weight or variance that it takes away.

    It raises if `part` cannot have been among the rows of `whole`, or has swamped the others.
    """
    whole, part = as_moments(whole), as_moments(part)
    weight = whole.weight - part.weight
    if weight <= 1e-9 * whole.weight:
        raise ValueError(NOTHING_LEFT)
    step = (part.mean - whole.mean) * (whole.weight / weight)
    gram = whole.gram - part.gram - np.outer(step, step * (weight * part.weight / whole.weight))
    # What rounding there was stays behind, beside sums that are now smaller.
    lost = whole.rounding * (whole.gram.diagonal() + 1e-3 * whole.weight * whole.mean**2)
    try:
        np.linalg.cholesky(gram + np.diag(1e3 * len(gram) ** 0.5 * lost + 1e-30))
    except np.linalg.LinAlgError:
        raise ValueError(NOT_LEARNT) from None
    before, after = (
        np.array([each.diagonal()[:size].sum(), *each.diagonal()[size:][: len(each) * are_values]])
        + 1e-20 * weight
        for each in (whole.gram, gram)
    )
    left = np.append(after / before, weight / whole.weight)
    # The last row has no variance to keep.
    if left.min() < min(whole.rounding / _MOST_ROUNDING, 1e-3) and whole.count > part.count + 1:
        raise ValueError(
            "These rows are so much larger than the others, in their inputs, targets or weights, "
            "that rounding has left too little of the rest. Nothing was removed. Fit the model "
            "afresh without them."
        )
    rounding = whole.rounding / max(min(left[0], left[-1]), 1e-9)
    rest = Moments(whole.count - part.count, weight, part.mean - step, gram, rounding)
    return rest, float(1 - left.min())
