"""The ELMs as estimators: the contract, raw input, hard cases and bad input."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, load_wine, make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import ELMClassifier, ELMRegressor, HiddenLayer

either_way = pytest.mark.parametrize("n_nodes", ["auto", 60])


def exceptions(estimator):
    reason = "Scaling and nodes are drawn from rows, so a repeated row is drawn more often."
    kinds = ("dense", "sparse")
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in kinds}


@parametrize_with_checks(
    [ELMClassifier(), ELMRegressor(), ELMClassifier(40), ELMRegressor(40), HiddenLayer(8)],
    expected_failed_checks=exceptions,
    # Their targets are noise, so a default regressor passes them whenever it predicts the mean.
    xfail_strict=False,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def table(n_rows=1500):
    rng = np.random.default_rng(0)
    size, colour = rng.normal(5e6, 1e6, n_rows), rng.choice(["red", "green", "blue"], n_rows)
    day = np.datetime64("2020-01-01") + rng.integers(1000, size=n_rows).astype("m8[D]")
    y = size / 1e6 + 2 * (colour == "red") + (day > np.datetime64("2021-06-01"))
    gaps = rng.random(n_rows) < 0.1
    columns = {
        "size": np.where(gaps, np.nan, size),
        "colour": [None if i % 50 == 0 else str(c) for i, c in enumerate(colour)],
        "day": day.astype("M8[us]"),
        "flag": rng.random(n_rows) < 0.5,
    }
    return columns, np.where(gaps, 12, y)


@either_way
def test_frames_of_each_library_give_the_same_model(n_nodes):
    columns, y = table()
    frame = pd.DataFrame(columns)
    model = ELMRegressor(n_nodes, random_state=0).fit(frame, y)
    assert model.score(frame, y) > 0.95
    kinds = {"size": "number", "colour": "category", "day": "date", "flag": "number"}
    assert model.columns_ == kinds
    others = [
        pl.DataFrame(columns),
        pl.DataFrame(columns).cast({"colour": pl.Categorical}),
        pl.DataFrame(columns).to_arrow(),
        frame.astype({"colour": "category"}),
        frame.astype({"colour": object}),
    ]
    for other in others:
        refitted = ELMRegressor(n_nodes, random_state=0).fit(other, y)
        np.testing.assert_allclose(refitted.predict(other), model.predict(frame))
        np.testing.assert_allclose(model.predict(other[:9]), model.predict(frame)[:9])


@either_way
@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_columns_are_matched_by_name_and_new_categories_are_taken(n_nodes):
    columns, y = table(300)
    frame = pd.DataFrame(columns)
    model = ELMRegressor(n_nodes, random_state=0).fit(frame, y)
    shuffled = frame.assign(extra=1).iloc[:, ::-1]
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(frame))
    assert np.abs(model.predict(frame.assign(colour="mauve")) - y).mean() < 2
    with pytest.raises(ValueError, match=r"missing: 'size'. Is 'Size' meant"):
        model.predict(frame.rename(columns={"size": "Size"}))


def test_a_date_that_stands_for_never():
    days = np.array(["2020-01-01", "9999-12-31", "NaT"] * 9, "M8[us]")
    for frame in (pd.DataFrame({"end": days}), pl.DataFrame({"end": days}).to_arrow()):
        assert (
            ELMClassifier(random_state=0).fit(frame, [*"abc"] * 9).score(frame, [*"abc"] * 9) == 1
        )


@either_way
def test_the_units_and_storage_of_columns_do_not_matter(n_nodes):
    x, y = load_wine(return_X_y=True)

    def chances(x):
        return ELMClassifier(n_nodes, random_state=0).fit(x[::2], y[::2]).predict_proba(x[1::2])

    usual = chances(x)
    assert (usual.argmax(axis=1) == y[1::2]).mean() > 0.93
    np.testing.assert_allclose(chances(x * np.resize([1e6, 1e-6], 13)), usual, atol=1e-4)
    small = (x / x.max(axis=0) * 250).astype("uint8")
    for form in (small, sparse.csr_matrix(small), small.tolist()):
        np.testing.assert_allclose(chances(form), chances(small.astype(float)), atol=1e-6)
    signed = (small - 128.0).astype("int8")
    np.testing.assert_allclose(chances(signed), chances(signed.astype(float)), atol=1e-6)


@either_way
def test_few_rows_and_odd_columns(n_nodes):
    x, y = make_classification(40, 4, class_sep=2, random_state=0)
    x, y = np.column_stack([x, x[:, 0], np.full(40, 3.0)]), y + 1
    y[0] = 7
    model = ELMClassifier(n_nodes, random_state=0).fit(x, y)
    chances = model.predict_proba(x)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_array_equal(model.classes_[chances.argmax(axis=1)], model.predict(x))
    assert model.score(x, y) > 0.85


@pytest.mark.parametrize("n_nodes", ["auto", 5, 60])
@pytest.mark.parametrize("n_rows", [1, 2, 9, 30])
def test_nothing_to_learn_gives_the_mean(n_nodes, n_rows):
    varied = np.arange(n_rows, dtype=float)
    model = ELMRegressor(n_nodes, random_state=0)
    assert model.fit(np.ones((n_rows, 2)), varied).predict([[1, 1]]) == pytest.approx(varied.mean())
    assert model.fit(varied[:, None], np.full(n_rows, 3)).predict([[0.5]]) == pytest.approx(3)


@pytest.mark.parametrize("node", ["sigmoid", "gaussian"])
def test_more_features_and_nodes_than_rows(node):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=200)
    x = 100 * rng.normal(size=(200, 784)) + 40 * rng.normal(size=(4, 784))[y]
    model = ELMClassifier(1000, node=node, random_state=0).fit(x[:100], y[:100])
    assert model.score(x[100:], y[100:]) > 0.9


@either_way
def test_a_rows_prediction_does_not_depend_on_its_batch(n_nodes):
    x, y = make_friedman1(20_000, 5, random_state=0)
    model = ELMRegressor(n_nodes, random_state=0).fit(x[:400], y[:400])
    whole = model.predict(x)
    for size in (1, 33, 1092, 1093, 16385):
        np.testing.assert_allclose(model.predict(x[:size]), whole[:size], atol=1e-6)


@either_way
def test_fits_change_neither_each_other_nor_the_callers_arrays(n_nodes):
    x, y = make_friedman1(200, 5, random_state=0)
    x.flags.writeable = y.flags.writeable = False
    first = ELMRegressor(n_nodes, random_state=0).fit(x, y)
    before = first.predict(x)
    second = ELMRegressor(n_nodes, random_state=0).fit(x[:50, :3], -y[:50])
    np.testing.assert_array_equal(first.predict(x), before)
    np.testing.assert_array_equal(second.fit(x, y).predict(x), before)


def test_text_labels_in_scikit_learns_tools():
    x, y = load_iris(return_X_y=True)
    labels = np.array(["wild", "tame", "tame"])[y]
    assert (cross_val_predict(ELMClassifier(20, random_state=0), x, labels) == labels).mean() > 0.95
    search = GridSearchCV(ELMClassifier(), {"n_nodes": [5, 20]}, scoring="roc_auc").fit(x, labels)
    assert search.best_score_ > 0.99


@pytest.mark.parametrize(
    "settings",
    [
        {"n_nodes": 50, "node": ["tanh", "laplacian", "fuzzy", "laplace", "wavelet", np.arctan]},
        {"n_nodes": 50, "alpha": 0, "node": "linear"},
        {"n_nodes": 400},
        {"n_nodes": 400, "alpha": 0},
        {"alpha": 1.0},
        {},
    ],
)
def test_pytorch_gives_the_same_model(settings):
    x, y = load_wine(return_X_y=True)
    models = (ELMClassifier(random_state=0, device=d, **settings) for d in ("cpu", "torch"))
    usual, other = (model.fit(x, y, 1.0 + y).decision_function(x) for model in models)
    np.testing.assert_allclose(other, usual, atol=1e-6)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_rows():
    x = np.random.default_rng(0).random((1_500_000, 4))
    y = (x[:, 0] > 0.5).astype(int)
    model = ELMClassifier(50, alpha=1.0).fit(x[:100_000], y[:100_000])
    small, large = (peak_bytes(lambda n=n: model.fit(x[:n], y[:n])) for n in (500_000, 1_500_000))
    assert large < 1.3 * small


@either_way
def test_a_wide_sparse_matrix_is_never_made_dense(n_nodes):
    x = sparse.random_array((100, 100_000), density=1e-4, rng=0, format="csr")
    model = ELMClassifier(n_nodes).fit(x, np.arange(100) % 2)
    assert peak_bytes(lambda: model.fit(x, np.arange(100) % 2)) < 100 * 100_000 * 4


X, Y = load_iris(return_X_y=True)


@pytest.mark.parametrize(
    ("settings", "x", "y", "message"),
    [
        ({}, np.where(X > 7.8, np.inf, X), Y, "Column 'x0' contains infinity"),
        ({}, X, np.where(Y == 2, np.nan, Y), "missing value .* in row 100"),
        ({}, X, None, "the target y is None"),
        ({}, X, 0 * Y, "only one class"),
        ({}, X[:0], Y[:0], "no rows"),
        ({}, X, Y[1:], "150 rows, but y"),
        ({}, X, X[:, 0], "Use a regressor"),
        ({"n_nodes": 0}, X, Y, "n_nodes must be 'auto' or a whole number"),
        ({"n_nodes": 10**10}, X, Y, "GB of memory.*Lower n_nodes"),
        ({"n_nodes": 10**7, "grow": True}, X, Y, "GB of memory"),
        ({"node": "sigmod"}, X, Y, "node must be .*'sigmoid'"),
        ({"node": {"tanh": -1}}, X, Y, "shares above 0"),
        ({"node": "relu", "init": "plasticity"}, X, Y, "suits sigmoid and tanh nodes, not relu"),
        ({"node": "fuzzy", "grow": True}, X, Y, "cannot be grown"),
        ({"alpha": -1}, X, Y, "alpha must be"),
        ({"device": "gpu"}, X, Y, "device must be"),
        ({"class_weight": {9: 2}}, X, Y, r"class_weight names \[9\]"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(settings, x, y, message):
    model = ELMClassifier(10, random_state=0).fit(X, Y)
    before = model.predict_proba(X)
    with pytest.raises((ValueError, MemoryError), match=message):
        model.set_params(**settings).fit(x, y)
    np.testing.assert_array_equal(model.set_params(device="cpu").predict_proba(X), before)


@either_way
def test_an_interrupted_fit_leaves_the_model_as_it_was(n_nodes):
    def interrupt(stage, done, total):
        raise KeyboardInterrupt

    model = ELMClassifier(n_nodes, random_state=0).fit(X, Y)
    before = model.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(verbose=interrupt).fit(X[:, :2], Y > 0)
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_columns_are_matched_by_name_when_some_labels_are_numbers():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", 2020, 2021])
    model = ELMRegressor(20, random_state=0).fit(frame, frame[2020])
    np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(frame))


@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_codes_that_were_read_as_numbers_find_their_levels():
    frame = pd.DataFrame({"code": ["007", "1.50", "A1", "03", "3.0"] * 20})
    model = ELMRegressor(20, random_state=0).fit(frame, np.arange(100) % 5)
    found = model.predict(pd.DataFrame({"code": [7, 1.5, 3]}))
    expected = model.predict(pd.DataFrame({"code": ["007", "1.50", "ambiguous, so new"]}))
    np.testing.assert_array_equal(found, expected)


def test_iso_dates_may_come_as_text():
    dates = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60, freq="7h")})
    text, y = dates.astype(str), np.arange(60.0)
    on_dates, on_text = (ELMRegressor(20, random_state=0).fit(X, y) for X in (dates, text))
    assert on_text.columns_ == {"day": "date"}
    np.testing.assert_allclose(on_text.predict(dates), on_dates.predict(text), atol=1e-6)


def test_a_model_file_holds_no_value_that_one_row_of_many_had(tmp_path):
    frame = pd.DataFrame({"mail": [f"p{max(i, 1)}@example.org" for i in range(100)]})
    model = ELMRegressor(10).fit(frame.assign(x=range(100)), np.arange(100.0))
    elmwood.save(model, tmp_path / "m.elm")
    assert (tmp_path / "m.elm").read_bytes().count(b"@example.org") == 1
