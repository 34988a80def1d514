"""The default regressor on inputs that invite wild weights, and on targets with outliers."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import elmwood
from elmwood import ELMRegressor
from elmwood._basis.draw import NodeSampler
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.targets import usual_limits
from elmwood._solvers.growth import outliers
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.ridge.cautious import cautious_ridge


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fitted(x, y, *weights, seed=0):
    return ELMRegressor(random_state=seed).fit(x, y, *weights)


def unclipped(model, x):
    return model.hidden_layer_.transform(x) @ model.beta_ + model.intercept_


@pytest.mark.parametrize("seed", [1, 10, 13])
def test_a_price_with_redundant_columns(seed):
    prices = 5000 + np.cumsum(30 * np.random.default_rng(seed).standard_t(3, 2201))
    days = pd.bdate_range("2010-01-01", periods=2200)
    x = pd.DataFrame({"date": days, "day": np.arange(2200), "yesterday": prices[:-1]})
    model = fitted(x, prices[1:], seed=seed)
    assert model.score(x, prices[1:]) > 0.98
    assert abs(model.beta_).max() < 100 * prices.std()


@pytest.mark.parametrize("seed", range(3))
def test_functions_of_skewed_columns_need_no_clipping(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=(2500, 2))
    anywhere = rng.uniform(x[:500].min(axis=0), x[:500].max(axis=0), (1000, 2))
    shares = unclipped(fitted(x[:500], x[:500, 0] / x[:500].sum(axis=1), seed=seed), anywhere)
    assert -0.25 < shares.min() < shares.max() < 1.25
    y = np.log(x[:, 0]) + np.sqrt(x[:, 1]) + rng.normal(0, 0.003, len(x))
    assert fitted(x[:500], y[:500], seed=seed).score(x[500:], y[500:]) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_a_root_goes_on_gently_past_its_range(seed):
    x = np.random.default_rng(seed).uniform(0, 10, (300, 1))
    model = fitted(x, np.sqrt(x[:, 0]), seed=seed)
    np.testing.assert_allclose(model.predict([[-1], [12.5]]), [0, 3.5], atol=0.5)
    np.testing.assert_allclose(unclipped(model, [[1e9]]), model.predict([[13]]))


def test_a_line_goes_on_for_a_quarter_of_its_range(rng):
    x = rng.uniform(0, 10, (300, 1))
    model = fitted(x, 3 * x[:, 0] + 1)
    np.testing.assert_allclose(model.predict([[-2], [12]]), [-5, 37], atol=0.01)


def test_the_last_guard_holds_in_gradients_and_files_but_not_for_chosen_nodes(rng, tmp_path):
    x = rng.uniform(0, 1, (400, 12))
    y, corner = x.sum(axis=1), np.ones((1, 12))
    model, most = fitted(x, y), y.max() + np.ptp(y) / 4
    assert unclipped(model, corner) > most + 0.5
    assert not model.input_gradients(corner).any()
    elmwood.save(model, tmp_path / "model.elm")
    assert elmwood.load(tmp_path / "model.elm").predict(corner) == pytest.approx(most)
    linear = ELMRegressor(node="linear", random_state=0).fit(x, y)
    assert linear.predict(10 * corner) == pytest.approx(120, rel=0.02)


def test_the_cautious_ridge_has_the_exact_left_out_scores(rng):
    x, t, w = rng.normal(size=(30, 2)), rng.normal(size=(30, 2)), rng.uniform(1, 3, 30)
    layer = Layer((NodeSampler(Block(x), rng, "random", 1.0, 12).group("tanh", 12),))
    fit = cautious_ridge(Block(x, t, w), layer, x, alpha=0.1)
    hidden = np.tanh(x @ layer.groups[0].weights + layer.groups[0].biases)
    for row in range(30):
        rest = np.arange(30) != row
        oracle = Ridge(0.1).fit(hidden[rest], t[rest], w[rest])
        np.testing.assert_allclose(fit.scores[row], oracle.predict(hidden[[row]])[0], atol=1e-8)


@pytest.mark.parametrize(("n_rows", "n_flagged"), [(1000, 3), (1000, 1), (1000, 60), (9000, 2)])
def test_flagged_extremes_are_learnt_and_so_is_the_rest(n_rows, n_flagged, rng, monkeypatch):
    monkeypatch.setitem(vars(TUNING), "max_rows", 2600)
    x = np.c_[rng.random((n_rows, 2)), np.arange(n_rows) < n_flagged]
    y = np.where(x[:, 2], 1000, x[:, 0] + rng.normal(0, 0.03, n_rows))
    new = np.c_[rng.random((200, 2)), np.arange(200) < 20]
    predicted = fitted(x, y).predict(new)
    np.testing.assert_allclose(predicted[:20], 1000, rtol=0.01)
    np.testing.assert_allclose(predicted[20:], new[20:, 0], atol=0.05)


def test_an_outlier_that_stands_out_by_chance_spares_ordinary_rows(rng):
    x = rng.normal(size=(5500, 3))
    y = x[:, 0] + rng.normal(0, 0.1, len(x))
    x[0, 1], y[0] = 5.5, 1e4
    assert fitted(x[:500], y[:500]).score(x[500:], y[500:]) > 0.98


def test_extremes_that_take_two_columns_to_explain_are_learnt(rng):
    x = np.c_[rng.random(3000), rng.random((3000, 2)) < 0.05]
    y = np.where(x[:, 1] * x[:, 2], -1000, x[:, 0])
    predicted = fitted(x, y).predict([[0.5, 1, 1], [0.5, 1, 0], [0.5, 0, 1]])
    np.testing.assert_allclose(predicted, [-1000, 0.5, 0.5], atol=25)


@pytest.mark.parametrize("most_rows", [2600, 65536])
def test_claims_keep_their_total_and_their_order(most_rows, rng, monkeypatch):
    monkeypatch.setitem(vars(TUNING), "max_rows", most_rows)
    x, exposure = rng.normal(size=(10_000, 4)), rng.uniform(1, 3, 5000)
    means = np.exp(7 + x[:, 0] / 2)
    y = means[:5000] * rng.lognormal(size=5000)
    y[:2] = 5e6, 3e6
    model = fitted(x[:5000], y, exposure)
    known, new = np.split(model.predict(x), 2)
    assert known @ exposure == pytest.approx(y @ exposure, rel=0.01)
    assert new.mean() == pytest.approx(np.average(y, weights=exposure), rel=0.04)
    assert np.corrcoef(new, means[5000:])[0, 1] > 0.85
    assert "Targets far beyond the rest: 2," in model.describe()


@pytest.mark.parametrize("typed", [1e6, -1e9])
def test_a_target_that_moves_every_prediction_is_named(typed, rng):
    x = rng.normal(size=(1500, 6))
    y = x[:, :3].sum(axis=1) + rng.normal(0, 0.2, 1500)
    y[7] = typed
    with pytest.warns(UserWarning, match="far beyond the rest: 1,.*huber"):
        model = fitted(x[:600], y[:600])
    errors = model.predict(x[600:]) - y[600:]
    assert errors.mean() == pytest.approx(typed / 600, rel=1e-3)
    assert errors.std() < 0.3
    robust = ELMRegressor(loss_norm="huber", random_state=0).fit(x[:600], y[:600])
    assert robust.score(x[600:], y[600:]) > 0.95


def test_a_sample_of_many_outliers_keeps_their_total(rng, monkeypatch):
    monkeypatch.setattr(outliers, "_MAX_DRAWN", 300)
    x, w = rng.normal(size=(20_000, 3)), rng.uniform(1, 3, 20_000)
    t = rng.lognormal(3, 1, (20_000, 1)) * (rng.random((20_000, 1)) < 0.1)
    sample = Block(x[:1000], t[:1000], np.ones(1000))
    found = outliers.excess_sample(Rows.of(Block(x, t, w)), sample, np.array([[0], [1]]), rng)
    assert len(found) == 1300
    assert found.w @ found.t / 1000 == pytest.approx(w @ (t - t.clip(0, 1)) / w.sum(), rel=0.1)


def test_only_a_gap_makes_outliers(rng):
    claims = rng.lognormal(size=1000)
    columns = [claims, claims * (rng.random(1000) < 0.05), np.arange(1000) < 3, np.ones(1000)]
    values = np.column_stack([*columns, np.r_[claims[2:], -1e4, 1e4]])
    assert (values.clip(*usual_limits(values)) != values).sum(axis=0).tolist() == [0, 0, 0, 0, 2]
