"""A fitted network: its inputs, its layers, and bounds on a regressor's outputs."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import HOST, Array, dense, namespace
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.targets import MARGIN, range_of
from elmwood._methods.network.features import NetworkInputs
from elmwood._methods.network.layers import Network
from elmwood._tracing.traced import is_traced


@dataclass(frozen=True, eq=False)
class OutputBounds:
    """Keeps scores near the targets inside the training ranges, and at most linear outside.

    The ranges of the `features` and of the `targets` are each two rows.
    """

    features: Array
    targets: Array

    def __call__(self, x: Array, scores: Array) -> Array:
        """Far out, the margin is the targets' range for each range that a row lies outside."""
        xp, (least, most) = namespace(scores), self.targets
        margin = MARGIN * (most - least)
        if not is_traced(x) and not xp.any((scores < least - margin) | (scores > most + margin)):
            return scores
        low, high = self.features
        if len(low):
            x, rates = dense(x), (high > low) / (high - low + 1e-30)
            beyond = xp.clip(xp.maximum(low - x, x - high), 0.0, None) @ rates[:, None]
            margin = xp.maximum(margin, beyond * (most - least))
        return xp.minimum(xp.maximum(scores, least - margin), most + margin)


@dataclass(frozen=True, eq=False)
class NetworkMachine:
    """The whole fitted function. `offset` is added to the network's scores."""

    inputs: NetworkInputs
    network: Network
    offset: float = 0.0
    bounds: OutputBounds | None = None

    def __call__(self, x: Array) -> Array:
        if is_traced(x):
            scores = self.network.trace(*self.inputs.trace(x))
        else:
            scores = self.network.scores(self.inputs(x))
        if self.offset:
            scores += self.offset
        return scores if self.bounds is None else self.bounds(x, scores)

    @property
    def width(self) -> int:
        """About how many numbers a row makes on its way."""
        return 2 * self.network.scratch_rows + self.inputs.n_fixed


def learn_bounds(rows: Rows, earlier: OutputBounds | None) -> OutputBounds:
    """Rows that stay sparse keep no ranges, so their margin never grows."""

    def ends(block: Block) -> Array:
        parts = [range_of(block.t), *([] if rows.is_sparse else [ranges_of(block.x)])]
        return np.hstack(parts)

    found = replace(rows, backend=HOST).map(ends, work_per_row=32 * rows.n_inputs)
    found += [np.hstack([earlier.targets, earlier.features])] if earlier else []
    both = np.array([np.min(found, axis=(0, 1)), np.max(found, axis=(0, 1))])
    return OutputBounds(both[:, rows.n_outputs :].copy(), both[:, : rows.n_outputs].copy())
