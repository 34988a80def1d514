"""Codes with their decoder, of each kind: principal axes, non-negative parts, and nodes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import direct
from elmwood._basis.soundness import check_part
from elmwood._data.blocks.rows import Rows
from elmwood._methods.hierarchy.codes import (
    Coding,
    centred_nodes,
    learn_codes,
    learn_decoder,
)
from elmwood._methods.hierarchy.nonnegative import NonNegativeCodes, learn_parts
from elmwood._methods.hierarchy.restoring import Restorer
from elmwood._methods.hierarchy.subspace import principal_subspace
from elmwood._records import record

_MOST_ROUNDS = 1000
_AXES_TOLERANCE, _PARTS_TOLERANCE = 1e-6, 1e-4
_MOST_DECODER_NODES = 600
_MOST_DECODER_WEIGHTS = 2**22


@record("autoencoder")
@dataclass(frozen=True, eq=False)
class Autoencoder:
    """`codes` is the basis and `decoder` its readout, and `restorer` undoes the encoding."""

    codes: Layer | NonNegativeCodes
    decoder: Machine
    restorer: Restorer

    def __call__(self, x: Array) -> Array:
        return self.codes(x)

    def check_shapes(self, width: int) -> None:
        check_part(self.codes, width)
        check_part(self.decoder, self.codes.size)


class AutoencoderFit(NamedTuple):
    codes: Layer | NonNegativeCodes
    decoder: Machine
    n_rounds: int
    converged: bool


class Stopping(NamedTuple):
    """None is the method's usual value."""

    most_rounds: int | None
    tolerance: float | None

    def filled(self, usual_tolerance: float) -> tuple[int, float]:
        tolerance = usual_tolerance if self.tolerance is None else self.tolerance
        return self.most_rounds or _MOST_ROUNDS, tolerance


def usual_decoder_nodes(rows: Rows) -> int:
    return min(rows.n_rows // 4, _MOST_DECODER_NODES, _MOST_DECODER_WEIGHTS // rows.n_inputs)


def by_axes(
    rows: Rows,
    count: int,
    n_nodes: int,
    stopping: Stopping,
    rng: np.random.Generator,
    scatter: tuple[Array, Array] | None,
) -> AutoencoderFit:
    """PCA, whose axes are also the decoder unless that is to have nodes."""
    found = principal_subspace(rows, count, *stopping.filled(_AXES_TOLERANCE), rng, scatter)
    codes = centred_nodes(found.axes, found.mean)
    decoder = (
        learn_decoder(rows, codes, n_nodes, rng) if n_nodes else _linear(found.axes.T, found.mean)
    )
    return AutoencoderFit(codes, decoder, found.n_rounds, found.converged)


def by_parts(
    rows: Rows, count: int, stopping: Stopping, rng: np.random.Generator
) -> AutoencoderFit:
    """NMF, whose parts are also the decoder."""
    codes, n_rounds, converged = learn_parts(rows, count, *stopping.filled(_PARTS_TOLERANCE), rng)
    return AutoencoderFit(codes, _linear(codes.parts, np.zeros(rows.n_inputs)), n_rounds, converged)


def by_nodes(
    rows: Rows, count: int, n_nodes: int, coding: Coding, rng: np.random.Generator
) -> AutoencoderFit:
    """An ELM's readout as the codes' weights. Its few rounds do not aim to converge."""
    codes, n_rounds = learn_codes(rows, count, coding, rng)
    return AutoencoderFit(codes, learn_decoder(rows, codes, n_nodes, rng), n_rounds, True)


def _linear(components: Array, mean: Array) -> Machine:
    return Machine(Layer((direct(np.arange(len(components))),)), components, mean)
