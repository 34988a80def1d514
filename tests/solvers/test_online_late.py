"""What a stream first meets after its nodes were drawn: levels, columns and wider ranges."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import elmwood
from benchmarks.hard_problems import problem, verdict
from benchmarks.online import LATE_KINDS, in_chunks, late_problem
from elmwood import ELMClassifier, ELMRegressor
from tests.solvers.test_online import assert_same, batch_like, streamed


def small(kind, start=1200):
    return late_problem(kind, n_rows=2600, start=start)


@pytest.mark.parametrize("kind", LATE_KINDS)
@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_it_is_learnt_and_equals_a_batch_on_the_same_nodes(kind):
    x, y, x_test, y_test = small(kind)
    model = streamed(ELMRegressor(random_state=0), x, y, 325)
    assert model.score(x_test, y_test) > 0.965
    if kind != "many levels":
        inside = x.iloc[::9]
        assert_same(model, batch_like(model, x, y), inside, tolerance=1e-4)


@pytest.mark.parametrize("kind", ["levels", "empty", "empty text", "constant", "trend"])
def test_it_is_learnt_after_fit(kind):
    x, y, x_test, y_test = small(kind)
    model = ELMRegressor(random_state=0).fit(x[:600], y[:600])
    assert streamed(model, x[600:], y[600:], 500).score(x_test, y_test) > 0.965
    low, high = model.predict_interval(x_test)
    assert ((low < y_test) & (y_test < high)).mean() == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("first", [0, 600])
def test_a_classifier_learns_it(first):
    x, y, x_test, y_test = small("empty")
    model = ELMClassifier(random_state=0)
    model = model.fit(x[:first], y[:first] > 0.5) if first else model
    assert streamed(model, x[first:], y[first:] > 0.5, 500).score(x_test, y_test > 0.5) > 0.93


@pytest.mark.parametrize("start", [700, 995])
def test_it_may_begin_just_before_the_nodes_are_fixed(start):
    x, y, x_test, y_test = small("empty", start)
    assert streamed(ELMRegressor(random_state=0), x, y, 250).score(x_test, y_test) > 0.965


@pytest.mark.parametrize("forgetting", [1, 0.95])
def test_a_trend_adds_nodes_in_proportion_to_those_asked_for(forgetting):
    times = np.arange(12_000.0)
    x, y = times[:, None], times / 1000 + np.sin(times / 100)
    model = streamed(ELMRegressor(20, forgetting=forgetting, random_state=0), x, y, 400)
    assert 20 < model.n_nodes_ <= 40 + 2 * (len(model.layer_.groups) - 1) <= 48
    assert model.stream_.buffer.n_rows <= 1400


def test_a_date_does_not_spoil_a_stream_that_forgets():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 16_000))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(16_000), "h")
    x, y = pd.DataFrame({"a": a, "b": b, "day": days}), np.sin(2 * a) + b / 2 + noise / 10
    model = ELMRegressor(50, forgetting=0.995, random_state=0).partial_fit(x[:4000], y[:4000])
    scores = []
    for i in range(4000, 15_900, 100):
        model.partial_fit(x[i : i + 100], y[i : i + 100])
        scores.append(model.score(x[i + 100 : i + 200], y[i + 100 : i + 200]))
        assert np.abs(model.beta_).max() < 30
    assert np.mean(scores) > 0.9


def test_a_new_level_counts_from_its_first_rows():
    x = pd.DataFrame({"town": ["Bern", "Chur"] * 600})
    model = ELMRegressor(20, random_state=0).partial_fit(x, [1, 2] * 600)
    for town, value in [("Sion", 9), ("Zug", -5)] * 3:
        model.partial_fit(pd.DataFrame({"town": [town]}), [value])
    towns = pd.DataFrame({"town": ["Bern", "Chur", "Sion", "Zug"]})
    assert model.predict(towns) == pytest.approx([1, 2, 9, -5], abs=0.1)
    with pytest.raises(ValueError, match="'town' held levels"):
        model.partial_fit(pd.DataFrame({"town": [0, 1]}), [1, 2])


def test_columns_that_were_left_out_stay_so_until_they_say_something():
    x, y, _, _ = small("empty")
    x = x.assign(name=[f"person {i}" for i in range(len(x))], year=2024)
    model = ELMRegressor(30, random_state=0).fit(x[:600], y[:600])
    model.partial_fit(x[600:601], y[600:601]).partial_fit(x[["b", "a"]][601:999], y[601:999])
    assert model.n_nodes_ == 30
    assert list(model.columns_.values()) == ["number"] * 2 + ["ignored"] * 3


def changing(kind):
    """The rows before a column changes, and after it, with their targets."""
    rng = np.random.default_rng(0)
    x, k = pd.DataFrame(rng.normal(size=(2700, 2)), columns=["a", "b"]), rng.integers(4, size=2700)
    is_late, groups = np.arange(2700) >= 1200, rng.integers(50, size=2700)
    effects = rng.normal(size=2700) * 2
    match kind:
        case "new column":
            return x[:1200], x[1200:].assign(k=k[1200:]), x["a"] + 2 * k * is_late
        case "word":
            k = np.where(is_late, k, k % 3)
            words = np.array(["1", "2", "3", "4+"])[k[1200:]]
            return x[:1200].assign(k=k[:1200] + 1), x[1200:].assign(k=words), x["a"] * (k - 1) + k
        case "repeats":
            k = np.where(is_late, groups, np.arange(2700))
        case _:
            k = rng.integers(100, size=2700) + 100 * is_late
    x = x.assign(k=[f"u{each}" for each in k])
    return x[:1200], x[1200:], x["a"] + effects[k]


@pytest.mark.parametrize("kind", ["new column", "word", "repeats", "many levels"])
@pytest.mark.parametrize("start", ["fit", "old", "young", "saved"])
@pytest.mark.filterwarnings("ignore:Not seen in training", "ignore:Share")
def test_a_column_may_change(kind, start, tmp_path):
    before, after, y = changing(kind)
    y, model = y.to_numpy(), ELMRegressor(random_state=0)
    first = slice({"young": 100, "saved": 20}.get(start, 1200))
    (model.fit if start == "fit" else model.partial_fit)(before[first], y[first])
    if start == "saved":
        elmwood.save(model, tmp_path / "model.elm")
        model = elmwood.load(tmp_path / "model.elm")
    model.partial_fit(after[:5], y[1200:1205])
    streamed(model, after[5:1200], y[1205:2400], 300)
    elmwood.save(model, tmp_path / "model.elm")
    assert elmwood.load(tmp_path / "model.elm").score(after[1200:], y[2400:]) > 0.95


@pytest.mark.parametrize("has_gaps", [False, True])
def test_numbers_that_become_levels_keep_their_predictions(has_gaps, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    before, after, y = changing("word")
    before["k"] = before["k"].where((before["b"] < 1) | (not has_gaps))
    model = ELMRegressor(50, alpha=0.1, random_state=0).fit(before, y[:1200])
    expected, row = model.predict(before), after[after["k"] == "4+"][:1]
    model.partial_fit(row, [0.0], sample_weight=[1e-9])
    assert model.columns_["k"] == "category"
    np.testing.assert_allclose(model.predict(before), expected, atol=1e-3)
    elmwood.export(model, tmp_path / "model.onnx")
    inputs = {name: column.to_numpy()[:, None] for name, column in after.items()}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(exported, model.predict(after), atol=1e-5)
    with pytest.raises(ValueError, match="'a' holds numbers, but also 'oops'"):
        model.partial_fit(row.assign(a="oops"), [0.0])


@pytest.mark.parametrize("first", [100, 1200])
def test_a_new_column_may_be_left_out_again(first):
    before, after, y = changing("new column")
    model = ELMRegressor(random_state=0).partial_fit(before[:first], y[:first])
    model.partial_fit(after[:200].assign(side=["l", "r"] * 100), y[1200:1400])
    model.partial_fit(before[:1], y[:1]).partial_fit(before[:400], y[:400])
    assert model.score(before, y[:1200]) > 0.95
    assert model.score(after.assign(side="l"), y[1200:]) > 0.95


def test_a_column_that_cannot_be_learnt_is_told_of_and_the_target_is_no_input():
    before, after, y = changing("new column")
    model = ELMRegressor(20, random_state=0).fit(before, y[:1200])
    assert model.partial_fit(before.assign(y=y), y[:1200]).n_features_in_ == 2
    with pytest.warns(UserWarning, match=r"\['k'\] are not learnt"):
        ELMRegressor(init=model).fit(before, y[:1200]).partial_fit(after, y[1200:])


@pytest.mark.parametrize("size", [10, 300])
def test_late_classes_do_not_push_out_those_of_fit(size):
    x, y = make_blobs(1500, 4, centers=8, cluster_std=4, random_state=0)
    order = np.argsort(y[:900] >= 3, kind="stable")
    first, late = np.split(order, [np.count_nonzero(y[:900] < 3)])
    model = ELMClassifier(random_state=0).fit(x[first], y[first])
    whole = ELMClassifier(random_state=0).fit(x[:900], y[:900])
    score = streamed(model, x[late], y[late], size).score(x[900:], y[900:])
    assert score > whole.score(x[900:], y[900:]) - 0.03


def test_an_extended_model_is_saved_exported_and_differentiated(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x, y, _, _ = late_problem("levels", n_rows=3600, start=1100)
    x["t"] = np.arange(3600.0)
    model = streamed(ELMRegressor(30, random_state=0), x, y + np.sin(x["t"].to_numpy() / 200), 600)
    assert len(model.layer_.groups) > 2
    x = x[::9].assign(t=x["t"][::9] + 0.5)
    elmwood.save(model, tmp_path / "model.elm")
    np.testing.assert_array_equal(elmwood.load(tmp_path / "model.elm").predict(x), model.predict(x))
    elmwood.export(model, tmp_path / "model.onnx")
    inputs = {name: column.to_numpy()[:, None] for name, column in x.items()}
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(exported, model.predict(x), atol=1e-6)
    rises = model.predict(x.assign(t=x["t"] + 1e-5)) - model.predict(x.assign(t=x["t"] - 1e-5))
    np.testing.assert_allclose(model.input_gradients(x)[:, -1], rises / 2e-5, atol=1e-4)


@pytest.mark.parametrize("kind", [ELMRegressor, ELMClassifier])
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_hard_problems_in_chunks(kind, seed):
    assert (found := verdict(in_chunks(kind(random_state=0), 5), problem(seed, 1500))).is_sound, (
        found
    )
