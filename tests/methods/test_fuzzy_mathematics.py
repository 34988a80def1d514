"""The fuzzy rules' outputs and gradients, against the paper's equations and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris, load_wine

from elmwood import NeuroFuzzyClassifier
from elmwood._arrays.backend import Backend
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.fuzzy import conclusions, loss
from elmwood._methods.fuzzy.conclusions import ClassVotes
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.training import RuleObjective, RuleProblem

PAPER = {"init": "clusters", "loss": "squared", "alpha": 0.0, "solver": "parabola"}


def papers_outputs(x, rho, sigma, w):
    """Equations 16 to 20, a row at a time."""
    outputs = []
    for row in x:
        mu = np.exp(-0.5 * (row - rho) ** 2 / sigma**2)
        rule = mu.prod(axis=1)
        o = rule @ w
        outputs.append(o / o.sum())
    return np.array(outputs)


def random_problem(seed, loss_name, n_rows=40, n_rules=5):
    """Three numbers, and three indicators of which the last two are one column."""
    rng = np.random.default_rng(seed)
    z = np.column_stack([rng.normal(size=(n_rows, 3)), 2.0 * rng.integers(0, 2, (n_rows, 3))])
    expanded = np.column_stack([z[:, :3] ** 2, z, np.ones(n_rows)])
    block = Block(expanded, np.eye(3)[rng.integers(0, 3, n_rows)], rng.uniform(0.1, 2, n_rows))
    precisions = rng.uniform(0.2, 1, (n_rules, 6)) * (rng.random((n_rules, 6)) > 0.15)
    centres, classes = rng.normal(size=(n_rules, 6)), np.sort(np.arange(n_rules) % 3)
    rules = RuleBase(centres, precisions, rng.normal(size=n_rules), 3, ClassVotes(classes, 3, 0.05))
    return RuleProblem(Rows.of(block), np.array([0, 1, 2, 0, 3, 3]), loss_name, 1.5), rules


def test_the_papers_setting_follows_equations_16_to_21():
    x, y = load_iris(return_X_y=True)
    model = NeuroFuzzyClassifier(2, **PAPER, max_iter=15, random_state=0).fit(x, y)
    out = papers_outputs(x, model.centres_, model.widths_, model.weights_)
    assert_allclose(model.predict_proba(x), out, atol=1e-10)
    errors = 0.5 * ((np.eye(3)[y] - out) ** 2).sum(axis=1)
    assert model.loss_history_[-1] == pytest.approx(errors.mean(), rel=1e-9)
    assert np.count_nonzero(model.weights_, axis=1).tolist() == [1] * 6


def test_the_papers_setting_starts_from_the_clusters_statistics():
    x, y = load_wine(return_X_y=True)
    model = NeuroFuzzyClassifier(1, **PAPER, max_iter=0).fit(x, y)
    assert_allclose(model.centres_, [x[y == k].mean(axis=0) for k in range(3)])
    assert_allclose(model.widths_, [x[y == k].std(axis=0) for k in range(3)])
    assert_allclose(model.weights_, np.diag(np.bincount(y)) / np.bincount(y).max())


@pytest.mark.parametrize("settings", [{}, {"rules_per_class": 2, "max_conditions": 2}])
def test_other_settings_follow_equations_16_to_20(settings):
    x, y = load_wine(return_X_y=True)
    model = NeuroFuzzyClassifier(**settings, random_state=0).fit(x, y)
    used = x[:, [int(name[1:]) for name in model.inputs_]]
    out = papers_outputs(used, model.centres_, model.widths_, model.weights_)
    assert_allclose(model.predict_proba(x), out, atol=1e-10)


@pytest.mark.parametrize("loss_name", ["log", "squared"])
@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_agrees_with_finite_differences(seed, loss_name):
    problem, rules = random_problem(seed, loss_name)
    objective = RuleObjective(problem, rules, condition_price=0.4)
    w = np.random.default_rng(seed).normal(scale=0.3, size=len(objective.vector(rules)))
    steps = 1e-6 * np.eye(len(w))
    differences = [(objective(w + step)[0] - objective(w - step)[0]) / 2e-6 for step in steps]
    assert_allclose(objective(w)[1], differences, atol=1e-8)


def assert_same_sums(first, second):
    assert first[0] == pytest.approx(second[0], abs=1e-12)
    for name, value in first[1]._asdict().items():
        assert_allclose(getattr(second[1], name), value, atol=1e-12, err_msg=name)


def test_blocks_of_ten_rows_give_the_same_sums(monkeypatch):
    problem, rules = random_problem(0, "log", n_rows=25)
    whole = loss.loss_and_gradient(rules, problem.rows, "log")
    monkeypatch.setattr("elmwood._data.blocks.rows.block_rows_for", lambda width: 10)
    assert_same_sums(whole, loss.loss_and_gradient(rules, problem.rows, "log"))


def test_the_compiled_loops_give_numpys_sums(monkeypatch):
    problem, rules = random_problem(0, "log")
    plain = loss.loss_and_gradient(rules, problem.rows, "log")
    monkeypatch.setattr(conclusions, "_COMPILED_FROM", 0)
    assert_same_sums(plain, loss.loss_and_gradient(rules, problem.rows, "log"))


@pytest.mark.parametrize("loss_name", ["log", "squared"])
def test_pytorch_gives_numpys_sums(loss_name):
    pytest.importorskip("torch")
    problem, rules = random_problem(0, loss_name)
    on_torch = replace(problem.rows, backend=Backend("torch"))
    assert_same_sums(
        *(loss.loss_and_gradient(rules, rows, loss_name) for rows in (problem.rows, on_torch))
    )


@pytest.mark.parametrize("loss_name", ["log", "squared"])
@pytest.mark.parametrize("solver", ["scg", "sscg", "parabola", "lbfgs"])
def test_the_training_loss_never_rises(solver, loss_name):
    x, y = load_wine(return_X_y=True)
    model = NeuroFuzzyClassifier(2, solver=solver, loss=loss_name, max_iter=30, random_state=0)
    history = model.fit(x, y).loss_history_
    assert (np.diff(history) <= 0).all()
    assert history[-1] < history[0]
    assert len(history) == model.n_iter_ < model.n_passes_
