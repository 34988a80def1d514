"""The SCG loop and its curvature sources, against the textbook formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der
from scipy.sparse.linalg import cg
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from elmwood._solvers.descent import SOLVERS, Status, minimize
from elmwood._solvers.descent.curvature import parabola
from elmwood._solvers.descent.run import Run
from elmwood._solvers.descent.secant import Secant


def quadratic(seed, size, condition):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    A, b = basis * np.geomspace(1, condition, size) @ basis.T, rng.normal(size=size)
    return A, b, lambda x: (x @ A @ x / 2 - b @ x, A @ x - b)


def logistic(dtype):
    X, y = load_breast_cancer(return_X_y=True)
    signed = (scale(X) * (2 * y - 1)[:, None]).astype(dtype)

    def objective(w):
        w = w.astype(dtype)
        margin = signed @ w
        loss = np.logaddexp(0, -margin).mean() + 1e-4 * w @ w
        return loss, 2e-4 * w - expit(-margin) @ signed / len(y)

    return objective


def published_estimate(thetas, gradients, theta):
    """Equations 9 to 15, for one parameter."""
    A = np.array([[t**2, t, 1] for t in thetas])
    (a11, a12, a13), (a21, a22, a23), (a31, a32, a33) = A
    determinant = (a11 * a22 * a33 + a12 * a23 * a31 + a13 * a21 * a32) - (
        a11 * a23 * a32 + a12 * a21 * a33 + a13 * a22 * a31
    )
    adjoint = np.empty((3, 3))
    for i, j in np.ndindex(3, 3):
        (a, b), (c, d) = np.delete(np.delete(A, i, axis=0), j, axis=1)
        adjoint[j, i] = (-1) ** (i + j) * (a * d - b * c)
    f1, f2, f3 = adjoint / determinant @ gradients
    return f1 * theta**2 + f2 * theta + f3


def test_parabola_is_equations_9_to_15():
    rng = np.random.default_rng(0)
    xs, gradients, x = rng.normal(size=(3, 50)), rng.normal(size=(3, 50)), rng.normal(size=50)
    expected = list(map(published_estimate, xs.T, gradients.T, x, strict=True))
    assert_allclose(parabola(xs, gradients, x), expected, rtol=1e-8)


def test_parabola_of_close_and_repeated_values():
    close = 1000 + np.array([[0.0], [1e-6], [3e-6], [4e-6]])
    assert_allclose(parabola(close[:3], (close[:3] - 999) ** 2, close[3]), (close[3] - 999) ** 2)
    xs = np.array([[1.0, 1, 1], [1, 1, 2], [1, 2, 2], [1, 2, 1]]).T
    assert_allclose(parabola(xs, 3 * xs, np.full(4, 5.0)), [3, 15, 15, 15])


def test_the_parabola_solver_steps_by_that_estimate():
    """On a sum of cubics each gradient is a parabola, so the estimate equals the measurement."""
    weight = np.array([1.0, 2.0, 5.0, 11.0, 17.0, 3.0])

    def run(solver):
        def objective(x):
            return weight @ (x**3 / 3 - x), weight * (x**2 - 1)

        return minimize(objective, np.linspace(1.5, 3, 6), solver=solver, max_iter=5, tol=0)

    measured, estimated = run("scg"), run("parabola")
    assert_allclose(estimated.x, measured.x, rtol=1e-7)
    assert (measured.n_passes, estimated.n_passes) == (11, 8)


@pytest.mark.parametrize("n_steps", [1, 2, 7])
def test_scg_on_a_quadratic_is_linear_conjugate_gradients(n_steps):
    A, b, objective = quadratic(0, 12, 50)
    result = minimize(objective, np.zeros(12), solver="scg", max_iter=n_steps, tol=0)
    assert_allclose(result.x, cg(A, b, maxiter=n_steps, rtol=0)[0], atol=1e-8)


def test_secant_model_is_the_dense_bfgs_matrix():
    """Forty steps wrap the ring of pairs twice."""
    rng = np.random.default_rng(0)
    A, _, objective = quadratic(0, 25, 3)
    run = Run(objective, np.zeros(25), max_iter=99, ftol=0, gtol=0, callback=None)
    source, steps = Secant(run), []
    direction, beta = -run.point.gradient, 0.0
    source.along(direction, beta)
    for _ in range(40):
        here, length = run.point, rng.uniform(0.05, 0.2)
        run.record(run.evaluate(here.x + length * direction))
        assert source.observe(here, run.point, length, accepted=True)
        steps.append(length * direction)

        B = np.diag(1 / source._inverse_diagonal)
        for s in steps[-16:]:
            B += np.outer(A @ s, A @ s) / (s @ A @ s) - np.outer(B @ s, B @ s) / (s @ B @ s)
        preconditioned = source.precondition(run.point.gradient)
        assert_allclose(B @ preconditioned, run.point.gradient, atol=1e-9)
        beta = rng.uniform(0, 0.5)
        direction = beta * direction - preconditioned
        assert source.along(direction, beta).value == pytest.approx(direction @ B @ direction)


@pytest.mark.parametrize("solver", ["scg", "sscg", "lbfgs"])
@pytest.mark.parametrize("seed", range(5))
def test_random_quadratics_are_solved(solver, seed):
    size = 1 + 7 * seed
    A, b, objective = quadratic(seed, size, 10.0**seed)
    result = minimize(objective, np.zeros(size), solver=solver, max_iter=5000, tol=0)
    assert_allclose(result.x, np.linalg.solve(A, b), atol=1e-5)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(3))
def test_the_record_is_true_and_the_loss_never_rises(solver, seed):
    passes, seen = [], []

    def objective(x):
        passes.append(x)
        return (rosen(x), rosen_der(x)) if np.abs(x).max() < 3 else (np.nan, x)

    def watch(x, loss):
        seen.append((x, loss))
        return len(seen) == 30

    start = np.random.default_rng(seed).uniform(-2, 2, 8)
    result = minimize(objective, start, solver=solver, max_iter=99, tol=0, callback=watch)
    assert (result.status, result.converged, result.n_iter) == (Status.CALLBACK, False, 30)
    assert result.n_passes == len(passes)
    assert_array_equal(result.history, [rosen(x) for x, _ in seen])
    assert np.all(np.diff([rosen(start), *result.history]) <= 0)
    assert result.loss == rosen(result.x) < rosen(start) / 10


@pytest.mark.parametrize("solver", ["scg", "sscg", "lbfgs"])
def test_float32_noise_neither_stops_early_nor_runs_on(solver):
    best = minimize(logistic(np.float64), np.zeros(30), solver="lbfgs", max_iter=999, tol=0)
    result = minimize(logistic(np.float32), np.zeros(30), solver=solver, max_iter=999, tol=0)
    assert result.loss == pytest.approx(best.loss, rel=1e-4)
    assert result.n_iter < 500


def test_sscg_reaches_the_loss_of_scg_in_fewer_passes():
    objective, start = logistic(np.float32), np.zeros(30)
    slow = minimize(objective, start, solver="scg", max_iter=50, tol=0)
    fast = minimize(
        objective, start, solver="sscg", max_iter=200, tol=0, callback=lambda _, e: e <= slow.loss
    )
    assert fast.loss <= slow.loss
    assert fast.n_passes <= 0.65 * slow.n_passes


@pytest.mark.parametrize("solver", ["scg", "sscg"])
def test_the_short_steps_after_many_rejections_are_not_taken_for_convergence(solver):
    curvatures, history = np.linspace(1, 30, 20), []

    def objective(x):
        cliff = 1e9 * (2 <= len(history) < 12)
        return 1 + curvatures @ x**2 / 2 + cliff, curvatures * x

    result = minimize(
        objective,
        np.ones(20),
        solver=solver,
        max_iter=200,
        tol=1e-3,
        callback=lambda _, loss: history.append(loss),
    )
    assert result.converged
    assert result.loss < 1.01
