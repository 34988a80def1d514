"""Prediction intervals, and rows unlike those of training."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

import elmwood
from elmwood import ELMRegressor
from elmwood.constraints import Bounded, Monotonic


def rows(n_rows, seed=0, n_inputs=4):
    """The noise grows fivefold with x1, which does not move the mean."""
    rng = np.random.default_rng(seed)
    x = rng.random((n_rows, n_inputs))
    return x, 100 * (
        np.sin(4 * x[:, 0]) + x[:, 2] + (0.1 + 0.4 * x[:, 1]) * rng.normal(size=n_rows)
    )


def covered(model, x, y, coverage=0.9):
    low, high = model.predict_interval(x, coverage)
    return (low <= y) & (y <= high)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_nodes": 60},
        {"n_nodes": 60, "loss_norm": "huber"},
        {"constraints": [Monotonic(0)]},
        {"constraints": [Bounded(0, 100)]},
    ],
    ids=str,
)
def test_coverage_after_a_plain_fit(settings):
    model = ELMRegressor(random_state=0, effort=0.3, **settings).fit(*rows(2000))
    x, y = rows(10_000, seed=1)
    assert covered(model, x, y).mean() == pytest.approx(0.9, abs=0.03)
    assert covered(model, x, y, 0.5).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("n_nodes", "n_inputs"), [("auto", 4), (60, 4), ("auto", 25)])
def test_widths_follow_the_noise(n_nodes, n_inputs):
    model = ELMRegressor(n_nodes, random_state=0).fit(*rows(2000, n_inputs=n_inputs))
    x, y = rows(10_000, 1, n_inputs)
    low, high = model.predict_interval(x)
    quiet, loud = x[:, 1] < 0.2, x[:, 1] > 0.8
    assert (high - low)[loud].mean() > 1.7 * (high - low)[quiet].mean()
    assert covered(model, x, y)[loud].mean() > 0.8
    assert np.allclose((low + high) / 2, model.predict(x))


@pytest.mark.parametrize(("alpha", "least"), [("auto", 0.87), (1e-3, 0.84)])
def test_more_nodes_than_rows_hardly_shrink_the_intervals(alpha, least):
    x, y = rows(3000, seed=99)
    models = [ELMRegressor(300, alpha=alpha, random_state=k).fit(*rows(100, k)) for k in range(32)]
    assert least < np.mean([covered(model, x, y) for model in models]) < 0.93


def test_calibration_gives_exactly_the_promised_share_of_ranks():
    """Of 20 rows, each in turn is new. Exactly 18 must be covered, whatever the model."""
    model, (x, y) = ELMRegressor(20, random_state=0).fit(*rows(200)), rows(20, seed=1)
    y, before, hits = y**2 / 50, model.predict(x), 0
    for new in np.eye(20, dtype=bool):
        hits += covered(model.calibrate_intervals(x[~new], y[~new]), x[new], y[new]).sum()
    assert hits == 18
    assert np.array_equal(model.predict(x), before)
    assert "from 19 fresh rows" in model.describe()


def test_each_output_has_its_own_width():
    x, y = rows(1000)
    model = ELMRegressor(40, random_state=0).fit(x, np.column_stack([y, y / 100]))
    low, high = model.predict_interval(x)
    assert np.allclose((high - low)[:, 0], 100 * (high - low)[:, 1])


@pytest.mark.parametrize("n_nodes", ["auto", 40])
def test_intervals_follow_further_learning(n_nodes):
    model = ELMRegressor(n_nodes, random_state=0).fit(*rows(500))
    x, y = rows(3000, seed=2)
    before = np.subtract(*model.predict_interval(x))
    after = np.subtract(*model.partial_fit(*rows(1, seed=1)).predict_interval(x))
    assert np.median(after / before) == pytest.approx(1, abs=0.02)
    for seed in range(3, 8):
        model.partial_fit(*rows(400, seed=seed))
    assert covered(model, x, y).mean() == pytest.approx(0.9, abs=0.03)
    assert not model.outside_training(rows(400, seed=7)[0]).any()


def test_a_stream_from_nothing_asks_for_calibration(tmp_path):
    model = ELMRegressor(40, random_state=0).partial_fit(*rows(500))
    x, y = rows(3000, seed=2)
    with pytest.raises(ValueError, match="calibrate_intervals"):
        model.predict_interval(x)
    elmwood.save(model.calibrate_intervals(*rows(1000, seed=3)), tmp_path / "model.elm")
    model = elmwood.load(tmp_path / "model.elm").partial_fit(*rows(50, seed=4))
    assert covered(model, x, y).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("coverage", "message"),
    [(90, "a share"), (0, "a share"), ("0.9", "a share"), (0.99, "errors of 99 rows")],
)
def test_a_coverage_that_cannot_be_given_is_refused(coverage, message):
    x, y = rows(50)
    with pytest.raises(ValueError, match=message):
        ELMRegressor(10).fit(x, y).predict_interval(x, coverage)


def test_dask_rows():
    dask_array = pytest.importorskip("dask.array")
    x, y = rows(200)
    model = ELMRegressor(10, constraints=[Bounded(0, 150)]).fit(x, y)
    lazy = model.predict_interval(dask_array.from_array(x, chunks=(70, 4)))
    assert np.allclose([end.compute() for end in lazy], model.predict_interval(x))


def test_calibration_checks_its_targets():
    x, y = rows(50)
    model = ELMRegressor(10).fit(x, y)
    for bad, message in ((y[1:], "must match"), (x, "4 outputs"), (y * np.nan, "missing")):
        with pytest.raises(ValueError, match=message):
            model.calibrate_intervals(x, bad)


def test_rows_outside_the_training_data():
    x, y = rows(6000)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "kind": np.where(x[:, 2] > 0.5, "u", "v")})
    frame.loc[::9, "b"] = np.nan
    model = ELMRegressor(20).fit(frame, y)
    assert not model.outside_training(frame).any()
    odd = pd.DataFrame(
        {"a": [0.5, 1.01, np.nan, 0.5, 0.5], "b": [np.nan, 0.5, 0.5, -0.1, 0.5], "kind": [*"uuuuw"]}
    )
    assert model.outside_training(odd).tolist() == [False, True, True, True, True]
    with pytest.raises(ValueError, match="without constraints"):
        model.outside_certified(odd)


@pytest.mark.parametrize("settings", [{"penalty_norm": 1}, {"loss_norm": 1}], ids=str)
def test_other_norms_with_a_node_for_each_row(settings):
    x, y = make_friedman1(2000, noise=0.5, random_state=0)
    parts = [slice(k, k + 100) for k in range(0, 400, 100)]
    models = [ELMRegressor(100, random_state=0, **settings).fit(x[p], y[p]) for p in parts]
    assert np.mean([covered(model, x[400:], y[400:]) for model in models]) > 0.86


def test_no_ridge_is_chosen_for_left_out_errors_that_are_small_by_luck():
    x, y = make_friedman1(3300, noise=0.5, random_state=0)
    for k in range(60):
        own = slice(300 + 50 * k, 350 + 50 * k)
        model = ELMRegressor(50, random_state=k).fit(x[own], y[own])
        assert covered(model, x[:300], y[:300]).mean() > 0.6


def test_a_model_that_is_nearly_constant():
    """Its left-out scores give away each row's own target."""
    model = ELMRegressor(20, alpha=1e9, random_state=0).fit(*rows(500))
    assert covered(model, *rows(3000, seed=1)).mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(("n_inputs", "n_nodes"), [(3, "auto"), (20, "auto"), (20, 200), (20, 500)])
def test_copied_rows_are_not_taken_for_evidence(n_inputs, n_nodes):
    x, y = rows(1150, n_inputs=n_inputs)
    once, twice = (
        ELMRegressor(n_nodes, random_state=0).fit(x[index], y[index])
        for index in (np.arange(150), np.arange(150).repeat(2))
    )
    assert twice.score(x[150:], y[150:]) > once.score(x[150:], y[150:]) - 0.1
    assert covered(twice, x[150:], y[150:]).mean() > 0.8


def test_features_that_match_few_errors_by_chance_do_not_narrow_the_intervals():
    shares = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(500, 300)), rng.normal(size=500)
        model = ELMRegressor(20, random_state=0).fit(x[:100], y[:100])
        shares.append(covered(model, x[100:], y[100:]).mean())
    assert np.mean(shares) > 0.88
