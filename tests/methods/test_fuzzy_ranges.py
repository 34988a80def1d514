"""The rules hold their verdict beyond the training range."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import elmwood
from elmwood import NeuroFuzzyClassifier


def loans(n_rows=1500):
    """Risk rises with debt. Bad loans are the narrower class, so their rule fades first."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"debt": rng.uniform(0, 100, n_rows), "age": rng.uniform(20, 70, n_rows)})
    risk = 0.62 * expit((frame.debt - 60) / 8) * expit((90 - frame.age) / 10)
    return frame, np.where(rng.random(n_rows) < risk, "bad", "good")


def skewed_loans(seed, n_rows=1500, falls_from=1.0):
    """Risk rises with debt to 0.92, and debts thin out long before the largest."""
    rng = np.random.default_rng(seed)
    debt = 10 * np.exp(0.6 * rng.normal(size=n_rows)) if seed % 2 else rng.gamma(2, 10, n_rows)
    frame = pd.DataFrame({"debt": debt, "age": rng.uniform(20, 70, n_rows)})
    rank = frame.debt.rank() / n_rows
    risk = np.where(rank > falls_from, 0.08, expit(6 * (rank - 0.6)))
    return frame, np.where(rng.random(n_rows) < risk, "bad", "good")


def risks(model, debts):
    return model.predict_proba(pd.DataFrame({"debt": debts, "age": 40.0}))[:, 0]


@pytest.fixture(scope="module", params=[loans(), skewed_loans(3)], ids=["even", "skewed"])
def case(request):
    frame, y = request.param
    rows = pd.DataFrame({"debt": frame.debt.max() * np.array([1, 3, 1e9]), "age": 40.0})
    return NeuroFuzzyClassifier(random_state=0).fit(frame, y), rows


def test_three_times_the_largest_debt_is_judged_as_the_largest(case):
    model, rows = case
    bad = model.predict_proba(rows)[:, 0]
    assert bad[0] > 0.4
    assert_allclose(bad, bad[0], atol=1e-12)
    assert len(set(map(str, model.explain(rows)))) == 1
    for rule in model.rules_:
        assert np.ptp(rule.conditions[0].membership(rows[rule.conditions[0].column])) < 1e-12


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("seed", "n_rows"), [*((seed, 1500) for seed in range(10)), (0, 20_000)])
def test_the_verdict_holds_through_a_sparse_tail(seed, n_rows, sign):
    frame, y = skewed_loans(seed, n_rows)
    debts = np.linspace(frame.debt.quantile(0.95), 3 * frame.debt.max(), 100)
    model = NeuroFuzzyClassifier(random_state=0).fit(frame * [sign, 1], y)
    assert risks(model, sign * debts).min() > 0.7


def test_a_warm_start_does_not_bring_the_reversal_back():
    frame, y = skewed_loans(3)
    model = NeuroFuzzyClassifier(random_state=0, warm_start=True).fit(frame, y).fit(frame, y)
    assert risks(model, [frame.debt.max()]) > 0.7


@pytest.mark.parametrize("seed", [0, 11, 15, 18])
def test_a_risk_that_really_falls_again_is_learnt(seed):
    frame, y = skewed_loans(seed, falls_from=0.98)
    model = NeuroFuzzyClassifier(random_state=0).fit(frame, y)
    assert risks(model, frame.debt.nlargest(20)).mean() < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_class_that_lives_in_the_tail_is_learnt(seed):
    frame, y = skewed_loans(seed)
    y[top := frame.debt.nlargest(4).index] = "rare"
    model = NeuroFuzzyClassifier(random_state=0).fit(frame, y)
    assert (model.predict(frame.loc[top[:2]]) == "rare").all()


def test_few_rows_leave_label_smoothing_even_if_none_errs():
    x, y = np.repeat([[0.0], [1.0]], 10, axis=0), np.repeat([0, 1], 10)
    assert NeuroFuzzyClassifier(random_state=0).fit(x, y).predict_proba(x).min() >= 0.5 / 21


def test_onnx_clips_too(case, tmp_path):
    (model, rows), runtime = case, pytest.importorskip("onnxruntime")
    elmwood.export(model, tmp_path / "rules.onnx")
    session = runtime.InferenceSession(tmp_path / "rules.onnx")
    assert_allclose(session.run(None, {"X": rows.to_numpy()})[1], model.predict_proba(rows))


def test_plotted_memberships_are_level_beyond_the_range(case):
    model, rows = case
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    wider = pd.DataFrame({"debt": np.linspace(0, 300, 50), "age": 40.0})
    for line in elmwood.plots.memberships(model, "debt", wider, ax=ax).lines:
        x, y = line.get_data()
        assert np.ptp(y[x > rows.debt[0] - 1e-9]) < 1e-9


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_ranges_are_those_of_all_rows_and_a_warm_start_widens_them(form, monkeypatch):
    monkeypatch.setattr("elmwood._methods.fuzzy.fitting.without_reversals", lambda space, *_: space)
    frame, y = loans(40_000)
    x, model = frame.to_numpy(), NeuroFuzzyClassifier(1, max_iter=2, warm_start=True)
    assert_allclose(model.fit(form(x), y).ranges_, [x.min(axis=0), x.max(axis=0)], atol=1e-9)
    more = x[:500] * [2, 1]
    expected = [x.min(axis=0), [more[:, 0].max(), x[:, 1].max()]]
    assert_allclose(model.fit(form(more), y[:500]).ranges_, expected, atol=1e-9)


def test_the_papers_model_has_no_ranges():
    model = NeuroFuzzyClassifier(1, init="clusters", loss="squared", alpha=0).fit(*loans(200))
    assert_array_equal(model.ranges_, [[-np.inf] * 2, [np.inf] * 2])
    assert "range" not in str(model.rules_)
