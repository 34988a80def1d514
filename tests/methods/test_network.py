"""The network estimators, as users call them."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict, train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import NetworkClassifier, NetworkRegressor
from elmwood._methods.network.activations import ACTIVATIONS

IRIS = datasets.load_iris(return_X_y=True)
WINE = datasets.load_wine(return_X_y=True)
DIABETES = datasets.load_diabetes(return_X_y=True)


def small(**settings):
    return NetworkClassifier(**{"layer_sizes": 12, "random_state": 0, **settings})


def held_out_score(model, X, y):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.33, random_state=0)
    return model.fit(X, y).score(X_test, y_test)


def checks_that_need_the_same_random_start(_):
    reason = "The scaling and the random start come from the rows, which repeats change."
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@parametrize_with_checks(
    [NetworkClassifier(10, max_iter=12), NetworkRegressor(10, max_iter=12)],
    expected_failed_checks=checks_that_need_the_same_random_start,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(3))
def test_defaults_learn_sinc_and_circles(seed):
    x = np.random.default_rng(seed).uniform(-10, 10, (600, 1))
    assert held_out_score(NetworkRegressor(random_state=seed), x, np.sinc(x[:, 0] / np.pi)) > 0.99
    circles = datasets.make_circles(400, noise=0.05, factor=0.5, random_state=seed)
    assert held_out_score(NetworkClassifier(random_state=seed), *circles) > 0.98


@pytest.mark.parametrize("sizes", [100, (32, 32)])
def test_the_chosen_alpha_keeps_noise_from_being_learnt(sizes):
    linear = held_out_score(Ridge(0.1), *DIABETES)
    assert held_out_score(NetworkRegressor(sizes, random_state=0), *DIABETES) > linear - 0.08
    assert held_out_score(NetworkRegressor(sizes, alpha=0.01, random_state=0), *DIABETES) < 0.25


def test_an_outlier_does_not_flatten_the_model():
    X, y = datasets.make_friedman1(900, noise=0.5, random_state=0)
    spoilt = X[:600].copy()
    spoilt[0, 0] = 1e4
    assert NetworkRegressor(random_state=0).fit(spoilt, y[:600]).score(X[600:], y[600:]) > 0.9


def test_digits_log_loss_is_no_worse_than_logistic_regression():
    X, y = datasets.load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
    ours, theirs = (
        log_loss(y_test, model.fit(X, y).predict_proba(X_test))
        for model in (NetworkClassifier(random_state=0), LogisticRegression(max_iter=1000))
    )
    assert ours <= theirs


def test_no_hidden_layer_is_ridge_regression():
    X, y = DIABETES
    weights = np.arange(len(y)) % 3 + 1.0
    model = NetworkRegressor((), alpha=30.0, tol=0).fit(X, y, weights)
    numbers, targets = model.encoder_.numbers, model.targets_
    design = np.column_stack([(X - numbers.centre) / numbers.scale, np.ones(len(y))])
    ridge = Ridge(30.0, fit_intercept=False).fit(design, targets.encode(y)[:, 0], weights)
    assert_allclose(model.predict(X), targets.decode(ridge.predict(design)[:, None]), rtol=1e-6)


@pytest.mark.parametrize("solver", ["scg", "sscg", "parabola", "lbfgs"])
def test_the_history_is_the_training_loss_and_never_rises(solver):
    X, y = WINE
    model = small(solver=solver, alpha=0.5, max_iter=30, tol=0).fit(X, y)
    penalty = 0.25 * np.sum(model.machine_.network.vector() ** 2) / len(y)
    assert model.loss_ == pytest.approx(log_loss(y, model.predict_proba(X)) + penalty)
    assert len(model.loss_history_) == model.n_iter_ == 30
    assert model.loss_history_[-1] == model.loss_ < 0.2
    assert np.all(np.diff(model.loss_history_) <= 0)
    assert model.n_passes_ > 50 if solver == "scg" else model.n_passes_ < 45
    assert f"Solver: {solver}; 30 iterations" in model.describe()


def test_many_rows_are_learnt_through_growing_samples():
    X, y = datasets.make_friedman1(13_000, random_state=0)
    order = np.argsort(y)
    model = NetworkRegressor(12, max_iter=30, random_state=0).fit(X[order], y[order])
    assert model.dtype_ == "float32"
    assert model.loss_history_[0] < 0.05
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_blocks_get_the_same_activation_and_slope_as_small_ones(dtype):
    z = np.random.default_rng(0).normal(size=(64, 4096)).astype(dtype)
    h, slopes, squareplus = z.copy(), np.ones_like(z), ACTIVATIONS["squareplus"]
    squareplus.apply(h)
    root = np.sqrt(z.astype(float) ** 2 + 0.04)
    assert_allclose(h, (z + root) / 2, atol=1e-6)
    squareplus.chain(slopes, h)
    assert_allclose(slopes, (1 + z / root) / 2, atol=1e-6)


def test_labels_and_probabilities_agree():
    X, y = datasets.make_classification(40, random_state=0)
    model = small().fit(X, y + 1)
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(X), probabilities.argmax(axis=1) + 1)
    assert_allclose(model.predict_proba(X[:1]), model.predict_proba(X[:33])[:1])
    assert np.isfinite(model.predict_proba(X * 1e200)).all()


def test_several_labels_and_several_outputs():
    X = np.random.default_rng(0).normal(size=(300, 3))
    assert held_out_score(small(), X, (X > 0).astype(int)) > 0.9
    assert held_out_score(NetworkRegressor(12, random_state=0), X, X * [1e-9, 1, 1e9]) > 0.99


def test_units_and_integer_types_do_not_matter():
    X, y = WINE
    plain = small().fit(X, y).predict_proba(X)
    scaled = X * np.resize([1e6, 1e-6], X.shape[1])
    assert_allclose(small().fit(scaled, y).predict_proba(scaled), plain, atol=1e-3)
    for whole in (X.clip(0, 255).astype(np.uint8), (X - 100).clip(-128, 127).astype(np.int8)):
        as_float = small().fit(whole.astype(float), y).predict_proba(whole.astype(float))
        assert_allclose(small().fit(whole, y).predict_proba(whole), as_float, atol=1e-6)


def test_degenerate_tables_give_sensible_models():
    X, y = IRIS
    X, y = np.column_stack([X, X[:, 0], np.ones(150)]), np.append(y[:-1], 3)
    assert small().fit(X, y).score(X, y) > 0.95
    constant = np.ones((20, 2))
    assert_allclose(NetworkRegressor().fit(constant, np.arange(20.0)).predict(constant), 9.5, 0.05)
    assert_allclose(NetworkRegressor().fit(X, np.full(150, 7.0)).predict(X), 7, atol=1e-3)
    assert_allclose(NetworkRegressor().fit(X[:1], [3.0]).predict(X), 3, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_four_rows_are_learnt(seed):
    x = np.arange(4.0)[:, None]
    assert NetworkRegressor(random_state=seed).fit(x, x[:, 0] ** 2).score(x, x[:, 0] ** 2) > 0.95
    corners, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert NetworkClassifier(random_state=seed).fit(corners, y).score(corners, y) == 1


def test_more_features_than_rows():
    X, y = datasets.make_blobs(150, 784, centers=5, cluster_std=20, random_state=0)
    assert held_out_score(small(layer_sizes=30), X, y) > 0.9


def test_wide_sparse_input_stays_sparse(monkeypatch):
    y = np.arange(100) % 2
    X = sparse.random_array((100, 100_000), density=2e-4, rng=0).tolil()
    X[np.arange(100), y] = 1
    X = X.tocsr()
    monkeypatch.setattr(sparse.csr_array, "toarray", lambda *_: pytest.fail("made dense"))
    assert small().fit(X, y).score(X, y) == 1


def test_a_raw_table_with_text_labels_works_in_model_selection():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=150), "colour": rng.choice(["red", "blue"], 150)})
    y = np.where((X["size"] > 0) ^ (X["colour"] == "red"), "yes", "no")
    X.loc[::20, "size"] = np.nan
    assert np.mean(cross_val_predict(small(), X, y, cv=2) == y) > 0.85
    search = GridSearchCV(small(), {"layer_sizes": [(), (12,)]}, scoring="roc_auc", cv=2).fit(X, y)
    assert search.best_estimator_.layer_sizes_ == (12,)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_unit_of_the_weights_does_not_matter(unit):
    X, y = IRIS
    weights = np.arange(150) % 3 * 1.0
    first, second = (small(dtype="float32").fit(X, y, weights * k) for k in (1, unit))
    assert_allclose(second.predict_proba(X), first.predict_proba(X), atol=0.02)
    assert second.alpha_ == pytest.approx(first.alpha_ * unit, rel=0.05)


def test_a_warm_start_continues_and_a_second_fit_starts_afresh():
    X, y = WINE
    model = small(max_iter=4, warm_start=True).fit(X, y)
    before, alpha, first = model.loss_, model.alpha_, model.predict_proba(X)
    assert_array_equal(model.set_params(max_iter=0).fit(X, y).predict_proba(X), first)
    model.set_params(max_iter=20).fit(X, y)
    assert model.loss_ < model.loss_history_[0] <= before
    assert model.alpha_ == alpha
    assert_array_equal(model.fit(X[y > 0], y[y > 0]).classes_, [0, 1, 2])
    model.set_params(max_iter=4, warm_start=False)
    assert_array_equal(model.fit(X, y).predict_proba(X), first)


@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_a_warm_start_does_not_learn_targets_from_their_own_means():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(500, size=1500), rng.normal(size=1500)
    y = x + 0.4 * rng.normal(size=500)[codes] + rng.normal(size=1500)
    X = pd.DataFrame({"x": x, "shop": [f"shop {code}" for code in codes]})
    model = NetworkRegressor(12, warm_start=True, random_state=0)
    first, second = held_out_score(model, X, y), held_out_score(model, X, y)
    assert second > first - 0.01


@pytest.mark.parametrize("warm_start", [False, True])
def test_an_interrupted_fit_leaves_the_model_and_the_data_as_they_were(warm_start):
    def interrupt(stage, done, total):
        if done == 3:
            raise KeyboardInterrupt

    X, y = WINE[0].copy(), WINE[1]
    model = small(max_iter=5, warm_start=warm_start).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(verbose=interrupt).fit(X, y[::-1])
    assert_array_equal(model.predict_proba(X), before)
    assert_array_equal(X, WINE[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer_sizes": (5, 0)}, "layer_sizes must be a whole number from 1 or a list"),
        ({"layer_sizes": "100"}, "layer_sizes must be"),
        ({"activation": "gelu"}, "activation must be one of"),
        ({"solver": "adam"}, "solver must be one of"),
        ({"alpha": -1}, "alpha must be"),
        ({"alpha": 1e308}, "overflows at the start. Lower alpha"),
        ({"max_iter": 2.5}, "max_iter must be"),
        ({"tol": np.nan}, "tol must be"),
        ({"init": LogisticRegression()}, "init must be one of 'random', 'elm' or an ELM"),
        ({"warm_start": True, "layer_sizes": 5}, r"which has layer_sizes=\(12,\)"),
    ],
)
def test_bad_parameters_name_the_cause(change, message):
    model = small(max_iter=2).fit(*IRIS)
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).fit(*IRIS)
    assert model.layer_sizes_ == (12,)


def test_a_network_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="Use fewer nodes"):
        NetworkClassifier((10**6, 10**6)).fit(*IRIS)


def test_saved_models_predict_the_same_in_a_new_process_and_resume(tmp_path):
    X, y = IRIS
    elm = elmwood.ELMClassifier(20, node=["tanh", "gaussian"], random_state=0).fit(X, y)
    models = [
        small(layer_sizes=np.array([6, 4]), max_iter=5, dtype="float32").fit(X, y),
        small(init=elm, max_iter=5).fit(X, y),
    ]
    for number, model in enumerate(models):
        elmwood.save(model, tmp_path / f"{number}.elm")
    np.save(tmp_path / "X.npy", X)
    script = (
        "import elmwood, numpy as np; X = np.load('X.npy');"
        "np.save('out.npy', [elmwood.load(f'{i}.elm').predict_proba(X) for i in (0, 1)])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "out.npy"), [model.predict_proba(X) for model in models])
    for number, model in enumerate(models):
        copies = model, pickle.loads(pickle.dumps(model)), elmwood.load(tmp_path / f"{number}.elm")
        assert_array_equal(copies[2].loss_history_, model.loss_history_)
        assert len({each.set_params(warm_start=True).fit(X, y).loss_ for each in copies}) == 1


def test_pytorch_trains_the_same_model():
    pytest.importorskip("torch")
    X, y = IRIS
    models = [small(device=device, max_iter=6).fit(X, y, y + 1) for device in ("cpu", "torch")]
    assert_allclose(models[1].predict_proba(X), models[0].predict_proba(X), atol=1e-7)
