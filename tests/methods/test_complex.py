"""The complex ELM: its nodes, the shared solvers on complex numbers, and its inputs."""

import cmath

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import ComplexELMRegressor
from elmwood._arrays.backend import Backend, to_host
from elmwood._basis.complex import FUNCTIONS, LIMIT, ComplexNodes, draw
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.complex.choice import _best_ridge
from elmwood._solvers.ridge.primal import from_factor
from elmwood._solvers.ridge.ridge import factor_of, fit_ridge, moments_of
from elmwood._solvers.ridge.solution import Ridge


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


Z = normal(600, 2) / 2
Y = Z[:, 0] * Z[:, 1] + np.exp(Z[:, 0])


def exceptions(estimator):
    return {"check_complex_data": "Complex data is what it is for."}


@parametrize_with_checks([ComplexELMRegressor()], expected_failed_checks=exceptions)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("device", ["cpu", "torch"])
@pytest.mark.parametrize("node", FUNCTIONS)
def test_a_node_is_its_function_and_finite_at_the_poles(node, device):
    backend = Backend(device)
    layer = backend.put(Layer((ComplexNodes(node, np.array([[1 + 0j]]), np.array([0j]), False),)))
    function = getattr(cmath, node.replace("arc", "a"))
    usual = to_host(layer(backend.put(Z[:20, :1])))[:, 0]
    np.testing.assert_allclose(usual, [function(z) for z in Z[:20, 0]])
    poles = np.outer([1, np.pi / 2, 1 + 1e-15, 1e3, 1e12], [1, -1, 1j, -1j]).reshape(-1, 1)
    assert abs(to_host(layer(backend.put(poles)))).max() < 1.5 * LIMIT


@pytest.mark.parametrize("node", FUNCTIONS)
def test_each_node_learns_and_is_saved(node, tmp_path):
    model = ComplexELMRegressor(40, node=node, random_state=0).fit(Z[:400], Y[:400])
    assert model.score(Z[400:], Y[400:]) > 0.99
    elmwood.save(model, tmp_path / "model.elm")
    loaded = elmwood.load(tmp_path / "model.elm")
    np.testing.assert_allclose(loaded.predict(Z), model.predict(Z), rtol=1e-12)
    assert f"40 complex {node}" in loaded.describe()


@pytest.mark.parametrize("device", ["cpu", "torch"])
@pytest.mark.parametrize("alpha", [0.0, 0.1, None])
@pytest.mark.parametrize("n_rows", [9, 80])
def test_the_shared_solvers_give_the_naive_answer(n_rows, alpha, device):
    rng, backend = np.random.default_rng(0), Backend(device)
    x, t, w = normal(n_rows, 3), normal(n_rows, 2, seed=1) + 3j, rng.uniform(0.5, 2, n_rows)
    layer = draw("arcsinh", 12, x, 1.0, True, rng)
    rows, hidden = Rows.of(Block(x, t, w), backend), layer(x)

    def naive(w, alpha):
        centre, mean, roots = w @ hidden / w.sum(), w @ t / w.sum(), w[:, None] ** 0.5
        left = np.vstack([roots * (hidden - centre), alpha**0.5 * np.eye(12)])
        beta = np.linalg.lstsq(left, np.vstack([roots * (t - mean), np.zeros((12, 2))]), 1e-10)[0]
        return beta, mean - centre @ beta

    solutions = [fit_ridge(rows, layer, Ridge(alpha), any_precision=False)]
    if n_rows > 12:
        nodes = backend.put(layer)
        solutions.append(from_factor(factor_of(rows, nodes), rows, nodes, Ridge(alpha)))
    for solution in solutions:
        beta, intercept = naive(w, solution.alpha)
        np.testing.assert_allclose(to_host(solution.beta), beta, atol=1e-7)
        np.testing.assert_allclose(to_host(solution.intercept), intercept, atol=1e-7)
        beta, intercept = naive(w * (np.arange(n_rows) > 0), solution.alpha)
        left_out = solution.left_out(n_rows, rng).x[0]
        np.testing.assert_allclose(left_out, hidden[0] @ beta + intercept, atol=1e-6)
    assert solutions[0].alpha == pytest.approx(solutions[-1].alpha)


def test_complex_sums_merge():
    layer = draw("tanh", 5, Z, 0.5, False, np.random.default_rng(0))
    halves = [Rows.of(Block(Z[part], Y[part, None])) for part in (slice(99), slice(99, None))]
    centred = np.column_stack([layer(Z), Y])
    centred -= centred.mean(axis=0)
    moments = moments_of(halves[0], layer).merge(moments_of(halves[1], layer))
    root = factor_of(halves[0], layer).merge(factor_of(halves[1], layer)).root
    for gram in (moments.gram, root.conj().T @ root):
        np.testing.assert_allclose(gram, centred.conj().T @ centred, atol=1e-9)


def test_conjugates_are_used_only_where_the_target_needs_them():
    assert not ComplexELMRegressor(random_state=0).fit(Z, Y).conjugate_
    squeezed = Z[:, 0] / (1 + abs(Z[:, 0]) ** 2)
    model = ComplexELMRegressor(random_state=0).fit(Z[:400], squeezed[:400])
    assert model.conjugate_
    assert model.score(Z[400:], squeezed[400:]) > 0.97


def test_it_halves_a_linear_equalisers_errors():
    rng = np.random.default_rng(0)
    sent = rng.choice([-0.7, 0.7], (30_000, 2)) @ [1, 1j]
    mixed = np.convolve(sent, [0.34 - 0.27j, 0.87 + 0.43j, 0.34 - 0.21j])[:-2]
    received = mixed + 0.1 * mixed**2 + 0.05 * mixed**3 + 0.111 * normal(30_000, seed=1)
    x, y = np.lib.stride_tricks.sliding_window_view(received, 3), sent[1:-1]
    linear = x @ np.linalg.lstsq(x[:5000], y[:5000])[0]
    found = ComplexELMRegressor(random_state=0).fit(x[:5000], y[:5000]).predict(x)
    errors = [((f.real * y.real < 0) | (f.imag * y.imag < 0))[5000:].sum() for f in (found, linear)]
    assert errors[0] < errors[1] / 2


def fitted(x, y=Y, **settings):
    fixed = {"weight_scale": 0.5, "conjugate": False, "alpha": 0.01, "random_state": 0}
    return ComplexELMRegressor(30, **{**fixed, **settings}).fit(x, y)


def test_containers_units_devices_and_precisions_give_the_same_model():
    usual = fitted(Z).predict(Z)
    for x in (Z.tolist(), pd.DataFrame(Z), sparse.csr_array(Z), Z * [1e6, 1e-6] + [3j, 0]):
        np.testing.assert_allclose(fitted(x, pd.Series(Y)).predict(x), usual, atol=1e-7)
    for settings in ({"device": "torch"}, {"dtype": "float32"}):
        np.testing.assert_allclose(fitted(Z, **settings).predict(Z), usual, atol=1e-2)
    both = fitted(Z, np.column_stack([Y, 1e6j * Y])).predict(Z)
    np.testing.assert_allclose(both, np.column_stack([usual, 1e6j * usual]), rtol=1e-6)
    assert cross_val_score(ComplexELMRegressor(30, random_state=0), Z, Y, cv=2).min() > 0.99


def test_a_raw_table_with_missing_values_categories_and_a_purely_imaginary_column():
    kind = np.where(Z[:, 1].real > 0, "near", "far")
    frame = pd.DataFrame({"wave": Z[:, 0], "phase": 5 + 1j * Z[:, 1].imag, "kind": kind})
    y = frame["wave"] + 2 * frame["phase"] + 1j * (kind == "far")
    frame.loc[0, "wave"] = np.nan
    model = fitted(frame, y)
    assert model.columns_ == {"wave": "number", "phase": "number", "kind": "category"}
    assert model.score(frame.iloc[:, ::-1], y) > 0.99


def test_a_wide_sparse_matrix():
    x = sparse.random_array((40, 50_000), density=1e-3, rng=0, format="csr") * (1 + 2j)
    assert ComplexELMRegressor(60, alpha=0).fit(x, Y[:40]).score(x, Y[:40]) > 0.999


def test_the_score_counts_both_parts():
    model = fitted(Z)
    expected = 1 - (abs(model.predict(Z) - Y.conj()) ** 2).mean() / Y.var()
    assert model.score(Z, Y.conj()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "x", "y", "message"),
    [
        ({"node": "relu"}, Z, Y, "node must be one of 'tan'"),
        ({"n_nodes": 10**10}, Z, Y, "GB of memory"),
        ({}, Z + np.array([0, complex(0, np.inf)]), Y, "'x1' contains infinity"),
        ({}, Z, np.r_[Y[1:], complex(0, np.nan)], "missing value .* in row 599"),
        ({}, Z, Y[1:], "600 rows, but y"),
        ({}, Z[:, 0], Y, "Reshape your data"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(settings, x, y, message):
    model = fitted(Z)
    before = model.predict(Z)
    with pytest.raises((ValueError, MemoryError), match=message):
        model.set_params(**settings).fit(x, y)
    np.testing.assert_array_equal(model.predict(Z), before)


@pytest.mark.parametrize("spelled", [str, lambda z: f"{z.real} {z.imag:+}i"])
def test_complex_numbers_as_a_csv_file_gives_them(spelled):
    z = np.random.default_rng(0).normal(size=(60, 2)) @ [1, 1j]
    clean = pd.DataFrame({"z": z, "kind": [*"ij"] * 30})
    text = clean.assign(z=[spelled(each) for each in z])
    clean.loc[0, "z"] = text.loc[0, "z"] = np.nan
    expected = ComplexELMRegressor(random_state=0).fit(clean, z**2).predict(clean)
    model = ComplexELMRegressor(random_state=0).fit(text, [spelled(each) for each in z**2])
    assert np.allclose(model.predict(text), expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 2e-5), ("complex128", 1e-12)])
@pytest.mark.parametrize("node", ["tan", "sin", "tanh", "sinh"])
def test_many_rows_get_the_same_functions(node, dtype, tolerance):
    poles = np.outer([0, np.pi / 2, 1e3, 1e12], [1, -1, 1j, -1j]).ravel()
    z = np.r_[3 * normal(70_000), poles].astype(dtype)
    layer = Layer((ComplexNodes(node, np.ones((1, 1), dtype), np.zeros(1, dtype), False),))
    found, expected = layer(z[:, None])[:, 0], getattr(np, node)(z[:70_000].astype(complex))
    is_inside = abs(expected) < LIMIT
    np.testing.assert_allclose(found[:70_000][is_inside], expected[is_inside], tolerance, tolerance)
    assert abs(found).max() < 1.5 * LIMIT


def test_rows_at_the_rim_and_beyond_get_no_huge_values():
    x = normal(3000, 1)
    y = np.sin(2 * x[:, 0].real) + 1j * abs(x[:, 0]) + 0.07 * normal(3000, seed=1)
    model = ComplexELMRegressor(random_state=0).fit(x[:600], y[:600])
    assert model.score(x[600:], y[600:]) > 0.7
    assert abs(model.predict(10 * x) - y[:600].mean()).max() < 2.001 * abs(y - y[:600].mean()).max()


@pytest.mark.parametrize("intercept", [True, False])
def test_the_search_measures_the_error_of_refitting(intercept):
    hidden, t, w = normal(20, 5), normal(20, 2, seed=1) + 1j, np.linspace(0.5, 2, 20)
    design, expected = np.column_stack([hidden, np.full(20, intercept)]), 0
    for i in range(20):
        left = design.conj().T * w * (np.arange(20) != i)
        beta = np.linalg.solve(left @ design + np.diag([0.3] * 5 + [1e-12]), left @ t)
        expected += w[i] * (abs(design[i] @ beta - t[i]) ** 2).sum()
    found = _best_ridge(hidden, hidden[:0], Block(hidden, t, w), Ridge(0.3, intercept))
    assert found == pytest.approx((expected, 0.3))
