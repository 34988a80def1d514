"""The public optimisers, as SciPy's custom methods."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import OptimizeWarning, minimize, rosen, rosen_der

from elmwood.optimize import scg, sscg

START = [-1.2, 1.0]
parabola = partial(sscg, curvature="parabola")
both = pytest.mark.parametrize("method", [scg, sscg])
all_three = pytest.mark.parametrize(
    "method", [scg, sscg, parabola], ids=["scg", "sscg", "parabola"]
)


@both
@pytest.mark.parametrize("factor", [1e-4, 1.0, 1e-30, 1e30])
@pytest.mark.parametrize("unit", [1.0, 1e-6, 1e6])
def test_rosenbrock_converges_in_any_units(method, factor, unit):
    def objective(x):
        return factor * rosen(x / unit), factor * rosen_der(x / unit) / unit

    result = minimize(objective, np.multiply(START, unit), jac=True, method=method)
    assert result.success
    assert result.nit < 120
    assert_allclose(result.x / unit, 1, atol=1e-6)


@both
def test_a_steep_start_does_not_end_the_run_early(method):
    result = minimize(rosen, [100.0, -100.0], jac=rosen_der, method=method)
    assert_allclose(result.x, 1, atol=1e-6)
    result = method(lambda x: (np.exp(x) - 2 * x, np.exp(x) - 2), [50.0], jac=True)
    assert result.success
    assert_allclose(result.x, np.log(2), atol=1e-6)


@all_three
def test_a_start_at_the_optimum_stops_at_once(method):
    result = minimize(rosen, [1.0, 1.0], jac=rosen_der, method=method)
    assert (result.success, result.nit, result.nfev) == (True, 0, 1)

    A, b = np.array([[3.0, 0.7], [0.7, 1.1]]), np.array([0.1, 0.3])
    rounded = np.linalg.solve(A, b) + 1e-15
    result = method(lambda x: (x @ A @ x / 2 - b @ x, A @ x - b), rounded, jac=True)
    assert (result.success, result.nit) == (True, 0)


@all_three
def test_recovers_from_a_nan_trial(method):
    tried = []

    def objective(x):
        tried.append(x[0])
        return 11 * x - np.log(x), 11 - 1 / x

    result = minimize(objective, [3.0], jac=True, method=method)
    assert min(tried) < 0
    assert result.success
    assert_allclose(result.x, 1 / 11, rtol=1e-6)


@all_three
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("part", ["value", "gradient"])
@pytest.mark.parametrize("start", [[3.0, 2.0], [0.5, 2.0]], ids=["inside", "outside"])
def test_a_wall_of_nan_or_infinity_is_no_success(method, bad, part, start):
    def objective(x):
        if x[0] > 1:
            return x @ x, 2 * x
        return (bad, 2 * x) if part == "value" else (x @ x, np.full(2, bad))

    result = minimize(objective, start, jac=True, method=method, tol=1e-6)
    assert (result.success, result.status) == (False, 3)
    assert "not finite" in result.message
    assert result.x[0] == pytest.approx(min(start[0], 1), abs=1e-3)


@all_three
def test_a_wrong_gradient_and_an_unbounded_value_are_no_success(method):
    result = method(lambda x: (x @ x, -2 * x), [1.0, 2.0], jac=True)
    assert (result.success, result.status) == (False, 2)
    assert_array_equal(result.x, [1, 2])
    assert not method(lambda x: (x.sum(), np.ones(2)), [1.0, 2.0], jac=True).success
    assert not method(lambda x: (-x @ x, -2 * x), [3.0, 1.0], jac=True).success


@all_three
@pytest.mark.parametrize("gradient", ["apart", "together", "differences"])
def test_counts_are_true(method, gradient):
    calls = []

    def fun(x):
        calls.append("fun")
        return (rosen(x), jac(x)) if gradient == "together" else rosen(x)

    def jac(x):
        calls.append("jac")
        return rosen_der(x)

    given = {"apart": jac, "together": True, "differences": None}[gradient]
    result = minimize(fun, START, jac=given, method=method, options={"maxiter": 20})
    assert (result.success, result.status, result.nit) == (False, 1, 20)
    assert result.nfev == calls.count("fun")
    assert gradient == "differences" or result.njev == calls.count("jac")
    assert result.njev > 30 if method is scg else result.njev <= 23
    assert result.fun == rosen(result.x) == result.history[-1]


@both
def test_args_and_finite_differences(method):
    result = minimize(lambda x, shift: rosen(x - shift), START, args=(2.0,), method=method)
    assert result.success
    assert_allclose(result.x, 3, atol=1e-6)
    # As in SciPy, an argument that is no tuple is a single one.
    lone = method(lambda x, goal: np.sum((x - goal) ** 2), START, args=np.array([1.0, 2.0]))
    assert_allclose(lone.x, [1, 2])
    with pytest.raises(ValueError, match="value and the gradient"):
        method(rosen, START, jac=True)


@both
def test_both_forms_of_callback(method):
    run = partial(minimize, rosen, START, jac=rosen_der, method=method)
    points, values = [], []
    result = run(callback=lambda x: points.append(x))
    assert_array_equal([rosen(x) for x in points], result.history)

    def stop_at_five(intermediate_result):
        values.append(intermediate_result.fun)
        if len(values) == 5:
            raise StopIteration

    stopped = run(callback=stop_at_five)
    assert (stopped.success, stopped.status, stopped.nit) == (False, 99, 5)
    assert_array_equal(values, result.history[:5])


@both
def test_looser_tolerances_stop_sooner(method):
    def iterations(**options):
        result = method(
            lambda x: (1 + np.sum(x**4), 4 * x**3), [1.0, 2.0, -3.0], jac=True, **options
        )
        assert result.success
        return result.nit

    assert max(iterations(ftol=1e-2), iterations(gtol=0.1), iterations(tol=1e-2)) < iterations()


@both
def test_functions_may_reuse_and_overwrite_arrays(method):
    buffer, start = np.empty(2), np.array(START)

    def objective(x):
        value, buffer[:] = rosen(x), rosen_der(x)
        x[:] = np.nan
        return value, buffer

    result = method(objective, start, jac=True, callback=lambda x: x.fill(np.nan))
    assert_allclose(result.x, 1, atol=1e-6)
    assert_array_equal(start, START)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bounds": [(0, 1), (0, 1)]}, "no bounds"),
        ({"constraints": {"type": "eq", "fun": sum}}, "no bounds or constraints"),
        ({"x0": [np.nan, 1.0]}, "finite real"),
        ({"x0": [1j, 1.0]}, "finite real"),
        ({"options": {"curvature": "cubic"}}, "curvature must be one of"),
        ({"options": {"maxiter": -1}}, "maxiter must be"),
        ({"tol": np.nan}, "gtol must be"),
        ({"jac": lambda x: np.ones(3)}, "3 entries, but x has 2"),
        ({"fun": lambda x: x}, "one number"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"fun": rosen, "x0": START, "jac": rosen_der, "method": sscg, **change})


def test_a_misspelt_option_warns_and_disp_prints(capsys):
    with pytest.warns(OptimizeWarning, match="max_iter"):
        result = scg(rosen, START, jac=rosen_der, max_iter=3, disp=True)
    assert result.message in capsys.readouterr().out
