"""The estimators other than the ELM and the fuzzy classifier, at their defaults, on few rows."""

import numpy as np
import pytest

import elmwood
from benchmarks.hard_problems import problem, verdict
from elmwood._calibration.shrinkage import shrinkage
from elmwood._data.blocks.rows import Block

CLASSIFIERS = [
    "KernelELMClassifier",
    "NetworkClassifier",
    "HierarchicalELMClassifier",
    "SemiSupervisedELMClassifier",
]
REGRESSORS = [
    "KernelELMRegressor",
    "NetworkRegressor",
    "ComplexELMRegressor",
    "HierarchicalELMRegressor",
]


def default(name):
    return getattr(elmwood, name)(random_state=0)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_no_probability_is_below_half_a_row(name):
    x = np.r_[0:1:12j, 3:4:12j][:, None]
    probabilities = default(name).fit(x, x[:, 0] > 2).predict_proba(np.r_[-9:9:50j][:, None])
    assert probabilities.min() >= 0.5 / 25 - 1e-12
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_root_goes_on_sensibly_past_its_rows(name):
    x = np.random.default_rng(0).uniform(0, 10, (300, 1))
    predicted = default(name).fit(x, np.sqrt(x[:, 0])).predict([[-1], [12.5]])
    np.testing.assert_allclose(predicted, [0, 3.5], atol=0.8)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_function_of_skewed_columns_is_learnt(name):
    x = np.random.default_rng(1).lognormal(0, 1.2, (1500, 2))
    y = np.log(x[:, 0]) + np.sqrt(x[:, 1])
    assert default(name).fit(x[:500], y[:500]).score(x[500:], y[500:]) > 0.98


@pytest.mark.parametrize("name", REGRESSORS)
@pytest.mark.parametrize("slope", [0, 1])
def test_rare_extremes_with_a_cause_are_learnt(name, slope):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=600), np.arange(600) % 200 == 7])
    y = np.where(x[:, 1], 1000, slope * x[:, 0] + 0.1 * rng.normal(size=600))
    np.testing.assert_allclose(default(name).fit(x, y).predict(x[7::200]), 1000, rtol=0.05)


@pytest.mark.parametrize("name", REGRESSORS)
def test_the_total_of_claims_is_kept(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 4))
    y = np.exp(7 + x[:, 0] / 2 + rng.normal(size=800))
    y[[5, 300]] = 5e6, 3e6
    assert default(name).fit(x, y).predict(x).sum() == pytest.approx(y.sum(), rel=0.05)


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        ("KernelELMRegressor", 261),
        ("KernelELMRegressor", 461),
        ("NetworkRegressor", 364),
        ("NetworkRegressor", 710),
        ("ComplexELMRegressor", 549),
        ("ComplexELMRegressor", 783),
    ],
)
@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_a_hard_problem_is_no_worse_than_the_constant(name, seed):
    assert verdict(default(name), problem(seed, 300)).is_sound


def test_shrinkage_is_the_slope_of_the_targets_on_the_predictions():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(-1, 1, (4000, 3))
    targets = predicted * [0.6, 2, -1] + rng.uniform(-0.3, 0.3, (4000, 3))
    np.testing.assert_allclose(shrinkage(Block(predicted, targets)), [0.6, 1, 0], atol=0.02)
    targets[predicted[:, 1].argmin(), 1] = 1e4
    assert shrinkage(Block(predicted, targets))[1] == 1


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_share_stays_near_its_range(name):
    x = np.random.default_rng(0).lognormal(0, 1.5, (2500, 2))
    y = x[:, 0] / x.sum(axis=1)
    predicted = default(name).fit(x[:500], y[:500]).predict(x.clip(x[:500].min(0), x[:500].max(0)))
    assert -0.25 <= predicted.min() <= predicted.max() <= 1.25


def test_a_network_extends_a_trend_but_no_faster_than_a_line(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = np.random.default_rng(0).uniform(0, 1, (300, 1))
    assert default("NetworkRegressor").fit(x, x[:, 0]).predict([[1.6]]) > 1.4
    y, far = x[:, 0] ** 4, np.array([[0.5], [1.2], [3], [100]])
    model = default("NetworkRegressor").fit(x, y)
    reach = np.maximum((far[1:, 0] - x.max()) / np.ptp(x), 0.25) * np.ptp(y)
    np.testing.assert_allclose(model.predict(far[1:]), y.max() + reach)
    elmwood.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (exported,) = session.run(None, {session.get_inputs()[0].name: far})
    np.testing.assert_allclose(exported, model.predict(far), rtol=1e-5)
