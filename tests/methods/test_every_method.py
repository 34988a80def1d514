"""What each method gains from the base classes: intervals, gradients and the training ranges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

import elmwood as e


def table(n_rows, seed):
    """The last column is skewed, and the noise grows with the first."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-2, 2, (n_rows, 3))
    y = np.sin(2 * z[:, 1]) + z[:, 2] + 0.15 * (2.5 + z[:, 0]) * rng.normal(size=n_rows)
    return np.column_stack([z[:, :2], np.exp(2 * z[:, 2])]), y


X, Y = table(600, 0)
NEW_X, NEW_Y = table(3000, 1)
REGRESSORS = [
    e.KernelELMRegressor(),
    e.KernelELMRegressor("rbf", gamma=3.0, alpha=0.01),
    e.KernelELMRegressor("laplacian", n_landmarks=60),
    e.NetworkRegressor(),
    e.NetworkRegressor((8, 8), alpha=0.05, activation="tanh", max_iter=60),
    e.NetworkRegressor(5, init=e.ELMRegressor(40), alpha=30, max_iter=5),
    e.HierarchicalELMRegressor(),
    e.HierarchicalELMRegressor((2, 40), n_members=2),
    e.HierarchicalELMRegressor((5,), subnetwork_size=10),
    e.ComplexELMRegressor(),
]
CLASSIFIERS = [
    e.KernelELMClassifier("poly", gamma=0.1, n_landmarks=20),
    e.NetworkClassifier(6, max_iter=10),
    e.HierarchicalELMClassifier((2, 20), direct_links=False),
    e.SemiSupervisedELMClassifier(40),
    e.NeuroFuzzyClassifier(2, max_iter=10),
]
FITTED = {}


def fitted(model):
    if id(model) not in FITTED:
        y = np.digitize(Y, [-0.7, 0.7]) if is_classifier(model) else Y
        FITTED[id(model)] = clone(model).set_params(random_state=0, dtype="float64").fit(X, y)
    return FITTED[id(model)]


def named(model):
    return "".join(repr(model).split())


def coverage(model, x, y):
    low, high = model.predict_interval(x, 0.9)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("model", REGRESSORS, ids=named)
def test_intervals_cover_new_rows(model):
    assert 0.85 < coverage(fitted(model), NEW_X, NEW_Y) < 0.96
    calibrated = clone(model)
    vars(calibrated).update(vars(fitted(model)))
    calibrated.calibrate_intervals(NEW_X[:1000], NEW_Y[:1000])
    assert coverage(calibrated, NEW_X[1000:], NEW_Y[1000:]) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("model", [REGRESSORS[0], REGRESSORS[3], REGRESSORS[6]], ids=named)
def test_intervals_widen_with_the_noise(model):
    low, high = fitted(model).predict_interval(NEW_X)
    assert np.mean((high - low)[NEW_X[:, 0] > 1]) > 1.5 * np.mean((high - low)[NEW_X[:, 0] < -1])


def test_a_network_that_overfits_still_covers_new_rows():
    model = e.NetworkRegressor(alpha=0.05, random_state=0).fit(X[:40], Y[:40])
    training_errors = np.quantile(abs(model.predict(X[:40]) - Y[:40]), 0.9)
    assert np.mean(abs(model.predict(NEW_X) - NEW_Y) < training_errors) < 0.7
    assert coverage(model, NEW_X, NEW_Y) > 0.85


def test_a_precomputed_kernel_has_intervals_but_no_columns():
    def kernel(x):
        return np.exp(
            -((np.log(x[:, 2:]) / 2 - np.log(X[:, 2]) / 2) ** 2 + (x[:, 1:2] - X[:, 1]) ** 2)
        )

    model = e.KernelELMRegressor("precomputed", alpha=0.1, random_state=0).fit(kernel(X), Y)
    assert 0.85 < coverage(model, kernel(NEW_X), NEW_Y) < 0.95
    assert not hasattr(model, "input_gradients")
    assert not hasattr(model, "outside_training")


def test_complex_inputs_have_intervals_and_ranges_if_the_targets_are_real():
    z, new = (x[:, :1] + 1j * x[:, 1:2] for x in (X, NEW_X))
    model = e.ComplexELMRegressor(random_state=0).fit(z, Y)
    assert 0.85 < coverage(model, new, NEW_Y) < 0.95
    assert model.outside_training([[1 + 1j], [3 + 1j], [1 + 3j]]).tolist() == [False, True, True]
    assert not hasattr(model.fit(z, 1j * Y), "predict_interval")


def differences(function, x):
    steps = 1e-5 * np.eye(x.shape[1])
    return np.stack([(function(x + step) - function(x - step)) / 2e-5 for step in steps], axis=-1)


@pytest.mark.parametrize("model", [*REGRESSORS[:-1], *CLASSIFIERS], ids=named)
def test_input_gradients_are_finite_differences(model):
    model, x = fitted(model), np.vstack([NEW_X[:8], [[3, 0.5, 80]]])
    method = next(m for m in ("decision_function", "predict_proba", "predict") if hasattr(model, m))
    assert_allclose(model.input_gradients(x), differences(getattr(model, method), x), atol=1e-5)


def test_the_input_gradients_of_two_fuzzy_classes_are_those_of_the_second():
    model = e.NeuroFuzzyClassifier(1, max_iter=5, random_state=0).fit(X, Y > 0)
    expected = differences(model.predict_proba, NEW_X[:5])[:, 1]
    assert_allclose(model.input_gradients(NEW_X[:5]), expected, atol=1e-6)


def test_receptive_fields_have_input_gradients():
    pixels = np.random.default_rng(0).random((60, 36))
    model = e.HierarchicalELMRegressor((3, 2), image_shape=(6, 6), dtype="float64", random_state=0)
    model.fit(pixels, pixels[:, :9].sum(axis=1))
    expected = differences(model.predict, pixels[:3])
    assert_allclose(model.input_gradients(pixels[:3].reshape(3, 6, 6)), expected, atol=1e-5)


@pytest.mark.parametrize(
    "model", [*REGRESSORS, *CLASSIFIERS, e.ELMClustering(2), e.ELMAutoencoder(2)], ids=named
)
def test_rows_outside_the_training_ranges_are_told(model):
    assert not fitted(model).outside_training(X).any()
    expected = ((X.min(axis=0) > NEW_X) | (X.max(axis=0) < NEW_X)).any(axis=1)
    assert expected.any()
    assert (fitted(model).outside_training(NEW_X) == expected).all()


@pytest.mark.parametrize("kind", [e.KernelELMRegressor, e.NetworkRegressor])
def test_intervals_hold_when_training_rows_repeat(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 8))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + 0.7 * rng.normal(size=900)
    repeated = np.tile(np.arange(150), 5)
    low, high = kind(random_state=0).fit(x[repeated], y[repeated]).predict_interval(x[150:])
    assert np.mean((low <= y[150:]) & (y[150:] <= high)) > 0.8


def test_gradients_and_ranges_take_batches_and_tensors():
    torch = pytest.importorskip("torch")
    x = np.random.default_rng(0).normal(size=(90, 3))
    model = e.ELMRegressor(10).fit(x[:30], x[:30, :2])
    for method in (model.outside_training, model.input_gradients):
        assert_allclose(method(e.scan([x[:50], x[50:]])), method(x))
        assert_allclose(method(torch.asarray(x)).numpy(), method(x))
