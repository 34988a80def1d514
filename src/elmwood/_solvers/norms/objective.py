"""loss^a + alpha penalty^b, and its link to the plain sum loss + weight × penalty."""

import math
from dataclasses import dataclass

import numpy as np

from elmwood._solvers.norms.norms import ConcaveNorm, Norm

_MAX_EXPONENT = 600.0


@dataclass(frozen=True)
class NormObjective:
    """The exponents are of the norms' totals. Sums are of logarithms, as high powers overflow."""

    loss: Norm
    penalty: Norm
    loss_exponent: float = 1.0
    penalty_exponent: float = 1.0

    @property
    def is_plain_sum(self) -> bool:
        return self.loss_exponent == self.penalty_exponent == 1

    @property
    def is_convex(self) -> bool:
        terms = ((self.loss, self.loss_exponent), (self.penalty, self.penalty_exponent))
        return all(not isinstance(n, ConcaveNorm) and n.degree * power >= 1 for n, power in terms)

    def log_alpha_shift(self, unit: float) -> float:
        """What is added to log(alpha) when y is divided by `unit`."""
        degree = self.penalty.degree * self.penalty_exponent - self.loss.degree * self.loss_exponent
        return degree * math.log(unit)

    def log_rate(self, loss: float, penalty: float) -> float:
        """log(weight / alpha) at which the plain sum has the same gradient, at these totals."""
        return (
            math.log(self.penalty_exponent / self.loss_exponent)
            + (self.penalty_exponent - 1) * safe_log(penalty)
            - (self.loss_exponent - 1) * safe_log(loss)
        )

    def log_value(self, loss: float, penalty: float, log_alpha: float) -> float:
        second = log_alpha + self.penalty_exponent * math.log(penalty) if penalty else -np.inf
        return float(np.logaddexp(self.loss_exponent * safe_log(loss), second))


def safe_log(value: float) -> float:
    return math.log(max(value, 1e-300))


def safe_exp(value: float) -> float:
    return math.exp(min(max(value, -_MAX_EXPONENT), _MAX_EXPONENT))
