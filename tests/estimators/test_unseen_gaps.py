"""A gap in a number that had none predicts as well as the other columns allow."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier

import elmwood
from elmwood import ELMRegressor
from elmwood.constraints import Monotonic
from tests.estimators.test_unknown_levels import SETTINGS, in_onnx, said

pytestmark = pytest.mark.filterwarnings("ignore:Not seen in training")


def table(n_rows=400, seed=0):
    """The target is a small difference of large columns, and the parts add up to the whole."""
    rng = np.random.default_rng(seed)
    size, lean, free = rng.normal(size=(3, n_rows))
    X = pd.DataFrame({"meat": 10 * size + lean, "shell": 10 * size - lean, "free": free})
    X["whole"], X["shop"] = X["meat"] + X["shell"], rng.choice(["north", "south"], n_rows)
    X["price"] = 5 * (X["shop"] == "north") + rng.normal(0, 0.1, n_rows)
    return X, (2 * lean + free + X["price"] + rng.normal(0, 0.1, n_rows)).to_numpy()


def holed(X, share=0.3):
    numbers = X.select_dtypes("number")
    return X.assign(**numbers.mask(np.random.default_rng(0).random(numbers.shape) < share))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_column_that_others_determine_is_not_missed(name, tmp_path):
    X, y = table()
    model = getattr(elmwood, name)(**SETTINGS[name], random_state=0)
    model.fit(X, np.digitize(y, [1, 4]) if is_classifier(model) else y)
    elmwood.save(model, tmp_path / "m.elm")
    model, known = elmwood.load(tmp_path / "m.elm"), X[:40]
    names = ["predict_proba", "transform", "predict"]
    method = next(getattr(model, each) for each in names if hasattr(model, each))
    np.testing.assert_allclose(method(known.assign(meat=np.nan)), method(known), atol=0.02)
    (warning,) = said(method, known.assign(meat=np.nan, shop="west"))
    assert "'meat': 40 of 40 rows (a missing value)" in str(warning.message)
    assert not said(method, known)
    if name not in ("ComplexELMRegressor", "ELMClustering"):
        rows = pd.concat([holed(known), holed(known).assign(shop="west"), known])
        found = in_onnx(model, rows, tmp_path / "m.onnx")
        np.testing.assert_allclose(found[-1], method(rows), atol=1e-3)


@pytest.fixture(scope="module")
def model():
    return ELMRegressor(random_state=0).fit(*table(1000))


@pytest.mark.parametrize(
    ("lost", "variance"),
    [
        (["price"], 0),
        (["free"], 1),
        (["meat", "shell"], 4),
        (["meat", "shell", "whole", "free"], 5),
    ],
)
def test_only_what_no_other_column_tells_is_lost_and_intervals_allow_for_it(model, lost, variance):
    X, y = table(1000, seed=1)
    rows = X.assign(**dict.fromkeys(lost, np.nan))
    assert np.mean((model.predict(rows) - y) ** 2) < 1.15 * variance + 0.1
    low, high = model.predict_interval(rows, 0.9)
    assert 0.83 < np.mean((low <= y) & (y <= high)) < 0.96


def test_a_curved_effect_is_averaged_and_not_taken_at_the_centre():
    X = np.random.default_rng(0).normal(size=(600, 2))
    model = ELMRegressor(random_state=0).fit(X, X[:, 0] ** 2)
    assert model.score(X * [np.nan, 1], X[:, 0] ** 2) > -0.03


def test_a_row_s_answer_does_not_depend_on_its_batch(model):
    X, y = table(300, seed=1)
    rows = holed(X, 0.1)
    alone = [model.predict(rows[i : i + 1])[0] for i in range(20)]
    np.testing.assert_allclose(alone, model.predict(rows)[:20], atol=1e-4)
    batches = elmwood.scan([(rows[i : i + 100], y[i : i + 100]) for i in range(0, 300, 100)])
    assert len(said(model.predict, batches)) == 1


def test_gradients_follow_the_imputed_value():
    X, y = table()
    model = ELMRegressor(40, random_state=0, dtype="float64").fit(X, y)
    rows = X[:9].assign(meat=np.nan)
    ahead, behind = (model.predict(rows.assign(shell=rows["shell"] + s)) for s in (1e-3, -1e-3))
    np.testing.assert_allclose(model.input_gradients(rows)[:, 1], (ahead - behind) / 2e-3, 1e-3)


@pytest.fixture(scope="module")
def engine():
    """Sensors follow the speed along curves, and wear shows only as small departures from them."""
    rng = np.random.default_rng(0)
    speed, wear = rng.choice(np.linspace(0.1, 1, 9), 900), rng.normal(size=900)
    X = np.sin(np.outer(speed, np.linspace(1, 6, 5)) + np.arange(5))
    X += 0.003 * np.outer(wear, rng.normal(size=5))
    model = ELMRegressor(random_state=0, dtype="float64").fit(X[:600], wear[:600])
    return model, np.where(rng.random((300, 5)) < 0.85, np.nan, X[600:]), wear[600:]


def test_rows_that_lack_most_numbers_do_no_worse_than_a_constant(engine):
    model, rows, wear = engine
    assert model.score(rows, wear) > -0.1
    low, high = model.predict_interval(rows)
    np.testing.assert_allclose((low + high) / 2, model.predict(rows), atol=1e-9)


def test_gradients_follow_the_shrinking_of_an_imputed_row(engine):
    model, rows, _ = engine
    rows, step = rows[~np.isnan(rows[:, 0])], 1e-8 * np.eye(5)[0]
    slopes = (model.predict(rows + step) - model.predict(rows - step)) / 2e-8
    np.testing.assert_allclose(model.input_gradients(rows)[:, 0], slopes, 1e-3, 1e-3)


def test_a_wide_but_real_spread_is_not_shrunk():
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = ELMRegressor(random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 0])
    assert model.predict([[2.0, np.nan]])[0] == pytest.approx(2, abs=0.4)


def test_a_proof_holds_for_rows_with_gaps():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) + 0.3 * rng.normal(size=(300, 2))
    model = ELMRegressor(constraints=[Monotonic(0)], random_state=0).fit(X, X @ [1, -3])
    rows = np.column_stack([np.linspace(X[:, 0].min(), X[:, 0].max(), 50), np.full(50, np.nan)])
    assert not model.outside_certified(rows).any()
    assert np.diff(model.predict(rows)).min() >= 0
    model.set_params(constraints=[Monotonic(0, region={1: (-0.5, None)})]).fit(X, X @ [1, -3])
    assert model.outside_certified(rows).all()


@pytest.mark.parametrize(("n_rows", "width"), [(2, 3), (5, 30), (12, 100), (40, 300), (300, 300)])
def test_a_wide_table_s_covariance_is_small_and_holds_no_row(n_rows, width, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 1)) * rng.normal(size=width) + rng.normal(size=(n_rows, width))
    X[0] += 9 * rng.normal(size=width)
    X[:, 0] = np.arange(n_rows) == 1
    model = ELMRegressor(5, random_state=0).fit(X, X[:, 1])
    known = model.encoder_.covariance
    assert known.loadings.shape[1] <= min(n_rows // 4, 24)
    assert abs(known.loadings[0]).max(initial=0) < 1e-9
    rows = (X - known.mean)[:, 1:] / np.maximum(known.spread[1:], 1e-9)
    assert not (abs(1 - cdist(known.loadings[1:].T, rows, "correlation")) > 0.99).any()
    rows = holed(pd.DataFrame(X[:9]).add_prefix("x")).to_numpy()
    elmwood.export(model, tmp_path / "m.onnx", X=rows)
    assert np.isfinite(model.predict(rows)).all()


def test_twins_are_found_among_hundreds_of_columns():
    X = np.random.default_rng(0).normal(size=(300, 300))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    model = ELMRegressor(random_state=0).fit(X[:200], X[:200, 0])
    assert model.score(np.where(np.arange(300), X[200:], np.nan), X[200:, 0]) > 0.9


def test_a_stream_that_gains_features_still_imputes():
    X, y = table(1600)
    model = ELMRegressor(random_state=0).partial_fit(X[:1200], y[:1200])
    model.partial_fit(X[1200:].assign(shop="west", free=holed(X)["free"]), y[1200:])
    np.testing.assert_allclose(
        model.predict(X[:50].assign(meat=np.nan)), model.predict(X[:50]), atol=0.02
    )
