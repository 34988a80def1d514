"""Growing: its linear algebra against direct solves, and what the defaults must cope with."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import kl_div
from sklearn.datasets import make_circles, make_friedman1
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score

from elmwood import ELMClassifier, ELMRegressor
from elmwood._arrays.threads import Team
from elmwood._data.blocks.rows import Block, Rows
from elmwood._solvers.growth import pipeline
from elmwood._solvers.growth.factor import AllowedSigns, GramFactor
from elmwood._solvers.growth.readout import GrowingReadout
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.losses import LogLink, Loss, SoftmaxLoss


@pytest.fixture
def team():
    with Team() as team:
        yield team


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def whole_factor(hidden, team, alpha=2.0):
    size, n_rows = hidden.shape
    return GramFactor(hidden, np.arange(n_rows), np.ones(n_rows, "f4"), alpha, np.ones(size), team)


def test_extending_the_factor_equals_forward_selection(team, rng):
    present, candidates = np.split(rng.normal(size=(25, 200)).astype("f4"), [5])
    candidates += present[0]
    y = rng.normal(size=(200, 2))

    def objective(nodes):
        h = np.vstack([present, candidates[nodes]]).T.astype(float)
        beta = np.linalg.solve(h.T @ h + 2 * np.eye(h.shape[1]), h.T @ y)
        return np.sum((h @ beta - y) ** 2) + 2 * np.sum(beta**2)

    expected = []
    for _ in range(6):
        expected.append(
            min(set(range(20)) - set(expected), key=lambda j: objective([*expected, j]))
        )
    factor = whole_factor(present, team)
    chosen, gains = factor.extend(
        candidates, np.zeros(20, "f4"), -candidates @ y, -present @ y, count=6, chance_gain=np.inf
    )
    assert chosen.tolist() == expected
    assert gains.sum() == pytest.approx(objective([]) - objective(expected), rel=1e-4)
    afresh = whole_factor(np.vstack([present, candidates[expected]]), team)
    np.testing.assert_allclose(factor.lower, afresh.lower, atol=1e-4)


def test_a_node_is_chosen_only_if_its_weight_may_go_downhill(team, rng):
    constant, candidates = np.ones((1, 300), "f4"), rng.normal(size=(4, 300)).astype("f4")
    gradients = -candidates @ (candidates.T @ [[4.0], [3], [-2], [-1]])
    signs = AllowedSigns(np.array([0, 1, 1, 1], bool), np.array([1, 0, 0, 1], bool))
    factor, means, at_rest = whole_factor(constant, team), np.zeros(4, "f4"), np.zeros((1, 1))
    chosen, _ = factor.extend(
        candidates, means, gradients, at_rest, count=4, chance_gain=np.inf, signs=signs
    )
    assert chosen.tolist() == [1, 3]


def test_pruning_drops_idle_nodes_and_solves_again_without_them(team, rng):
    hidden = rng.normal(size=(13, 300)).astype("f4")
    y = hidden[:7].sum(axis=0)[:, None] + rng.normal(0, 0.01, (300, 1))
    factor = whole_factor(hidden, team, 1e-3)
    idle, beta = factor.eliminate(factor.solve(hidden @ y), 0.1)
    assert sorted(idle) == list(range(7, 13))
    oracle = Ridge(1e-3, fit_intercept=False).fit(hidden[:7].T.astype(float), y)
    np.testing.assert_allclose(beta[:, 0], [*oracle.coef_.ravel(), *[0] * 6], atol=1e-5)


def test_the_log_loss_readout_is_logistic_regression(team, rng):
    hidden = rng.normal(size=(4, 500)).astype("f4")
    y = (hidden[:3] + rng.normal(size=(3, 500))).argmax(axis=0)
    readout = GrowingReadout(SoftmaxLoss(), np.eye(3, dtype="f4")[y].T, np.ones(500, "f4"), 4, team)
    means = np.zeros(4, "f4")
    readout.add(hidden, means, np.arange(4), readout.gradients_of(hidden, means))
    for _ in range(4):
        readout.improve(readout.sampled_factor(rng), 5, TUNING.tolerance)
    oracle = LogisticRegression(tol=1e-8).fit(hidden.T, y)
    np.testing.assert_allclose(readout.mean.T, oracle.predict_proba(hidden.T), atol=0.02)


@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 400), (3, 400), (2, 6000)])
def test_a_named_alpha_keeps_a_classifiers_log_loss(n_classes, n_rows, monkeypatch, rng):
    monkeypatch.setitem(vars(TUNING), "max_rows", 3000)
    x, weights = rng.normal(size=(n_rows, 4)), rng.uniform(1, 5, n_rows)
    y = (abs(x) + rng.normal(0, 0.5, x.shape))[:, :n_classes].argmax(axis=1)
    model = ELMClassifier(alpha=4.0, effort=0.3, random_state=0).fit(x, y, weights)
    hidden = model.hidden_layer_.transform(x).astype(float)
    oracle = LogisticRegression(alpha=4, solver="newton-cg", tol=1e-8).fit(hidden, y, weights)
    beta = np.diff(model.beta_) if n_classes == 2 else model.beta_
    assert (model.growth_.loss, model.alpha_) == ("log", 4)
    np.testing.assert_allclose(beta, oracle.coef_.T, atol=0.01 * abs(oracle.coef_).max())


class PoissonLoss(Loss):
    link = LogLink()

    def evaluate(self, scores, targets):
        mean = self.link.inverse(scores)
        return kl_div(targets, mean).sum(axis=0), mean

    def gradient(self, mean, targets):
        return mean - targets

    def hessian(self, mean, targets):
        return mean


@pytest.mark.parametrize("n_rows", [800, 6000])
def test_a_new_loss_needs_no_change_to_growth(n_rows, monkeypatch, rng):
    monkeypatch.setitem(vars(TUNING), "max_rows", 3000)
    x = rng.normal(size=(n_rows + 1000, 4))
    truth = 1 + np.sin(2 * x[:, :1]) + np.tanh(x[:, 1:2])
    rows = Rows.of(Block(x[1000:], rng.poisson(np.exp(truth[1000:])).astype(float)))
    grown = pipeline.grow(rows, pipeline.Plan(loss=PoissonLoss(), blend=True), rng)
    assert r2_score(truth[:1000], grown.machine(x[:1000].astype("f4"))) > 0.9


def test_the_docs_list_every_tuning_value():
    page = (Path(__file__).parents[2] / "docs" / "defaults.md").read_text("utf-8")
    listed = re.findall(r"^\| `(\w+)` \| (\d[^|]*) \|", page.partition("## Tuning")[2], re.M)
    assert {name: ast.literal_eval(value) for name, value in listed} == vars(TUNING)


@pytest.mark.parametrize("n_rows", [600, 4000])
def test_irrelevant_features_are_passed_over(n_rows):
    x, y = make_friedman1(n_rows + 1000, 40, noise=0.5, random_state=0)
    model = ELMRegressor(random_state=0).fit(x[:n_rows], y[:n_rows])
    assert model.score(x[n_rows:], y[n_rows:]) > 0.9
    for shares in (model.feature_importances_, model.importances(x)):
        assert set(np.argsort(-shares)[:5]) == set(range(5))
        assert shares[:5].sum() > 0.95
        assert shares.sum() == pytest.approx(1)
    hidden = model.hidden_layer_.transform(x)
    np.testing.assert_allclose(hidden @ model.beta_ + model.intercept_, model.predict(x), atol=1e-3)
    assert model.weights_.shape == (40, model.n_nodes_)
    assert "Most important columns: x" in model.describe()


@pytest.mark.parametrize("n_rows", [60, 3000])
def test_pure_noise_is_not_learnt(n_rows, rng):
    x, y = rng.normal(size=(n_rows + 2000, 10)), rng.normal(size=n_rows + 2000)
    model = ELMRegressor(random_state=0).fit(x[:n_rows], y[:n_rows])
    assert model.score(x[n_rows:], y[n_rows:]) > -0.1
    assert model.n_nodes_ < 150


def test_copies_of_rows_are_not_memorised(rng):
    x = rng.normal(size=(2500, 10))
    y = x[:, 0] + rng.normal(size=2500)
    model = ELMRegressor(random_state=0).fit(x[:500].repeat(8, axis=0), y[:500].repeat(8))
    assert model.score(x[500:], y[500:]) > 0.35


def test_rows_that_share_a_common_value_are_held_out_one_by_one(rng):
    x = rng.exponential(size=(2900, 1)) * (rng.random((2900, 1)) < 0.15)
    y = rng.random(2900) < np.where(x[:, 0], 0.1, 0.9)
    model = ELMClassifier(random_state=0).fit(x[:900], y[:900])
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.9, 0.1], atol=0.08)


def test_a_handful_of_rows_is_learnt_from(rng):
    x = rng.normal(size=(515, 4))
    y = x @ [1, 2, 3, 4] + rng.normal(0, 0.5, 515)
    assert ELMRegressor(random_state=0).fit(x[:15], y[:15]).score(x[15:], y[15:]) > 0.8


@pytest.mark.parametrize("n_nodes", ["auto", 100])
@pytest.mark.parametrize("code", [-999, 9999])
def test_a_code_for_a_missing_value_does_not_set_a_columns_scale(n_nodes, code, rng):
    x = rng.normal(size=(1500, 6))
    y = x[:, 0] + x[:, 1]
    x[::10, 0] = code
    assert (
        ELMRegressor(n_nodes, random_state=0).fit(x[:600], y[:600]).score(x[600:], y[600:]) > 0.85
    )


def test_skewed_features_and_outliers(rng):
    z = rng.normal(size=(3000, 3))
    x, y = np.exp(4 * z), z[:, 0] + np.sin(2 * z[:, 1]) + rng.normal(0, 0.1, 3000)
    x[::200, 2] = 1e15
    assert ELMRegressor(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.95


def test_a_category_with_thousands_of_values(rng):
    shop = rng.integers(2000, size=24_000)
    x = pd.DataFrame({"shop": [f"s{i}" for i in shop], "size": rng.normal(size=len(shop))})
    y = rng.normal(size=2000)[shop] + x["size"] + rng.normal(0, 0.3, len(shop))
    assert (
        ELMRegressor(random_state=0).fit(x[:20_000], y[:20_000]).score(x[20_000:], y[20_000:]) > 0.9
    )


@pytest.mark.parametrize("device", ["cpu", "torch"])
def test_rows_beyond_the_sample_count_and_a_rare_class_is_found(monkeypatch, device, rng):
    monkeypatch.setitem(vars(TUNING), "max_rows", 3000)
    x = rng.normal(size=(60_000, 3))
    truth = 1 / (1 + np.exp(-2 * x[:, 0]))
    y = (rng.random(len(x)) < truth).astype(int)
    y[-25:], x[-25:, 1] = 2, x[-25:, 1] / 4 + 7
    model = ELMClassifier(random_state=0, device=device).fit(x, y)
    assert model.growth_.n_rows < 3200
    assert model.predict([[0, 7, 0]]) == 2
    assert np.abs(model.predict_proba(x)[:-25, 1] - truth[:-25]).mean() < 0.02


@pytest.mark.parametrize(
    ("n_inputs", "function"),
    [(1, lambda x: np.sinc(3 * x)), (2, lambda x, y: np.sin(2 * x) * np.exp(y))],
)
def test_a_smooth_function_is_fitted_to_many_digits(n_inputs, function, rng):
    x = rng.uniform(-1, 1, (2000, n_inputs))
    y = function(*x.T)
    model = ELMRegressor(random_state=0).fit(x[::2], y[::2])
    assert np.std(model.predict(x[1::2]) - y[1::2]) < 1e-4 * y.std()


def test_concentric_circles():
    x, y = make_circles(600, noise=0.03, random_state=0)
    assert ELMClassifier(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.98


def test_wide_sparse_rows_are_learnt(rng):
    y = rng.integers(2, size=600)
    words = np.where(
        rng.random((600, 20)) < 0.3,
        30 * y[:, None] + rng.integers(30, size=(600, 20)),
        rng.integers(100_000, size=(600, 20)),
    )
    x = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(601) * 20), (600, 100_000))
    assert ELMClassifier(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2]) > 0.95


@pytest.mark.parametrize("node", ["sigmoid", "laplace", ["relu", "gaussian"], np.arctan])
def test_the_users_node_type_is_grown(node):
    x, y = make_friedman1(1200, 6, noise=0.5, random_state=0)
    model = ELMRegressor(node=node, random_state=0).fit(x[::2], y[::2])
    assert model.score(x[1::2], y[1::2]) > 0.85
    assert {group.node for group in model.layer_.leaves} == set(
        node if type(node) is list else [node]
    )


def test_a_given_ridge_and_node_limit_are_kept_when_growing():
    x, y = make_friedman1(500, 6, noise=0.5, random_state=0)
    model = ELMRegressor(25, grow=True, alpha=0.3, random_state=0).fit(x, y)
    oracle = Ridge(0.3).fit(model.hidden_layer_.transform(x), y)
    assert model.n_nodes_ <= 25
    np.testing.assert_allclose(model.beta_, oracle.coef_, atol=1e-6)
    assert model.score(x, y) > ELMRegressor(25, alpha=0.3, random_state=0).fit(x, y).score(x, y)


def test_more_effort_grows_further():
    x, y = make_friedman1(5000, 6, noise=0.1, random_state=0)
    low, high = (ELMRegressor(effort=e, random_state=0).fit(x[:3000], y[:3000]) for e in (0.05, 3))
    assert low.n_nodes_ < high.n_nodes_
    assert low.score(x[3000:], y[3000:]) < high.score(x[3000:], y[3000:])


@pytest.mark.parametrize("kind", [ELMClassifier, ELMRegressor])
def test_few_rows_with_a_thinly_spread_signal_get_random_features(kind, rng, monkeypatch):
    hidden = rng.normal(size=(1100, 4))
    x = hidden @ rng.normal(size=(4, 300)) + rng.normal(0, 5, (1100, 300))
    y = hidden[:, 0] if kind is ELMRegressor else hidden[:, :3].argmax(axis=1)
    model = kind(random_state=0).fit(x[:100], y[:100])
    assert "nodes on all features joined" in model.describe()
    monkeypatch.setattr(pipeline, "blended_ridge", lambda *_: None)
    alone = kind(random_state=0).fit(x[:100], y[:100])
    assert model.score(x[100:], y[100:]) > alone.score(x[100:], y[100:]) + 0.02


def test_one_pass_nodes_lean_towards_what_wide_features_share(rng):
    hidden = rng.normal(size=(3000, 4))
    x, y = hidden @ rng.normal(size=(4, 600)) + rng.normal(0, 5, (3000, 600)), hidden[:, 0]
    auto, plain = (
        ELMRegressor(100, init=init, random_state=0)
        .fit(x[:2000], y[:2000])
        .score(x[2000:], y[2000:])
        for init in ("auto", "random")
    )
    assert auto > plain + 0.1


def test_weights_may_fade_to_less_than_float32_holds(rng):
    x = rng.normal(size=(500, 5))
    y, weights = x.sum(axis=1), np.r_[np.full(100, 1e-50), np.ones(100)]
    model = ELMRegressor(random_state=0).fit(x[:200], y[:200], weights)
    assert model.score(x[200:], y[200:]) > 0.9


def test_a_regression_beyond_the_sample_is_near_the_best_for_its_nodes(monkeypatch, rng):
    monkeypatch.setitem(vars(TUNING), "max_rows", 3000)
    x, weights = rng.normal(size=(30_000, 6)), rng.uniform(1, 9, 30_000)
    y = 5 + np.sin(x).prod(axis=1) + abs(x).sum(axis=1) + rng.normal(0, 0.3, len(x))
    model = ELMRegressor(random_state=0).fit(x, y, weights)
    hidden = model.hidden_layer_.transform(x).astype(float)
    assert model.score(x, y) > Ridge(1e-3).fit(hidden, y, weights).score(hidden, y) - 0.005


@pytest.mark.parametrize("n_rows", [1500, 4000])
def test_many_weak_sparse_features_are_used_as_a_linear_model_uses_them(n_rows, rng):
    x = sparse.random_array((n_rows + 1000, 2500), density=0.01, format="csr", rng=rng).ceil()
    y = x @ rng.normal(size=2500) + 50
    models = ELMRegressor(effort=0.25, random_state=0), Ridge(25)
    ours, linear = (m.fit(x[1000:], y[1000:]).score(x[:1000], y[:1000]) for m in models)
    assert ours > linear - 0.03
