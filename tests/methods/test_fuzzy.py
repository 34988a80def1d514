"""NeuroFuzzyClassifier as an estimator: awkward inputs, bad inputs, saving and resuming."""

import copy
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, load_wine, make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import NeuroFuzzyClassifier
from elmwood._data.blocks.rows import Rows

IRIS, WINE = load_iris(return_X_y=True), load_wine(return_X_y=True)


def fitted(x, y, sample_weight=None, **settings):
    return NeuroFuzzyClassifier(**settings, random_state=0).fit(x, y, sample_weight)


def held_out_score(x, y, **settings):
    x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0, stratify=y)
    return fitted(x_train, y_train, **settings).score(x_test, y_test)


def blobs(n_rows, n_columns, n_useful, seed=0):
    y = np.arange(n_rows) % 2
    x = np.random.default_rng(seed).normal(size=(n_rows, n_columns))
    x[:, :n_useful] += 3 * y[:, None]
    return x, y


@parametrize_with_checks([NeuroFuzzyClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_most_probable_class_is_the_predicted_one():
    x, y = blobs(40, 12, 3)
    model = fitted(x, y + 1)
    probabilities = model.predict_proba(x)
    assert_array_equal(model.predict(x), probabilities.argmax(axis=1) + 1)
    assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("shape", [(40, 12, 3), (200, 1, 1), (100, 784, 20), (100, 2000, 20)])
def test_few_rows_or_columns_and_many_columns_give_a_few_rules(shape):
    model = fitted(*blobs(*shape))
    assert len(model.rules_) <= 4
    assert model.score(*blobs(*shape, seed=1)) > 0.9


def test_the_papers_narrow_rules_do_not_underflow_on_2000_columns():
    x, y = blobs(100, 2000, 200)
    model = fitted(x, y, rules_per_class=1, init="clusters", loss="squared", alpha=0, max_iter=5)
    assert_allclose(model.predict_proba(blobs(100, 2000, 200, seed=1)[0]), np.eye(2)[y], atol=1e-6)


def test_circles():
    assert held_out_score(*make_circles(600, noise=0.08, factor=0.5, random_state=0)) > 0.98


def test_a_chequerboard_gets_the_rules_that_it_needs():
    x = np.random.default_rng(0).uniform(0, 4, (2000, 2))
    assert held_out_score(x, x.astype(int).sum(axis=1) % 2) > 0.93


@pytest.mark.parametrize("seed", range(3))
def test_columns_that_matter_only_together_are_found_beside_those_that_matter_alone(seed):
    x = np.random.default_rng(seed).normal(size=(2500, 30))
    assert held_out_score(x, x[:, 0] + 0.7 * x[:, 1] * x[:, 2] > abs(x[:, 3]) - 0.8) > 0.92


def test_categories_can_interact():
    frame = pd.DataFrame(np.random.default_rng(0).choice(["a", "b"], (400, 3)))
    assert held_out_score(frame, frame[0] == frame[1]) == 1


def test_noise_gets_no_confident_rules():
    model = fitted(*blobs(400, 10, 0))
    assert len(model.rules_) <= 4
    assert log_loss(np.arange(400) % 2, model.predict_proba(blobs(400, 10, 0, seed=1)[0])) < 0.72


def test_a_small_table_of_noise_does_about_as_well_as_a_constant():
    x, y = blobs(400, 30, 0, seed=99)
    losses = [log_loss(y, fitted(*blobs(30, 30, 0, seed)).predict_proba(x)) for seed in range(8)]
    assert max(losses) < 1.5 * np.log(2)
    assert np.mean(losses) < 1.15 * np.log(2)


def test_log_loss_on_digits_is_no_worse_than_logistic_regressions():
    x_train, x_test, y_train, y_test = train_test_split(
        *load_digits(return_X_y=True), random_state=0
    )
    linear = make_pipeline(StandardScaler(), LogisticRegression()).fit(x_train, y_train)
    ours, theirs = (model.predict_proba(x_test) for model in (fitted(x_train, y_train), linear))
    assert log_loss(y_test, ours) <= log_loss(y_test, theirs)


def test_units_and_the_order_of_rows_have_no_effect():
    x, y = WINE
    expected = fitted(x, y).predict_proba(x)
    assert (expected.argmax(axis=1) == y).mean() > 0.97
    scaled = x * np.resize([1e6, 1e-6], 13)
    assert_allclose(fitted(scaled, y).predict_proba(scaled), expected, atol=1e-6)
    assert_allclose(fitted(x[::-1], y[::-1]).predict_proba(x), expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_small_integers_count_as_their_values(dtype):
    x, y = (IRIS[0] * 30).astype(int).astype(dtype), IRIS[1]
    assert_allclose(fitted(x, y).predict_proba(x), fitted(1.0 * x, y).predict_proba(1.0 * x))


def test_constant_and_duplicate_columns_and_a_class_of_one_row():
    x, y = np.column_stack([IRIS[0], IRIS[0], np.ones(150)]), np.append(IRIS[1][:-1], 3)
    model = fitted(x, y)
    assert model.rules_per_class_[3] == 1
    assert model.hedges_[-1] == 0
    assert model.score(x, y) > 0.93


@pytest.mark.parametrize("settings", [{}, {"rules_per_class": 1, "max_conditions": 1}])
def test_with_only_constant_columns_the_rules_give_the_classes_shares(settings):
    x = np.ones((100, 2))
    model = fitted(x, np.arange(100) < 25, **settings)
    assert_allclose(model.predict_proba(x[:1]), [[0.75, 0.25]], atol=0.01)
    assert "IF   anything" in model.describe()
    assert model.explain(x[:1])[0].reasons == ()


@pytest.mark.parametrize("distance", [1e3, 1e9])
def test_in_the_papers_model_a_far_point_gets_the_nearest_rules_class(distance):
    model = fitted(*IRIS, rules_per_class=2, init="clusters")
    points = np.random.default_rng(0).normal(size=(30, 4)) * distance * model.widths_.max()
    squares = (((points[:, None] - model.centres_) / model.widths_) ** 2).sum(axis=2)
    assert_array_equal(model.predict(points), model.weights_.argmax(axis=1)[squares.argmin(axis=1)])
    assert_allclose(model.predict_proba(points).sum(axis=1), 1)


def test_an_outlier_in_training_does_no_harm():
    x, y = blobs(3000, 8, 2)
    x[0, 0], x[1, 5] = 1e9, -1e30
    assert fitted(x, y).score(*blobs(3000, 8, 2, seed=1)) > 0.97


@pytest.mark.parametrize("distance", [100, 1e4, 1e8])
def test_rare_classes_far_out_are_learnt(distance):
    x, y = blobs(3000, 6, 2)
    y[:30] = np.repeat([2, 3], 15)
    x[:30, 3] = distance * np.linspace(0.5, 1.5, 30) * np.repeat([1, -1], 15)
    is_right = fitted(x, y).predict(x) == y
    assert is_right[:30].all()
    assert is_right.mean() > 0.97


@pytest.mark.parametrize("counts", [[1, 3, 2], np.array([1, 3, 2]), {2: 2, 0: 1, 1: 3}])
def test_each_class_gets_its_own_number_of_rules(counts):
    model = fitted(*IRIS, rules_per_class=counts)
    assert [rule.label for rule in model.rules_] == [0, 1, 1, 1, 2, 2]
    assert len(np.unique(model.centres_, axis=0)) == 6
    assert model.score(*IRIS) > 0.95


def test_a_rare_class_outside_the_sample_gets_its_rule():
    x, y = blobs(140_000, 2, 2)
    x[:3], y[:3] = [[20, -20], [21, -20], [20, -21]], 2
    assert_array_equal(fitted(x, y, rules_per_class=[1, 1, 3], max_iter=5).predict(x[:3]), 2)


def test_either_side_of_the_size_for_a_rehearsal_gives_the_same_answers():
    x, y = blobs(3 * 2**14, 2, 1)
    below, above = (fitted(x[:n], y[:n], rules_per_class=1, tol=1e-6) for n in (-1, None))
    assert above.loss_history_[0] < below.loss_history_[0]
    assert_allclose(above.predict_proba(x[:500]), below.predict_proba(x[:500]), atol=0.01)


@pytest.mark.parametrize("room", [0, 30_000])
def test_rows_that_memory_holds_in_part_or_not_at_all_give_the_same_model(monkeypatch, room):
    expected, cached = fitted(*WINE).predict_proba(WINE[0]), Rows.cached
    monkeypatch.setattr(Rows, "cached", lambda rows: cached(rows, room))
    assert_allclose(fitted(*WINE).predict_proba(WINE[0]), expected, atol=1e-8)


def test_one_row_and_many_rows_get_the_same_answers():
    model, many = fitted(*WINE), np.tile(WINE[0], (200, 1))
    assert_allclose(model.predict_proba(many)[-1:], model.predict_proba(many[-1:]), atol=1e-12)


def test_a_wide_sparse_matrix_is_never_dense():
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    words = np.column_stack([rng.integers(10, 100_000, (100, 40)), 5 * y + rng.integers(0, 5, 100)])
    x = sparse.csr_array((np.ones(4100), words.ravel(), 41 * np.arange(101)), (100, 100_000))
    tracemalloc.start()
    model = fitted(x[:70], y[:70])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 70 * 100_000 / 2
    assert model.score(x[70:], y[70:]) > 0.9


def test_whole_weights_are_repeats_and_their_unit_has_no_effect():
    x, y = WINE
    repeats = np.arange(len(y)) % 4
    expected = fitted(x.repeat(repeats, axis=0), y.repeat(repeats)).predict_proba(x)
    assert_allclose(fitted(x, y, repeats / 8).predict_proba(x), expected, atol=1e-6)
    weights = np.random.default_rng(0).random(len(y))
    small, large = (fitted(x, y, weights * unit, dtype="float32") for unit in (2.0**-200, 2.0**200))
    assert_allclose(small.predict_proba(x), large.predict_proba(x))


def test_class_weights_move_the_probabilities():
    x, y = blobs(1000, 2, 0)[0], np.arange(1000) < 130
    assert fitted(x, y).predict_proba(x)[:, 1].mean() == pytest.approx(0.13, abs=0.02)
    balanced = fitted(x, y, class_weight="balanced")
    assert balanced.predict_proba(x)[:, 1].mean() == pytest.approx(0.5, abs=0.03)


def test_a_class_of_no_weight_gets_no_rule():
    model = fitted(*IRIS, rules_per_class=2, class_weight={1: 0})
    assert model.rules_per_class_.tolist() == [2, 0, 2]
    assert set(model.predict(IRIS[0])) == {0, 2}


def test_text_labels_in_model_selection():
    x, y = blobs(90, 3, 2)
    labels, model = np.array(["no", "yes"])[y], NeuroFuzzyClassifier(random_state=0)
    assert (cross_val_predict(model, x, labels, cv=3) == labels).mean() > 0.9
    search = GridSearchCV(model, {"rules_per_class": [1, 2]}, scoring="roc_auc", cv=3)
    assert search.fit(x, labels).best_score_ > 0.95


def test_fits_leave_other_models_and_the_data_alone():
    x, y = IRIS[0].copy(), IRIS[1].copy()
    first = fitted(x, y)
    expected = first.predict_proba(x)
    second = fitted(*WINE).fit(x, y)
    assert_array_equal(first.predict_proba(x), expected)
    assert_array_equal(second.predict_proba(x), expected)
    assert_array_equal(x, IRIS[0])
    assert_array_equal(y, IRIS[1])


# Pruning magnifies rounding: the data's last bit moves its probabilities by 0.004.
@pytest.mark.parametrize(
    ("settings", "within"), [({}, 1e-6), ({"rules_per_class": 2, "max_conditions": 3}, 0.02)]
)
def test_pytorch_fits_the_same_model(settings, within):
    pytest.importorskip("torch")
    x, y = WINE
    host, device = (fitted(x, y, **settings, device=name) for name in ("cpu", "torch"))
    assert_allclose(device.predict_proba(x), host.predict_proba(x), atol=within)
    assert str(device.explain(x[:3])) == str(device.set_params(device="cpu").explain(x[:3]))


def test_float32_fits_nearly_the_same_model():
    x, y = WINE
    single, double = (
        fitted(x, y, rules_per_class=1, tol=0, dtype=name) for name in ("float32", "float64")
    )
    assert_allclose(single.predict_proba(x), double.predict_proba(x), atol=5e-3)


def test_saved_and_pickled_models_predict_the_same_in_a_new_process(tmp_path):
    frame = pd.DataFrame({"size": IRIS[0][:, 2], "kind": np.where(IRIS[0][:, 3] > 1.7, "a", "b")})
    model = fitted(frame, IRIS[1], rules_per_class={0: 1, 1: 2, 2: 2})
    elmwood.save(model, tmp_path / "model.elm")
    for twin in (elmwood.load(tmp_path / "model.elm"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict_proba(frame), model.predict_proba(frame))
        assert twin.describe() == model.describe()
    code = "import elmwood; print(elmwood.load('model.elm').predict_proba([[5, 'b']]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert printed.strip() == str(model.predict_proba([[5, "b"]]).tolist())


def test_a_warm_start_goes_on_from_the_same_loss_even_after_loading(tmp_path):
    model = fitted(*WINE, rules_per_class=2, max_conditions=3, max_iter=3, warm_start=True)
    before, columns = model.loss_history_[-1], np.isfinite(model.widths_)
    elmwood.save(model, tmp_path / "model.elm")
    assert model.fit(*WINE).loss_history_[0] <= before
    assert model.loss_history_[-1] < before
    assert_array_equal(np.isfinite(model.widths_), columns)
    assert_allclose(elmwood.load(tmp_path / "model.elm").fit(*WINE).centres_, model.centres_)


def test_a_warm_start_prunes_further_and_refuses_any_other_change_of_shape():
    model = fitted(*WINE, rules_per_class=1, warm_start=True)
    for most in (4, 2):
        model.set_params(max_conditions=most).fit(*WINE)
        assert {len(rule.conditions) for rule in model.rules_} == {most}
        assert model.score(*WINE) > 0.9
    for name, value in [("max_conditions", 3), ("rules_per_class", 2), ("max_columns", 2)]:
        with pytest.raises(ValueError, match=f"fitted rules, which have {name}="):
            copy.copy(model).set_params(**{name: value}).fit(*WINE)


def test_a_warm_start_takes_some_classes_but_no_new_ones():
    x, y = IRIS
    model = fitted(x, y, warm_start=True).fit(x[50:], y[50:])
    assert model.classes_.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="does not match the model's classes"):
        model.fit(x, y + 1)


def test_more_rules_than_distinct_rows_is_refused_and_nothing_is_lost():
    model = fitted(*IRIS, rules_per_class=3)
    expected = model.describe()
    with pytest.raises(ValueError, match="3 rules for class 'b', but only 2 of its rows are dist"):
        model.fit([[0], [1], [2], [5], [5], [6], [6]], list("aaabbbb"))
    assert model.describe() == expected


@pytest.mark.parametrize("warm_start", [False, True])
def test_an_interrupted_fit_leaves_the_model_as_it_was(warm_start):
    def interrupt(stage, done, total):
        if (stage, done) == ("Iterations", 2):
            raise KeyboardInterrupt

    model = fitted(*WINE, warm_start=warm_start)
    expected = model.describe()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(verbose=interrupt).fit(WINE[0][::2], WINE[1][::2])
    assert model.describe() == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("rules_per_class", value) for value in (0, 1.5, "2", None, True, 10**9, [], [1, 2])],
        *[("rules_per_class", value) for value in ([1, 0, 1], [[1, 1], [1]], {0: 1, 1: 1})],
        ("max_conditions", 0),
        ("max_columns", 0.5),
        ("init", "random"),
        ("loss", "hinge"),
        ("alpha", -1),
        ("solver", "adam"),
        ("max_iter", -1),
        ("tol", float("nan")),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        fitted(*IRIS, **{name: value})
