"""A network's errors on new rows, from those on its training rows, since none is held out.

As in generalised cross-validation, they are larger by 1 / (1 - degrees of freedom / rows). The
degrees of freedom come from the Gauss-Newton matrix, in its Kronecker-factored form (K-FAC).
"""

import numpy as np
from scipy.optimize import brentq

from elmwood._arrays.backend import HOST, Array, dense
from elmwood._data.blocks.copies import many_copies
from elmwood._data.blocks.rows import Rows
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood._methods.network.layers import Network
from elmwood._methods.network.machine import NetworkMachine
from elmwood._solvers.ridge.solution import HeldOut

_SEARCHED_CELLS = 2**18
_SPECTRUM_ROWS = 512
# A network that interpolates its rows shows nothing of its errors. They are then taken to be
# this many times a constant's, which are 1 for standardised targets.
_LARGEST_ERROR = 2.0


def approximate_left_out(
    machine: NetworkMachine, rows: Rows, most: int, alpha: float, rng: np.random.Generator
) -> HeldOut:
    """Up to `most` of a regressor's `rows`, with errors as if each row had been left out.

    It is the targets that move: scores that held the errors would mislead the model of the noise.
    """
    machine, sample = HOST.put(machine), rows.sample(most, rng)
    # A copy adds weight, but no evidence.
    searched = rows.sample(_SEARCHED_CELLS // (rows.input_cells + 1) + 2, rng)
    copies = many_copies(searched)
    n_distinct = rows.n_rows * (len(copies.firsts) / len(searched) if copies else 1)
    scores = machine(sample.x)
    errors = scores - sample.t
    some = sample.x[:: -(-len(sample) // _SPECTRUM_ROWS)]
    spectrum = rows.n_rows * _gauss_newton_spectrum(machine.network, machine.inputs(some), rng)
    factor = _inflation(spectrum, n_distinct * errors.shape[1], alpha)
    sizes = np.sqrt(np.average(errors**2, axis=0, weights=sample.w))
    factors = np.minimum(factor, np.maximum(_LARGEST_ERROR / (sizes + 1e-300), 1))
    return HeldOut(scores, scores - factors * errors, sample.w, lambda: sample.x)


def _gauss_newton_spectrum(network: Network, x: Array, rng: np.random.Generator) -> Array:
    """For one row: each layer's eigenvalues are products of those of its inputs and its errors."""
    read, scores = network.forward(x, np.empty((network.scratch_rows, x.shape[0])))
    # With random signs, one pass back stands for a pass from each output.
    errors, parts = rng.choice([-1.0, 1.0], scores.shape), []
    for depth in reversed(range(len(read))):
        parts.append(np.outer(_second_moments(errors), _second_moments(read[depth])))
        if depth:
            errors = network.layers[depth][:, :-1].T @ errors
            ACTIVATIONS[network.activation].chain(errors, read[depth][:-1])
    return np.concatenate(parts, axis=None)


def _second_moments(columns: Array) -> Array:
    """The eigenvalues of the columns' mean outer product, from the smaller Gram matrix."""
    size, count = columns.shape
    gram = columns @ columns.T if size <= count else columns.T @ columns
    values: Array = np.linalg.eigvalsh(dense(gram) / count)
    return values.clip(0)


def _inflation(spectrum: Array, n_targets: float, alpha: float) -> float:
    """Few rows cannot determine many weights, so the ridge in effect grows by this factor."""
    alpha = max(alpha, 1e-12 * spectrum.max())

    def excess(log_factor: float) -> float:
        freedom = (spectrum / (spectrum + alpha * np.exp(log_factor))).sum()
        return float(1 - freedom / n_targets - np.exp(-log_factor))

    highest = np.log(2 + 2 * spectrum.sum() / (alpha * n_targets))
    return float(np.exp(brentq(excess, 0, highest, xtol=1e-3)))
