"""A run of a gradient solver that reports its iterations."""

from collections.abc import Callable
from itertools import count

from elmwood._data.blocks.progress import Progress
from elmwood._solvers.descent import Result, Vector, minimize


def minimize_with_progress(
    objective: Callable[[Vector], tuple[float, Vector]],
    start: Vector,
    progress: Progress,
    *,
    solver: str,
    max_iter: int,
    tol: float,
) -> Result:
    done = count(1)

    def report(_: Vector, loss: float) -> None:
        progress("Iterations", next(done), max_iter)

    result = minimize(objective, start, solver=solver, max_iter=max_iter, tol=tol, callback=report)
    if result.n_iter < max_iter:
        progress("Iterations", result.n_iter, result.n_iter)
    return result
