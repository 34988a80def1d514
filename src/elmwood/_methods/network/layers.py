"""The network's weights, and its forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from elmwood._arrays.backend import Array, empty_columns, namespace
from elmwood._arrays.linalg import product
from elmwood._arrays.memory import require_memory
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._solvers.descent import Vector

# Large starting weights leave ripples that training is slow to remove.
_FIRST_GAIN, _LAST_GAIN = 0.42, 0.21
# The solver's memory of steps, its working vectors and each thread's gradient.
_BYTES_A_WEIGHT = 8 * 64


@dataclass(frozen=True, eq=False)
class Network:
    """Each of `layers` has a row for each node: its weights, then its bias.

    It reads rows of [inputs, 1, fixed features]. The fixed features skip the hidden layers,
    and reach the scores through the weights `direct`.
    """

    layers: tuple[Array, ...]
    direct: Array
    activation: str

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of nodes in each hidden layer."""
        return tuple(layer.shape[0] for layer in self.layers[:-1])

    @property
    def scratch_rows(self) -> int:
        return sum(layer.shape[0] + 1 for layer in self.layers)

    @property
    def n_weights(self) -> int:
        return sum(len(matrix) * matrix.shape[1] for matrix in (*self.layers, self.direct))

    def vector(self) -> Vector:
        return np.concatenate([*self.layers, self.direct], axis=None, dtype=np.float64)

    def with_vector(self, vector: Array) -> Network:
        """A network of this shape whose weights are views of `vector`."""
        shapes = [matrix.shape for matrix in (*self.layers, self.direct)]
        ends = pairwise(accumulate((rows * columns for rows, columns in shapes), initial=0))
        *layers, direct = (vector[a:b].reshape(s) for (a, b), s in zip(ends, shapes, strict=True))
        return replace(self, layers=tuple(layers), direct=direct)

    def forward(self, x: Array, scratch: Array) -> tuple[list[Array], Array]:
        """What each layer reads, and the scores, with a column for each row of x.

        They are written into `scratch`, which has `scratch_rows` rows.
        """
        apply = ACTIVATIONS[self.activation].apply
        n_read = self.layers[0].shape[1]
        read = [(x if n_read == x.shape[1] else x[:, :n_read]).T]
        for layer in self.layers[:-1]:
            outputs, scratch = scratch[: len(layer) + 1], scratch[len(layer) + 1 :]
            product(read[-1].T, layer.T, outputs[:-1].T)
            apply(outputs[:-1])
            outputs[-1] = 1
            read.append(outputs)
        scores = scratch[:-1]
        product(read[-1].T, self.layers[-1].T, scores.T)
        if self.direct.shape[1]:
            scores += self.direct @ x[:, n_read:].T
        return read, scores

    def scores(self, x: Array) -> Array:
        """A row of scores for each row of [inputs, 1, fixed features]."""
        scratch = empty_columns(x.shape[0], self.scratch_rows, self.direct).T
        return namespace(scratch).asarray(self.forward(x, scratch)[1].T, copy=True)

    def trace(self, z: Array, fixed: Array | None) -> Array:
        """The same scores for traced inputs, which cannot be written into scratch."""
        for depth, layer in enumerate(self.layers):
            if depth:
                ACTIVATIONS[self.activation].apply(z)
            z = z @ layer[:, :-1].T + layer[:, -1]
        return z if fixed is None else z + fixed @ self.direct.T


def random_network(
    x: Array, sizes: Sequence[int], n_outputs: int, activation: str, rng: np.random.Generator
) -> Network:
    """Small random weights. Each first-layer node bends at one of the rows `x`, of [inputs, 1]."""
    widths = [x.shape[1] - 1, *sizes, n_outputs]
    require_room(sum((before + 1) * after for before, after in pairwise(widths)))
    layers = [rng.normal(size=(after, before + 1)) for before, after in pairwise(widths)]
    for layer in layers:
        layer *= ACTIVATIONS[activation].gain / np.sqrt(layer.shape[1])
        layer[:, -1] = 0
    layers[0] *= _FIRST_GAIN
    layers[-1] *= _LAST_GAIN
    if sizes:
        layers[0][:, -1] = -(x[rng.integers(x.shape[0], size=sizes[0])] * layers[0]).sum(axis=1)
    return Network(tuple(layers), np.zeros((n_outputs, 0)), activation)


def require_room(n_weights: int) -> None:
    what = f"Training {n_weights:,} weights"
    require_memory(n_weights * _BYTES_A_WEIGHT, what, "Use fewer nodes.")
