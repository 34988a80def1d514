"""Hierarchies: the contract, each kind of layer, images and bad input."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine, make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import HierarchicalELMClassifier as Classifier
from elmwood import HierarchicalELMRegressor as Regressor
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.hierarchy.fields import FieldDesign, draw_fields

X, Y = load_digits(return_X_y=True)
DESIGNS = [
    {"image_shape": None},
    {"layer_sizes": (40, 30, 300), "direct_links": False},
    {"layer_sizes": (80, 300), "autoencoder": "sparse"},
    {"layer_sizes": (60,), "subnetwork_size": 15},
    {"layer_sizes": (20, 150), "n_members": 2},
    {"layer_sizes": (8, 16), "image_shape": (8, 8)},
]
every_design = pytest.mark.parametrize("design", DESIGNS, ids=str)


def exceptions(estimator):
    reason = "Scaling and nodes are drawn from rows, so a repeated row is drawn more often."
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@parametrize_with_checks(
    [
        Classifier(),
        Classifier((6, 30), autoencoder="sparse", n_members=2),
        Regressor((4, 8), subnetwork_size=10),
    ],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@every_design
def test_each_design_learns_and_is_the_same_from_a_file_and_on_pytorch(design, tmp_path):
    model = Classifier(random_state=0, dtype="float64", **design).fit(X[::2], Y[::2])
    probabilities = model.predict_proba(X[1::2])
    assert model.score(X[1::2], Y[1::2]) > 0.93
    np.testing.assert_array_equal(probabilities.argmax(axis=1), model.predict(X[1::2]))
    np.testing.assert_allclose(model.predict_proba(X[1:2]), probabilities[:1], atol=1e-9)
    elmwood.save(model, tmp_path / "model.elm")
    loaded = elmwood.load(tmp_path / "model.elm")
    np.testing.assert_array_equal(loaded.predict_proba(X[1::2]), probabilities)
    assert loaded.describe() == model.describe()
    other = clone(model).set_params(device="torch").fit(X[::2], Y[::2])
    np.testing.assert_allclose(other.predict_proba(X[1::2]), probabilities, atol=1e-3)


def test_the_layers_are_those_asked_for():
    model = Classifier((20, 90, 50), direct_links=False, node="relu", n_members=2).fit(X, Y)
    assert model.layer_sizes_ == (20, 90, 50)
    assert "Layer 2 (orthogonal autoencoder): 90 relu\nLayer 3: 50 relu" in model.describe()
    assert Classifier((6, 9), image_shape=(8, 8)).fit(X, Y).layer_sizes_ == (6, 9)


def test_defaults_see_that_digits_are_images_and_are_calibrated():
    model = Classifier(random_state=0).fit(X[::2], Y[::2])
    assert model.image_shape_ == (8, 8, 1)
    assert model.score(X[1::2], Y[1::2]) > 0.975
    linear = LogisticRegression(max_iter=1000).fit(X[::2] / 16, Y[::2])
    ours, theirs = model.predict_proba(X[1::2]), linear.predict_proba(X[1::2] / 16)
    assert log_loss(Y[1::2], ours) < log_loss(Y[1::2], theirs)


def test_other_square_tables_are_not_taken_for_images():
    rng = np.random.default_rng(0)
    noise, x = rng.normal(size=(100, 64)), X[:100]
    for table in (noise, noise.cumsum(axis=1), rng.permutation(x.T).T, x + 99 * noise[0], 0 * x):
        assert Classifier().fit(table, Y[:100] % 2).image_shape_ is None


@pytest.mark.parametrize("shape", [(9, 7, 1), (6, 11, 3), (1, 40, 2), (70, 5, 1)])
def test_fields_match_a_plain_loop_over_patches(shape):
    rng = np.random.default_rng(0)
    images = rng.random((37, *shape))
    rows = Rows.of(Block(images.reshape(37, -1)))
    layer = rows.backend.put(draw_fields(rows, FieldDesign(shape, (5,), 3, 2), rng))
    (fields,), tall = layer.groups, min(3, shape[0])
    padded = np.pad(images, [(0, 0), (tall // 3,) * 2, (1, 1), (0, 0)], "edge")
    wanted = np.zeros((37, *fields.shape))
    for i, j in np.ndindex(padded.shape[1] - tall + 1, shape[1]):
        patches = padded[:, i : i + tall, j : j + 3].reshape(37, -1)
        shares = np.outer(fields.down[:, i], fields.across[:, j])[..., None]
        wanted += shares * np.abs(patches @ fields.weights + fields.biases)[:, None, None]
    np.testing.assert_allclose(layer(rows.read().x), np.sqrt(wanted).reshape(37, -1))


def test_pooling_finds_a_shape_wherever_it_lies():
    rng = np.random.default_rng(0)
    images, y = rng.normal(0, 0.03, (400, 40, 48, 3)), rng.integers(2, size=400)
    for image, is_tall, (i, j) in zip(images, y, rng.integers(32, size=(400, 2)), strict=True):
        image[i : i + (8 if is_tall else 2), j : j + (2 if is_tall else 8), 1] += 1
    model = Classifier(16, pooled_size=2, random_state=0).fit(images[:200], y[:200])
    assert model.score(images[200:], y[200:]) > 0.95
    flat = Classifier((32, 300), image_shape=None).fit(images[:200, ..., 1], y[:200])
    assert flat.score(images[200:, ..., 1], y[200:]) < 0.8


def test_a_given_alpha_keeps_a_grown_classifiers_log_loss():
    x, y = X[:300], Y[:300] == 3
    model = Classifier(("auto",), alpha=0.01, random_state=0).fit(x, y)
    assert model.alpha_ == pytest.approx(0.01)
    # Least squares on 0/1 targets would give margins near 1.
    assert np.median(abs(model.decision_function(x))) > 3


def test_bright_marks_are_told_from_dark_ones():
    rng = np.random.default_rng(0)
    images, y = rng.normal(0, 0.1, (300, 12, 12)), np.arange(300) % 2
    images[np.arange(300), rng.integers(12, size=300)] += 2 * y[:, None] - 1
    model = Classifier(8, random_state=0).fit(images[:200], y[:200])
    assert model.score(images[200:], y[200:]) > 0.95


def test_the_form_and_units_of_images_do_not_matter():
    x, y = X[:200], Y[:200]

    def probabilities(x):
        return Classifier(8, image_shape=(8, 8), random_state=0).fit(x, y).predict_proba(x)

    usual, stack = probabilities(x), x.reshape(-1, 8, 8)
    forms = [stack, stack[..., None].astype("uint8"), list(stack), 1e9 + 1e3 * x, 1e-9 * x]
    for form in (*forms, pd.DataFrame(x), sparse.csr_array(x)):
        np.testing.assert_allclose(probabilities(form), usual, atol=1e-4)
    incomplete = np.where(np.random.default_rng(0).random(x.shape) < 0.02, np.nan, x)
    assert (probabilities(incomplete).argmax(axis=1) == y).mean() > 0.97


def test_subnetworks_beat_plain_nodes_and_members_beat_one():
    x, y = make_friedman1(2000, noise=0.3, random_state=0)

    def error(**settings):
        model = Regressor((25,), random_state=0, **settings).fit(x[:1000], y[:1000])
        return 1 - model.score(x[1000:], y[1000:])

    one = error(subnetwork_size=20)
    assert one < 0.7 * error()
    assert error(subnetwork_size=20, n_members=4) < 0.9 * one


@pytest.mark.parametrize("design", DESIGNS[:5], ids=str)
def test_a_raw_table_with_weights(design):
    rng = np.random.default_rng(0)
    size, colour = rng.normal(5e6, 1e6, 600), rng.choice(["red", "green", "blue"], 600)
    frame = pd.DataFrame({"size": np.where(np.arange(600) % 30, size, np.nan), "colour": colour})
    y, is_spoilt = frame["size"].fillna(3e6) / 1e6 + 2 * (colour == "red"), np.arange(600) % 7 == 0
    model = Regressor(random_state=0, **design)
    model.fit(frame, y + 9 * is_spoilt, np.where(is_spoilt, 1e-6 * (np.arange(600) % 2), 1))
    assert model.score(frame.iloc[:, ::-1], y) > 0.95


@pytest.mark.parametrize("design", DESIGNS, ids=str)
@pytest.mark.parametrize("n_rows", [1, 2, 30])
def test_nothing_to_learn_gives_the_mean(design, n_rows):
    y, model = np.arange(n_rows, dtype=float), Regressor(random_state=0, **design)
    assert model.fit(np.ones((n_rows, 64)), y).predict(np.ones((1, 64))) == pytest.approx(y.mean())
    assert model.fit(X[:n_rows], 0 * y + 3).predict(X[50:51]) == pytest.approx(3)


@pytest.mark.parametrize("design", DESIGNS[:4], ids=str)
def test_a_wide_sparse_matrix(design):
    y = np.arange(120) % 2
    noise = sparse.random_array((120, 100_000), density=2e-5, rng=0)
    x = sparse.hstack([noise, np.tile(y[:, None], 40)], "csr")
    assert Classifier(random_state=0, **design).fit(x[:80], y[:80]).score(x[80:], y[80:]) > 0.9


def test_a_sparse_column_that_the_codes_miss_still_reaches_the_last_layer():
    y = np.random.default_rng(0).integers(2, size=300)
    x = sparse.hstack([sparse.random_array((300, 2500), density=0.02, rng=0), 0.2 * y[:, None]])
    model = Classifier((2, "auto"), random_state=0).fit(x.tocsr()[:200], y[:200])
    assert model.score(x.tocsr()[200:], y[200:]) > 0.9


@pytest.mark.parametrize("design", [{}, {"layer_sizes": 40, "image_shape": (2, 2)}], ids=str)
def test_dask_arrays_are_learnt_from_in_parts(design):
    da = pytest.importorskip("dask.array")
    x = np.random.default_rng(0).random((70_000, 4))
    parts, y = da.from_array(x, chunks=(40_000, 4)), x[:, 0] > x[:, 3]
    model = Classifier(random_state=0, **design).fit(parts, da.from_array(y, chunks=40_000))
    assert (model.predict(parts).compute() == y).mean() > 0.8


def test_defaults_on_a_small_table_in_any_units():
    x, y = load_wine(return_X_y=True)
    x = x * np.resize([1e6, 1e-6], 13)
    assert Classifier(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.93


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"layer_sizes": ()}, X, "layer_sizes must be"),
        ({"layer_sizes": (9, 0)}, X, "layer_sizes must be"),
        ({"layer_sizes": (10**8, 9)}, X, "GB of memory"),
        ({"layer_sizes": (9, 10**9)}, X, "GB of memory"),
        ({"layer_sizes": 10**9, "image_shape": (8, 8)}, X, "GB of memory.*layer_sizes"),
        ({"image_shape": (8, 9)}, X, "72 values, but X has 64"),
        ({"image_shape": (4, 16)}, X.reshape(-1, 8, 8), r"images in X are \(8, 8, 1\)"),
        ({"image_shape": 8}, X, "image_shape must be"),
        ({"image_shape": (8, 8), "subnetwork_size": 5}, X, "Receptive fields take no"),
        ({"image_shape": (1, 2)}, pd.DataFrame({"a": Y, "b": Y.astype(str) + "x"}), "'b' does not"),
        ({"image_shape": (8, 8)}, np.where(X > 15, np.inf, X), "contains infinity"),
        ({}, [np.ones((3, 3)), np.ones((3, 4))], "differ in shape"),
        ({}, X.reshape(-1, 1, 8, 8), "channels first"),
        ({"autoencoder": "dense"}, X, "autoencoder must be"),
        ({"n_members": 0}, X, "n_members must be"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(settings, x, message):
    model = Classifier((5, 20)).fit(X[:99], Y[:99])
    before = model.predict_proba(X)
    with pytest.raises((ValueError, MemoryError), match=message):
        model.set_params(**settings).fit(x, Y)
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_images_of_another_shape_are_refused():
    model = Classifier(4).fit(X.reshape(-1, 8, 8), Y)
    with pytest.raises(ValueError, match=r"\(4, 16, 1\), but the model's \(8, 8, 1\)"):
        model.predict(X.reshape(-1, 4, 16))
