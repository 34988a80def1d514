"""A hidden layer: groups of nodes side by side, and the linear readout on top of one."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.base import Basis
from elmwood._basis.soundness import check_part, width_after


@dataclass(frozen=True, eq=False)
class Layer(Basis):
    """If there is a `transform`, the groups see its output in place of the features."""

    groups: tuple[Any, ...]
    transform: Any = None

    @cached_property
    def edges(self) -> list[int]:
        return [0, *itertools.accumulate(group.size for group in self.groups)]

    @property
    def size(self) -> int:
        return self.edges[-1]

    def write(self, x: Array, out: Array) -> None:
        if self.transform is not None:
            x = self.transform(x)
        for group, start, stop in zip(self.groups, self.edges, self.edges[1:], strict=False):
            group.write(x, out[:, start:stop])

    def trace(self, x: Array) -> Array:
        if self.transform is not None:
            x = self.transform(x)
        return np.hstack([group(x) for group in self.groups])

    def check_shapes(self, width: int) -> None:
        check_part(self.groups, width_after(self.transform, width))

    @cached_property
    def leaves(self) -> list[Any]:
        return [leaf for group in self.groups for leaf in group.leaves]

    def needed_for(self, is_wanted: Array) -> Array:
        """The numbers of the nodes that these depend on."""
        parts = np.split(is_wanted, np.cumsum([leaf.size for leaf in self.leaves])[:-1])
        pairs = zip(self.leaves, parts, strict=True)
        return np.flatnonzero(
            np.concatenate([part | (leaf.is_coupled and part.any()) for leaf, part in pairs])
        )

    def take(self, index: Array) -> Layer:
        """The nodes with these rising numbers, which come from `needed_for`. At least one."""
        parts = np.split(index, np.searchsorted(index, self.edges[1:-1]))
        places = zip(self.groups, parts, self.edges, strict=False)
        groups = tuple(group.take(part - start) for group, part, start in places if len(part))
        return replace(self, groups=groups)

    def parameters(self, n_features: int) -> tuple[Array, Array]:
        """Each node's weights or centre as a column, and its bias or inverse width."""
        seen = np.arange(n_features) if self.transform is None else self.transform.columns
        inner, biases = zip(*(group.parameters(len(seen)) for group in self.groups), strict=True)
        weights = np.zeros((n_features, self.size), biases[0].dtype)
        weights[seen] = np.hstack(inner)
        return weights, np.concatenate(biases)

    def describe(self) -> list[str]:
        on_rows = sum(group.size for group in self.leaves if group.on_rows)
        source = f"{on_rows:,}, so the model holds values from those rows" if on_rows else "none"
        return [
            f"Nodes: {self.size:,} ({counted_by_type(self.leaves)})",
            f"Nodes centred on or made from training rows: {source}",
        ]


def counted_by_type(groups: Iterable[Any]) -> str:
    """Such as "30 tanh, 5 relu", with the commonest first."""
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.label()] += group.size
    return ", ".join(f"{count:,} {label}" for label, count in counts.most_common())


@dataclass(frozen=True, eq=False)
class Machine:
    """layer(x) @ beta + intercept, for encoded inputs and targets."""

    layer: Layer
    beta: Array
    intercept: Array

    def __call__(self, x: Array) -> Array:
        scores: Array = self.layer(x) @ self.beta + self.intercept
        return scores
