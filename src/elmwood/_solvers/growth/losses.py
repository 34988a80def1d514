# mypy: disable-error-code="no-any-return"
"""The losses that a growing readout minimises. Arrays are (outputs, rows)."""

from abc import ABC, abstractmethod

import numpy as np

from elmwood._arrays.backend import Array


class Loss(ABC):
    """Its gradient in the scores is always the expected targets less the real ones."""

    @abstractmethod
    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and the expected targets."""

    @abstractmethod
    def curvature(self, expected: Array) -> Array:
        """One number for each row, which stands for its Hessian in the scores."""

    @abstractmethod
    def bend(self, expected: Array, change: Array) -> Array:
        """Each row's second derivative along a change of the scores."""

    @abstractmethod
    def constant(self, means: Array) -> Array:
        """The scores at which these targets are expected."""

    def noise(self, errors: float, n_outputs: int) -> float:
        """The variance of a residual over its curvature, when the mean loss is `errors`."""
        return 1.0


class Squared(Loss):
    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        return 0.5 * np.square(scores - targets).sum(axis=0), scores

    def curvature(self, expected: Array) -> Array:
        return np.ones(expected.shape[1], expected.dtype)

    def bend(self, expected: Array, change: Array) -> Array:
        return np.square(change).sum(axis=0)

    def constant(self, means: Array) -> Array:
        return means

    def noise(self, errors: float, n_outputs: int) -> float:
        return 2 * errors / n_outputs


class Logistic(Loss):
    """Each output is the log odds of a label of its own."""

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        held = np.clip(scores, -30, 30)
        odds = 1 + np.exp(-held)
        return (np.log(odds) + np.maximum(scores, -30) - targets * scores).sum(axis=0), 1 / odds

    def curvature(self, expected: Array) -> Array:
        return (expected * (1 - expected)).mean(axis=0)

    def bend(self, expected: Array, change: Array) -> Array:
        return (expected * (1 - expected) * change * change).sum(axis=0)

    def constant(self, means: Array) -> Array:
        return np.log((means + 1e-6) / (1 - means + 1e-6))


class Softmax(Loss):
    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        logits = scores - scores.max(axis=0)
        right = np.einsum("kn,kn->n", logits, targets)
        odds = np.exp(np.maximum(logits, -30, out=logits), out=logits)
        totals = odds.sum(axis=0)
        odds /= totals
        return np.log(totals) - right, odds

    def curvature(self, expected: Array) -> Array:
        # A row bends the loss only in the few classes that compete for it, and a node serves
        # only a few: this lies between the Hessian's mean eigenvalue and its greatest.
        doubt = np.maximum(1 - np.einsum("kn,kn->n", expected, expected), 0)
        return doubt / (len(expected) - 1) ** 0.5

    def bend(self, expected: Array, change: Array) -> Array:
        weighted = expected * change
        return np.maximum(np.einsum("kn,kn->n", weighted, change) - weighted.sum(axis=0) ** 2, 0)

    def constant(self, means: Array) -> Array:
        return np.log(means + 1e-6)

    def noise(self, errors: float, n_outputs: int) -> float:
        return float((n_outputs - 1) ** -0.5)
