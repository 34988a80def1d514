# mypy: disable-error-code="no-any-return, return-value"
"""A ridge on random features that stays near the targets where no training row lies.

Leave-one-out error alone can choose weights so large that they cancel only on the training rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.linalg import adjoint
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.samples import originals

_PROBES = 256
# As shares of the rows' weight. Float64 resolves no less, and float32 needs weights near 1.
_RIDGES = 10 ** np.arange(3, -13.1, -1 / 3)
LEAST_SINGLE_RIDGE = 1e-7


@dataclass(frozen=True)
class CautiousFit:
    """`scores` are each row's, had it been left out.

    `risk` is the squared error to expect, which is theirs times the `magnification`.
    """

    machine: Machine
    alpha: float
    scores: Array
    risk: float
    magnification: float


def probes_of(x: Array, low: Array, high: Array, rng: np.random.Generator) -> Array:
    """Points anywhere between `low` and `high`. A feature with two values takes one of them."""
    least, most = x.min(axis=0), x.max(axis=0)
    is_binary = ((x == least) | (x == most)).all(axis=0)
    shares = rng.random((_PROBES, x.shape[1]))
    return np.where(is_binary, np.where(shares < 0.5, least, most), low + shares * (high - low))


class RidgePath:
    """Every ridge on some hidden outputs, real or complex, from one eigendecomposition."""

    def __init__(self, rows: Block, fit_intercept: bool = True) -> None:
        self.weights = weights = rows.weights()
        self._shares = fit_intercept * weights / weights.sum()
        self.centre, self.mean = self._shares @ rows.x, self._shares @ rows.t
        self._roots = weights[:, None] ** 0.5
        hidden = self._roots * (rows.x - self.centre)
        self._targets = self._roots * (rows.t - self.mean)
        squares, self._vectors = np.linalg.eigh(adjoint(hidden) @ hidden)
        self.squares, self._rotated = np.maximum(squares, 0), hidden @ self._vectors
        self._right = adjoint(self._rotated) @ self._targets

    def beta(self, alpha: float) -> Array:
        return self._vectors @ (self._right / (self.squares + alpha)[:, None])

    def residuals(self, alpha: float) -> Array:
        """Each row's, had it been left out."""
        return np.hstack(list(self._left_out(np.array([alpha])))) / self._roots

    def errors(self, alphas: Array) -> Array:
        """The weighted sum of the squares of those."""
        return sum((abs(each) ** 2).sum(axis=0) for each in self._left_out(alphas))

    def magnifications(self, alphas: Array, probed: Array) -> Array:
        """The risk over that error, given the hidden outputs at some probes.

        About one new row in n is unlike all n others, and there the leverage magnifies the error.
        """
        energies = (abs((probed - self.centre) @ self._vectors) ** 2).sum(axis=0)
        leverages = energies @ self._inverses(alphas) / max(len(probed), 1)
        return 1 + leverages * self.weights.mean() / len(self.weights)

    def _inverses(self, alphas: Array) -> Array:
        return 1 / (self.squares[:, None] + alphas)

    def _left_out(self, alphas: Array) -> Iterator[Array]:
        """For each output, the weighted residuals as (rows, alphas)."""
        inverses = self._inverses(alphas)
        rests = np.maximum(1 - self._shares[:, None] - abs(self._rotated) ** 2 @ inverses, 1e-12)
        for target, part in zip(self._targets.T, self._right.T, strict=True):
            yield (target[:, None] - self._rotated @ (part[:, None] * inverses)) / rests


def cautious_ridge(
    rows: Block, layer: Layer, probes: Array, alpha: float | None = None, least: float = 0
) -> CautiousFit:
    """Unless `alpha` is given, the ridge of least risk, from the share `least` of the weight up."""
    firsts, sets = originals(rows)
    weights, nodes = np.bincount(sets, rows.weights()), HOST.put(layer)
    targets = HOST.put(rows.t[firsts])
    path = RidgePath(Block(nodes(HOST.put(rows.x[firsts])), targets, weights))
    alphas = weights.sum() * _RIDGES[least <= _RIDGES]
    alphas = alphas if alpha is None else np.maximum([alpha], alphas[-1])
    magnifications = path.magnifications(alphas, nodes(probes))
    risks = path.errors(alphas) / weights.sum() * magnifications
    alpha = float(alphas[best := int(risks.argmin())])
    beta, scores = path.beta(alpha), targets - path.residuals(alpha)
    machine = Machine(layer, beta, path.mean - path.centre @ beta)
    return CautiousFit(machine, alpha, scores[sets], risks[best], magnifications[best])
