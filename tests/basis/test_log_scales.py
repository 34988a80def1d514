"""The fuzzy classifier and the network on skewed and heavy-tailed columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import elmwood
from elmwood import NetworkClassifier, NetworkRegressor, NeuroFuzzyClassifier
from elmwood._basis.log_scales import learn_log_scales

Z = np.random.default_rng(0).normal(size=(1200, 4))
TARGETS = Z[:, 0] - abs(Z[:, 1]) + Z[:, 2] / 2
LABELS = np.median(TARGETS) < TARGETS
FORMS = {
    "log-normal": np.exp(3 * Z),
    "mirrored": 7 - np.exp(2 * Z),
    "counts": np.floor(np.exp(2 * Z + 3)),
    "Cauchy": stats.cauchy.ppf(stats.norm.cdf(Z)),
}


def score(model, x, y):
    return model.set_params(random_state=0).fit(x[:700], y[:700]).score(x[700:], y[700:])


@pytest.mark.parametrize("form", FORMS)
def test_skewed_columns_are_learnt(form):
    assert score(NeuroFuzzyClassifier(), FORMS[form], LABELS) > 0.92
    assert score(NetworkRegressor(20), FORMS[form], TARGETS) > 0.95


def test_a_sum_of_skewed_columns_stays_linear():
    x = np.exp(1.5 * Z)
    assert score(NetworkRegressor(20), x, x[:, 0] - x[:, 1]) > 0.98


def test_only_columns_with_skew_or_outliers_get_a_log_scale():
    rng = np.random.default_rng(0)
    rarely, outlying = rng.random(1200) < 0.05, np.append(Z[1:, 0], 1e4)
    plain = [Z[:, 0], rng.random(1200), rarely, rarely * rng.random(1200), np.ones(1200)]
    x = np.column_stack([*plain, np.exp(2 * Z[:, 0]), rarely * np.exp(3 * Z[:, 0]), outlying])
    logs, _ = learn_log_scales(x)
    assert logs.columns.tolist() == [5, 6, 7]
    assert np.corrcoef(logs.of(x)[:, 0], Z[:, 0])[0, 1] > 0.99
    expected = stats.zscore(np.arcsinh((x[:, 5:] - logs.origins) / logs.knees))
    assert_allclose(logs.of(x), expected, atol=1e-12)


def test_rules_keep_plain_scales_when_asked_or_when_those_fit_as_well():
    x = np.exp(3 * Z)
    for settings in ({"log_scales": False}, {"init": "clusters"}):
        assert not NeuroFuzzyClassifier(1, **settings, max_iter=1).fit(x, LABELS).rules_.log_scales
    x = np.exp(Z)
    model = NeuroFuzzyClassifier(1, random_state=0).fit(x, x[:, 0] - x[:, 1] + x[:, 2] > 1)
    assert not model.rules_.log_scales


@pytest.mark.parametrize("kind", [NeuroFuzzyClassifier, NetworkClassifier, NetworkRegressor])
@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_files_onnx_and_pytorch_keep_the_log_scales(kind, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    x = np.column_stack([Z[:300, 0], np.exp(2 * Z[:300, 1:])])
    is_regressor = kind is NetworkRegressor
    y = x[:, 1] + Z[:300, 2] if is_regressor else LABELS[:300]
    model = kind(2, dtype="float64", random_state=0).fit(x, y)
    assert "log" in model.describe()
    x[0], x[1, 2] = -1e5, np.nan
    method = "predict" if is_regressor else "predict_proba"
    expected = getattr(model, method)(x)
    elmwood.save(model, tmp_path / "model.elm")
    assert_allclose(getattr(elmwood.load(tmp_path / "model.elm"), method)(x), expected)
    elmwood.export(model, tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(None, {"X": x})[-1], expected, atol=1e-8)
    pytest.importorskip("torch")
    assert_allclose(getattr(model.set_params(device="torch"), method)(x), expected, atol=1e-8)
