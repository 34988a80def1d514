"""The autoencoder against PCA, NMF and the conditions for a least error."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.linalg import subspace_angles
from scipy.optimize import nnls
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import NMF, PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import ELMAutoencoder
from elmwood._basis.dense import Projection
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.hierarchy.reconstruction import RIDGE_SHARE, products_of
from elmwood._methods.hierarchy.subspace import mean_of

DIGITS = load_digits().data
KINDS = [{}, {"node": "linear"}, {"kind": "sparse"}, {"kind": "nonnegative"}]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def exceptions(estimator):
    if estimator.node == "linear":
        return {}
    reason = "Scaling and starting weights are drawn from rows, so a repeated row changes them."
    return {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}


@parametrize_with_checks(
    [ELMAutoencoder(2, **kind) for kind in KINDS], expected_failed_checks=exceptions
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def error(model, x):
    return np.mean((model.inverse_transform(model.transform(x)) - x) ** 2)


@pytest.mark.parametrize("x", [DIGITS, DIGITS[:12], load_wine().data, DIGITS + 1e8])
def test_linear_nodes_give_the_principal_components(x):
    ours, pca = ELMAutoencoder(5, node="linear").fit(x), PCA(5, svd_solver="full").fit(x)
    np.testing.assert_allclose(ours.components_, pca.components_, atol=1e-4)
    np.testing.assert_allclose(ours.transform(x), pca.transform(x), atol=1e-3)
    assert error(ours, x) == pytest.approx(error(pca, x), rel=1e-6)


def test_one_round_falls_short_of_the_subspace_and_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        once = ELMAutoencoder(5, node="linear", max_iter=1, random_state=0).fit(DIGITS)
    assert subspace_angles(once.components_.T, PCA(5).fit(DIGITS).components_.T).max() > 0.3
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        ELMAutoencoder(5, kind="nonnegative", max_iter=2).fit(DIGITS)


def test_a_weight_counts_as_repeated_rows():
    x, counts = DIGITS[:200], np.arange(200) % 4
    model = ELMAutoencoder(4, node="linear").fit(x, sample_weight=counts)
    pca = PCA(4).fit(x.repeat(counts, axis=0))
    np.testing.assert_allclose(model.transform(x), pca.transform(x), atol=1e-3)


@every_kind
def test_heavy_rows_are_rebuilt_better(kind):
    x, is_zero = DIGITS[:400], load_digits().target[:400] == 0
    plain, weighted = (
        ELMAutoencoder(3, random_state=0, **kind).fit(x, sample_weight=weights)
        for weights in (None, 1 + 99 * is_zero)
    )
    assert error(weighted, x[is_zero]) < 0.9 * error(plain, x[is_zero])


@pytest.mark.parametrize("kind", ["orthogonal", "sparse"])
def test_new_rows_are_compressed_better_than_by_pca(kind):
    ours = ELMAutoencoder(6, kind=kind, random_state=0).fit(DIGITS[::2])
    assert error(ours, DIGITS[1::2]) < 0.8 * error(PCA(6).fit(DIGITS[::2]), DIGITS[1::2])


def test_one_outlier_does_not_spoil_the_other_rows():
    clean, spoilt = DIGITS[:400], DIGITS[:400].copy()
    spoilt[7, 20] = 1e9
    ours, best = (ELMAutoencoder(6, random_state=0).fit(x) for x in (spoilt, clean))
    assert error(ours, DIGITS[400:]) < 1.15 * error(best, DIGITS[400:])


@pytest.mark.parametrize("kind", KINDS[:3], ids=str)
def test_a_float32_array_is_coded_as_well_in_float32(kind):
    x = DIGITS[:400] + 1000
    single, usual = (
        ELMAutoencoder(6, random_state=0, **kind).fit(x.astype(dtype)) for dtype in "fd"
    )
    assert single.transform(x).dtype == np.float32
    assert error(single, x) == pytest.approx(error(usual, x), rel=0.01)


def test_sparsity_removes_weights_but_no_component():
    models = [
        ELMAutoencoder(100, kind="sparse", sparsity=share, random_state=0).fit(DIGITS)
        for share in (0.01, 0.3)
    ]
    few, many = (np.mean(model.components_ == 0) for model in models)
    assert few < many > 0.8
    assert models[0].components_.any(axis=1).all()
    assert error(models[1], DIGITS) < 0.02 * DIGITS.var(axis=0).mean()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_readouts_agree_with_scikit_learns(form):
    rng = np.random.default_rng(0)
    x, w = DIGITS[:300, 18:30] / 16, rng.uniform(0.5, 2, 300)
    layer = Layer((Projection("tanh", rng.normal(size=(12, 20)), rng.normal(size=20), False),))
    rows, hidden = Rows.of(Block(form(x), None, w)), layer(x)
    products = products_of(rows, layer, mean_of(rows))
    (beta, intercept), ridge = products.ridge(0.3), Ridge(0.3).fit(hidden, x, w)
    np.testing.assert_allclose(hidden @ beta + intercept, ridge.predict(hidden), atol=1e-9)
    beta = products.lasso(0.2)
    stopping = 0.2 * np.abs(products.cross).max(axis=1, keepdims=True)
    crosses = (w * (hidden - np.average(hidden, 0, w)).T) @ (x - hidden @ beta)
    crosses = (crosses - RIDGE_SHARE * products.gram.diagonal()[:, None] * beta) / stopping
    np.testing.assert_allclose(crosses[beta != 0], np.sign(beta[beta != 0]), atol=1e-6)
    assert np.abs(crosses).max() < 1 + 1e-6


def test_the_nonnegative_kind_matches_nmf():
    x = DIGITS[:600]
    ours = ELMAutoencoder(8, kind="nonnegative", random_state=0).fit(x)
    assert min(ours.components_.min(), ours.transform(x).min()) >= 0
    assert error(ours, x) < 1.03 * error(NMF(8, max_iter=2000, random_state=0).fit(x), x)


def test_many_nonnegative_codes_are_each_the_least_squares_one():
    model = ELMAutoencoder(20, kind="nonnegative", random_state=0).fit(DIGITS[:200])
    wanted = [nnls(model.components_.T, row)[0] for row in DIGITS]
    np.testing.assert_allclose(model.transform(DIGITS), wanted, atol=1e-8)


@pytest.mark.parametrize("node", ["tanh", "sigmoid", "fourier"])
def test_weak_directions_are_not_drowned_by_strong_ones(node):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4)) * [10, 8, 2, 2] @ np.linalg.qr(rng.normal(size=(30, 4)))[0].T
    model = ELMAutoencoder(4, node=node, scaling="none", random_state=0).fit(x[:1000])
    assert error(model, x[1000:]) < 0.005 * x.var()


@pytest.mark.parametrize("seed", range(3))
def test_planted_parts_are_found(seed):
    rng = np.random.default_rng(seed)
    parts = np.kron(np.eye(4), np.ones(5)) * rng.uniform(1, 2, 20)
    x = (rng.random((300, 4)) * (rng.random((300, 4)) < 0.5)) @ parts
    found = ELMAutoencoder(4, kind="nonnegative", random_state=seed).fit(x).components_
    likeness = found @ (parts / np.linalg.norm(parts, axis=1, keepdims=True)).T
    assert likeness.max(axis=0).min() > 0.999


def test_a_raw_table_comes_back_in_its_own_terms(tmp_path):
    rng = np.random.default_rng(0)
    size = rng.normal(5e6, 1e6, 400)
    whole = pd.DataFrame(
        {
            "size": size,
            "double": 2e-6 * size,
            "colour": rng.choice(["red", "green", "blue"], 400),
            "day": np.datetime64("2020-01-01", "us") + rng.integers(999, size=400).astype("m8[D]"),
            "fixed": 7,
            "site": "north",
            "name": [f"row {i}" for i in range(400)],
        }
    )
    frame = whole.assign(size=np.where(np.arange(400) % 20, size, np.nan))
    elmwood.save(ELMAutoencoder(8, random_state=0).fit(frame), tmp_path / "model.elm")
    model = elmwood.load(tmp_path / "model.elm").set_output(transform="pandas")
    back = pd.DataFrame(model.inverse_transform(model.transform(frame)), columns=frame.columns)
    np.testing.assert_allclose(back["double"].astype(float), whole["double"], rtol=0.02)
    assert (pd.to_datetime(back["day"]) - whole["day"]).abs().max() < pd.Timedelta(days=20)
    assert (back[["colour", "fixed", "site"]] == whole[["colour", "fixed", "site"]]).all(axis=None)
    assert back["name"].isna().all()
    assert back["size"].notna().all()


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "+02:00"])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_date_comes_back_as_the_same_moment(zone, as_text, tmp_path):
    days = pd.Series(pd.date_range("2020-01-01", periods=30, freq="7h", tz=zone))
    frame = pd.DataFrame({"day": days.astype(str) if as_text else days})
    elmwood.save(ELMAutoencoder(1, node="linear").fit(frame), tmp_path / "model.elm")
    model = elmwood.load(tmp_path / "model.elm")
    back = model.inverse_transform(model.transform(frame))[7, 0]
    assert abs(back - days[7]) < pd.Timedelta(seconds=1)
    assert as_text or back.utcoffset() == days[7].utcoffset()


@pytest.mark.parametrize("settings", [{}, {"node": "linear", "scaling": "standard"}])
@pytest.mark.parametrize(("scale", "odd"), [(1, 0), (1, np.nan), (1, 1e4), (1e-160, 0)])
def test_an_array_is_coded_as_a_frame_is(settings, scale, odd):
    x = DIGITS[:300] * scale
    x[7, 20] = odd
    array, frame = (
        ELMAutoencoder(4, random_state=0, **settings).fit(form(x)).transform(form(x))
        for form in (np.asarray, pd.DataFrame)
    )
    np.testing.assert_allclose(array, frame, atol=1e-6 * abs(frame).max())


@pytest.mark.parametrize("shape", [(40, 2100), (600, 2100), (2200, 2100)])
def test_sparse_rows_give_the_principal_components(shape):
    x = sparse.random_array(shape, density=0.005, rng=0, format="csr")
    ours, pca = ELMAutoencoder(3, node="linear", random_state=0).fit(x), PCA(3).fit(x)
    np.testing.assert_allclose(ours.components_, pca.components_, atol=1e-3)
    if len(some := x[:41].toarray()) == shape[0]:
        assert ours.explained_ == pytest.approx(1 - error(ours, some) / some.var(axis=0).mean())


@every_kind
def test_files_devices_and_precisions_give_the_same_codes(kind, tmp_path):
    x = DIGITS[:300]
    model = ELMAutoencoder(5, random_state=0, **kind).fit(x, sample_weight=1 + np.arange(300) % 2)
    codes = model.transform(x)
    elmwood.save(model, tmp_path / "model.elm")
    loaded = elmwood.load(tmp_path / "model.elm")
    np.testing.assert_array_equal(loaded.inverse_transform(codes), model.inverse_transform(codes))
    np.testing.assert_array_equal(loaded.transform(x), codes)
    assert "Codes: 5" in loaded.describe()
    for settings, tolerance in (({"device": "torch"}, 1e-6), ({"dtype": "float32"}, 0.02)):
        other = ELMAutoencoder(5, random_state=0, **kind, **settings)
        other.fit(x, sample_weight=1 + np.arange(300) % 2)
        assert np.abs(other.transform(x) - codes).mean() < tolerance * codes.std()
        assert error(other, x) == pytest.approx(error(model, x), rel=tolerance)


@every_kind
def test_a_wide_sparse_matrix_is_never_made_dense(kind):
    rng = np.random.default_rng(0)
    topics = sparse.random_array((3, 30_000), density=0.003, rng=rng, format="csr")
    x = sparse.csr_array(np.eye(3)[np.arange(600) % 3] * rng.uniform(1, 2, (600, 1))) @ topics
    tracemalloc.start()
    model = ELMAutoencoder(3, random_state=0, **kind).fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * 30_000 * 4
    some = x[:20].toarray()
    assert error(model, some) < 0.05 * some.var(axis=0).mean()


@every_kind
def test_a_dask_array_is_coded_as_well_as_one_in_memory(kind):
    da = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    x = rng.random((70_000, 2)) @ np.array([[1, 0, 2, 1], [0, 1, 1, 3]])
    parts = da.from_array(x, chunks=(40_000, 4))
    settings = {"decoder_nodes": 0, "random_state": 0, **kind}
    model = ELMAutoencoder(2, **settings).fit(parts)
    assert error(model, x[:500]) < 0.01 * x.var()
    np.testing.assert_allclose(model.transform(parts).compute(), model.transform(x), atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"n_components": 0}, DIGITS, "n_components must be"),
        ({"n_components": 10**7}, DIGITS, "GB of memory.*n_components"),
        ({"n_components": 65, "node": "linear"}, DIGITS, "no more than that"),
        ({"decoder_nodes": 10**7}, DIGITS, "GB of memory.*decoder_nodes"),
        ({"node": "gaussian"}, DIGITS, "node must be"),
        ({"sparsity": 1}, DIGITS, "below 1"),
        ({"kind": "nonnegative"}, DIGITS - np.eye(64)[8], "column 'x8' has some"),
        ({"kind": "nonnegative", "scaling": "standard"}, DIGITS, "Leave node and scaling"),
        ({"kind": "nonnegative", "decoder_nodes": 9}, DIGITS, "linear decoder"),
        ({}, np.ones((9, 3)), "No column varies"),
        ({}, np.where(DIGITS > 15, np.inf, DIGITS), "contains infinity"),
    ],
)
def test_bad_input_is_named_and_leaves_the_model_as_it_was(settings, x, message):
    model = ELMAutoencoder(3).fit(DIGITS[:50])
    before = model.transform(DIGITS)
    with pytest.raises((ValueError, MemoryError), match=message):
        model.set_params(**settings).fit(x)
    np.testing.assert_array_equal(model.transform(DIGITS), before)


def test_only_codes_are_decoded():
    model = ELMAutoencoder(3).fit(DIGITS[:50])
    with pytest.raises(ValueError, match="64 columns, but a code has 3"):
        model.inverse_transform(DIGITS)
    with pytest.raises(ValueError, match="NaN or infinity"):
        model.inverse_transform([[0, 1, np.nan]])
