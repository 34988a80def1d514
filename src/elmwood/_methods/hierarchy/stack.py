"""One hierarchy, from the first layer to the readout, and the mean of several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import HOST, Array, Backend, empty_columns, is_sparse
from elmwood._basis.draw import draw_layer
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import direct
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._methods.hierarchy.codes import Coding, learn_codes, without_outliers
from elmwood._methods.hierarchy.subnetworks import grow_subnetworks
from elmwood._solvers.growth.pipeline import Plan, grow
from elmwood._solvers.ridge.ridge import fit_ridge, require_room
from elmwood._solvers.ridge.solution import HeldOut, Ridge
from elmwood._tracing.traced import is_traced

_CODING_ROWS = 16384
_CODING_CELLS = 2**25
_MOST_CODES = 32
_MOST_SUBNETWORKS = 300
_WIDEST_LINKED = 2048


@dataclass(frozen=True, eq=False)
class SkipConnection:
    """The inputs, and then their codes. Sparse rows stay sparse."""

    codes: Layer
    n_inputs: int

    @property
    def size(self) -> int:
        return self.n_inputs + self.codes.size

    def __call__(self, x: Array) -> Array:
        if is_traced(x):
            return np.hstack([x, self.codes(x)])
        if is_sparse(x):
            joined: Array = sparse.hstack([x, sparse.csr_array(self.codes(x))], "csr")
            return joined
        out = empty_columns(len(x), self.size, x)
        out[:, : self.n_inputs] = x
        self.codes.write(x, out[:, self.n_inputs :])
        return out


@dataclass(frozen=True)
class Member:
    """One hierarchy. `held_out(most)` gives scores of rows that its readout did not learn from."""

    machine: Machine
    alpha: float
    dtype: str
    held_out: Callable[[int], Block]
    are_logits: bool = False


@dataclass(frozen=True)
class RidgeReadout:
    ridge: Ridge
    any_precision: bool
    rng: np.random.Generator

    def fit(self, rows: Rows, layer: Layer, held_out: Block | None = None) -> Member:
        """Nodes that were chosen on the rows bring their own `held_out` scores."""
        solution = fit_ridge(rows, layer, self.ridge, any_precision=self.any_precision)
        machine = HOST.put(Machine(layer, solution.beta, solution.intercept))
        return Member(
            machine,
            solution.alpha,
            solution.dtype,
            lambda most: held_out or solution.left_out(most, self.rng),
        )


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Autoencoders of all but the last of `sizes`, under a hidden layer. None is to be chosen."""

    sizes: tuple[int | None, ...]
    coding: Coding
    direct_links: bool
    subnetwork_size: int | None
    plan: Plan

    def fit(self, rows: Rows, readout: RidgeReadout) -> Member:
        size, rng, node = self.sizes[-1], readout.rng, self.coding.node
        if size and not self.subnetwork_size:
            require_room(rows.n_rows, size, rows.n_outputs, rows.backend.device)
        is_narrow = not is_sparse(rows.sample_inputs()) and rows.n_inputs <= _WIDEST_LINKED
        front: Layer | SkipConnection | None = self._autoencoders(rows, rng)
        if (
            isinstance(front, Layer)
            and self.direct_links
            and (is_narrow or not self.subnetwork_size)
        ):
            front = SkipConnection(front, rows.n_inputs)
        coded = rows if front is None else _through(rows, front)
        n_kept = 0 if isinstance(front, Layer) else rows.n_inputs

        if self.subnetwork_size and rows.n_inputs and rows.n_rows >= 8:
            most, has_classes = size or _MOST_SUBNETWORKS, self.plan.task == "classes"
            top, held_out = grow_subnetworks(
                coded, most, self.subnetwork_size, node, rng, has_classes=has_classes
            )
            return readout.fit(rows, Layer((top,), front), _before_coding(held_out, n_kept))
        if size is None and (grown := grow(coded, self.plan, rng)):
            machine = replace(grown.machine, layer=Layer((grown.machine.layer,), front))
            held_out = _before_coding(grown.held_out, n_kept)
            if self.plan.task == "values" and readout.ridge.alpha is not None:
                return readout.fit(rows, machine.layer, held_out)
            # Small models are cheap in float64, where a row's result does not depend on its batch.
            is_single = readout.any_precision and rows.n_rows >= 2000
            dtype = "float32" if is_single else rows.backend.dtype
            return Member(
                machine, grown.alpha, dtype, lambda _: held_out, grown.report.loss == "log"
            )
        size = size or min(1000, 2 * rows.n_rows)
        top = draw_layer(coded, size, self.plan.nodes or "relu", "auto", 1.0, rng)
        is_linked = self.direct_links and is_narrow and coded.n_inputs
        linked = (direct(np.arange(coded.n_inputs)),) if is_linked else ()
        return readout.fit(rows, Layer((*top.groups, *linked), front))

    def _autoencoders(self, rows: Rows, rng: np.random.Generator) -> Layer | None:
        """Each learns from the codes of the one before, on a sample of the rows."""
        if len(self.sizes) == 1 or not rows.n_inputs:
            return None
        most = int(np.clip(_CODING_CELLS // rows.n_inputs, 4096, _CODING_ROWS))
        sample = without_outliers(rows).sample(most, rng)
        x, stack = sample.x, None
        for size in self.sizes[:-1]:
            x = x if stack is None else Layer(stack.groups)(x)
            count = size or min(-(-x.shape[1] // 2), _MOST_CODES)
            inputs = Rows.of(Block(x, w=sample.w), rows.backend, rows.progress)
            stack = Layer(learn_codes(inputs, count, self.coding, rng)[0].groups, stack)
        return stack


def _before_coding(held_out: Block, n_kept: int) -> Block:
    """With only the first `n_kept` inputs, which a skip connection has passed on unchanged."""
    if not (n_kept and isinstance(held_out, HeldOut)):
        return Block(held_out.x, held_out.t, held_out.w)
    return replace(held_out, inputs=lambda: held_out.inputs()[:, :n_kept])


def pooled(held_out: Sequence[Block]) -> Block:
    """The members' held-out rows together. Their mean errs less than they do, if anything."""
    return held_out[0] if len(held_out) == 1 else Block.stack(held_out)


def mean_of_machines(machines: Sequence[Machine]) -> Machine:
    """One machine with all their nodes."""
    if len(machines) == 1:
        return machines[0]
    return Machine(
        Layer(tuple(machine.layer for machine in machines)),
        np.concatenate([machine.beta for machine in machines]) / len(machines),
        np.mean([machine.intercept for machine in machines], axis=0),
    )


def levels_of(layer: Layer) -> list[list[Any]]:
    """The groups of nodes at each depth of one hierarchy, from the inputs up."""
    levels = [layer.leaves]
    while layer.transform is not None:
        layer = (
            layer.transform.codes
            if isinstance(layer.transform, SkipConnection)
            else layer.transform
        )
        levels.append(layer.leaves)
    return levels[::-1]


def _through(rows: Rows, layer: Layer | SkipConnection) -> Rows:
    """The rows with the layer's outputs as their inputs, made on the host."""
    layers = {dtype: Backend(dtype=dtype).put(layer) for dtype in ("float32", "float64")}

    def source(index: Index, dtype: str) -> Block:
        block = rows.source(index, dtype)
        return Block(layers[dtype](block.x), block.t, block.w)

    return replace(rows, source=source, n_inputs=layer.size)
