"""The general objective against CVXPY, in the user's own units."""

import cvxpy as cp
import numpy as np
import pytest

from elmwood import ELMClassifier, ELMRegressor
from elmwood._solvers.norms import admm, newton

INF = np.inf


def data(n_rows=90, n_outputs=1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 4))
    y = np.sin(x @ rng.normal(size=(4, n_outputs))) + 0.1 * rng.standard_t(3, (n_rows, n_outputs))
    return x, 7 + y * [3.0, 0.5, 1.0][:n_outputs], rng.uniform(0.2, 3, n_rows)


def classes(n_classes, n_rows=90):
    x, y, weights = data(n_rows, n_classes)
    return x, np.eye(n_classes)[((y - 7) / y.std(axis=0)).argmax(axis=1)], weights


def norm(values, order, power, weights=1.0):
    if order == INF:
        base = cp.sum(cp.max(cp.abs(values), axis=0))
    else:
        base = cp.pnorm(cp.vec(cp.multiply(weights ** (1 / order), values), "F"), order)
    return base ** (power if power != "auto" else 1 if order == INF else order)


def objective(model, hidden, y, weights, beta, intercept):
    """As docs/norms.md states it."""
    errors = hidden @ beta + np.ones((len(y), 1)) @ intercept - y
    if isinstance(model, ELMClassifier) and y.shape[1] > 2:
        errors = cp.norm(errors, 2, axis=1, keepdims=True)
    if model.loss_norm == "huber":
        parts = zip(errors.T, model.huber_threshold_, strict=True)
        loss = sum(weights @ cp.huber(column, threshold) for column, threshold in parts)
    else:
        loss = norm(errors, model.loss_norm, model.loss_power, weights[:, None])
    sizes = cp.norm(beta, 2, axis=1) if model.sparse_by == "node" else beta
    if model.penalty_norm == "elastic_net":
        penalty = model.l1_ratio * norm(sizes, 1, 1) + (1 - model.l1_ratio) * cp.sum_squares(beta)
    else:
        penalty = norm(sizes, model.penalty_norm, model.penalty_power)
    return loss + model.alpha_ * penalty


def excess(x, y, weights, n_nodes=20, kind=ELMRegressor, **settings):
    """How far the fitted objective lies above CVXPY's, which is given every node."""
    labels = y if kind is ELMRegressor else y.argmax(axis=1)
    layer = kind(n_nodes, random_state=0).fit(x, labels).hidden_layer_
    model = kind(init=layer, random_state=0, **settings).fit(x, labels, weights)
    fitted = cp.Constant(model.beta_), cp.Constant(model.intercept_[None, :])
    ours = objective(model, model.hidden_layer_.transform(x), y, weights, *fitted).value
    beta, intercept = cp.Variable((n_nodes, y.shape[1])), cp.Variable((1, y.shape[1]))
    whole = objective(model, layer.transform(x), y, weights, beta, intercept * model.fit_intercept)
    cp.Problem(cp.Minimize(whole)).solve("CLARABEL")
    return ours / whole.value - 1


pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate", "ignore:.*approximat")


@pytest.mark.parametrize("loss_norm", [1, 1.5, 2, 4, INF, "huber"])
@pytest.mark.parametrize("penalty_norm", [1, 1.5, 2, 3, INF, "elastic_net"])
def test_convex_objectives_agree_with_cvxpy(penalty_norm, loss_norm):
    alpha = 0.01 if loss_norm == INF else 0.3
    settings = {"penalty_norm": penalty_norm, "loss_norm": loss_norm, "alpha": alpha}
    assert abs(excess(*data(n_outputs=2), **settings)) < 1e-4


@pytest.mark.parametrize(
    ("penalty_norm", "penalty_power", "loss_norm", "loss_power", "alpha"),
    [
        (2, 1, 2, 1, 0.3),
        (1, 1, 2, 1, 0.1),
        (1, 2, 2, 2, 0.05),
        (1, 2, 1, 1, 0.05),
        (1, 1, 1, 2, 50),
        (2, 2, INF, 2, 0.1),
        (INF, 3, 3, 1, 0.1),
        (2, 1, 1, 1, 1e4),
        (16, 1, 32, 1, 0.1),
    ],
)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_other_powers_agree(penalty_norm, penalty_power, loss_norm, loss_power, alpha, n_outputs):
    norms = {"penalty_norm": penalty_norm, "loss_norm": loss_norm, "alpha": alpha}
    powers = {"penalty_power": penalty_power, "loss_power": loss_power}
    assert abs(excess(*data(n_outputs=n_outputs), **norms, **powers)) < 1e-4


@pytest.mark.parametrize("loss_norm", [1, 2, 3, INF, "huber"])
@pytest.mark.parametrize("penalty_norm", [1, "elastic_net"])
def test_sparsity_by_node_agrees(penalty_norm, loss_norm):
    alpha = 0.1 if loss_norm == INF else 3
    settings = {"penalty_norm": penalty_norm, "loss_norm": loss_norm, "alpha": alpha}
    assert abs(excess(*data(n_outputs=3), sparse_by="node", **settings)) < 1e-4


CASES = [
    {"penalty_norm": 1},
    {"penalty_norm": 1, "sparse_by": "node"},
    {"loss_norm": 1},
    {"loss_norm": INF},
    {"loss_norm": "huber", "penalty_norm": 1},
    {"loss_norm": 1, "penalty_norm": 1},
    {"loss_norm": 2, "loss_power": 1, "penalty_norm": 1},
]


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_more_nodes_than_rows_and_no_intercept(settings):
    assert abs(excess(*data(25, 2), 60, alpha=0.05, fit_intercept=False, **settings)) < 1e-4


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_the_chosen_alpha_is_that_of_the_stated_objective(settings):
    assert abs(excess(*data(seed=1), **settings)) < 1e-4


@pytest.mark.parametrize("settings", CASES, ids=str)
def test_a_classifier_fits_its_0_1_targets(settings):
    assert abs(excess(*classes(3), kind=ELMClassifier, alpha=0.05, **settings)) < 1e-4


@pytest.mark.parametrize("loss_norm", [1, 3, INF, "huber"])
def test_no_penalty(loss_norm):
    assert abs(excess(*data(), alpha=0, loss_norm=loss_norm, penalty_norm=1)) < 1e-4


@pytest.mark.parametrize("loss_norm", [1.5, 4])
@pytest.mark.parametrize("penalty_norm", [1.5, INF, "elastic_net"])
def test_classes_agree_under_other_orders(penalty_norm, loss_norm):
    settings = {"penalty_norm": penalty_norm, "loss_norm": loss_norm, "alpha": 0.1}
    assert abs(excess(*classes(3), kind=ELMClassifier, **settings)) < 1e-4


@pytest.mark.parametrize("settings", CASES[2:6], ids=str)
@pytest.mark.parametrize(("n_classes", "n_rows"), [(2, 90), (3, 15)])
def test_two_classes_and_few_rows_agree(settings, n_classes, n_rows):
    rows = classes(n_classes, n_rows)
    assert abs(excess(*rows, 30, ELMClassifier, alpha=0.05, **settings)) < 1e-4


@pytest.mark.parametrize(
    "settings",
    [*CASES[1:3], CASES[4], {"penalty_norm": INF}, {"loss_norm": 3, "penalty_norm": 1.5}],
    ids=str,
)
@pytest.mark.parametrize("n_rows", [25, 90])
def test_admm_agrees_for_values(settings, n_rows, monkeypatch):
    monkeypatch.setattr(admm, "max_sweeps", lambda _: 3000)
    monkeypatch.setattr(newton, "local_datafit", None)
    assert abs(excess(*data(n_rows, 3), 40, alpha=0.3, **settings)) < 1e-4


def test_newtons_method_finishes_what_admm_leaves(monkeypatch):
    monkeypatch.setattr(admm, "max_sweeps", lambda _: 4)
    assert abs(excess(*data(n_outputs=3), alpha=0.3, loss_norm=1)) < 1e-4


@pytest.mark.parametrize("kind", [ELMRegressor, ELMClassifier])
def test_minimax_on_the_worst_of_many_rows_agrees(kind):
    rows = data(4500) if kind is ELMRegressor else classes(3, 4500)
    assert abs(excess(*rows, 5, kind, alpha=1e-3, loss_norm=INF)) < 1e-4
