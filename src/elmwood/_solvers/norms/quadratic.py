"""The quadratic that stands for a loss near some output weights."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrs

from elmwood._arrays.backend import Array
from elmwood._arrays.linalg import cholesky

MIN_DAMPING = 1e-13


@dataclass(frozen=True)
class Quadratic:
    """½ dᵀ G d - rightᵀ d for each output's change d, so `right` is the negative gradient.

    `grams` has one G for each output, or one for all.
    """

    grams: list[Array]
    right: Array

    def parts(self) -> list[tuple[Array, slice]]:
        """Each G, with the outputs that it serves."""
        if len(self.grams) == 1:
            return [(self.grams[0], slice(None))]
        return [(gram, slice(k, k + 1)) for k, gram in enumerate(self.grams)]

    def right_after(self, change: Array) -> Array:
        products = [gram_times(gram, change[:, own]) for gram, own in self.parts()]
        return np.asarray(self.right - np.hstack(products))


def gram_times(gram: Array, beta: Array) -> Array:
    """gram @ beta, without reading the rows of idle nodes if most are."""
    nodes = np.flatnonzero(beta.any(axis=1))
    return np.asarray(gram[nodes].T @ beta[nodes] if 4 * len(nodes) < len(gram) else gram @ beta)


def submatrix(gram: Array, nodes: Array) -> Array:
    return gram.take(nodes, axis=0).take(nodes, axis=1)


def damped_factor(gram: Array, shift: Array | float = 0.0) -> Array:
    """The Cholesky factor of gram + diag(shift), after the least further rise that allows one.

    That shortens Newton's step where nodes are alike, but does not move the optimum.
    """
    if not np.isfinite(diagonal := np.abs(gram.diagonal() + shift)).all():
        raise FloatingPointError
    damping = MIN_DAMPING * (diagonal + 1e-20 * diagonal.max(initial=0)) + 1e-300
    while (factor := cholesky(gram, shift + damping)) is None:
        damping *= 100
    return factor


def solve_factor(factor: Array, right: Array) -> Array:
    """(L Lᵀ)⁻¹ right on the host, at a fifth of the overhead of the general routine."""
    return np.asarray(dpotrs(factor, right, lower=1)[0])
