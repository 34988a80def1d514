"""A stream goes on after a plain save, and the file holds none of its rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss

import elmwood
from benchmarks.online import late_problem
from elmwood import ELMClassifier, ELMRegressor
from elmwood._cli.saved import inspect
from tests.solvers.test_online import assert_same, streamed

pytestmark = pytest.mark.filterwarnings("ignore:Share .* only as you would")

X, Y = make_friedman1(2600, 5, noise=0.5, random_state=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stream.elm"


def reloaded(model, path, **options):
    elmwood.save(model, path, **options)
    return elmwood.load(path)


@pytest.mark.parametrize("forgetting", [1, 0.999])
@pytest.mark.parametrize(("kind", "y"), [(ELMRegressor, Y), (ELMClassifier, Y > 14)])
def test_it_goes_on_exactly(path, kind, y, forgetting):
    model = kind(40, alpha=0.1, forgetting=forgetting, random_state=0)
    streamed(streamed(model, X[:1200], y[:1200], 300), X[1200:1203], y[1200:1203], 1)
    twin = reloaded(model, path)
    kept = twin.stream_.statistics
    assert kept.calibration_rows is kept.row_keys is kept.tracker is twin.stream_.buffer is None
    for each in (model, twin):
        each.partial_fit(X[1203:1204], y[1203:1204])
    assert_same(*(streamed(each, X[1204:], y[1204:], 200) for each in (model, twin)))


@pytest.mark.parametrize("resumable", [False, True])
def test_late_levels_are_learnt_across_files(path, resumable):
    x, y, x_test, y_test = late_problem("levels", n_rows=2600, start=1200)
    model = ELMRegressor(random_state=0)
    for part in np.array_split(np.arange(2600), 4):
        model = reloaded(model.partial_fit(x.iloc[part], y[part]), path, resumable=resumable)
    assert model.score(x_test, y_test) > 0.965


@pytest.mark.parametrize("stop", [1, 30, 300])
def test_a_young_stream_goes_on(path, stop):
    model = ELMRegressor(random_state=0).partial_fit(X[:stop], Y[:stop])
    twin = reloaded(model, path)
    np.testing.assert_array_equal(twin.predict(X), model.predict(X))
    assert streamed(twin, X[stop:2000], Y[stop:2000], 400).score(X[2000:], Y[2000:]) > 0.965


@pytest.mark.parametrize(("kind", "y"), [(ELMRegressor, Y), (ELMClassifier, Y > 14)])
@pytest.mark.parametrize("size", [2, 40])
def test_a_file_after_every_batch_costs_little(path, kind, y, size):
    x = pd.DataFrame(X * [1, 1e3, 1e-3, 1, 1] + 50).assign(side=np.where(X[:, 3] > 0.7, "a", "b"))
    model = kind(random_state=0)
    for start in range(0, 120, size):
        model = reloaded(model.partial_fit(x[start : start + size], y[start : start + size]), path)
    streamed(model, x[120:900], y[120:900], 390)
    unsaved = kind(random_state=0).partial_fit(x[:900], y[:900])
    assert model.score(x[900:], y[900:]) > unsaved.score(x[900:], y[900:]) - 0.03


def test_small_batches_between_files_are_calibrated_on(path):
    model, y = ELMClassifier(30, random_state=0), Y > 14
    for start in range(0, 600, 10):
        model = reloaded(model.partial_fit(X[start : start + 10], y[start : start + 10]), path)
    unsaved = streamed(ELMClassifier(30, random_state=0), X[:600], y[:600], 10)
    loss, usual = (log_loss(y[600:], each.predict_proba(X[600:])) for each in (model, unsaved))
    assert loss < 1.2 * usual


def test_a_young_file_holds_histograms_and_knows_a_level_that_comes_again(path):
    x = pd.DataFrame(X[:400]).add_prefix("x").assign(mail=[f"{i}@x.org" for i in range(400)])
    x["town"] = [f"town {i % 12}" for i in range(400)]
    model = reloaded(ELMRegressor(random_state=0).partial_fit(x[:10], Y[:10]), path)
    assert b"@x.org" not in path.read_bytes()
    sketch = model.stream_.warmup.sketch
    assert not np.isin(np.append(X, Y), np.append(sketch.cells.values, sketch.y)).any()
    assert (np.diff(sketch.cells.values, axis=0) >= 0).all()
    model = reloaded(model.partial_fit(x[10:20], Y[10:20]), path, resumable=True)
    model.forget(x[12:13], Y[12:13]).partial_fit(x[20:], Y[20:400])
    (category,) = model.encoder_.categories
    assert set(category.levels) - {None} == set(x["town"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("n_rows", "lone"), [(5, 0), (1300, 100), (1300, 1200)])
def test_it_says_when_its_sums_give_rows_away(path, capsys, n_rows, lone):
    x = pd.DataFrame(X).add_prefix("x").assign(group=["p", "q"] * 1300)
    x.loc[lone, "group"] = "ann"
    model = streamed(ELMRegressor(random_state=0), x[:n_rows], Y[:n_rows], 1100)
    with pytest.warns(UserWarning, match="rows can be read back"):
        elmwood.save(model, path)
    inspect(path, None)
    for told in model.describe(), capsys.readouterr().out:
        assert "rows can be read back" in told
        assert "holds no training row" not in told
    model = elmwood.load(path).partial_fit(x[1300:].assign(group=["p", "ann"] * 650), Y[1300:])
    model.partial_fit(x[:1000], Y[:1000])
    assert "holds no training row" in reloaded(model, path).describe()


@pytest.mark.filterwarnings("error")
def test_it_says_when_it_holds_hashes_of_addresses(path):
    x = pd.DataFrame(X[:100]).add_prefix("x").assign(mail=[f"{i}@x.org" for i in range(100)])
    with pytest.warns(UserWarning, match="hashes of free text"):
        elmwood.save(ELMRegressor(20, random_state=0).partial_fit(x, Y[:100]), path)
    assert "hashes of free text" in elmwood.load(path).describe()
    elmwood.save(ELMRegressor(20, random_state=0).partial_fit(X[:100], Y[:100]), path)


def test_the_span_does_not_spell_out_a_row_that_came_alone(path):
    model = ELMRegressor(20, random_state=0).partial_fit(X[:1000], Y[:1000])
    twin = reloaded(model.partial_fit(X[:1] + 1, Y[:1]), path)
    assert (twin.span_.high > model.span_.high).all()


def test_no_node_is_a_row(path):
    model = streamed(ELMRegressor(random_state=0), X[:150], Y[:150], 50)
    elmwood.save(model, path)
    numbers = model.encoder_.numbers
    rows = (X[:150] - numbers.centre) / numbers.scale
    for array in safetensors.numpy.load_file(path).values():
        for vectors in (array, array.T) * (array.ndim == 2):
            if vectors.shape[1] == 5:
                assert np.abs(vectors[:, None] - rows).max(axis=2).min(initial=1) > 1e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("learn", "count"),
    [
        (lambda: ELMRegressor(20).partial_fit(X[:30], Y[:30]), "30"),
        (lambda: streamed(ELMRegressor(20, random_state=0), X[:1200], Y[:1200], 1000), "200"),
        (lambda: ELMRegressor(50, node="tanh").fit(X[:30], Y[:30]), "30"),
        (lambda: ELMClassifier(random_state=0).fit(X[:90], Y[:90] > 14), "90"),
        (lambda: ELMRegressor(init=ELMRegressor(50).fit(X[:9], Y[:9])).fit(X, Y), "9"),
    ],
)
def test_a_resumable_file_says_that_it_holds_rows(path, capsys, learn, count):
    model, told = learn(), f"is resumable, and holds {count} training rows that can be read back"
    with pytest.warns(UserWarning, match=told):
        elmwood.save(model, path, resumable=True)
    inspect(path, None)
    assert told in capsys.readouterr().out
    with warnings.catch_warnings(action="ignore"):
        elmwood.save(model, path)
    inspect(path, None)
    assert "is resumable, and holds" not in capsys.readouterr().out


@pytest.mark.filterwarnings("error")
def test_a_resumable_file_of_sums_alone_is_saved_without_a_word(path):
    elmwood.save(ELMRegressor(20).fit(X, Y), path, resumable=True)


def test_a_fit_alone_needs_a_resumable_file(path):
    with pytest.raises(ValueError, match="resumable=True"):
        reloaded(ELMRegressor(20).fit(X, Y), path).partial_fit(X, Y)
    model = ELMClassifier(random_state=0).fit(X[:300], Y[:300] > 14).partial_fit(X[:1], [True])
    before = log_loss(Y[2000:] > 14, model.predict_proba(X[2000:]))
    model = reloaded(model, path).partial_fit(X[300:2000], Y[300:2000] > 14)
    assert log_loss(Y[2000:] > 14, model.predict_proba(X[2000:])) < 0.9 * before


def test_a_resumable_file_goes_on_as_if_it_had_never_stopped(path):
    table = pd.DataFrame(X[:1350]).add_prefix("x").assign(site=["old"] * 1205 + ["new"] * 145)
    table.loc[::2, "site"], labels = "other", Y[:1350] > 14
    model = ELMClassifier(40, random_state=0).partial_fit(table[:1100], labels[:1100])
    model.partial_fit(table[1100:1101], labels[1100:1101])
    elmwood.save(model, path, resumable=True)
    twin = elmwood.load(path)
    for rows in (slice(1200, 1201), slice(1201, 1205), slice(1205, 1350)):
        for each in (model, twin):
            each.partial_fit(table[rows], labels[rows])
    np.testing.assert_allclose(twin.predict_proba(table), model.predict_proba(table), atol=1e-9)
