"""A level that training never saw predicts like the average of the known ones."""

import itertools
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import is_classifier

import elmwood
from elmwood import ELMClassifier, ELMRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Not seen in training")

SETTINGS = {
    "ComplexELMRegressor": {"n_nodes": 30},
    "ELMAutoencoder": {"n_components": 3},
    "ELMClassifier": {},
    "ELMClustering": {"n_clusters": 3, "n_nodes": 30},
    "ELMRegressor": {},
    "HiddenLayer": {"n_nodes": 9},
    "HierarchicalELMClassifier": {"layer_sizes": (6, 30)},
    "HierarchicalELMRegressor": {"layer_sizes": (6, 30)},
    "KernelELMClassifier": {"n_landmarks": 40},
    "KernelELMRegressor": {"n_landmarks": 40},
    "NetworkClassifier": {"layer_sizes": 8, "max_iter": 20},
    "NetworkRegressor": {"layer_sizes": 8, "max_iter": 20},
    "NeuroFuzzyClassifier": {"rules_per_class": 2},
    "SemiSupervisedELMClassifier": {"n_nodes": 30},
}


def table(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n_rows)})
    X["shop"] = rng.choice(["north", "south", "east"], n_rows, p=[0.6, 0.3, 0.1])
    X["tier"] = rng.choice(["gold", "plain"], n_rows, p=[0.25, 0.75])
    effect = X["shop"].map({"north": 0, "south": 3, "east": -4}) * (1 + (X["tier"] == "gold"))
    return X, (2 * X["x"] + effect + rng.normal(0, 0.2, n_rows)).to_numpy(float)


def over_levels(method, rows, training, columns):
    """The mean over every combination of the columns' levels, one call for each."""
    shares = [training[column].value_counts(normalize=True).items() for column in columns]
    return sum(
        np.prod([share for _, share in each])
        * method(rows.assign(**dict(zip(columns, (level for level, _ in each), strict=True))))
        for each in itertools.product(*shares)
    )


def in_onnx(model, rows, path):
    elmwood.export(model, path)
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {name: rows[[name]].to_numpy() for name in rows})


def test_no_estimator_is_left_out():
    assert set(SETTINGS) == {name for name in elmwood.__all__ if name[0].isupper()}


@pytest.mark.parametrize("name", SETTINGS)
def test_every_output_is_the_mean_over_the_levels(name, tmp_path):
    X, y = table()
    model = getattr(elmwood, name)(**SETTINGS[name], random_state=0)
    model.fit(X, np.digitize(y, [0, 2]) if is_classifier(model) else y)
    known = X[:30]
    rows = pd.concat([known.assign(shop="west"), known, known.assign(shop=None, tier="tin")])
    names = ["predict_proba", "transform", "predict"]
    method = next(getattr(model, each) for each in names if hasattr(model, each))
    for each in (method, getattr(model, "decision_function", method)):
        parts = [
            over_levels(each, known, X, columns) for columns in (["shop"], [], ["shop", "tier"])
        ]
        np.testing.assert_allclose(each(rows), np.concatenate(parts), atol=1e-4)
    if is_classifier(model):
        np.testing.assert_array_equal(model.predict(rows), method(rows).argmax(axis=1))
    if name not in ("ComplexELMRegressor", "ELMClustering"):
        found = in_onnx(model, rows, tmp_path / "m.onnx")
        np.testing.assert_allclose(found[-1], method(rows), atol=1e-4)
        if is_classifier(model):
            np.testing.assert_array_equal(found[0], model.predict(rows))
        np.testing.assert_allclose(
            in_onnx(model, known, tmp_path / "m.onnx")[-1], method(known), atol=1e-4
        )


def test_thousands_of_levels_in_several_columns_are_averaged_from_a_sample(tmp_path):
    rng = np.random.default_rng(0)
    X, y = table(12_000)
    towns = rng.integers(2000, size=len(X))
    X["town"] = [f"t{town}" for town in towns]
    y = y + rng.normal(size=2000)[towns] * (2 + X["x"].to_numpy())
    model = ELMRegressor(100, random_state=0).fit(X, y)
    for columns in (["town"], ["town", "shop", "tier"]):
        rows = X[:5].assign(**dict.fromkeys(columns, "new"))
        others = {column: rng.permutation(X[column].to_numpy()) for column in columns}
        expected = [model.predict(X.iloc[[i] * len(X)].assign(**others)).mean() for i in range(5)]
        np.testing.assert_allclose(model.predict(rows), expected, atol=0.05 * y.std())
        np.testing.assert_allclose(model.predict(rows[3:4]), model.predict(rows)[3:4], atol=1e-4)
        found = in_onnx(model, rows, tmp_path / "m.onnx")[0]
        np.testing.assert_allclose(found, model.predict(rows), atol=1e-3)


@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_intervals_cover_rows_whose_level_is_hidden(coverage):
    model = ELMRegressor(random_state=0).fit(*table(1000))
    X, y = table(3000, seed=1)
    low, high = model.predict_interval(X.assign(shop=None), coverage)
    assert coverage - 0.04 < np.mean((low <= y) & (y <= high)) < coverage + 0.04
    np.testing.assert_allclose((low + high) / 2, model.predict(X.assign(shop=None)), atol=1e-6)


def test_gradients_are_those_of_the_mean():
    X, y = table()
    model = ELMRegressor(40, random_state=0, dtype="float64").fit(X, y * X["x"])
    rows = X[:9].assign(shop="west")
    ahead, behind = (model.predict(rows.assign(x=rows["x"] + step)) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(model.input_gradients(rows)[:, 0], (ahead - behind) / 2e-5, 1e-4)


def test_several_labels_follow_their_mean_probabilities():
    X, y = table()
    model = ELMClassifier(40, random_state=0).fit(X, np.column_stack([y > 0, y > 2]) * 1)
    rows = X.assign(shop="west")
    np.testing.assert_array_equal(model.predict(rows), model.predict_proba(rows) > 0.5)


def test_an_explanation_is_of_the_mean_and_gives_no_unknown_level_as_a_reason():
    X, y = table()
    model = elmwood.NeuroFuzzyClassifier(rules_per_class=2, random_state=0).fit(X, y > 1)
    rows = X[:60].assign(shop="west")
    found = model.explain(rows)
    assert [each.label for each in found] == [each.rule.label for each in found]
    assert [each.label for each in found] == model.predict(rows).tolist()
    np.testing.assert_allclose([e.probability for e in found], model.predict_proba(rows).max(1))
    assert "shop" not in {reason.column for each in found for reason in each.reasons}


def said(call, *given):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        call(*given)
    return found


def test_one_warning_a_call_names_the_columns_and_counts():
    X, y = table()
    model = ELMRegressor(20, random_state=0).fit(X, y)
    rows = X.assign(shop=X["shop"].mask(X.index % 5 == 0, "west"), tier=X["tier"].mask(X.index < 3))
    batches = elmwood.scan([(rows[i : i + 100], y[i : i + 100]) for i in range(0, 400, 100)])
    methods = model.predict, model.predict_interval, model.input_gradients
    calls = [(method, rows) for method in methods]
    for call in (*calls, (model.score, rows, y), (model.predict, batches), (model.score, batches)):
        (warning,) = said(*call)
        assert "'shop': 80 of 400 rows ('west')" in str(warning.message)
        assert "'tier': 3 of 400 rows (a missing value)" in str(warning.message)
    assert said(model.predict, rows)[0].filename == __file__
    assert not said(model.predict, X)
    assert not said(model.partial_fit, rows, y)


@pytest.mark.parametrize("name", ["ELMRegressor", "ELMClustering", "SemiSupervisedELMClassifier"])
def test_fitting_and_loading_say_nothing_of_levels_seen_once(name, tmp_path):
    X, y = table()
    X["town"] = [f"t{min(i, i % 40 + 100)}" for i in range(len(X))]
    model = getattr(elmwood, name)(**SETTINGS[name], random_state=0)
    assert not said(model.fit, X, (y > 0) * 1)
    elmwood.save(model, tmp_path / "m.elm")
    assert not said(elmwood.load, tmp_path / "m.elm")
    np.testing.assert_array_equal(elmwood.load(tmp_path / "m.elm").predict(X), model.predict(X))
    if name == "ELMClustering":
        np.testing.assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize("weights", [None, np.arange(400) > 0])
def test_a_rare_level_outside_a_long_table_s_sample_is_learnt(weights, monkeypatch):
    monkeypatch.setattr("elmwood._data.encoding.encoder._CATEGORY_SAMPLE", 16)
    X = pd.DataFrame({"kind": np.where(np.arange(400) == 7, "rare", "usual")})
    y = 9.0 * (X["kind"] == "rare")
    model = ELMRegressor(3, node="linear", alpha=1e-9, random_state=0).fit(X, y, weights)
    assert not said(model.predict, X)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-3)
