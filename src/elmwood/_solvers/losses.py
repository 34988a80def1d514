"""Losses and their link functions, for every model that is fitted by derivatives.

A *score* is a model's raw output, and the link's inverse turns it into a *mean*: the predicted
target, or a probability. Scores, means and targets are (outputs, rows), as NumPy arrays or as
tensors. Derivatives are by the scores, and carry no sample weight.

A new loss is a subclass of `Loss` with a `link`, `evaluate`, `gradient` and `hessian`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from elmwood._arrays.backend import Array, is_tensor, namespace
from elmwood._arrays.elementwise import clip

# exp(-30) is below rounding, and its square is far from a float32 denormal, which would be slow.
_MAX_EXPONENT = 30.0
# Keeps the score of a class that never occurs finite.
_MIN_MEAN = 1e-6


class LinkFunction(ABC):
    @abstractmethod
    def link(self, mean: Array) -> Array:
        """The scores that give this mean."""

    @abstractmethod
    def inverse(self, scores: Array) -> Array:
        """The mean at these scores."""


class IdentityLink(LinkFunction):
    def link(self, mean: Array) -> Array:
        return mean

    def inverse(self, scores: Array) -> Array:
        return scores


class LogLink(LinkFunction):
    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean + _MIN_MEAN)

    def inverse(self, scores: Array) -> Array:
        return namespace(scores).exp(scores.clip(-_MAX_EXPONENT, _MAX_EXPONENT))


class LogitLink(LinkFunction):
    def link(self, mean: Array) -> Array:
        return namespace(mean).log((mean + _MIN_MEAN) / (1 - mean + _MIN_MEAN))

    def inverse(self, scores: Array) -> Array:
        xp, mean = namespace(scores), -scores
        clip(mean, -_MAX_EXPONENT, _MAX_EXPONENT)
        xp.exp(mean, out=mean)
        mean += 1
        return xp.reciprocal(mean, out=mean)


class SoftmaxLink(LogLink):
    def inverse(self, scores: Array) -> Array:
        odds = super().inverse(scores - namespace(scores).max(scores, axis=0))
        odds /= odds.sum(axis=0)
        return odds


class Loss(ABC):
    """A loss of each row. Derivatives take the mean from `evaluate`, so no `exp` is run twice."""

    link: ClassVar[LinkFunction] = IdentityLink()

    @abstractmethod
    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each row's loss, and the mean. Under the identity link that is `scores` itself."""

    @abstractmethod
    def gradient(self, mean: Array, targets: Array) -> Array:
        """As (outputs, rows), in a new array."""

    @abstractmethod
    def hessian(self, mean: Array, targets: Array) -> Array:
        """The diagonal of each row's Hessian, as (outputs, rows).

        Where that can vanish or is infinite, it is the curvature of a parabola that lies above.
        """

    def value(self, scores: Array, targets: Array) -> Array:
        return self.evaluate(scores, targets)[0]

    def backward(self, scores: Array, targets: Array) -> Array:
        """Each row's loss, while `scores` is overwritten by the gradient."""
        losses, mean = self.evaluate(scores, targets)
        scores[...] = self.gradient(mean, targets)
        return losses

    def curvature(self, mean: Array, targets: Array) -> Array:
        """One number that stands for each row's Hessian, so that outputs share a Gram matrix."""
        return _row_sums(self.hessian(mean, targets)) / len(mean)

    def curvature_along(self, mean: Array, targets: Array, change: Array) -> Array:
        """Each row's second derivative along a change of the scores."""
        return _row_dots(self.hessian(mean, targets) * change, change)

    def intercept(self, targets: Array, weights: Array) -> Array:
        """The constant score of each output that fits these NumPy arrays."""
        return self.link.link(targets @ weights / weights.sum(dtype=float))

    def dispersion(self, mean_loss: float, n_outputs: int) -> float:
        """The variance of a row's gradient over its `curvature`, in a model with this loss."""
        return 1.0


class SquaredLoss(Loss):
    """Half the squared error."""

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        errors = scores - targets
        return 0.5 * _row_dots(errors, errors), scores

    def gradient(self, mean: Array, targets: Array) -> Array:
        return namespace(mean).subtract(mean, targets)

    def hessian(self, mean: Array, targets: Array) -> Array:
        return namespace(mean).ones_like(mean)

    def backward(self, scores: Array, targets: Array) -> Array:
        scores -= targets
        return 0.5 * _row_dots(scores, scores)

    def curvature_along(self, mean: Array, targets: Array, change: Array) -> Array:
        return _row_dots(change, change)

    def dispersion(self, mean_loss: float, n_outputs: int) -> float:
        return 2 * mean_loss / n_outputs


@dataclass(frozen=True, eq=False)
class HuberLoss(Loss):
    """Half the squared error up to `threshold`, and straight beyond.

    The threshold is a number, or a column with one for each output.
    """

    threshold: float | Array

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        return 0.5 * _row_sums(huber(scores - targets, self.threshold)), scores

    def gradient(self, mean: Array, targets: Array) -> Array:
        errors: Array = mean - targets
        clip(errors, -self.threshold, self.threshold)
        return errors

    def hessian(self, mean: Array, targets: Array) -> Array:
        """The weights of iteratively reweighted least squares."""
        sizes: Array = abs(mean - targets)
        clip(sizes, low=self.threshold)
        return self.threshold / sizes

    def intercept(self, targets: Array, weights: Array) -> Array:
        """The median, which is as robust as the exact minimum and near it."""
        return weighted_quantile(targets.T, weights[:, None], 0.5)

    def dispersion(self, mean_loss: float, n_outputs: int) -> float:
        """Outliers add to the loss without bound, but not to the gradient."""
        return min(2 * mean_loss / n_outputs, float(np.mean(self.threshold**2)))


class LogisticLoss(Loss):
    """Log loss, where each score is the log odds of a label of its own."""

    link = LogitLink()

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        mean, losses = self.link.inverse(scores), scores.clip(-_MAX_EXPONENT, None)
        losses -= targets * scores
        losses -= namespace(scores).log(mean)
        return _row_sums(losses), mean

    def gradient(self, mean: Array, targets: Array) -> Array:
        return namespace(mean).subtract(mean, targets)

    def hessian(self, mean: Array, targets: Array) -> Array:
        return namespace(mean).multiply(mean, 1 - mean)


class SoftmaxLoss(Loss):
    """Log loss, where the scores are the logits of classes that exclude each other."""

    link = SoftmaxLink()

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        mean = scores - namespace(scores).max(scores, axis=0)
        return self._to_probabilities(mean, targets), mean

    def gradient(self, mean: Array, targets: Array) -> Array:
        return namespace(mean).subtract(mean, targets)

    def hessian(self, mean: Array, targets: Array) -> Array:
        return namespace(mean).multiply(mean, 1 - mean)

    def backward(self, scores: Array, targets: Array) -> Array:
        scores -= namespace(scores).max(scores, axis=0)
        losses = self._to_probabilities(scores, targets)
        scores -= targets
        return losses

    def curvature(self, mean: Array, targets: Array) -> Array:
        # Only the few classes that compete for a row curve its loss, and a node serves only a
        # few: this lies between the Hessian's mean eigenvalue and its greatest.
        trace = 1 - _row_dots(mean, mean)
        clip(trace, low=0)
        trace /= (len(mean) - 1) ** 0.5
        return trace

    def curvature_along(self, mean: Array, targets: Array, change: Array) -> Array:
        weighted = mean * change
        variances: Array = _row_dots(weighted, change) - _row_sums(weighted) ** 2
        clip(variances, low=0)
        return variances

    def dispersion(self, mean_loss: float, n_outputs: int) -> float:
        return float((n_outputs - 1) ** -0.5)

    def _to_probabilities(self, logits: Array, targets: Array) -> Array:
        """In place, for logits whose greatest is 0. Gives each row's loss."""
        xp, own = namespace(logits), _row_dots(logits, targets)
        clip(logits, low=-_MAX_EXPONENT)
        xp.exp(logits, out=logits)
        logits /= (totals := _row_sums(logits))
        return xp.subtract(xp.log(totals), own)


class ProbabilityLogLoss(Loss):
    """Log loss of scores that are probabilities already, as fuzzy rules give, for one-hot rows."""

    def evaluate(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        return -namespace(scores).log(_row_dots(scores, targets)), scores

    def gradient(self, mean: Array, targets: Array) -> Array:
        return namespace(mean).divide(targets, -_row_dots(mean, targets))

    def hessian(self, mean: Array, targets: Array) -> Array:
        return self.gradient(mean, targets) ** 2


def huber(errors: Array, threshold: float | Array) -> Array:
    """e² up to the threshold, and straight beyond."""
    sizes = abs(errors)
    inside = sizes.clip(None, threshold)
    costs: Array = inside * (2 * sizes - inside)
    return costs


def weighted_quantile(values: Array, weights: Array, share: float) -> Array:
    """Of each column, for a column of weights."""
    weights = np.broadcast_to(weights, values.shape)
    return np.asarray(np.quantile(values, share, axis=0, weights=weights, method="inverted_cdf"))


def _row_sums(values: Array) -> Array:
    sums: Array = values[0] if len(values) == 1 else values.sum(axis=0)
    return sums


def _row_dots(first: Array, second: Array) -> Array:
    if is_tensor(first) or len(first) == 1:
        return _row_sums(first * second)
    dots: Array = np.einsum("kn,kn->n", first, second)
    return dots
