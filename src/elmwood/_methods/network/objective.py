"""The network's loss and its exact gradient, summed over blocks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array, namespace, to_host
from elmwood._arrays.linalg import product
from elmwood._calibration.probabilities import Calibration
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._methods.network.layers import Network
from elmwood._solvers.descent import Vector
from elmwood._solvers.losses import Loss


@dataclass(frozen=True)
class CalibratedLoss:
    """A loss of the logits that a refined ELM's `calibration` makes of the scores."""

    loss: Loss
    calibration: Calibration

    def backward(self, scores: Array, targets: Array) -> Array:
        logits, derivatives = self.calibration.logits(scores)
        losses = self.loss.backward(logits, targets)
        namespace(scores).multiply(logits, derivatives, out=scores)
        return losses


class _Workspace(NamedTuple):
    """One thread's memory. `sums` is [gradient, loss, weight], and `gradient` views its start."""

    scratch: Array
    sums: Array
    gradient: Network


class NetworkObjective:
    """The mean loss of `rows`, plus decay/2 × ‖w - anchor‖², for networks like `shape`."""

    def __init__(
        self,
        rows: Rows,
        shape: Network,
        loss: Loss | CalibratedLoss,
        decay: float,
        anchor: Vector | float = 0.0,
    ) -> None:
        self._rows, self._loss, self._decay, self._anchor = rows, loss, decay, anchor
        self._weights = rows.backend.put(np.zeros(shape.n_weights))
        self._network = shape.with_vector(self._weights)
        self._height = shape.scratch_rows
        self._block_rows = min(rows.block_rows(2 * self._height), rows.n_rows)
        # Set so that threads start at about 1.5 ms a pass, where they begin to pay.
        self._work_per_row = shape.n_weights + 20 * self._height
        # Fresh memory would be paged in again at every pass.
        self._spare: list[_Workspace] = []

    def __call__(self, w: Vector) -> tuple[float, Vector]:
        self._weights[...] = self._rows.backend.put(w)
        sums = to_host(
            self._rows.reduce(
                self._sum_blocks, add, block_rows=self._block_rows, work_per_row=self._work_per_row
            )
        )
        sums /= sums[-1]
        away, gradient = w - self._anchor, sums[:-2]
        loss = sums[-2] + self._decay / 2 * away.dot(away)
        away *= self._decay
        gradient += away
        return loss, gradient

    def _sum_blocks(self, blocks: Iterator[Block]) -> Array:
        space, xp = self._take_workspace(), namespace(self._weights)
        total = xp.zeros_like(space.sums, dtype=xp.float64)
        # A trial step may overflow. The solver sees that in the loss, and steps back.
        with np.errstate(all="ignore"):
            for block in blocks:
                self._propagate(block, space)
                total += space.sums
        self._spare.append(space)
        return total

    def _take_workspace(self) -> _Workspace:
        try:
            return self._spare.pop()
        except IndexError:
            weights = self._weights
            scratch, sums = (
                namespace(weights).empty(size, dtype=weights.dtype, device=weights.device)
                for size in (2 * self._height * self._block_rows, len(weights) + 2)
            )
            return _Workspace(scratch, sums, self._network.with_vector(sums))

    def _propagate(self, block: Block, space: _Workspace) -> None:
        """Write one block's sums, by back-propagation."""
        network, gradient, n_rows = self._network, space.gradient, len(block)
        xp = namespace(space.sums)
        scratch, spare = space.scratch[: 2 * self._height * n_rows].reshape(2, -1, n_rows)
        read, errors = network.forward(block.x, scratch)
        losses = self._loss.backward(errors, block.t.T)
        if block.w is not None:
            losses *= block.w
            errors *= block.w
        space.sums[-2], space.sums[-1] = losses.sum(), n_rows if block.w is None else block.w.sum()

        if network.direct.shape[1]:
            product(errors, block.x[:, read[0].shape[0] :], gradient.direct)
        for depth in range(len(read) - 1, 0, -1):
            product(errors, read[depth].T, gradient.layers[depth])
            weights = network.layers[depth][:, :-1].T
            earlier, spare = spare[: len(weights)], spare[len(weights) :]
            # NumPy's matrix product is ten times slower than this for a single column.
            (xp.multiply if len(errors) == 1 else xp.matmul)(weights, errors, out=earlier)
            ACTIVATIONS[network.activation].chain(earlier, read[depth][:-1])
            errors = earlier
        product(errors, read[0].T, gradient.layers[0])
