"""Scaled conjugate gradient (SCG) and its speeded-up form, for `scipy.optimize.minimize`.

>>> from scipy.optimize import minimize, rosen, rosen_der
>>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=sscg).x.round(6)
array([1., 1.])
"""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult, OptimizeWarning, approx_fprime

from elmwood._solvers.descent import Callback, Vector, minimize

__all__ = ["scg", "sscg"]

_ESTIMATES = {"secant": "sscg", "parabola": "parabola"}
_DIFFERENCE_STEP = np.finfo(np.float64).eps ** (1 / 3)


def scg(
    fun: Callable[..., Any], x0: ArrayLike, args: tuple[Any, ...] = (), **options: Any
) -> OptimizeResult:
    """Minimise `fun(x, *args)` by Møller's SCG, which takes two gradients an iteration.

    Call it directly, or pass it as `method=` to `scipy.optimize.minimize`.

    Parameters
    ----------
    jac : callable, True or None
        The gradient `jac(x, *args)`; True if `fun` returns `(value, gradient)`; None for central
        differences.
    callback : callable, optional
        `callback(x)` or `callback(intermediate_result)`, called after every iteration. It may
        raise `StopIteration`.
    maxiter : int, default 200 * max(len(x0), 5)
        The limit on iterations. A rejected step is an iteration.
    gtol : float, default 1e-8
        Stop when the gradient is down to this share of its first size, and the last five steps
        together moved x by less than `gtol * max(|x|, 1)`.
    ftol : float, default 1e-15
        Stop when the last five steps lowered the value by less than this share of it, on average.
    tol : float, optional
        The default of both `gtol` and `ftol`.
    disp : bool, default False
        Print why the run ended.

    Returns
    -------
    OptimizeResult
        With `x`, `fun`, `jac`, `nit`, `nfev`, `njev`, `success`, `message`, `history` (the value
        after each iteration) and `status`: 0 converged, 1 `maxiter` reached, 2 no step lowers the
        value, 3 stopped by NaN or infinity, 99 stopped by the callback.
    """
    return _solve("scg", fun, x0, args, **options)


def sscg(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    curvature: Literal["secant", "parabola"] = "secant",
    **options: Any,
) -> OptimizeResult:
    """Minimise `fun(x, *args)` by speeded-up SCG, which takes one gradient an iteration.

    The options and the result are those of `scg`.

    Parameters
    ----------
    curvature : {"secant", "parabola"}
        How the curvature is estimated from earlier gradients. "secant" models the Hessian from
        the last 16 steps, and also preconditions with that model. "parabola" is the published
        estimate: one parabola per parameter, through its last three values and gradients.
    """
    if curvature not in _ESTIMATES:
        raise ValueError(f"curvature must be one of {tuple(_ESTIMATES)}, not {curvature!r}.")
    return _solve(_ESTIMATES[curvature], fun, x0, args, **options)


def _solve(
    solver: str,
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...],
    *,
    jac: Callable[..., ArrayLike] | bool | None = None,
    callback: Callable[..., object] | None = None,
    maxiter: int | None = None,
    gtol: float | None = None,
    ftol: float | None = None,
    tol: float | None = None,
    disp: bool = False,
    bounds: object = None,
    constraints: object = (),
    **others: object,
) -> OptimizeResult:
    if bounds is not None or constraints:
        raise ValueError("SCG takes no bounds or constraints. Use method='L-BFGS-B' or 'SLSQP'.")
    # SciPy passes every argument it has, such as hess=None, and may add more.
    if unused := [name for name, value in others.items() if value is not None]:
        warnings.warn(f"SCG does not use: {', '.join(unused)}.", OptimizeWarning, stacklevel=3)
    start = np.atleast_1d(x0)
    if start.ndim != 1 or np.iscomplexobj(start) or not np.isfinite(start).all():
        raise ValueError("x0 must be a one-dimensional array of finite real numbers.")
    maxiter = 200 * max(start.size, 5) if maxiter is None else maxiter
    gtol = next(value for value in (gtol, tol, 1e-8) if value is not None)
    ftol = next(value for value in (ftol, tol, 1e-15) if value is not None)
    for name, value in {"maxiter": maxiter, "gtol": gtol, "ftol": ftol}.items():
        if not value >= 0:
            raise ValueError(f"{name} must be zero or more, not {value!r}.")

    objective = _CountedObjective(fun, jac, args if isinstance(args, tuple) else (args,))
    result = minimize(
        objective,
        start,
        solver=solver,
        max_iter=maxiter,
        tol=ftol,
        gtol=gtol,
        callback=None if callback is None else _adapt(callback),
    )
    if disp:
        print(f"{result.message} Value {result.loss:g} after {result.n_iter} iterations.")
    return OptimizeResult(
        x=result.x,
        fun=result.loss,
        jac=result.gradient,
        nit=result.n_iter,
        nfev=objective.n_calls,
        njev=result.n_passes,
        history=result.history,
        success=result.converged,
        status=int(result.status),
        message=result.message,
    )


class _CountedObjective:
    """SciPy's `fun` and `jac` as one function. Each gets a copy of x, which it may overwrite."""

    def __init__(
        self,
        fun: Callable[..., Any],
        jac: Callable[..., ArrayLike] | bool | None,
        args: tuple[Any, ...],
    ) -> None:
        self._fun, self._jac, self._args = fun, jac, args
        self.n_calls = 0

    def __call__(self, x: Vector) -> tuple[float, Vector]:
        if self._jac is True:
            if np.isscalar(pair := self._call(x)):
                raise ValueError("With jac=True, fun must return the value and the gradient.")
            value, gradient = pair
        elif callable(self._jac):
            value, gradient = self._call(x), self._jac(x.copy(), *self._args)
        else:
            value, gradient = self._call(x), self._central_differences(x)
        if np.size(value) != 1:
            raise ValueError(f"fun must return one number, not an array of {np.size(value)}.")
        if np.size(gradient) != x.size:
            raise ValueError(f"The gradient has {np.size(gradient)} entries, but x has {x.size}.")
        return np.asarray(value).item(), np.ravel(gradient)

    def _central_differences(self, x: Vector) -> Any:
        step = _DIFFERENCE_STEP * np.maximum(np.abs(x), 1.0)
        return (approx_fprime(x, self._call, step) + approx_fprime(x, self._call, -step)) / 2

    def _call(self, x: Vector) -> Any:
        self.n_calls += 1
        return self._fun(x.copy(), *self._args)


def _adapt(callback: Callable[..., object]) -> Callback:
    """SciPy tells its two forms of callback apart by the name of the parameter."""
    wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}

    def call(x: Vector, value: float) -> bool:
        try:
            if wants_result:
                callback(intermediate_result=OptimizeResult(x=x.copy(), fun=value))
            else:
                callback(x.copy())
        except StopIteration:
            return True
        return False

    return call
