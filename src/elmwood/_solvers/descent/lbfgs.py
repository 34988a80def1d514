"""SciPy's L-BFGS-B under the shared stopping rules."""

import numpy as np
import scipy.optimize

from elmwood._solvers.descent.run import Run, Vector

_NO_LIMITS = {"maxiter": 2**31 - 1, "maxfun": 2**31 - 1, "ftol": 0.0, "gtol": 0.0}


def descend(run: Run) -> None:
    """Iterate until `run` is finished."""
    latest = run.point

    def objective(x: Vector) -> tuple[float, Vector]:
        nonlocal latest
        if not np.array_equal(x, latest.x):
            latest = run.evaluate(x.copy())
        if latest.finite:
            return latest.loss, latest.gradient
        # The line search cannot step back from NaN, so it is shown a higher point on a rise.
        return run.point.loss + (abs(run.point.loss) or 1.0), -run.point.gradient

    def record(_: Vector) -> None:
        run.record(latest if latest.finite and latest.loss < run.point.loss else run.point)
        if run.finished:
            raise StopIteration

    if not run.finished:
        scipy.optimize.minimize(
            objective, latest.x, jac=True, method="L-BFGS-B", callback=record, options=_NO_LIMITS
        )
        run.give_up()
