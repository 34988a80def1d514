"""Full-batch gradient descent: SCG, speeded-up SCG and L-BFGS behind one call."""

from collections.abc import Callable
from functools import partial

import numpy as np

from elmwood._solvers.descent import lbfgs, scg
from elmwood._solvers.descent.curvature import Measured, Parabola
from elmwood._solvers.descent.run import Callback, LossAndGradient, Result, Run, Status, Vector
from elmwood._solvers.descent.secant import Secant

__all__ = ["SOLVERS", "Callback", "LossAndGradient", "Result", "Status", "Vector", "minimize"]

_DESCEND: dict[str, Callable[[Run], None]] = {
    "scg": partial(scg.descend, source=Measured),
    "sscg": partial(scg.descend, source=Secant),
    "parabola": partial(scg.descend, source=Parabola),
    "lbfgs": lbfgs.descend,
}
SOLVERS = tuple(_DESCEND)


def minimize(
    objective: LossAndGradient,
    start: Vector,
    *,
    solver: str,
    max_iter: int,
    tol: float,
    gtol: float = 0.0,
    callback: Callback | None = None,
) -> Result:
    """Minimise `objective(w) -> (loss, gradient)` from `start`.

    The run ends when the loss falls by less than the share `tol` of itself per step, when the
    gradient is down to the share `gtol` of its first size, or when `callback(w, loss)`, called
    after every iteration, returns True. No `w` is changed once it has been handed out.
    """
    if solver not in SOLVERS:
        raise ValueError(f"solver must be one of {SOLVERS}, not {solver!r}.")
    # A trial step may overflow or leave the objective's domain; the solver then steps back.
    with np.errstate(all="ignore"):
        run = Run(objective, start, max_iter=max_iter, ftol=tol, gtol=gtol, callback=callback)
        _DESCEND[solver](run)
    return run.result()
