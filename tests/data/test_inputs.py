"""A table gives the same features, however it is held and however many rows are asked for."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from elmwood import ELMClassifier, ELMRegressor, HiddenLayer
from elmwood._arrays.linalg import product
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.table import as_table
from elmwood.constraints import Monotonic


def varied_frame():
    rng, n_rows = np.random.default_rng(0), 40
    seconds = pd.to_timedelta(rng.integers(10**8, size=n_rows), "s")
    frame = pd.DataFrame(
        {
            "amount": rng.normal(size=n_rows).astype("float32"),
            "count": pd.array(rng.integers(9, size=n_rows), "Int64"),
            "flag": pd.array(rng.random(n_rows) < 0.5, "boolean"),
            "moment": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + seconds,
            "wait": seconds,
            "text": rng.choice(["a", "b", "007"], n_rows),
            "level": pd.Categorical(rng.choice(["x", "y"], n_rows)),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.2)


@pytest.mark.parametrize("held", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_few_rows_are_read_as_they_are_among_many(held):
    frame = varied_frame()
    layer = HiddenLayer(9, node="linear", random_state=0).fit(frame)
    shuffled = frame.iloc[:, ::-1].assign(extra="text")
    rows = [layer.transform(held(shuffled[i : i + 2])) for i in range(0, 40, 2)]
    np.testing.assert_allclose(np.vstack(rows), layer.transform(frame), atol=1e-6)


def test_periods_are_dates():
    months = pd.DataFrame({"month": pd.period_range("2001-01", periods=60, freq="M")})
    model = ELMRegressor(5, node="linear", alpha=1e-9).fit(months, np.arange(60.0))
    assert model.columns_ == {"month": "date"}
    np.testing.assert_allclose(model.predict(months[7:8]), 7, atol=0.1)


def test_numbered_columns_are_matched_by_their_numbers():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=[1, 2, 2020])
    model = ELMRegressor(20, random_state=0).fit(frame, frame[1])
    np.testing.assert_allclose(model.predict(frame[[2020, 1, 2]]), model.predict(frame))
    plain = pd.DataFrame(frame.to_numpy())
    with pytest.raises(ValueError, match="another order"):
        ELMRegressor(20).fit(plain, plain[1]).predict(plain[[2, 0, 1]])
    with pytest.raises(ValueError, match="could be a position or a name"):
        ELMRegressor(constraints=[Monotonic(1)]).fit(frame, frame[1])


def word_counts(n_rows=600):
    """Each class has ten frequent words of its own, among many rare ones."""
    rng = np.random.default_rng(0)
    x = sparse.random_array((n_rows, 3000), density=0.003, rng=rng)
    y = np.arange(n_rows) % 3
    frequent = rng.poisson(0.7, (n_rows, 30)) * (np.arange(30) % 3 == y[:, None])
    return sparse.hstack([frequent, x.ceil()], "csr"), y


def test_sparse_counts_keep_their_proportions_and_other_units_do_not_swamp_them():
    x, y = word_counts()
    income = np.random.default_rng(1).uniform(1e4, 9e4, (len(y), 1))
    for table in (x, sparse.hstack([x, income], "csr") * 1e-9):
        model = ELMClassifier(200, random_state=0).fit(table[:500], y[:500])
        assert model.score(table[500:], y[500:]) > 0.9


@pytest.mark.parametrize("settings", [{}, {"init": "rows"}, {"node": "gaussian"}])
@pytest.mark.parametrize("scaling", ["standard", "range", "none"])
def test_wide_sparse_rows_give_what_their_dense_form_gives(settings, scaling):
    x, _ = word_counts()
    layer = HiddenLayer(50, **settings, scaling=scaling, dtype="float32", random_state=0)
    layer.fit(x, sample_weight=np.arange(600) < 300)
    assert scaling == "none" or layer.weights_.shape[0] == len(set(x[:300].indices))
    np.testing.assert_allclose(layer.transform(x), layer.transform(x.toarray()), atol=1e-5)


@pytest.mark.parametrize("n_levels", [5, 900])
def test_long_columns_of_text_are_read_alike_in_blocks_and_chunks(n_levels):
    rng = np.random.default_rng(0)
    text = (
        pd.Series(rng.integers(n_levels, size=40_000))
        .map("v{}".format)
        .mask(rng.random(40_000) < 0.1)
    )
    frame = pd.DataFrame({"text": text, "level": text.astype("category")})
    layer = HiddenLayer(3, node="linear", random_state=0).fit(frame)
    chunked = pa.concat_tables(
        pa.table({"text": part, "level": part.dictionary_encode()})
        for part in (pa.array(text[:20_000]), pa.array(text[20_000:]))
    )
    for table in (frame, chunked, pl.from_pandas(frame)):
        np.testing.assert_allclose(layer.transform(table)[-500:], layer.transform(frame[-500:]))


@pytest.mark.parametrize("centre", [0, 1e6])
def test_float32_rows_give_what_the_same_values_give_in_float64(centre):
    x = (centre + np.random.default_rng(0).normal(size=(50, 3))).astype("float32")
    layer = HiddenLayer(9, dtype="float32", random_state=0).fit(x)
    x[0, 0] = 3e38
    np.testing.assert_allclose(layer.transform(x), layer.transform(x.astype(float)), atol=1e-5)


@pytest.mark.parametrize("levels", ["intervals", "periods", "waits"])
def test_levels_that_are_no_text_are_the_same_in_batches_of_any_length(levels):
    codes = np.arange(1200) % 3
    column = {
        "intervals": pd.cut(codes, 3),
        "periods": pd.period_range("2001", periods=3, freq="Y")[codes],
        "waits": pd.to_timedelta(codes, "D"),
    }[levels]
    frame = pd.DataFrame({"level": pd.Categorical(column)})
    model = ELMRegressor(5, node="linear", alpha=1e-9, random_state=0).fit(frame, 1.0 * codes)
    for count in (3, 100, 1200):
        np.testing.assert_allclose(model.predict(frame[:count]), codes[:count], atol=1e-4)


def test_a_sparse_matrix_is_learnt_alike_however_it_is_stored():
    x, y = word_counts()
    x = sparse.csr_array(x)
    parts = np.outer(x.data, [0.5, 0.5, 0]), np.outer(x.indices, [1, 1, 0]), 3 * x.indptr
    untidy = sparse.csr_array((parts[0].ravel(), parts[1].ravel(), parts[2]), x.shape)
    untidy.data.flags.writeable = untidy.indices.flags.writeable = False
    first, second = (ELMClassifier(effort=0.1, random_state=0).fit(each, y) for each in (x, untidy))
    np.testing.assert_allclose(first.decision_function(x), second.decision_function(x))


@pytest.mark.parametrize("shape", [(5, 100), (50, 101)])
def test_sparse_rows_are_not_multiplied_by_weights_of_another_shape(shape):
    rows, out = sparse.eye_array(1000, 50, format="csr"), np.empty((1000, 100))
    with pytest.raises(ValueError, match="does not give"):
        product(rows, np.ones(shape), out)


def test_a_fit_on_an_array_imports_no_file_reader():
    code = (
        "import sys, numpy as np, elmwood; X = np.eye(9); "
        "elmwood.ELMRegressor(3).fit(X, X[0]).predict(X); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    unwanted = ("elmwood._data.readers", "pyarrow", "chardet", "clevercsv", "rich")
    assert [name for name in done.stdout.split() if name.startswith(unwanted)] == []


def test_draws_for_a_proof_stay_in_its_box_however_scaling_rounds():
    X = 1e9 + np.random.default_rng(0).normal(size=(200, 30)) / 3
    high = np.linspace(0.1, 0.9, 30)
    limits = learn_encoder(as_table(X)).imputing_within(-high, high, ()).imputer.limits
    assert (abs(limits) <= high).all()
    np.testing.assert_allclose(limits, [-high, high], atol=1e-4)
