"""The general objective, from the parameters that name it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from elmwood._solvers.norms.norms import Concave, Huber, Largest, Norm, Power, Sparse
from elmwood._solvers.norms.powers import Powers

MOST_ORDER = 100
# In a loss of an order below 1, an error this small beside the spread of y counts as none.
_EXACT = 1e-6
_EXACT_FOR_CLASSES = 1e-3

LOSSES: dict[str, Callable[[float | None], Norm]] = {"huber": Huber}
"""The losses that have a name rather than an order, each made from `huber_threshold`."""

PENALTIES: dict[str, Callable[[float], Norm]] = {
    "elastic_net": lambda l1_ratio: Sparse(l1_ratio, 1 - l1_ratio),
}
"""The penalties that have a name, each made from `l1_ratio`."""


@dataclass(frozen=True)
class Objective:
    """loss ** powers.loss + alpha penalty ** powers.penalty, where each is a norm's total."""

    loss: Norm
    penalty: Norm
    powers: Powers

    @property
    def is_convex(self) -> bool:
        terms = ((self.loss, self.powers.loss), (self.penalty, self.powers.penalty))
        return all(not isinstance(n, Concave) and n.degree * power >= 1 for n, power in terms)

    def log_factor(self, unit: float) -> float:
        """The log of what alpha is multiplied by when y is divided by `unit`."""
        degree = self.penalty.degree * self.powers.penalty - self.loss.degree * self.powers.loss
        return degree * math.log(unit)


def loss_named(order: float | str, threshold: float | None, by_row: bool) -> Norm:
    if order in LOSSES:
        return replace(LOSSES[str(order)](threshold), ties_outputs=by_row)
    if float(order) < 1:
        return Concave(float(order), _EXACT_FOR_CLASSES if by_row else _EXACT, ties_outputs=by_row)
    return replace(_convex(float(order)), ties_outputs=by_row and order != 2)


def penalty_named(order: float | str, l1_ratio: float, by_node: bool) -> Norm:
    if order in PENALTIES:
        return replace(PENALTIES[str(order)](float(l1_ratio)), ties_outputs=by_node)
    if float(order) > 1:
        return _convex(float(order))
    return replace(Sparse() if order == 1 else Concave(float(order)), ties_outputs=by_node)


def exponent(power: float | str, norm: Norm) -> float:
    """What a norm's total is raised to, so that the norm itself has this power."""
    return 1.0 if isinstance(power, str) else power / (norm.degree or 1)


def _convex(order: float) -> Norm:
    return Largest() if order == math.inf else Power(order)
