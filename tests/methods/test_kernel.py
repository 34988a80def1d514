"""The kernel ELM: against scikit-learn and the naive formulas, on hard cases and on bad input."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_wine, make_circles, make_friedman1
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import KernelELMClassifier, KernelELMRegressor
from elmwood._arrays.backend import HOST
from elmwood._data.blocks.rows import Block
from elmwood._methods.kernel import exact, fitting, iterative
from elmwood._methods.kernel.kernel import Kernel
from elmwood._methods.kernel.patches import Patch

X, Y = make_friedman1(300, 6, noise=0.3, random_state=0)
WEIGHTS = np.random.default_rng(0).integers(0, 4, 200).astype(float)
WINE = load_wine(return_X_y=True)


def exceptions(estimator):
    reason = "The scaling and the search treat a repeated row as two rows."
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@parametrize_with_checks(
    [
        KernelELMClassifier(),
        KernelELMRegressor("rbf", n_landmarks=60),
        KernelELMRegressor("precomputed"),
    ],
    expected_failed_checks=lambda model: {} if model.kernel == "precomputed" else exceptions(model),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def plain(kernel="rbf", **settings):
    fixed = {"gamma": 0.3, "alpha": 0.05, "fit_intercept": False, "scaling": "none"}
    return KernelELMRegressor(kernel, **{**fixed, **settings})


@pytest.mark.parametrize("device", ["cpu", "torch"])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "linear"])
def test_it_is_kernel_ridge(kernel, device):
    peer = KernelRidge(0.05, kernel=kernel, gamma=0.3).fit(X[:200], Y[:200], WEIGHTS)
    model = plain(kernel, device=device).fit(X[:200], Y[:200], WEIGHTS)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        ("exponential", lambda a, b: np.exp(-0.3 * cdist(a, b))),
        ("sigmoid", lambda a, b: np.tanh(0.3 * a @ b.T + 1)),
    ],
)
def test_the_intercept_is_free_even_if_the_kernel_is_indefinite(kernel, formula):
    system = np.ones((201, 201))
    system[0, 0], system[1:, 1:] = 0, formula(X[:200], X[:200]) + 0.05 * np.eye(200)
    solved = np.linalg.solve(system, np.r_[0, Y[:200]])
    for form in (kernel, formula):
        found = plain(form, fit_intercept=True).fit(X[:200], Y[:200]).predict(X)
        np.testing.assert_allclose(found, formula(X, X[:200]) @ solved[1:] + solved[0], atol=1e-5)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_float32_is_used_only_where_it_loses_nothing(kernel):
    x, y = make_friedman1(1100, 7, random_state=1)
    quick, careful = (plain(kernel, dtype=dtype).fit(x, y) for dtype in ("auto", "float64"))
    peer = KernelRidge(0.05, kernel=kernel, gamma=0.3).fit(x, y)
    assert (quick.dtype_, careful.dtype_) == ("float32", "float64")
    np.testing.assert_allclose(quick.predict(x), peer.predict(x), atol=5e-3)
    assert plain(kernel, alpha=1e-6).fit(x, y).dtype_ == "float64"
    assert plain(kernel).fit(x + 1e4, y).dtype_ == "float64"


def by_cholesky(system, backend):
    return exact.by_cholesky(system, exact.with_ridge(system, backend), backend)


@pytest.mark.parametrize("solve", [by_cholesky, exact.by_eigenvalues])
def test_left_out_scores_are_those_of_refitting(solve):
    rows, kernel = Block(X[:30], Y[:30, None], WEIGHTS[:30] + 1), Kernel("rbf", 0.3)
    held_out = solve(exact.KernelSystem(rows, kernel, 0.05, True, 4), HOST).held_out
    for i, score in zip(range(26, 30), held_out.x[:, 0], strict=True):
        model = plain(fit_intercept=True).fit(X[:30], Y[:30], rows.w * (np.arange(30) != i))
        assert model.predict(X[i : i + 1]) == pytest.approx(score)


def test_no_ridge_on_a_singular_kernel_is_least_squares():
    model = plain("linear", alpha=0, fit_intercept=True).fit(X[:200], Y[:200], WEIGHTS)
    peer = LinearRegression().fit(X[:200], Y[:200], WEIGHTS)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-6)


@pytest.mark.parametrize("device", ["cpu", "torch"])
def test_landmarks_are_nystroems_method(device):
    model = plain(n_landmarks=25, fit_intercept=True, gamma=1.0, device=device).fit(X, Y)
    landmarks = model.machine_.layer.groups[0].weights.T
    features = Nystroem(gamma=1.0, n_components=25).fit(landmarks).transform(X)
    np.testing.assert_allclose(model.predict(X), Ridge(0.05).fit(features, Y).predict(features))


def test_many_rows_get_landmarks_and_redundant_ones_go(monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_EXACT", 2000)
    x = np.random.default_rng(0).uniform(-10, 10, (3000, 1))
    model = KernelELMRegressor(random_state=0).fit(x, np.sinc(x[:, 0] / np.pi))
    assert not model.is_exact_
    assert model.n_nodes_ < 100
    assert model.score(x[:500] * 0.99, np.sinc(x[:500, 0] * 0.99 / np.pi)) > 0.99999


def test_too_little_memory_means_landmarks_unless_exact_was_asked_for(monkeypatch):
    def refuse(n_bytes, what, remedy, device):
        raise MemoryError(remedy)

    x = np.zeros((2_000_000, 1))
    with pytest.raises(MemoryError, match=r"exact kernel on 2,000,000 rows.*Set n_landmarks"):
        KernelELMRegressor(n_landmarks=None).fit(x, x[:, 0])
    monkeypatch.setattr(exact, "require_memory", refuse)
    assert not plain().fit(X, Y).is_exact_


@pytest.mark.parametrize("n_landmarks", [None, 40])
def test_a_precomputed_kernel_gives_the_same_model(n_landmarks):
    matrix, settings = rbf_kernel(X, X[:200], 0.3), {"n_landmarks": n_landmarks, "random_state": 0}
    given = plain("precomputed", **settings).fit(matrix[:200], Y[:200], WEIGHTS)
    named = plain(**settings).fit(X[:200], Y[:200], WEIGHTS)
    np.testing.assert_allclose(given.predict(matrix), named.predict(X), atol=1e-6)
    with pytest.raises(ValueError, match="one column for each training row"):
        given.predict(matrix.T)


def test_a_precomputed_kernel_can_be_cross_validated():
    x, y = WINE
    matrix = rbf_kernel((x - x.mean(0)) / x.std(0))
    assert (cross_val_predict(KernelELMClassifier("precomputed"), matrix, y) == y).mean() > 0.95


def test_the_defaults_on_circles_and_digits():
    x, y = make_circles(400, noise=0.03, random_state=0)
    assert KernelELMClassifier(random_state=0).fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.98
    x, y = load_digits(return_X_y=True)
    model = KernelELMClassifier(random_state=0).fit(x[::2], y[::2])
    probabilities = model.predict_proba(x[1::2])
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(x[1::2]))
    peer = LogisticRegression(max_iter=500).fit(x[::2] / 16, y[::2]).predict_proba(x[1::2] / 16)
    assert log_loss(y[1::2], probabilities) < 0.6 * log_loss(y[1::2], peer)


@pytest.mark.parametrize("n_landmarks", [None, 1, 5])
@pytest.mark.parametrize("kernel", ["auto", "linear", "poly"])
@pytest.mark.parametrize("n_rows", [1, 2, 9])
def test_nothing_to_learn_gives_the_mean(n_rows, kernel, n_landmarks):
    varied, model = np.arange(n_rows, dtype=float), KernelELMRegressor(kernel)
    model.set_params(n_landmarks=n_landmarks)
    assert model.fit(np.ones((n_rows, 2)), varied).predict([[1, 1]]) == pytest.approx(varied.mean())
    assert model.fit(varied[:, None], np.full(n_rows, 3)).predict([[0.5]]) == pytest.approx(3)


def test_a_raw_table_and_one_outlier():
    frame = pd.DataFrame(X[:, :5] * [1e6, 1, 1e-6, 1, 1], columns=list("abcde"))
    frame["kind"] = np.where(X[:, 5] > 0.5, "high", "low")
    frame.loc[::40, "b"], frame.loc[1, "e"] = np.nan, 1e30
    y = Y + 5 * (X[:, 5] > 0.5)
    model = KernelELMRegressor(random_state=0).fit(frame[:200], y[:200])
    assert model.score(frame[200:].iloc[:, ::-1], y[200:]) > 0.85
    assert "exact, on all 200 training rows, which the model holds" in model.describe()


@pytest.mark.parametrize("kernel", ["auto", "laplacian", "poly"])
def test_a_wide_sparse_matrix_is_never_made_dense(kernel):
    x = sparse.random_array((100, 100_000), density=1e-3, rng=0, format="csr")
    tracemalloc.start()
    model = KernelELMClassifier(kernel, alpha=1e-3).fit(x, np.arange(100) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 100_000 * 4
    assert model.score(x, np.arange(100) % 2) > 0.9


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "precomputed", rbf_kernel])
def test_a_saved_model_predicts_the_same(kernel, tmp_path):
    x, y = (rbf_kernel(X) if kernel == "precomputed" else X), Y > 14
    model = KernelELMClassifier(kernel, gamma=0.1, n_landmarks=50).fit(x, y)
    elmwood.save(model, tmp_path / "model.elm")
    loaded = elmwood.load(tmp_path / "model.elm", functions={"rbf_kernel": rbf_kernel})
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    assert loaded.describe() == model.describe()


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"kernel": "gauss"}, X, "kernel must be .*'rbf'"),
        ({"gamma": 0}, X, "gamma must be"),
        ({"degree": 2.5}, X, "degree must be"),
        ({"n_landmarks": 0}, X, "n_landmarks must be"),
        ({"kernel": "precomputed"}, X, r"square matrix .* shape \(300, 6\)"),
        ({"kernel": "precomputed"}, np.tri(300), "must be symmetric"),
        ({"kernel": "precomputed"}, np.full((300, 300), np.nan), "contains NaN"),
        ({"kernel": lambda a, b: 1.0}, X, "one for each pair of rows"),
        ({"kernel": "poly", "gamma": 1e30, "degree": 20}, X, "overflows.*Lower gamma"),
        ({}, X * 1j, "Complex data not supported"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(settings, x, message):
    model = plain().fit(X, Y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(x, Y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kernel", [Kernel("rbf", 0.3), Kernel("linear")])
def test_a_patch_gives_the_left_out_scores_and_the_likelihood(kernel, intercept):
    rows = Block(X[:30], Y[:30, None], WEIGHTS[:30] + 1)
    found = Patch(rows, replace(kernel, gamma=1.0), intercept).factored(kernel, 0.05, "float64")
    # A free intercept is one of huge variance.
    covariance = kernel.layer(rows.x, HOST)(rows.x) + np.diag(0.05 / rows.w) + 1e7 * intercept
    expected = np.linalg.slogdet(covariance)[1] - np.log(1e7) * intercept
    assert found.log_size == pytest.approx(expected, abs=1e-3)
    energy = Y[:30] @ np.linalg.solve(covariance, Y[:30])
    assert np.square(found.whitened).sum() == pytest.approx(energy, 1e-4)
    held_out = by_cholesky(exact.KernelSystem(rows, kernel, 0.05, intercept, 30), HOST).held_out
    np.testing.assert_allclose(found.left_out().x, held_out.x, 1e-6)


def test_copied_rows_do_not_pass_for_a_lack_of_noise():
    x, y = make_friedman1(100, 5, noise=3, random_state=0)
    once, twice = (
        KernelELMRegressor("rbf", random_state=0).fit(np.tile(x, (n, 1)), np.tile(y, n))
        for n in (1, 2)
    )
    assert twice.alpha_ >= once.alpha_ / 10


@pytest.mark.parametrize("intercept", [True, False])
def test_conjugate_gradients_solve_the_same_equations(intercept, monkeypatch):
    monkeypatch.setattr(iterative, "_LANDMARKS", 50)
    monkeypatch.setattr(iterative, "_STEP_COST", (0, 1))
    weights = np.random.default_rng(0).uniform(0.2, 3, 300)
    rows, kernel = Block(X, np.column_stack([Y, 0 * Y]), weights), Kernel("laplacian", 0.3)
    system = exact.KernelSystem(rows, kernel, 0.5, intercept, 40)
    problem = system, exact.with_ridge(system, HOST)
    found = iterative.by_conjugate_gradients(*problem)
    matrix = np.exp(-0.3 * cdist(X, X, "cityblock"))
    whole, part = (
        plain("laplacian", alpha=0.5, fit_intercept=intercept).fit(X[:n], rows.t[:n], weights[:n])
        for n in (300, 260)
    )
    np.testing.assert_allclose(matrix @ found.beta + found.intercept, whole.predict(X), atol=0.1)
    np.testing.assert_allclose(found.held_out.x, part.predict(X[260:]), atol=0.1)
    monkeypatch.setattr(iterative, "_TOLERANCE", 1e-100)
    assert iterative.by_conjugate_gradients(*problem) is None


def test_landmarks_replace_the_exact_kernel_only_where_they_lose_nothing(monkeypatch):
    monkeypatch.setattr(fitting, "_SHORTCUTS_FROM", 1000)
    monkeypatch.setattr(fitting, "_TRIALS", ((40, np.inf), (80, 0.06), (160, 0.015)))
    rng = np.random.default_rng(0)
    x, model = rng.uniform(-2, 2, (1200, 2)), KernelELMRegressor("rbf", random_state=0)
    noisy = x[:, 0] * x[:, 1] + rng.normal(size=1200)
    assert not model.fit(x, noisy).is_exact_
    assert model.score(x, x[:, 0] * x[:, 1]) > 0.98
    assert model.fit(x, np.sin(6 * x).prod(1) + rng.normal(0, 0.05, 1200)).is_exact_
    assert model.set_params(alpha=1.0).fit(x, noisy).is_exact_


def test_few_landmarks_for_many_rows_get_a_wider_kernel(monkeypatch):
    x, y = make_friedman1(6000, 5, noise=0.3, random_state=0)
    model = KernelELMRegressor("rbf", n_landmarks=50, random_state=0)
    gamma, score = model.fit(x[:5000], y[:5000]).gamma_, model.score(x[5000:], y[5000:])
    monkeypatch.setattr(fitting, "_MOST_HALVINGS", 0)
    assert gamma < model.fit(x[:5000], y[:5000]).gamma_
    assert score > model.score(x[5000:], y[5000:])


def test_a_value_that_most_rows_have_is_not_left_out_whole():
    """New rows will have it too, so its copies are fair evidence."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random((900, 1)) < 0.8, 0, rng.uniform(0.1, 3, (900, 1)))
    model = KernelELMClassifier(random_state=0).fit(x, x[:, 0] > 0)
    assert model.predict_proba([[0.0]])[0, 0] > 0.95
