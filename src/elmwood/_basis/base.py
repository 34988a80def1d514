"""What every basis can do, and what groups of nodes with weights and biases add to that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense, empty_columns
from elmwood._basis.expansions import Expansion
from elmwood._basis.intervals import Interval
from elmwood._basis.types import Node, name_of
from elmwood._tracing.traced import is_traced


class Basis(ABC):
    """`size` functions of a row. `on_rows` if they hold values from training rows.

    A subclass gives `size` and `write`. Its exports and input gradients follow from `write`.
    """

    on_rows: bool
    is_coupled: ClassVar[bool] = False
    """Whether each node's output depends on the others, so that none can be left out."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def write(self, x: Array, out: Array) -> None:
        """Put each node's output for the rows of `x` in a column of `out`."""

    def __call__(self, x: Array) -> Array:
        if is_traced(x):
            return self.trace(x)
        # Nodes with parameters give their own precision and device to the outputs.
        out = empty_columns(x.shape[0], self.size, getattr(self.leaves[0], "biases", x))
        self.write(x, out)
        return out

    def trace(self, x: Array) -> Array:
        """The outputs for a traced x. Overridden where `write` fills `out` a part at a time."""
        self.write(x, out := np.empty_like(x))
        return out

    @property
    def leaves(self) -> list[Any]:
        """The groups of nodes in it, in the order of their outputs."""
        return [self]

    def label(self) -> str:
        """What `describe` calls these nodes."""
        return type(self).__name__.lower()

    def can_bound(self, order: int) -> bool:
        """Whether it has `bounds` for derivatives of this order."""
        return False

    @property
    def can_expand(self) -> bool:
        """Whether it has an `expansion`."""
        return False


@dataclass(frozen=True, eq=False)
class Group(Basis):
    """Nodes of the type `node`, with `weights` a and `biases` b.

    The last axis of each array runs over the nodes.
    """

    node: Node
    weights: Array
    biases: Array
    on_rows: bool

    is_narrow: ClassVar[bool] = False
    """Whether each node sees only a few features, so that its cost does not grow with them."""

    @property
    def size(self) -> int:
        return int(self.biases.shape[-1])

    def label(self) -> str:
        return name_of(self.node)

    def take(self, index: Array) -> Self:
        return self._with_arrays(lambda _, array: _taken(array, index))

    def join(self, others: Sequence[Self]) -> Self:
        """These nodes, then those of other groups of the same type."""
        return self._with_arrays(lambda name, own: _joined([own, *(vars(o)[name] for o in others)]))

    def parameters(self, n_features: int) -> tuple[Array, Array]:
        """Each node's weights or centre as a column, and its bias or inverse width."""
        return dense(self.weights), self.biases

    def credit(self, gains: Array, n_features: int) -> Array:
        """The nodes' `gains`, shared among the features, if the nodes favour any."""
        return np.zeros(n_features)

    def bounds(self, features: tuple[int, ...], low: Array, high: Array) -> Interval:
        """The range of each node's derivative in `features`, over each row's box."""
        raise NotImplementedError

    def expansion(self, centres: Array, highest: int) -> Expansion:
        """The derivatives up to the `highest` order at each of the `centres`."""
        raise NotImplementedError

    @property
    def steepness(self) -> Array:
        """Where there is an `expansion`, how fast each node's argument moves with each feature."""
        raise NotImplementedError

    def sensitivity(self, low: Array, high: Array) -> Array:
        """Where there are bounds or an expansion, what limits each node's rounding in a box.

        One row has its greatest size, and one its change for a relative change in all that it sums.
        """
        raise NotImplementedError

    def _with_arrays(self, changed: Callable[[str, Array], Array]) -> Self:
        fields = ((name, getattr(self, name)) for name in self.__match_args__)
        values: list[Any] = [changed(k, v) if hasattr(v, "ndim") else v for k, v in fields]
        return type(self)(*values)


def _taken(array: Array, index: Array) -> Array:
    return array.take(index, axis=-1) if type(array) is np.ndarray else array[:, index]


def _joined(arrays: list[Array]) -> Array:
    if type(arrays[0]) is np.ndarray:
        return np.concatenate(arrays, -1)
    joined: Array = sparse.hstack(arrays, "csr")
    return joined
