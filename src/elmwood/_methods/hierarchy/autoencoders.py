"""Codes with their decoder, of each kind: principal axes, non-negative parts, and nodes."""

from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Rows
from elmwood._methods.hierarchy.codes import (
    Coding,
    centred_nodes,
    learn_codes,
    learn_decoder,
    links,
)
from elmwood._methods.hierarchy.nonnegative import Parts, learn_parts
from elmwood._methods.hierarchy.subspace import principal_subspace

_MOST_ROUNDS = 1000
_AXES_TOLERANCE, _PARTS_TOLERANCE = 1e-6, 1e-4
_MOST_DECODER_NODES = 600
_MOST_DECODER_WEIGHTS = 2**22


class Autoencoder(NamedTuple):
    codes: Layer | Parts
    decoder: Machine
    n_rounds: int
    converged: bool


class Limits(NamedTuple):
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
    limits: Limits,
    rng: np.random.Generator,
    scatter: tuple[Array, Array] | None,
) -> Autoencoder:
    """PCA, whose axes are also the decoder unless that is to have nodes."""
    found = principal_subspace(rows, count, *limits.filled(_AXES_TOLERANCE), rng, scatter)
    codes = centred_nodes(found.axes, found.mean)
    decoder = (
        learn_decoder(rows, codes, n_nodes, rng) if n_nodes else _linear(found.axes.T, found.mean)
    )
    return Autoencoder(codes, decoder, found.n_rounds, found.converged)


def by_parts(rows: Rows, count: int, limits: Limits, rng: np.random.Generator) -> Autoencoder:
    """NMF, whose parts are also the decoder."""
    codes, n_rounds, converged = learn_parts(rows, count, *limits.filled(_PARTS_TOLERANCE), rng)
    return Autoencoder(codes, _linear(codes.parts, np.zeros(rows.n_inputs)), n_rounds, converged)


def by_nodes(
    rows: Rows, count: int, n_nodes: int, coding: Coding, rng: np.random.Generator
) -> Autoencoder:
    """An ELM's readout as the codes' weights. Its few rounds do not aim to converge."""
    codes, n_rounds = learn_codes(rows, count, coding, rng)
    return Autoencoder(codes, learn_decoder(rows, codes, n_nodes, rng), n_rounds, True)


def _linear(components: Array, mean: Array) -> Machine:
    return Machine(Layer((links(len(components)),)), components, mean)
