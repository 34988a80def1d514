"""What the sparse and robust readouts are for, their hard cases, and bad input."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_wine, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso
from sklearn.metrics import log_loss

import elmwood
from elmwood import ELMClassifier, ELMRegressor, HiddenLayer
from elmwood._solvers.norms import design
from elmwood._solvers.norms.lasso import lasso

GRID = np.linspace(-10, 10, 401)[:, None]
READOUTS = [
    {"penalty_norm": 1},
    {"penalty_norm": 0, "sparse_by": "node"},
    {"penalty_norm": "inf"},
    {"loss_norm": 1},
    {"loss_norm": "huber", "penalty_norm": "elastic_net"},
    {"loss_norm": np.inf},
    {"loss_norm": 4, "loss_power": 2},
]
each_readout = pytest.mark.parametrize("settings", READOUTS, ids=str)


def fitted(x, y, n_nodes="auto", weights=None, **settings):
    return ELMRegressor(n_nodes, random_state=0, **settings).fit(x, y, weights)


def friedman(n_rows=200):
    return make_friedman1(n_rows, 5, noise=0.5, random_state=0)


def spoilt_sinc(reach, noise, n_rows=1000):
    rng = np.random.default_rng(0)
    x = rng.uniform(-10, 10, (n_rows, 1))
    moves = (rng.random(n_rows) < 0.1) * rng.uniform(-reach, reach, n_rows)
    return x, np.sinc(x[:, 0] / np.pi) + rng.uniform(-noise, noise, n_rows) + moves


def sinc_error(model):
    return np.sqrt(np.mean((model.predict(GRID) - np.sinc(GRID[:, 0] / np.pi)) ** 2))


def planted(n_rows, n_nodes, n_used, n_outputs=1, noise=0.01):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(n_rows, 12))
    layer = HiddenLayer(n_nodes, random_state=0).fit(x)
    used = np.sort(rng.choice(n_nodes, n_used, replace=False))
    beta = rng.uniform(1, 3, (n_used, n_outputs)) * rng.choice([-1, 1], (n_used, n_outputs))
    y = layer.transform(x)[:, used] @ beta + noise * rng.normal(size=(n_rows, n_outputs))
    return x, y, layer, used, beta


def total(values, order):
    return (np.abs(values) > 1e-6).sum() if order == 0 else (np.abs(values) ** order).sum()


@pytest.mark.parametrize(("n_nodes", "loss_norm"), [("auto", 1), (40, 0.5), (40, 1), (40, "huber")])
def test_outliers_do_not_ruin_a_robust_fit(n_nodes, loss_norm):
    x, y = spoilt_sinc(5, 0.05)
    robust, ridge = fitted(x, y, n_nodes, loss_norm=loss_norm), fitted(x, y, n_nodes)
    assert sinc_error(robust) < sinc_error(ridge) / 3


def test_nor_do_they_beside_strong_noise():
    x, y = spoilt_sinc(5, 0.2, 5000)
    assert sinc_error(fitted(x, y, loss_norm=1)) < sinc_error(fitted(x, y)) / 3


@pytest.mark.parametrize(
    ("n_nodes", "loss_norm", "penalty_norm"),
    [("auto", 1, 2), ("auto", 1, 1), ("auto", "huber", 2), (40, "huber", 2)],
)
def test_nor_do_outliers_of_any_size(n_nodes, loss_norm, penalty_norm):
    norms = {"loss_norm": loss_norm, "penalty_norm": penalty_norm}
    assert sinc_error(fitted(*spoilt_sinc(1e8, 0.05), n_nodes, **norms)) < 0.02


def test_rare_signal_is_not_taken_for_outliers():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3))
    y = 100 * (x[:, 0] > 1.3) + x[:, 1] + 0.3 * rng.normal(size=2000)
    assert fitted(x[:1500], y[:1500], loss_norm=1).score(x[1500:], y[1500:]) > 0.97


def test_intervals_of_a_robust_fit_cover_new_rows():
    x, y = make_friedman1(3000, 5, noise=0.5, random_state=0)
    y[::20] += 100
    low, high = fitted(x[:1500], y[:1500], loss_norm=1).predict_interval(x[1500:], 0.8)
    assert 0.73 < np.mean((low <= y[1500:]) & (y[1500:] <= high)) < 0.87


@pytest.mark.parametrize("order", [0, 0.5])
@pytest.mark.parametrize("alpha", [0.05, "auto"])
@pytest.mark.parametrize("n_rows", [60, 400])
def test_a_concave_penalty_recovers_planted_nodes(order, alpha, n_rows):
    x, y, layer, used, beta = planted(n_rows, 100, 5)
    model = fitted(x, y, init=layer, penalty_norm=order, alpha=alpha)
    np.testing.assert_array_equal(model.biases_, layer.biases_[used])
    np.testing.assert_allclose(model.beta_, beta, atol=0.03)


@pytest.mark.parametrize(("order", "loss_norm"), [(0, 2), (0.5, 2), (0, 1)])
def test_sparsity_by_node_recovers_nodes_shared_by_the_outputs(order, loss_norm):
    x, y, layer, used, _ = planted(150, 60, 6, 3)
    norms = {"penalty_norm": order, "loss_norm": loss_norm, "sparse_by": "node"}
    model = fitted(x, y, init=layer, alpha=0.5, **norms)
    np.testing.assert_array_equal(model.biases_, layer.biases_[used])


@pytest.mark.parametrize("order", [0, 0.5])
def test_a_concave_loss_fits_the_clean_rows_exactly(order):
    x, y, layer, _, _ = planted(200, 15, 15, noise=0)
    spoilt = y + 10 * (np.arange(200) % 3 == 0)[:, None]
    model = fitted(x, spoilt, init=layer, loss_norm=order, alpha=1e-3)
    np.testing.assert_allclose(model.predict(x), y, atol=1e-5)


@pytest.mark.parametrize(
    ("p", "q"), [(0, 2), (0.5, 2), (0, 1), (0.5, 1), (2, 0.5), (2, 0), (1, 0.5), (0.5, 0.5), (0, 0)]
)
def test_concave_objectives_beat_their_convex_start(p, q):
    x, y = friedman(100)

    def value(penalty_norm, loss_norm):
        model = fitted(x, y, 30, penalty_norm=penalty_norm, loss_norm=loss_norm, alpha=0.5)
        return total(model.predict(x) - y, q) + 0.5 * total(model.beta_, p)

    assert value(p, q) < value(max(p, 1), max(q, 1))


def test_the_count_penalty_finds_the_best_subset_of_a_few_nodes():
    x, y = friedman(80)
    hidden = HiddenLayer(8, random_state=0).fit(x)
    model, h = fitted(x, y, init=hidden, penalty_norm=0, alpha=40), hidden.transform(x)

    def value(is_used):
        columns = np.column_stack([np.ones(80), h[:, list(is_used)]])
        return np.linalg.lstsq(columns, y)[1][0] + 40 * sum(is_used)

    best = min(map(value, itertools.product([False, True], repeat=8)))
    assert total(model.predict(x) - y, 2) + 40 * model.n_nodes_ == pytest.approx(best)


@pytest.mark.parametrize("seed", range(20))
def test_the_lasso_meets_its_optimality_conditions_from_any_start(seed):
    rng = np.random.default_rng(seed)
    h = np.tanh(rng.normal(size=(rng.integers(5, 80), 3)) @ rng.normal(size=(3, 40)))
    h[:, 1], h[:, 2] = h[:, 0], 0
    gram, right, slope = h.T @ h, h.T @ rng.normal(size=len(h)), 10 ** rng.uniform(-3, 0.5)
    start = rng.normal(size=40) * (seed % 2)
    beta = lasso(gram, right - gram @ start, start, np.full(40, slope))
    rest = (right - gram @ beta) / slope
    assert np.abs(rest).max() < 1 + 1e-4
    np.testing.assert_allclose(rest[beta != 0], np.sign(beta[beta != 0]), atol=1e-4)


def test_a_large_lasso_in_single_precision_agrees_with_scikit_learn():
    x, y = make_friedman1(6000, 20, random_state=0)
    layer = HiddenLayer(200, random_state=0).fit(x)
    model, h = fitted(x, y, init=layer, penalty_norm=1, alpha=300), layer.transform(x)
    peer = Lasso(300 / 12000, precompute=True, tol=1e-8, max_iter=10**5).fit(h, y)
    ours = total(model.predict(x) - y, 2) + 300 * total(model.beta_, 1)
    assert model.dtype_ == "float32"
    assert ours == pytest.approx(total(peer.predict(h) - y, 2) + 300 * total(peer.coef_, 1), 1e-5)


@pytest.mark.parametrize("n_nodes", ["auto", 150])
def test_idle_nodes_leave_and_the_model_stays_good(n_nodes, tmp_path):
    x, y = friedman(900)
    ridge, model = (fitted(x[:600], y[:600], n_nodes, penalty_norm=p) for p in (2, 1))
    assert model.beta_.all()
    assert model.n_nodes_ == model.weights_.shape[1] < ridge.n_nodes_
    assert model.score(x[600:], y[600:]) > ridge.score(x[600:], y[600:]) - 0.02
    elmwood.save(model, tmp_path / "model.elm")
    np.testing.assert_array_equal(elmwood.load(tmp_path / "model.elm").predict(x), model.predict(x))


def test_fuzzy_nodes_stay_or_leave_together():
    x, y = friedman()
    model = fitted(x, y, 40, node=["fuzzy", "tanh"], penalty_norm=1, alpha=3)
    assert 20 < model.n_nodes_ < 40
    assert not model.beta_.all()
    assert model.score(x, y) > 0.7


def test_a_penalty_that_leaves_no_node_predicts_the_centre():
    x, y = friedman(201)
    for loss_norm, centre in ((2, y.mean()), (1, np.median(y)), ("inf", (y.min() + y.max()) / 2)):
        model = fitted(x, y, 20, penalty_norm=1, loss_norm=loss_norm, alpha=1e6)
        np.testing.assert_allclose(model.predict(x), centre, rtol=1e-4)


@pytest.mark.parametrize("settings", READOUTS[:4], ids=str)
def test_classifiers_are_accurate_and_calibrated(settings):
    x, y = load_wine(return_X_y=True)
    model = ELMClassifier(random_state=0, **settings).fit(x[::2], y[::2])
    assert model.score(x[1::2], y[1::2]) > 0.88
    assert log_loss(y[1::2], model.predict_proba(x[1::2])) < 0.35


@pytest.mark.parametrize("loss_norm", [1, "huber", "inf"])
def test_many_classes_are_not_taken_for_outliers(loss_norm):
    x, y = load_digits(return_X_y=True)
    ridge, model = (
        ELMClassifier(40, loss_norm=q, random_state=0).fit(x[:1000:2], y[:1000:2])
        for q in (2, loss_norm)
    )
    assert model.score(x[1::2], y[1::2]) > ridge.score(x[1::2], y[1::2]) - 0.06


@pytest.mark.parametrize("order", [0, 0.5, 1])
def test_sparse_readouts_on_grown_nodes_do_not_fit_noise(order):
    x, y = make_friedman1(2400, 10, random_state=0)
    noisy = y[:400] + np.random.default_rng(0).normal(0, 7, 400)
    assert fitted(x[:400], noisy, penalty_norm=order).score(x[400:], y[400:]) > 0.2


@pytest.mark.parametrize("settings", [*READOUTS[:2], *READOUTS[3:6]], ids=str)
def test_a_chosen_alpha_serves_outputs_in_any_units(settings):
    x, y = friedman()
    both, units = np.column_stack([y, np.sin(3 * x[:, 0])]), np.array([1, 1e-6])
    usual = fitted(x, both, 25, **settings).predict(x)
    np.testing.assert_allclose(
        fitted(x, both * units, 25, **settings).predict(x) / units, usual, atol=0.02
    )


@each_readout
def test_a_weight_is_a_repeated_row(settings):
    x, y = friedman(80)
    counts, layer = np.arange(80) % 4, HiddenLayer(15, random_state=0).fit(x)
    settings = {"init": layer, "alpha": 0.1, "huber_threshold": 1.0, "tol": 1e-9, **settings}
    weighted = fitted(x, y, weights=counts, **settings)
    repeated = fitted(x.repeat(counts, axis=0), y.repeat(counts), **settings)
    np.testing.assert_allclose(weighted.predict(x), repeated.predict(x), atol=0.01)


@pytest.mark.parametrize("settings", [r for r in READOUTS if "elastic" not in str(r)], ids=str)
def test_a_chosen_alpha_follows_the_units_of_y(settings):
    x, y = friedman()
    usual = fitted(x, y, 25, **settings).predict(x)
    for unit in (1e-9, 1e9):
        scaled = fitted(x, y * unit, 25, **settings).predict(x)
        np.testing.assert_allclose(scaled / unit, usual, atol=0.02)


@each_readout
def test_degenerate_data_gives_a_finite_model(settings):
    x, y = friedman(30)
    np.testing.assert_allclose(fitted(x, 0 * y + 3, **settings).predict(x), 3, atol=1e-4)
    for rows, targets in ((x[:1], y[:1]), (x[:3], y[:3]), (0 * x, y), (sparse.csr_array(x), y)):
        assert np.isfinite(fitted(rows, targets, **settings).predict(x)).all()


def test_hidden_outputs_too_large_to_hold_give_the_same_model(monkeypatch):
    x, y = friedman()
    held = fitted(x, y, 30, loss_norm=1).predict(x)
    monkeypatch.setattr(design, "_MAX_BYTES", 0)
    np.testing.assert_allclose(fitted(x, y, 30, loss_norm=1).predict(x), held, atol=1e-6)


@pytest.mark.parametrize("settings", [READOUTS[0], READOUTS[4]], ids=str)
def test_pytorch_gives_the_same_model(settings):
    pytest.importorskip("torch")
    x, y = friedman()
    on_torch = fitted(x, y, 30, device="torch", **settings)
    np.testing.assert_allclose(on_torch.predict(x), fitted(x, y, 30, **settings).predict(x), 1e-4)


def test_the_defaults_spelt_out_are_ridge():
    x, y = friedman()
    spelt = fitted(x, y, 30, penalty_norm=2.0, loss_norm=2, penalty_power=2, loss_power=2.0)
    np.testing.assert_array_equal(spelt.predict(x), fitted(x, y, 30).predict(x))


def test_a_solver_that_has_not_converged_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert fitted(*friedman(), 30, loss_norm=1, max_iter=2).n_iter_ == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"penalty_norm": -1}, "penalty_norm must be a number from 0 to 100 or 'inf'"),
        ({"loss_norm": np.nan}, "loss_norm must be"),
        ({"loss_norm": 1000}, "loss_norm must be"),
        ({"loss_norm": "elastic_net"}, "or 'huber'"),
        ({"penalty_norm": True}, "penalty_norm must be"),
        ({"loss_power": 0}, "loss_power must be 'auto' or a finite number above 0"),
        ({"penalty_power": np.inf}, "penalty_power must be"),
        ({"l1_ratio": 2}, "l1_ratio must be"),
        ({"huber_threshold": 0}, "huber_threshold must be"),
        ({"loss_norm": "huber", "loss_power": 2}, "Set loss_power='auto'"),
        ({"sparse_by": "node"}, "needs a sparse penalty"),
    ],
)
def test_bad_settings_are_refused_with_the_remedy(settings, message):
    with pytest.raises(ValueError, match=message):
        fitted(*friedman(), **settings)
