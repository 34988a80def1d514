"""Learning from a stream, against a batch fit on the same nodes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_digits, make_friedman1, make_multilabel_classification
from sklearn.metrics import log_loss

import elmwood
from elmwood import ELMClassifier, ELMRegressor, HiddenLayer

X, Y = make_friedman1(400, 5, noise=0.5, random_state=0)
LABELS = np.array(["low", "middle", "high"])[np.digitize(Y, [12, 17])]


def streamed(model, x, y, size, weights=None):
    for i in range(0, len(y), size):
        part = slice(i, i + size)
        model.partial_fit(
            x[part], y[part], sample_weight=None if weights is None else weights[part]
        )
    return model


def batch_like(model, x, y, weights=None):
    settings = {"alpha": model.alpha_, "fit_intercept": model.fit_intercept, "dtype": "float64"}
    return type(model)(init=model.hidden_layer_, **settings).fit(x, y, weights)


def assert_same(first, second, x=X, tolerance=1e-6):
    method = "decision_function" if isinstance(first, ELMClassifier) else "predict"
    expected = getattr(second, method)(x)
    np.testing.assert_allclose(getattr(first, method)(x), expected, 0, tolerance * expected.std())


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([1, 1, 1, 2, 7, 30, 90]), min_size=1, max_size=14),
    st.sampled_from([4, 30]),
    st.sampled_from([0, 1e-6, 1e-2, 10.0, "auto"]),
    st.sampled_from([1, 0.98]),
    st.booleans(),
    st.booleans(),
)
def test_any_chunking_equals_the_batch(sizes, n_nodes, alpha, forgetting, fit_intercept, weighted):
    n_rows = sum(sizes)
    x, y = make_friedman1(n_rows, 5, noise=0.5, random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows) if weighted else np.ones(n_rows)
    layer = HiddenLayer(n_nodes, random_state=0).fit(X)
    model = ELMRegressor(
        init=layer, alpha=alpha, forgetting=forgetting, fit_intercept=fit_intercept
    )
    for part in np.split(np.arange(n_rows), np.cumsum(sizes)[:-1]):
        model.partial_fit(x[part], y[part], sample_weight=weights[part] if weighted else None)
    batch = batch_like(model, x, y, weights * forgetting ** np.arange(n_rows)[::-1])
    np.testing.assert_allclose(model.predict(X), batch.predict(X), 1e-6, 1e-5)


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize(("dtype", "tolerance"), [("auto", 1e-6), ("float32", 1e-3)])
def test_more_nodes_than_rows(size, dtype, tolerance):
    model = streamed(ELMRegressor(200, alpha=0.1, dtype=dtype), X[:50], Y[:50], size)
    assert_same(model, batch_like(model, X[:50], Y[:50]), tolerance=tolerance)


@pytest.mark.parametrize("n_nodes", [30, 300])
@pytest.mark.parametrize(("kind", "y"), [(ELMRegressor, Y), (ELMClassifier, LABELS)])
def test_partial_fit_continues_a_fit_and_fit_starts_afresh(n_nodes, kind, y):
    model = kind(n_nodes, random_state=0).fit(X[:200], y[:200])
    streamed(model, X[200:], y[200:], 9)
    assert_same(model, batch_like(model, X, y))
    assert_same(model.fit(X[:99], y[:99]), kind(n_nodes, random_state=0).fit(X[:99], y[:99]))


@pytest.mark.parametrize("size", [1, 100])
def test_classes_may_come_late(size):
    order = np.argsort(LABELS)[::-1]
    layer = HiddenLayer(40, random_state=0).fit(X)
    model = streamed(ELMClassifier(init=layer, alpha=0.1), X[order], LABELS[order], size)
    assert model.classes_.tolist() == ["high", "low", "middle"]
    assert_same(model, batch_like(model, X, LABELS))
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_a_first_batch_of_one_row_leads_to_a_good_model():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    train, test = order[:1200], order[1200:]
    model = streamed(ELMClassifier(random_state=0), x[train], y[train], 1)
    assert model.score(x[test], y[test]) > 0.965
    assert log_loss(y[test], model.predict_proba(x[test])) < 0.15
    assert model.stream_.warmup is None
    assert_same(model, batch_like(model, x[train], y[train]), x)


def test_raw_frames_and_sparse_rows_one_at_a_time():
    colours = np.array(["red", "blue", None], dtype=object)[np.arange(400) // 30 % 3]
    frame = pd.DataFrame(
        {"a": 1e6 * X[:, 3], "colour": colours, "b": np.where(Y > 22, np.nan, X[:, 0])}
    )
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(400) % 50, "D")
    y = 10 * X[:, 3] + 5 * (colours == "blue")
    model = ELMRegressor(60, random_state=0).partial_fit(frame[:1], y[:1])
    streamed(model, frame.iloc[1:150, ::-1], y[1:150], 1)
    assert model.score(frame[150:], y[150:]) > 0.98
    assert list(model.columns_.values()) == ["number", "category", "number", "date"]
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((400, 3000))], "csr")
    model = streamed(ELMRegressor(60, random_state=0), wide, Y, 9)
    assert_same(model, batch_like(model, wide, Y), wide)


def test_a_column_that_starts_constant_is_not_lost():
    x = np.random.default_rng(0).normal(size=(4000, 2))
    x[:1500, 1] = 0
    assert (
        streamed(ELMRegressor(50, random_state=0), x, x.sum(axis=1), 100).score(x, x.sum(axis=1))
        > 0.99
    )


def test_several_labels_a_row():
    x, y = make_multilabel_classification(300, random_state=0)
    model = streamed(ELMClassifier(40, random_state=0), x, y, 3)
    assert_same(model, batch_like(model, x, y), x)
    np.testing.assert_array_equal(model.predict_proba(x) > 0.5, model.predict(x))


@pytest.mark.parametrize("alpha", ["auto", 1e-3])
@pytest.mark.parametrize("slope", [0, 1])
def test_forgetting_stays_finite_and_tracks(alpha, slope):
    x = 3 + slope * np.arange(20_000.0)[:, None] / 1000
    y = np.where(np.arange(20_000) < 15_000, 1, -1) + x[:, 0]
    model = streamed(ELMRegressor(20, alpha=alpha, forgetting=0.95, random_state=0), x, y, 10)
    streamed(model, x[-1:].repeat(300, axis=0), y[-1:].repeat(300), 1)
    assert model.predict(x[-1:]) == pytest.approx(y[-1], abs=0.02)
    assert np.abs(model.beta_).max() < 100


@pytest.mark.parametrize("n_nodes", [30, 500])
def test_forgetting_rows_undoes_them(n_nodes):
    weights = np.linspace(0.5, 2, 400)
    model = ELMClassifier(n_nodes, alpha=0.1, random_state=0).fit(X, LABELS, weights)
    model.forget(X[:90], LABELS[:90], weights[:90]).forget(X[90:91], LABELS[90:91], weights[90:91])
    assert_same(model, batch_like(model, X[91:], LABELS[91:], weights[91:]))
    with pytest.raises(ValueError, match="not all among those"):
        model.forget(X[:50] + 3, LABELS[:50])
    with pytest.raises(ValueError, match="every row"):
        model.forget(X[91:], LABELS[91:], weights[91:])


@pytest.mark.parametrize(("kind", "y"), [(ELMRegressor, Y), (ELMClassifier, LABELS)])
def test_models_on_one_layer_merge(kind, y):
    layer, is_low = HiddenLayer(30, random_state=0).fit(X), Y < 14
    first = kind(init=layer, alpha=0.1).fit(X[is_low], y[is_low])
    second = streamed(kind(init=layer, alpha=0.1), X[~is_low], y[~is_low], 5)
    before = second.predict(X)
    assert_same(first.merge(second), batch_like(first, X, y))
    np.testing.assert_array_equal(second.predict(X), before)
    with pytest.raises(ValueError, match="different hidden layers"):
        first.merge(kind(30).fit(X, y))


@pytest.mark.parametrize("stop", [3, 200])
def test_a_stream_resumes_from_a_file(tmp_path, stop):
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(X[:, 0] > 0.5, "a", "b"))
    model = streamed(
        ELMClassifier(30, forgetting=0.999, random_state=0), frame[:stop], LABELS[:stop], 1
    )
    elmwood.save(model, tmp_path / "whole.elm", resumable=True)
    resumed = streamed(elmwood.load(tmp_path / "whole.elm"), frame[stop:], LABELS[stop:], 4)
    streamed(model, frame[stop:], LABELS[stop:], 4)
    np.testing.assert_allclose(resumed.predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:2] * np.inf, ["new", "low"], "infinity"),
        (X[:2, :3], LABELS[:2], "expecting 5 features"),
        (X[:2], [1, 2], "do not go with"),
        (X[:2], [None, "low"], "missing value"),
    ],
)
def test_a_rejected_batch_leaves_the_model_as_it_was(x, y, message):
    model, twin = (
        streamed(ELMClassifier(30, random_state=0), X[:40], LABELS[:40], 1) for _ in "ab"
    )
    with pytest.raises(ValueError, match=message):
        model.partial_fit(x, y)
    assert_same(*(streamed(m, X[40:], LABELS[40:], 20) for m in (model, twin)), tolerance=0)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_column_that_starts_empty_may_hold_text(gap):
    kinds = [gap] * 5 + ["a", "b"] * 20
    rows = [pd.DataFrame({"kind": [kind]}) for kind in kinds]
    model = ELMRegressor(20, random_state=0)
    for row, kind in zip(rows, kinds, strict=True):
        model.partial_fit(row, [kind == "a"]).predict(rows[-1])
    assert model.columns_ == {"kind": "category"}
    assert model.predict(pd.concat(rows[-2:])) == pytest.approx([1, 0], abs=0.05)


def test_a_young_stream_takes_any_form_of_table():
    frame = pd.DataFrame(X).add_prefix("x")
    expected = streamed(ELMRegressor(20, random_state=0), X[:80], Y[:80], 40)
    for first, second in [
        (X[:40], sparse.csr_array(X[40:80])),
        (sparse.csr_array(X[:40]), X[40:80]),
        (frame[:40], frame[40:80].assign(tags=[["unused"]] * 40)),
    ]:
        model = ELMRegressor(20, random_state=0).partial_fit(first, Y[:40])
        assert_same(model.partial_fit(second, Y[40:80]), expected)


def test_a_stream_takes_durations_and_flags_as_objects():
    x = np.array([[pd.Timedelta(seconds=i), i % 7 > 3] for i in range(60)], object)
    model = streamed(ELMRegressor(20, random_state=0), x, np.arange(60.0), 10)
    assert model.score(x, np.arange(60.0)) > 0.99


def test_a_few_more_rows_keep_the_calibration_of_a_fit():
    x, y = load_digits(return_X_y=True)
    model = ELMClassifier(100, random_state=0).fit(x[:1200], y[:1200])
    before = log_loss(y[1300:], model.predict_proba(x[1300:]))
    for size in (1, 30):
        model.partial_fit(x[1200 : 1200 + size], y[1200 : 1200 + size])
        assert log_loss(y[1300:], model.predict_proba(x[1300:])) < 1.02 * before


def test_a_default_stream_finds_what_blind_nodes_miss_even_if_a_class_comes_late():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1800, 30))
    y = (abs(x[:, 0]) < 0.6).astype(int)
    y[:250], x[:250, 0] = 0, 2
    model = streamed(ELMClassifier(random_state=0), x[:1500], y[:1500], 125)
    assert model.n_nodes_ == 400
    assert model.score(x[1500:], y[1500:]) > 0.93


def test_rows_of_no_weight_leave_no_trace_in_the_scaling():
    weights = 1.0 * (np.arange(400) % 5 > 0)
    wild = np.where(weights, 1, 1e30)
    plain, spoilt = (
        ELMRegressor(30, random_state=0).partial_fit(x, y, sample_weight=weights)
        for x, y in ((X, Y), (X * wild[:, None], Y * wild))
    )
    assert_same(plain, spoilt)


@pytest.mark.parametrize("n_nodes", [30, 150, 300])
def test_copies_that_fit_merged_are_forgotten_one_by_one(n_nodes):
    x, y = np.tile(X[:100], (2, 1)), np.tile(Y[:100], 2)
    model = ELMRegressor(n_nodes, alpha=0.1, random_state=0).fit(x, y).forget(x[:150], y[:150])
    assert_same(model, batch_like(model, x[150:], y[150:]))


@pytest.mark.parametrize("size", [3, 150])
def test_more_passes_over_the_same_rows_do_not_weaken_the_chosen_ridge(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(650, 4))
    y = x[:, 0] * x[:, 1] + x[:, 2] + rng.normal(0, 0.5, 650)
    once, thrice = (
        streamed(
            ELMRegressor(200, random_state=0), np.tile(x[:150], (k, 1)), np.tile(y[:150], k), size
        )
        for k in (1, 3)
    )
    assert thrice.score(x[150:], y[150:]) > once.score(x[150:], y[150:]) - 0.07
