"""A grown model goes on from the readout that it has, and rows can be taken back."""

import copy

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_friedman1, make_multilabel_classification
from sklearn.metrics import log_loss

from elmwood import ELMClassifier, ELMRegressor, HiddenLayer
from tests.solvers.test_online import assert_same, batch_like, streamed

X, Y = make_friedman1(1700, 5, noise=0.5, random_state=0)
PIXELS, DIGITS = (
    part[np.random.default_rng(0).permutation(1797)] for part in load_digits(return_X_y=True)
)


@pytest.fixture(scope="module")
def fitted():
    is_early = DIGITS[:400] < 9
    return {
        "values": ELMRegressor(random_state=0).fit(X[:400], Y[:400]),
        "digits": ELMClassifier(random_state=0).fit(PIXELS[:400][is_early], DIGITS[:400][is_early]),
    }


@pytest.mark.parametrize("size", [1, 300])
def test_a_regressor_learns_by_recursive_least_squares(fitted, size):
    model = copy.deepcopy(fitted["values"])
    design = np.column_stack([np.ones(700), model.hidden_layer_.transform(X[:700])])
    start, new = np.append(model.intercept_, model.beta_), slice(400, 400 + size)
    model.partial_fit(X[new], Y[new])
    ridge = np.diag([0] + [model.alpha_] * model.n_nodes_)
    curvature = design[: new.stop].T @ design[: new.stop] + ridge
    step = np.linalg.solve(curvature, design[new].T @ (Y[new] - design[new] @ start))
    np.testing.assert_allclose(model.predict(X[:700]), design @ (start + step), atol=1e-5)


@pytest.mark.parametrize("digit", [3, 9])
def test_one_more_row_leaves_a_classifier_as_good(fitted, digit):
    """Even one of a new class."""
    model, row = copy.deepcopy(fitted["digits"]), 400 + np.flatnonzero(DIGITS[400:] == digit)[:1]
    x, y = PIXELS[1000:][DIGITS[1000:] < 9], DIGITS[1000:][DIGITS[1000:] < 9]
    before, accuracy = model.predict_proba(x), model.score(x, y)
    after = model.partial_fit(PIXELS[row], DIGITS[row]).predict_proba(x)
    assert np.abs(after[:, :9] - before).sum(axis=1).mean() < 0.01
    assert model.score(x, y) == pytest.approx(accuracy, abs=0.003)


@pytest.mark.parametrize("size", [20, 900])
def test_a_classifier_gains_from_more_rows_and_learns_a_late_class(fitted, size):
    model = streamed(copy.deepcopy(fitted["digits"]), PIXELS[400:1300], DIGITS[400:1300], size)
    x, y = PIXELS[1300:], DIGITS[1300:]
    assert model.score(x, y) > 0.96
    assert model.score(x[y == 9], y[y == 9]) > 0.88
    assert log_loss(y, model.predict_proba(x)) < 0.16


def test_several_labels_gain_from_more_rows():
    x, y = make_multilabel_classification(1500, random_state=0)
    model = ELMClassifier(random_state=0).fit(x[:200], y[:200])

    def loss():
        return log_loss(y[1000:].ravel(), model.predict_proba(x[1000:]).ravel())

    before = loss()
    model.partial_fit(x[200:201], y[200:201])
    assert loss() == pytest.approx(before, rel=0.01)
    streamed(model, x[201:1000], y[201:1000], 100)
    assert loss() < 0.97 * before


def test_with_forgetting_a_grown_classifier_follows_a_reversal():
    model = ELMClassifier(forgetting=0.99, random_state=0).fit(X[:400], Y[:400] > 14)
    streamed(model, X[400:1300], Y[400:1300] < 14, 25)
    assert model.score(X[1300:], Y[1300:] < 14) > 0.85


def test_forgetting_one_row_is_a_small_step_and_many_give_the_ridge_of_the_rest(fitted):
    model = copy.deepcopy(fitted["values"])
    before = model.predict(X)
    assert np.abs(model.forget(X[:1], Y[:1]).predict(X) - before).mean() < 0.01 * Y.std()
    assert_same(model.forget(X[1:99], Y[1:99]), batch_like(model, X[99:400], Y[99:400]), X[:400])


def wave(x):
    return np.sin(x[:, 0]) + x[:, 1]


INSIDE, OTHERS = np.random.default_rng(0).uniform(-1, 1, (2, 1000, 2))
BEYOND = np.array([[1.2, 0], [-1.4, 0.5], [0, 1.4]])


@pytest.fixture(scope="module")
def smooth():
    model = ELMRegressor(random_state=0).fit(INSIDE, wave(INSIDE))
    assert "smooth nodes" in model.describe()
    return model


@pytest.mark.parametrize(("count", "size"), [(1, 1), (150, 1), (1000, 500)])
def test_smooth_nodes_keep_their_trend_and_precision(smooth, count, size):
    x = 0.99 * OTHERS[:count]
    model = streamed(copy.deepcopy(smooth), x, wave(x), size)
    np.testing.assert_allclose(model.predict(BEYOND), smooth.predict(BEYOND), atol=1e-4)
    assert np.std(model.predict(OTHERS) - wave(OTHERS)) < 1e-5


@pytest.mark.parametrize("row", [[0.3, 0.2], [0.99, -0.99], [1.02, 0], [1.3, 0]])
def test_a_wrong_row_does_not_swing_smooth_nodes(smooth, row):
    x = np.array([row])
    model = copy.deepcopy(smooth).partial_fit(x, wave(x) + 0.1)
    assert np.abs(model.predict(OTHERS) - wave(OTHERS)).mean() < 0.001
    assert np.abs(model.predict(BEYOND) - smooth.predict(BEYOND)).max() < 0.5
    assert np.abs(model.beta_).max() < 10


def started(how, fitted):
    if how == "grown":
        return copy.deepcopy(fitted["values"])
    if how == "inherited":
        return ELMRegressor(init=HiddenLayer(40, node="relu").fit(X)).fit(X[:400], Y[:400])
    n_rows = {"young": 199, "settled": 1200}[how]
    return streamed(ELMRegressor(40, node="relu", random_state=0), X[:n_rows], Y[:n_rows], 100)


@pytest.mark.parametrize("n_between", [0, 30])
@pytest.mark.parametrize("how", ["grown", "inherited", "young", "settled"])
@pytest.mark.parametrize(("x", "y", "weight"), [(1, 1e11, 1), (1e11, 9, 1), (1, 9, 1e14)])
def test_a_huge_row_is_forgotten_or_refused(fitted, x, y, weight, how, n_between):
    model, twin = started(how, fitted), None
    twin, row = copy.deepcopy(model), (x * X[-1:], [y], [weight])
    model.partial_fit(*row[:2], sample_weight=row[2])
    for each in (model, twin) * bool(n_between):
        each.partial_fit(X[1200 : 1200 + n_between], Y[1200 : 1200 + n_between])
    if how == "inherited":
        spoilt = model.predict(X)
        with pytest.raises(ValueError, match="Nothing was removed"):
            model.forget(*row)
        np.testing.assert_array_equal(model.predict(X), spoilt)
    elif n_between:
        assert model.forget(*row).score(X, Y) == pytest.approx(twin.score(X, Y), abs=0.03)
    else:
        np.testing.assert_array_equal(model.forget(*row).predict(3 * X), twin.predict(3 * X))


def test_a_huge_target_that_fit_learnt_is_refused():
    y = np.append(1e11, Y[1:300])
    with pytest.raises(ValueError, match="so much larger"):
        ELMRegressor(30).fit(X[:300], y).forget(X[:1], y[:1])


def test_rows_are_forgotten_wherever_they_are_kept():
    model = streamed(ELMRegressor(30, alpha=0.1, random_state=0), X, Y, 100)
    is_gone = np.arange(1700) % 7 == 0
    assert_same(model.forget(X[is_gone], Y[is_gone]), batch_like(model, X[~is_gone], Y[~is_gone]))
    young = ELMRegressor(30, random_state=0).partial_fit(X[:50], Y[:50])
    with pytest.raises(ValueError, match="not all among those"):
        young.forget(X[50:51], Y[50:51])


def test_copies_of_a_stream_go_on_apart():
    """They share the store of their latest rows, until one of them writes to it."""
    model = streamed(ELMRegressor(30, alpha=0.1, random_state=0).fit(X, Y), X[:3], Y[:3], 1)
    twin, fresh = copy.copy(model), copy.deepcopy(model)
    model.partial_fit(X[3:4], Y[3:4])
    streamed(twin, X[5:8], -Y[5:8], 1)
    assert_same(streamed(model, X[4:6], Y[4:6], 1), streamed(fresh, X[3:6], Y[3:6], 1), X, 1e-12)


@pytest.mark.parametrize("forgetting", [1, 0.99])
def test_a_single_row_takes_the_step_of_a_batch(forgetting):
    """Two halves of a row are a batch, which is solved in another way."""
    model = ELMClassifier(random_state=0).fit(X[:400], Y[:400] > 14)
    streamed(model.set_params(forgetting=forgetting), X[400:405], Y[400:405] > 14, 1)
    twin, before = copy.deepcopy(model.set_params(forgetting=1)), model.decision_function(X)
    model.partial_fit(X[405:406], Y[405:406] < 14, sample_weight=3)
    twin.partial_fit(X[[405, 405]], Y[[405, 405]] < 14, sample_weight=1.5)
    step = twin.decision_function(X) - before
    np.testing.assert_allclose(
        model.decision_function(X) - before, step, atol=0.03 * abs(step).max()
    )


def test_intervals_follow_single_rows():
    model = ELMRegressor(30, forgetting=0.99, random_state=0).fit(X[:400], Y[:400])
    y = Y + np.random.default_rng(0).normal(0, 5, len(Y))
    low, high = streamed(model, X[400:800], y[400:800], 1).predict_interval(X[800:])
    assert ((low < y[800:]) & (y[800:] < high)).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(("name", "size"), [("forgetting", 1), ("alpha", 1), ("dtype", 500)])
def test_a_stream_checks_the_parameters_that_it_reads(name, size):
    model = ELMRegressor(20).partial_fit(X[:1100], Y[:1100]).set_params(**{name: -1})
    with pytest.raises(ValueError, match=f"{name} must be"):
        model.partial_fit(X[:size], Y[:size])
