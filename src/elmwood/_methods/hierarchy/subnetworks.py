"""Nodes that are small ELMs, each fitted to what those before it leave unexplained."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import serial_blas
from elmwood._basis.base import Basis
from elmwood._basis.draw import NodeSampler
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.transforms import Columns
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import draw_sample
from elmwood._data.blocks.splits import hold_out
from elmwood._solvers.ridge.ridge import fit_ridge, require_room
from elmwood._solvers.ridge.solution import HeldOut, Ridge

_MOST_ROWS = 16384
_MOST_CELLS = 2**25
_DRAWING_ROWS = 512
_ROWS_OF_A_RARE_CLASS = 500
_HELD_OUT_ONE_IN = 8
_PATIENCE = 30


@dataclass(frozen=True, eq=False)
class Subnetworks(Basis):
    """Each node is the one output of a machine."""

    machines: tuple[Machine, ...]

    on_rows = True

    @property
    def size(self) -> int:
        return len(self.machines)

    @property
    def biases(self) -> Array:
        return self.machines[0].intercept

    def label(self) -> str:
        return f"subnetworks of {self.machines[0].layer.size:,} nodes"

    def write(self, x: Array, out: Array) -> None:
        for j, machine in enumerate(self.machines):
            out[:, j] = machine(x)[:, 0]

    def trace(self, x: Array) -> Array:
        return np.hstack([machine(x) for machine in self.machines])


def grow_subnetworks(
    rows: Rows, most: int, size: int, node: str, rng: np.random.Generator, *, has_classes: bool
) -> tuple[Layer, Block]:
    """As many subnetworks as help on held-out rows, up to `most`, and their scores for those."""
    most_rows = int(np.clip(_MOST_CELLS // rows.n_inputs, 2048, _MOST_ROWS))
    least_per_class = min(_ROWS_OF_A_RARE_CLASS, most_rows // (2 * rows.n_outputs)) * has_classes
    sample, _ = draw_sample(rows, most_rows, rng, least_per_class=least_per_class)
    require_room(len(sample), size, rows.n_outputs)
    most = min(most, len(sample))
    require_memory(8.0 * most * len(sample), f"{most:,} subnetworks", "Lower layer_sizes.")
    kept, held = hold_out(sample, _HELD_OUT_ONE_IN, rng, has_classes=has_classes)
    weights, shares = sample.weights() / sample.weights().mean(), np.zeros(len(sample))
    shares[kept] = weights[kept] / weights[kept].sum()
    residuals, training = sample.t - shares @ sample.t, sample.x[kept]
    basis = np.empty((most + 1, len(sample)))
    basis[0] = 1
    machines, least, best, scores = [], np.inf, 0, sample.t[held]
    with serial_blas():
        for count in range(1, most + 1):
            machines.append(
                _fitted(Block(training, residuals[kept], weights[kept]), size, node, rng)
            )
            outputs = machines[-1](sample.x)[:, 0]
            outputs -= basis[:count] @ (shares * outputs) @ basis[:count]
            length = np.sqrt(shares @ outputs**2)
            basis[count] = outputs / length if length > 1e-9 else 0
            residuals -= basis[count, :, None] * ((shares * basis[count]) @ residuals)
            rows.progress("Adding subnetworks", count - 1, most)
            if (error := weights[held] @ np.square(residuals[held]).sum(axis=1)) < least:
                least, best, scores = error, count, sample.t[held] - residuals[held]
            elif count >= best + _PATIENCE:
                break
    rows.progress("Adding subnetworks", most, most)
    held_out = HeldOut(scores, sample.t[held], weights[held], lambda: sample.x[held])
    return Layer((Subnetworks(tuple(machines[:best])),)), held_out


def _fitted(block: Block, size: int, node: str, rng: np.random.Generator) -> Machine:
    """On some of the features, with the one output that explains the most of the targets."""
    width = block.x.shape[1]
    count = min(round(np.exp(rng.uniform(np.log(width) / 3, np.log(width)))) + 1, width)
    columns = Columns(np.sort(rng.choice(width, count, replace=False)))
    rows = Rows.of(Block(columns(block.x), block.t, block.w))
    source = NodeSampler(rows.sample(_DRAWING_ROWS, rng), rng, "pairs", 1.0, size)
    layer = HOST.put(Layer((source.group(node, size),)))
    solution = fit_ridge(rows, layer, Ridge(None), any_precision=False)
    outputs = layer(source.sample.x) @ solution.beta + solution.intercept
    energies, mixes = np.linalg.eigh(outputs.T @ outputs / len(outputs))
    mix = mixes[:, -1:] / (np.sqrt(abs(energies[-1])) or 1)
    return Machine(Layer(layer.groups, columns), solution.beta @ mix, solution.intercept @ mix)
