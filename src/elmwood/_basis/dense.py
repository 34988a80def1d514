# mypy: disable-error-code="arg-type, attr-defined"
"""Groups of nodes of one type, in which every node sees every feature.

The last axis of each array runs over the nodes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from elmwood._arrays import elementwise
from elmwood._arrays.backend import Array, dense, double, empty_columns, namespace
from elmwood._arrays.linalg import product, squared_norms
from elmwood._basis.types import Node, name_of, type_of
from elmwood._records import record

# A damped node is held below exp(4), so that one far row cannot outweigh all the others.
MOST_GROWTH = 4.0


@dataclass(frozen=True, eq=False)
class Group:
    """`weights` and `biases` are the a and b of each node. `on_rows` if a is made of rows."""

    node: Node
    weights: Array
    biases: Array
    on_rows: bool

    @property
    def size(self) -> int:
        return int(self.biases.shape[-1])

    def write(self, x: Array, out: Array) -> None:
        """Put each node's output for the rows of `x` in a column of `out`."""
        self._argument(x, out)
        type_of(self.node).activate(out)

    def take(self, index: Array) -> Self:
        return self._with_arrays(lambda _, array: _taken(array, index))

    def join(self, others: Sequence[Self]) -> Self:
        """These nodes, then those of other groups of the same type."""
        return self._with_arrays(lambda name, own: _joined([own, *(vars(o)[name] for o in others)]))

    def parameters(self, n_features: int) -> tuple[Array, Array]:
        return dense(self.weights), self.biases

    def label(self) -> str:
        return name_of(self.node)

    def _with_arrays(self, changed: Callable[[str, Array], Array]) -> Self:
        fields = [(name, getattr(self, name)) for name in self.__dataclass_fields__]
        return type(self)(*[changed(k, v) if hasattr(v, "ndim") else v for k, v in fields])

    def _argument(self, x: Array, out: Array) -> None:
        product(x, self.weights, out)
        out += self.biases


@record("projection")
@dataclass(frozen=True, eq=False)
class Projection(Group):
    """g(a·x + b)."""


@record("damped")
@dataclass(frozen=True, eq=False)
class Damped(Group):
    """cos(a·x + b) exp(-s), where s is a second projection."""

    damping: Array
    offsets: Array

    def write(self, x: Array, out: Array) -> None:
        super().write(x, out)
        envelope = empty_columns(out.shape[0], self.size, out)
        product(x, self.damping, envelope)
        envelope += self.offsets
        elementwise.clip(envelope, low=-MOST_GROWTH)
        elementwise.decay(envelope)
        out *= envelope


@record("radial")
@dataclass(frozen=True, eq=False)
class Radial(Group):
    """g(b‖x - a‖)."""

    def _argument(self, x: Array, out: Array) -> None:
        centres, squares = self.weights, out
        # The expanded square cancels near a centre, and a cusp's root magnifies what is lost.
        if type_of(self.node).has_cusp and out.dtype.itemsize < 8:
            x, centres = double(x), double(centres)
            squares = empty_columns(out.shape[0], self.size, double(self.biases))
        product(x * -2, centres, squares)
        squares += squared_norms(x)[:, None]
        squares += squared_norms(centres.T)
        namespace(out).multiply(squares, self.biases**2, out=out)
        elementwise.clip(out, low=0)


@record("fuzzy")
@dataclass(frozen=True, eq=False)
class Fuzzy(Group):
    """Πᵢ exp(-(rᵢ(xᵢ - aᵢ))²) divided by its sum over the group, with `rates` r.

    b is the mean of a node's rates.
    """

    rates: Array

    def write(self, x: Array, out: Array) -> None:
        xp = namespace(out)
        # Far from every rule, the squares are large and only their differences count.
        x, centres, precisions = double(x), double(self.weights), double(self.rates) ** 2
        squares = (x.power(2) if sparse.issparse(x) else x * x) @ precisions
        squares -= x @ (2 * precisions * centres)
        squares += (precisions * centres**2).sum(0)
        xp.subtract(squares, xp.min(squares, axis=1, keepdims=True), out=out)
        elementwise.decay(out)
        out /= xp.sum(out, axis=1, keepdims=True)


def _taken(array: Array, index: Array) -> Array:
    return array.take(index, axis=-1) if type(array) is np.ndarray else array[:, index]


def _joined(arrays: list[Array]) -> Array:
    return (
        np.concatenate(arrays, -1)
        if type(arrays[0]) is np.ndarray
        else sparse.hstack(arrays, "csr")
    )
