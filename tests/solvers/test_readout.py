"""The one-pass readout against textbook formulas, and the sums that it is solved from."""

from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits, make_classification, make_multilabel_classification
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from elmwood import ELMClassifier, ELMRegressor, HiddenLayer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Factor, Moments, copy_inputs
from elmwood._solvers.conjugate import ConjugateDirections, conjugate_gradients
from elmwood._solvers.readout import fit_readout
from elmwood._solvers.ridge.path import RidgePath
from elmwood._solvers.settings import ReadoutSettings

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def problem(n_rows, n_features=5, n_outputs=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_features))
    y = np.sin(x @ rng.normal(size=(n_features, n_outputs)) / 2) * 30 + 7
    return x, y + rng.normal(0, 3, y.shape), rng.uniform(0.2, 3, n_rows)


@seeded
@given(
    st.integers(2, 60),
    st.integers(1, 60),
    st.sampled_from([1e-3, 1.0, 100.0]),
    st.booleans(),
    st.booleans(),
)
def test_ridge_agrees_with_scikit_learn(n_rows, n_nodes, alpha, fit_intercept, weighted):
    x, y, weights = problem(n_rows)
    weights = weights if weighted else None
    model = ELMRegressor(n_nodes, alpha=alpha, fit_intercept=fit_intercept, random_state=0)
    hidden = model.fit(x, y, weights).hidden_layer_.transform(x)
    oracle = Ridge(alpha, fit_intercept=fit_intercept, solver="svd").fit(hidden, y, weights)
    np.testing.assert_allclose(model.beta_, oracle.coef_.T, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, oracle.intercept_, atol=1e-6)
    np.testing.assert_allclose(model.predict(x), hidden @ model.beta_ + model.intercept_)


@pytest.mark.parametrize("node", ["tanh", "linear"])
@pytest.mark.parametrize(("n_rows", "n_nodes"), [(200, 20), (20, 200), (21, 20), (20, 20)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_no_ridge_is_the_pseudoinverse(node, n_rows, n_nodes, fit_intercept):
    x, y, _ = problem(n_rows)
    x[1] = x[0]
    model = ELMRegressor(n_nodes, node=node, alpha=0, fit_intercept=fit_intercept, random_state=0)
    hidden = model.fit(x, y).hidden_layer_.transform(x)
    if fit_intercept:
        hidden, y = hidden - hidden.mean(axis=0), y - y.mean(axis=0)
    np.testing.assert_allclose(model.beta_, np.linalg.pinv(hidden, 1e-12) @ y, 1e-5, 1e-6)


@pytest.mark.parametrize(("n_rows", "n_nodes"), [(600, 100), (80, 200)])
def test_the_chosen_ridge_is_near_the_best_by_leaving_one_out(n_rows, n_nodes):
    x, y, _ = problem(n_rows, n_outputs=1)
    model = ELMRegressor(n_nodes, random_state=0).fit(x, y)
    alphas = [model.alpha_, *np.logspace(-5, 3, 50)]
    oracle = RidgeCV(alphas, store_cv_results=True).fit(model.hidden_layer_.transform(x), y)
    errors = oracle.cv_results_.mean(axis=0).ravel()
    assert errors[0] < 1.03 * errors.min()


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-6, 1e-2, "auto"])
@pytest.mark.parametrize(("n_features", "noise"), [(1, 0), (2, 0.1), (10, 0.1)])
def test_the_chosen_precision_costs_no_accuracy(alpha, n_features, noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (9000, n_features))
    y = np.sinc(3 * x[:, 0]) + rng.normal(0, noise, len(x))
    model = ELMRegressor(150, alpha=alpha, random_state=0).fit(x, y)
    exact = ELMRegressor(150, alpha=model.alpha_, dtype="float64", random_state=0).fit(x, y)
    hidden = exact.hidden_layer_.transform(x)
    hidden -= hidden.mean(axis=0)
    stacked = np.vstack([hidden, model.alpha_**0.5 * np.eye(150)])
    beta = np.linalg.lstsq(stacked, np.concatenate([y - y.mean(), np.zeros(150)]))[0]
    best = np.std(hidden @ beta - y)
    assert np.std(model.predict(x) - y) < 1.001 * best + 1e-9
    assert n_features < 10 or alpha != "auto" or model.dtype_ == "float32"


def test_the_textbook_machine_fits_sinc():
    rng = np.random.default_rng(0)
    x = rng.uniform(-10, 10, (5000, 1))
    y = np.sinc(x[:, 0] / np.pi)
    model = ELMRegressor(20, node="sigmoid", init="uniform", scaling="range", alpha=0)
    noisy = y + rng.uniform(-0.2, 0.2, len(y))
    fits = (model.set_params(random_state=seed).fit(x, noisy).predict(x) for seed in range(5))
    assert np.mean([np.sqrt(np.mean((fit - y) ** 2)) for fit in fits]) < 0.012


@seeded
@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.sampled_from([Moments, Factor]))
def test_sums_merge_to_those_of_the_whole(sizes, kind):
    x, y, weights = problem(sum(sizes))
    whole = Block(x + 1e4, y, weights)
    ends = np.cumsum([0, *sizes])
    total = None
    for start, stop in pairwise(ends):
        blocks = [whole[i : min(i + 5, stop)] for i in range(start, stop, 5)]
        part = kind.of(blocks, copy_inputs, 5)
        total = part if total is None else total.merge(part)
    rows = np.hstack([whole.x, y])
    centred = rows - np.average(rows, axis=0, weights=weights)
    gram = total.gram if kind is Moments else total.root.T @ total.root
    np.testing.assert_allclose(gram, centred.T * weights @ centred, atol=1e-7)
    np.testing.assert_allclose(total.mean, rows[0] - centred[0])
    assert (total.count, total.weight) == (len(x), pytest.approx(weights.sum()))


def test_setting_directions_apart_cuts_the_rounding_as_much_as_it_claims():
    rng = np.random.default_rng(0)
    hidden = np.tanh(rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 100)) / 2).astype("float32")
    block = Block(hidden, hidden[:, :1])
    exact = np.cov(hidden.T.astype(float), bias=True) * 4000
    weak = np.linalg.eigh(exact)[1][:, :60]
    errors = []
    for apart in (0, 16):
        moments = Moments.of([block[:2000], block[2000:]], copy_inputs, 100, apart)
        error = weak.T @ (moments.gram[:100, :100] - exact) @ weak
        errors.append(error.std())
        assert errors[-1] < 2 * moments.rounding * exact.diagonal().mean()
    assert errors[1] < errors[0] / 20


def test_a_class_weight_is_a_sample_weight():
    x, y = make_classification(300, weights=[0.8], random_state=0)
    weights = np.where(y == 1, 5.0, 1.0)
    by_class = ELMClassifier(30, class_weight={1: 5}, random_state=0).fit(x, y)
    by_row = ELMClassifier(30, random_state=0).fit(x, y, weights)
    np.testing.assert_allclose(by_class.predict_proba(x), by_row.predict_proba(x))
    assert by_row.predict(x).mean() > ELMClassifier(30, random_state=0).fit(x, y).predict(x).mean()


@pytest.mark.parametrize("n_nodes", ["auto", 300, 1500])
def test_probabilities_on_digits_beat_logistic_regression(n_nodes):
    x, y = load_digits(return_X_y=True)
    model = ELMClassifier(n_nodes, random_state=0).fit(x[::2], y[::2])
    oracle = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[::2], y[::2])
    chances = model.predict_proba(x[1::2])
    assert log_loss(y[1::2], chances) < log_loss(y[1::2], oracle.predict_proba(x[1::2]))
    np.testing.assert_array_equal(chances.argmax(axis=1), model.predict(x[1::2]))


@pytest.mark.parametrize("n_nodes", ["auto", 100])
def test_probabilities_are_near_the_true_ones(n_nodes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    truth = 1 / (1 + np.exp(1 - 2 * x[:, 0] + x[:, 1]))
    model = ELMClassifier(n_nodes, random_state=0).fit(x, rng.random(len(x)) < truth)
    assert np.abs(model.predict_proba(x)[:, 1] - truth).mean() < 0.03


@pytest.mark.parametrize("n_nodes", ["auto", 100])
def test_several_labels_a_row(n_nodes):
    x, y = make_multilabel_classification(1200, n_classes=4, random_state=0)
    model = ELMClassifier(n_nodes, random_state=0).fit(x[::2], y[::2])
    labels, chances = model.predict(x[1::2]), model.predict_proba(x[1::2])
    assert (labels == y[1::2]).mean() > 0.78
    np.testing.assert_array_equal(labels, chances > 0.5)
    np.testing.assert_array_equal(labels, model.decision_function(x[1::2]) > 0)


@pytest.mark.parametrize("kind", [Moments, Factor])
@pytest.mark.parametrize("n_rows", [5, 40])
def test_the_ridge_path_agrees_with_scikit_learn(kind, n_rows):
    rng = np.random.default_rng(0)
    h, t, w = rng.normal(size=(n_rows, 8)), rng.normal(size=(n_rows, 2)), rng.random(n_rows)
    path = RidgePath.of_sums(kind.of([Block(h, t, w)], copy_inputs, 8), 8, fit_intercept=True)
    for alpha in (0.01, 10):
        theirs = Ridge(alpha).fit(h, t, w)
        np.testing.assert_allclose(path.beta(alpha), theirs.coef_.T, atol=1e-9)
        error = w @ np.square(theirs.predict(h) - t).sum(axis=1)
        assert path.squared_error(alpha) == pytest.approx(error)


def test_conjugate_gradients_solve_each_system_in_as_many_steps_as_it_has_unknowns():
    rng = np.random.default_rng(0)
    matrix, right = np.cov(rng.normal(size=(6, 20))), rng.normal(size=(6, 3)) * [1, 1e6, 0]
    steps = conjugate_gradients(matrix.__matmul__, right, lambda r: r / matrix.diagonal()[:, None])
    *_, (found, _) = islice(steps, 6)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, right), rtol=1e-8)
    found, directions = np.zeros(6), ConjugateDirections()
    for _ in range(6):
        gradient = matrix @ found - right[:, 0]
        direction = directions.next(gradient, gradient / matrix.diagonal())
        found -= direction * (direction @ gradient) / (direction @ matrix @ direction)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, right[:, 0]), rtol=1e-8)


@pytest.mark.parametrize("penalty_norm", [1, 2])
def test_the_entry_point_solves_in_the_users_units(penalty_norm):
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(50, 3)), rng.normal(size=(50, 1))
    layer = HiddenLayer(6, random_state=0).fit(x).layer_
    settings = ReadoutSettings(alpha=5, penalty_norm=penalty_norm, target_scales=10.0)
    solution = fit_readout(Rows.of(Block(x, t)), layer, settings, rng)
    theirs = Ridge(5) if penalty_norm == 2 else Lasso(5 / 100, tol=1e-12)
    expected = theirs.fit(layer(x), 10 * t[:, 0]).predict(layer(x))
    np.testing.assert_allclose(10 * solution.machine(x)[:, 0], expected, atol=1e-6)
