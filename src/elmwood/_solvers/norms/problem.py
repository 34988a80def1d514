"""What every solver is given, and what it gives back."""

from dataclasses import dataclass

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.datafit import Datafit
from elmwood._solvers.norms.norms import Norm

# With this tolerance, errors that should be zero can be told from those that are merely small.
TOL_FOR_ZEROS = 1e-9


@dataclass(frozen=True)
class PenalisedProblem:
    """Minimise datafit + `weight` × penalty, to the relative error `tol`.

    `is_on_path` if each start solves a nearby problem, so that a short search is enough.
    """

    datafit: Datafit
    penalty: Norm
    weight: float
    tol: float
    max_iter: int
    is_on_path: bool = False

    @property
    def ties_outputs(self) -> bool:
        return self.datafit.loss.ties_outputs or self.penalty.ties_outputs

    def totals(self, point: Array) -> tuple[float, float]:
        return self.datafit.total(point), self.penalty.total(point[:-1])

    def value(self, point: Array) -> float:
        loss, penalty = self.totals(point)
        return loss + self.weight * penalty


@dataclass(frozen=True)
class Minimum:
    point: Array
    n_iter: int
    has_converged: bool
    method: str = "Newton's method"
