"""A network that starts from an ELM."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets
from sklearn.base import clone
from sklearn.metrics import log_loss

from elmwood import ELMClassifier, ELMRegressor, NetworkClassifier, NetworkRegressor
from elmwood._basis.types import TYPES

X, Y = datasets.make_friedman1(900, noise=0.5, random_state=0)
X, NEW_X, Y, NEW_Y = X[:300], X[300:], Y[:300], Y[300:]
LABELS = np.digitize(Y, [12, 17])
MIXED = ["gaussian", "tanh", "relu", "tanh", "fuzzy", "linear"]


@pytest.mark.parametrize("node", [*TYPES, np.sin, MIXED])
def test_any_elm_is_the_exact_start_and_the_loss_falls_from_there(node):
    elm = ELMRegressor(18, node=node, random_state=0).fit(X, Y)
    before = elm.predict(NEW_X)
    model = NetworkRegressor(8, init=elm, alpha=0.1, max_iter=0, random_state=0)
    assert_allclose(model.fit(X, Y).predict(NEW_X), before, rtol=1e-10)
    start = np.mean((elm.predict(X) - Y) ** 2) / Y.var() / 2
    assert model.loss_ == pytest.approx(start)
    history = model.set_params(max_iter=15).fit(X, Y).loss_history_
    assert np.all(np.diff([start, *history]) <= 1e-12)
    assert history[-1] < start
    assert_array_equal(elm.predict(NEW_X), before)


@pytest.mark.parametrize("y", [Y > 14, LABELS, X[:, :3] > 0.5], ids=["two", "three", "multilabel"])
@pytest.mark.parametrize("settings", [{}, {"n_nodes": 30, "node": MIXED}], ids=["default", "mixed"])
def test_a_classifier_starts_at_the_elms_probabilities(y, settings):
    elm = ELMClassifier(random_state=0, **settings).fit(X, y)
    model = NetworkClassifier(init=elm, max_iter=0).fit(X, y)
    assert_allclose(model.predict_proba(NEW_X), elm.predict_proba(NEW_X), atol=1e-3)
    assert_array_equal(model.predict(NEW_X), elm.predict(NEW_X))
    if y.ndim == 1:
        # The loss is that of the probabilities before one row's share is spread over the classes.
        sharp = (elm.predict_proba(X) * 301 - 1 / len(elm.classes_)) / 300
        assert model.loss_ == pytest.approx(log_loss(y, sharp.clip(0, 1)), rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_nodes": 20, "node": "sigmoid", "init": "uniform", "alpha": 0.0, "scaling": "range"},
        {"n_nodes": 20, "node": "tanh", "fit_intercept": False, "dtype": "float32"},
    ],
    ids=["default", "textbook", "no intercept"],
)
def test_a_raw_table_is_read_as_the_elm_reads_it(settings):
    frame = pd.DataFrame(X[:, :5], columns=list("abcde")).assign(kind=["u", "v", None] * 100)
    frame.loc[::9, "a"] = np.nan
    elm = ELMRegressor(random_state=0, **settings).fit(frame, Y)
    model = NetworkRegressor(init=elm, max_iter=0).fit(frame[:50].iloc[:, ::-1], Y[:50])
    assert_allclose(model.predict(frame), elm.predict(frame), atol=1e-3)


def test_wide_sparse_input():
    wide = sparse.random_array((60, 5000), density=0.01, rng=0, format="csr")
    elm = ELMRegressor(12, node=["tanh", "gaussian"], random_state=0).fit(wide, Y[:60])
    model = NetworkRegressor(init=elm, alpha=0.1, max_iter=0).fit(wide, Y[:60])
    assert_allclose(model.predict(wide), elm.predict(wide), rtol=1e-5)
    assert model.set_params(max_iter=20).fit(wide, Y[:60]).score(wide, Y[:60]) > 0.9


@pytest.mark.parametrize(
    ("node", "sizes"),
    [("tanh", (30,)), ("laplacian", (20,)), (["tanh", "tanh", "gaussian"], (20,))],
)
def test_refining_improves_on_new_rows(node, sizes):
    elm = ELMRegressor(30, node=node, random_state=0).fit(X, Y)
    model = NetworkRegressor(20, init=elm, random_state=0).fit(X, Y)
    assert model.score(NEW_X, NEW_Y) > elm.score(NEW_X, NEW_Y) + 0.1
    assert model.layer_sizes_ == sizes
    assert "Started from an ELM" in model.describe()


def test_refining_does_not_spoil_an_elm_that_has_nothing_left_to_learn():
    X, y = datasets.load_diabetes(return_X_y=True)
    elm = ELMRegressor(100, node="tanh", random_state=0).fit(X[:300], y[:300])
    model = NetworkRegressor(init=elm, random_state=0).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > elm.score(X[300:], y[300:]) - 0.02


@pytest.mark.parametrize("init", ["elm", ELMClassifier(20)], ids=["default", "given"])
def test_an_unfitted_elm_is_fitted_first_with_the_networks_seed(init):
    model = NetworkClassifier(init=init, max_iter=2, random_state=0)
    first, second = (model.fit(X[:80], LABELS[:80]).predict_proba(NEW_X) for _ in range(2))
    assert_array_equal(first, second)
    assert not hasattr(init, "machine_")


def test_a_clone_keeps_the_fitted_elm():
    elm = ELMRegressor(10).fit(X, Y)
    model = clone(NetworkRegressor(init=elm, max_iter=0)).fit(NEW_X, NEW_Y)
    assert_allclose(model.predict(X), elm.predict(X))


def test_an_elm_that_does_not_match_is_refused():
    elm = ELMClassifier(10, dtype="float64").fit(X, LABELS)
    with pytest.raises(ValueError, match="too large for float32"):
        NetworkClassifier(init=elm, dtype="float32").fit(X, LABELS)
    with pytest.raises(ValueError, match="init must be an ELMRegressor"):
        NetworkRegressor(init=elm).fit(X, Y)
    with pytest.raises(ValueError, match="does not match the model's classes"):
        NetworkClassifier(init=elm).fit(X, LABELS + 1)
    with pytest.raises(ValueError, match="X has 4 features"):
        NetworkClassifier(init=elm).fit(X[:, :4], LABELS)


@pytest.mark.parametrize("y", [LABELS, X[:, :3] > 0.5], ids=["classes", "multilabel"])
@pytest.mark.parametrize("settings", [{}, {"n_nodes": 18, "node": MIXED}], ids=["default", "mixed"])
def test_pytorch_refines_the_same_way(y, settings):
    pytest.importorskip("torch")
    elm = ELMClassifier(dtype="float64", random_state=0, **settings).fit(X[:80], y[:80])
    host, device = (
        NetworkClassifier(init=elm, max_iter=2, device=name, random_state=0).fit(X[:80], y[:80])
        for name in ("cpu", "torch")
    )
    assert_allclose(device.predict_proba(X), host.predict_proba(X), atol=1e-6)
