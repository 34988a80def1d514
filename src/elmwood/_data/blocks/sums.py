"""What a least-squares readout needs of the rows of [H, T], in two forms that can be merged."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array, double, empty_columns, like, namespace
from elmwood._arrays.gram import GramSum
from elmwood._arrays.linalg import adjoint, product, product_rounding, triangular_root
from elmwood._data.blocks.rows import Block

type Hidden = Callable[[Array, Array], None]
"""Writes the hidden outputs for a block of inputs into its second argument."""

_BAND = 64
# Beyond this, the rounding of H itself would be what matters.
_MOST_GAIN = 100


@dataclass(frozen=True, eq=False)
class Moments:
    """`gram` = Σ w (z - mean)ᴴ (z - mean) over rows z of [H, T], in float64.

    `rounding` estimates the error of an entry of `gram`, relative to the diagonal.
    """

    count: float
    weight: float
    mean: Array
    gram: Array
    rounding: float

    @staticmethod
    def of(blocks: Iterable[Block], hidden: Hidden, n_nodes: int, apart: int = 0) -> Moments:
        """Summing the `apart` strongest directions apart keeps their rounding from the others."""
        count, variance, sums, strongest = 0, 0.0, GramSum(), None
        for rows, shift in _shifted(blocks, hidden, n_nodes, apart):  # noqa: B007
            xp = namespace(rows)
            if apart:
                strongest = strongest or _Strongest(rows[:, :-apart], apart)
                strongest.set_apart(rows)
            sums.add(rows)
            count += rows.shape[0]
            variance += rows.shape[0] ** 2
        total, gain = strongest.rejoined(sums.total()) if strongest else (sums.total(), 1.0)
        weight = float(total[0, 0].real)
        offset = total[0, 1:] / weight
        gram = total[1:, 1:]
        _add_outer(gram, -weight, offset)
        # The blocks' errors are independent, so their share falls as they are added up.
        rounding = product_rounding(rows) * variance**0.5 / count / gain
        rounding = max(rounding, xp.finfo(xp.float64).eps)
        return Moments(count, weight, double(shift) + offset, gram, float(rounding))

    def merge(self, other: Moments) -> Moments:
        weight = self.weight + other.weight
        step = other.mean - self.mean
        gram = self.gram + other.gram
        _add_outer(gram, self.weight * other.weight / weight, step)
        error = ((self.rounding * self.weight) ** 2 + (other.rounding * other.weight) ** 2) ** 0.5
        xp = namespace(gram)
        rounding = max(error / weight, float(xp.finfo(xp.float64).eps))
        mean = self.mean + step * (other.weight / weight)
        return Moments(self.count + other.count, weight, mean, gram, rounding)

    def about_origin(self) -> Array:
        gram = namespace(self.gram).asarray(self.gram, copy=True)
        _add_outer(gram, self.weight, self.mean)
        return gram


@dataclass(frozen=True, eq=False)
class Factor:
    """The same sums as `Moments`, kept as a triangular `root` with rootᴴ root = gram.

    It is slower to build, but does not square the condition number.
    """

    count: float
    weight: float
    mean: Array
    root: Array

    @staticmethod
    def of(blocks: Iterable[Block], hidden: Hidden, n_nodes: int) -> Factor:
        count, root = 0, None
        for rows, shift in _shifted(blocks, hidden, n_nodes):  # noqa: B007
            count += rows.shape[0]
            root = triangular_root(double(rows) if root is None else _stacked(root, double(rows)))
        assert root is not None
        # Eliminating the leading column of ones centres the others.
        mean = double(shift) + root[0, 1:] / root[0, 0]
        return Factor(count, float(abs(root[0, 0]) ** 2), mean, root[1:, 1:])

    def merge(self, other: Factor) -> Factor:
        weight = self.weight + other.weight
        step = other.mean - self.mean
        between = (self.weight * other.weight / weight) ** 0.5 * step[None, :]
        root = triangular_root(_stacked(self.root, other.root, between))
        mean = self.mean + step * (other.weight / weight)
        return Factor(self.count + other.count, weight, mean, root)

    def about_origin(self) -> Array:
        return _stacked(self.root, self.weight**0.5 * self.mean[None, :])


def copy_inputs(x: Array, out: Array) -> None:
    """The `Hidden` of a block whose inputs are the hidden outputs already."""
    out[...] = x


class _Strongest:
    """An orthonormal basis near the leading singular vectors of a first block."""

    def __init__(self, rows: Array, size: int) -> None:
        some = rows[:: max(len(rows) // (8 * size), 1)]
        start = like(np.random.default_rng(0).standard_normal((rows.shape[1], size)), rows)
        self.basis = namespace(rows).linalg.qr(adjoint(some) @ (some @ start))[0]
        self.scratch = empty_columns(len(rows), _BAND, rows)

    def set_apart(self, rows: Array) -> None:
        """Move what lies along the basis into the spare columns at the end."""
        width = len(self.basis)
        along = rows[:, width:]
        product(rows[:, :width], self.basis, along)
        for start in range(0, width, _BAND):
            band = self.basis[start : start + _BAND]
            removed = self.scratch[: len(rows), : len(band)]
            product(along, adjoint(band), removed)
            rows[:, start : start + len(band)] -= removed

    def rejoined(self, total: Array) -> tuple[Array, float]:
        """The sums of the original columns, and by what factor their rounding has fallen."""
        xp, basis, width = namespace(total), double(self.basis), len(self.basis)
        gram = total[:width, :width]
        half = total[:width, width:] + basis @ total[width:, width:] / 2
        share = float(gram.diagonal().real.sum() / total.diagonal().real.sum())
        gram += xp.concat([half, basis], axis=1) @ adjoint(xp.concat([basis, half], axis=1))
        return gram, 1 / max(share, 1 / _MOST_GAIN)


def _shifted(
    blocks: Iterable[Block], hidden: Hidden, n_nodes: int, spare: int = 0
) -> Iterator[tuple[Array, Array]]:
    """√w [1, H - shift, T - shift] and `spare` columns for each block, and the shift.

    A shift near the mean keeps the digits that centring raw sums would cancel.
    """
    blocks = iter(blocks)
    first = next(blocks)
    xp = namespace(first.t)
    width = 1 + n_nodes + first.t.shape[1]
    buffer = empty_columns(len(first) * (width + spare), 1, first.t)[:, 0]
    shift = None
    for block in itertools.chain([first], blocks):
        padded = buffer[: len(block) * (width + spare)].reshape(width + spare, len(block)).T
        rows = padded[:, :width]
        rows[:, 0] = 1
        hidden(block.x, rows[:, 1 : 1 + n_nodes])
        rows[:, 1 + n_nodes :] = block.t
        if shift is None:
            weights = block.weights()
            shift = xp.astype(weights / weights.sum(), rows.dtype) @ rows[:, 1:]
        rows[:, 1:] -= shift
        if block.w is not None:
            rows *= xp.sqrt(block.w)[:, None]
        yield padded, shift


def _stacked(*parts: Array) -> Array:
    return namespace(parts[0]).concat([part.T for part in parts], axis=1).T


def _add_outer(matrix: Array, scale: float, vector: Array) -> None:
    """matrix += scale vectorᴴ vector, in bands, so as not to allocate a second matrix."""
    column = scale * vector.conj()[:, None]
    for start in range(0, matrix.shape[0], _BAND):
        matrix[start : start + _BAND] += column[start : start + _BAND] * vector
