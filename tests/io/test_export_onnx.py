"""ONNX exports, run by onnxruntime and fed as a user would feed them."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import NotFittedError

import elmwood
from elmwood import ELMClassifier, ELMRegressor, NetworkClassifier, NetworkRegressor
from elmwood._basis.types import TYPES, NodeType
from elmwood._io.exports.onnx import writer
from elmwood._methods.network.activations import ACTIVATIONS
from elmwood.constraints import Bounded, Convex, Monotonic

pytestmark = pytest.mark.filterwarnings("ignore:Not seen in training")

X, Y = load_wine(return_X_y=True)
TARGETS = np.column_stack([X[:, 0] * X[:, 1] / 10, np.sin(X[:, 6])])
LABEL_SETS = np.column_stack([Y == 0, X[:, 0] > 13, X[:, 3] > 20]).astype(int)
NEW = X * np.random.default_rng(0).normal(1, 0.1, X.shape)
NEW[::9, 2] = np.nan
AWKWARD = ["<b>x</b>", 'it\'s "a"', "=1+1", "größe", "two\nlines", "label", "v0", ""]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(path, rows):
    session = onnxruntime.InferenceSession(path)
    if not isinstance(rows, pd.DataFrame) or session.get_inputs()[0].name == "X":
        return session.run(None, {"X": np.asarray(rows, float)})
    columns, feed = json.loads(session.get_modelmeta().custom_metadata_map["inputs"]), {}
    for each in session.get_inputs():
        cells = rows[columns[each.name]]
        if cells.dtype.kind == "M":
            cells = (cells - pd.Timestamp(0)) / pd.Timedelta(days=1)
        feed[each.name] = cells.to_numpy(object if "string" in each.type else float)[:, None]
    return session.run(None, feed)


def assert_exact(model, path, rows=NEW):
    elmwood.export(model, path)
    onnx.checker.check_model(path, full_check=True)
    found = run(path, rows)
    methods = ["predict", "predict_proba"] if is_classifier(model) else ["predict"]
    methods = methods if hasattr(model, "predict") else ["transform"]
    for method, result in zip(methods, found, strict=True):
        expected = getattr(model, method)(rows)
        assert result.shape == expected.shape
        if is_classifier(model) and method == "predict":
            assert result.tolist() == expected.tolist()
        else:
            tolerance = 1e-8 if model.dtype_ == "float64" else 1e-4
            np.testing.assert_allclose(result, expected, tolerance, tolerance)


def table(n_rows, seed, n_towns=60):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"row {seed} {i}" for i in range(n_rows)],
            "size": np.where(rng.random(n_rows) < 0.2, np.nan, rng.lognormal(size=n_rows)),
            "colour": rng.choice(np.array(["red", "grün", "", None], dtype=object), n_rows),
            "constant": 7.0,
            "town": [f"t{i}" for i in rng.integers(n_towns, size=n_rows)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
            "ticked": np.where(rng.random(n_rows) < 0.5, np.nan, 1.0),
            "stamp": 1.7e9 + rng.random(n_rows),
        }
    )
    values = frame["size"].fillna(2).clip(0, 4) + (frame["stamp"] - 1.7e9) + frame.ticked.isna()
    return frame, values + frame.colour.isna() + frame.town.str.len()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("node", TYPES)
def test_every_node_type(path, node, dtype):
    settings = {"node": node, "dtype": dtype, "alpha": 0.1, "random_state": 0}
    assert_exact(ELMClassifier(30, **settings).fit(X, Y), path)
    assert_exact(ELMRegressor(30, **settings).fit(X, TARGETS), path)


def test_a_new_node_type_needs_no_export_code(path, monkeypatch):
    def softsign(z):
        z /= 1 + abs(z)

    monkeypatch.setitem(TYPES, "tanh", NodeType("projection", softsign, 1.0))
    assert_exact(ELMRegressor(20, node="tanh").fit(X, Y), path)
    assert "Abs" in {node.op_type for node in onnx.load(path).graph.node}


MODELS = {
    "grown classes": lambda: ELMClassifier(random_state=0).fit(X, Y),
    "grown values": lambda: ELMRegressor(random_state=0).fit(X, TARGETS),
    "grown in float32": lambda: ELMRegressor(dtype="float32", random_state=0).fit(X, Y),
    "grown labels": lambda: ELMClassifier(random_state=0).fit(X, LABEL_SETS),
    "labels": lambda: ELMClassifier(20, node=["relu", "gaussian"]).fit(X, LABEL_SETS),
    "two classes": lambda: ELMClassifier(20).fit(X, Y == 1),
    "one output in a column": lambda: ELMRegressor(20).fit(X, TARGETS[:, :1]),
    "lasso": lambda: ELMRegressor(40, penalty_norm=1, alpha=1.0, random_state=0).fit(X, Y),
    "online": lambda: ELMClassifier(20).partial_fit(X[::2], Y[::2]).partial_fit(X[1::2], Y[1::2]),
    "set to a GPU": lambda: ELMClassifier(20).fit(X, Y).set_params(device="cuda"),
    "hidden layer": lambda: elmwood.HiddenLayer(12, node=["laplace", "fuzzy"]).fit(X),
    "linear network": lambda: NetworkClassifier([], max_iter=9).fit(X, Y),
    "network of labels": lambda: NetworkClassifier(8, max_iter=9).fit(X, LABEL_SETS),
    "network from an ELM": lambda: NetworkClassifier(init="elm", max_iter=3).fit(X, Y),
    "labels from an ELM": lambda: NetworkClassifier(init=ELMClassifier(9)).fit(X, LABEL_SETS),
    "fuzzy": lambda: elmwood.NeuroFuzzyClassifier(2, random_state=0).fit(X, Y),
    "pruned fuzzy": lambda: elmwood.NeuroFuzzyClassifier(1, max_conditions=2).fit(X, Y),
    "kernel": lambda: elmwood.KernelELMClassifier(random_state=0).fit(X, Y),
    "landmarks": lambda: elmwood.KernelELMRegressor(n_landmarks=30, random_state=0).fit(X, Y),
    "hierarchy": lambda: elmwood.HierarchicalELMClassifier(random_state=0).fit(X, Y),
    "ensemble": lambda: elmwood.HierarchicalELMRegressor([6, 20], n_members=2).fit(X, TARGETS),
    "subnetworks": lambda: elmwood.HierarchicalELMRegressor([4], subnetwork_size=5).fit(X, Y),
    "semi-supervised": lambda: elmwood.SemiSupervisedELMClassifier(40, random_state=0).fit(
        X, np.where(np.arange(len(Y)) % 4, -1, Y)
    ),
    "autoencoder": lambda: elmwood.ELMAutoencoder(4).fit(X),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model(path, name):
    model = MODELS[name]()
    elmwood.export(model, path)
    assert_exact(model.set_params(device="cpu"), path)
    assert [len(result) for result in run(path, NEW[:1])] in ([1], [1, 1])
    elmwood.save(model, path.with_suffix(".elm"))
    exported = path.read_bytes()
    elmwood.export(elmwood.load(path.with_suffix(".elm")), path)
    assert path.read_bytes() == exported


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_of_the_network_even_on_outliers(path, activation):
    model = NetworkRegressor([7, 5], activation=activation, max_iter=9).fit(X, TARGETS)
    assert_exact(model, path, np.vstack([NEW, X[:5] * -1e4, X[:5] * 1e200]))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "exponential", "poly", "sigmoid", "linear"])
def test_every_kernel(path, kernel):
    assert_exact(elmwood.KernelELMRegressor(kernel, alpha=0.1).fit(X, TARGETS), path)


@pytest.mark.parametrize(
    "constraints",
    [
        [Bounded(0.2, 0.8, output=1)],
        [Bounded(-0.3, 0.3, region={0: (0, None)})],
        [Monotonic(0), Convex(1, output=0), Bounded(-1, 2)],
    ],
)
def test_constraints_hold_in_the_export_too(path, constraints):
    rng = np.random.default_rng(0)
    x, new = rng.uniform(-1, 1, (150, 2)), rng.uniform(-2, 2, (300, 2))
    y = np.column_stack([x[:, 0] + x[:, 1] ** 2, np.sin(2 * x[:, 0])])
    model = ELMRegressor(constraints=constraints, random_state=0).fit(x, y)
    assert_exact(model, path, new)
    if len(constraints) > 1:
        line = np.column_stack([np.linspace(-0.9, 0.9, 500), np.full(500, 0.3)])
        assert np.diff(run(path, line)[0], axis=0).min() >= -1e-9


def test_a_precomputed_kernel(path):
    scaled = X / X.std(axis=0)
    model = elmwood.KernelELMClassifier("precomputed", alpha=1.0).fit(scaled @ scaled.T, Y)
    assert_exact(model, path, 1.01 * scaled[:9] @ scaled.T)


def test_receptive_fields(path):
    images, digits = load_digits(return_X_y=True)
    model = elmwood.HierarchicalELMClassifier([5, 7], image_shape=(8, 8), random_state=0)
    assert_exact(model.fit(images[:200], digits[:200]), path, images[200:260])


@pytest.mark.parametrize("kind", [ELMRegressor, NetworkRegressor, elmwood.NeuroFuzzyClassifier])
def test_missing_values_dates_categories_and_new_categories(path, kind):
    frame, values = table(400, 0)
    model = kind(random_state=0)
    model.fit(frame, values > values.median() if is_classifier(model) else values)
    new, _ = table(100, 1, n_towns=90)
    new.loc[::7, "colour"], new.loc[::5, "town"], new.loc[::6, "day"] = "blue", None, pd.NaT
    with pytest.warns(UserWarning, match="Not seen in training"):
        assert_exact(model, path, new)
    assert "id" not in [each.name for each in onnx.load(path).graph.input]


def test_a_mean_over_imputed_numbers_is_shrunk_as_in_predict(path):
    rng = np.random.default_rng(0)
    speed, wear = rng.choice(np.linspace(0.1, 1, 9), 300), rng.normal(size=300)
    x = np.sin(np.outer(speed, np.linspace(1, 6, 5)) + np.arange(5))
    x += 0.003 * np.outer(wear, rng.normal(size=5))
    model = ELMRegressor(40, alpha=1e-5, dtype="float64", random_state=0).fit(x, wear)
    assert model._spurious_share() > 0.5
    assert_exact(model, path, np.where(rng.random((60, 5)) < 0.5, np.nan, x[:60]))


@pytest.mark.parametrize("node", ["tanh", "gaussian", "fuzzy"])
def test_a_model_of_wide_sparse_rows_takes_dense_ones(path, node):
    rows = sparse.random_array((60, 2500), density=0.02, rng=0, format="csr")
    model = ELMClassifier(12, node=node, random_state=0).fit(rows, np.arange(60) % 3)
    assert_exact(model, path, rows.toarray())
    elmwood.export(model, path, X=rows)


def test_odd_names_and_labels_stay_text(path):
    rng, labels = np.random.default_rng(0), np.array(AWKWARD * 20)
    frame = pd.DataFrame({name: rng.choice(AWKWARD, len(labels)) for name in AWKWARD})
    assert_exact(ELMClassifier(30).fit(frame, labels), path, frame)
    file = onnx.load(path)
    facts = {entry.key: json.loads(entry.value) for entry in file.metadata_props}
    assert [each.name for each in file.graph.input] == [*AWKWARD[:-1], "x7"]
    assert (list(facts["columns"]), facts["classes"]) == (AWKWARD, sorted(AWKWARD))
    assert (file.ir_version, file.opset_import[0].version) == (8, 18)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.uint64, np.float32, object, str])
def test_labels_keep_their_kind(path, dtype):
    assert_exact(ELMClassifier(10).fit(X, Y.astype(dtype)), path)


@pytest.mark.parametrize("shape", ["constant", "one column", "categories alone"])
def test_the_smallest_tables(path, shape):
    rows = {
        "constant": np.ones((len(Y), 2)),
        "one column": X[:, :1],
        "categories alone": pd.DataFrame({"kind": [f"k{k}" for k in Y]}),
    }[shape]
    for model in ELMClassifier(), NetworkRegressor(3), elmwood.NeuroFuzzyClassifier():
        assert_exact(model.fit(rows, Y), path, rows)


@pytest.mark.parametrize(
    "function",
    [
        np.sin,
        # Under SCIPY_ARRAY_API, some releases of SciPy wrap it in a function of their own.
        *[expit] * isinstance(expit, np.ufunc),
        lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
        lambda z: np.logaddexp(0, z) + np.clip(z, -1, 1) ** 3 + np.arcsinh(z),
    ],
)
def test_a_users_function_of_numpy_arithmetic(path, function):
    assert_exact(ELMRegressor(15, node=function, alpha=0.1).fit(X, Y), path)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (ELMRegressor(5, node=np.arctan), "your function arctan, and .* no arctan"),
        (ELMRegressor(5, node=lambda z: z - z.mean()), "not NumPy arithmetic"),
        (ELMRegressor(5, node=np.vectorize(abs)), "elementwise functions"),
        (ELMRegressor(5, node=lambda z: np.cumsum(z, 1)), "numpy.cumsum"),
        (elmwood.KernelELMRegressor(lambda a, b: a @ b.T), "kernel is your function"),
        (elmwood.ELMAutoencoder(2, kind="nonnegative", tol=0.5), "takes them one by one"),
        (elmwood.ComplexELMRegressor(5), "complex numbers"),
        (elmwood.ELMClustering(2, n_nodes=9), "only classifiers"),
        (type("Own", (ELMRegressor,), {})(5), "subclass"),
    ],
)
def test_what_has_no_exact_form_is_refused_and_the_old_file_stays(path, model, reason):
    path.write_text("old")
    with pytest.raises(ValueError, match=f"cannot be exported as .onnx: .*{reason}"):
        elmwood.export(model.fit(X, Y), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_graph_that_is_not_the_model_is_refused(path, monkeypatch):
    model = ELMRegressor(5).fit(X, Y)
    monkeypatch.setattr(model, "predict", lambda table: np.zeros(table.n_rows))
    with pytest.raises(ValueError, match="differ from those of predict"):
        elmwood.export(model, path)


def test_a_model_that_magnifies_rounding_gets_a_warning(path):
    model = ELMRegressor(200, node="linear", dtype="float32", random_state=0).fit(X, Y)
    # Large weights that cancel: linear nodes span only as many directions as there are features.
    idle = np.linalg.svd(np.vstack([model.weights_, model.biases_]))[2][-1:].T
    model.machine_ = replace(model.machine_, beta=model.machine_.beta + np.float32(5e3) * idle)
    with pytest.warns(UserWarning, match="magnifies rounding"):
        elmwood.export(model, path, X=X)


def test_too_large_a_model_is_refused(path, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="limit of 2 GB"):
        elmwood.export(ELMRegressor(50).fit(X, Y), path)


def test_mistakes_say_what_to_change(path, monkeypatch):
    model = ELMRegressor(3).fit(X, Y)
    with pytest.raises(NotFittedError):
        elmwood.export(ELMRegressor(), path)
    with pytest.raises(TypeError, match="estimator first"):
        elmwood.export(path, model)
    with pytest.raises(ValueError, match=r"\.onnx, \.fis, \.fll"):
        elmwood.export(model, path.with_suffix(".pmml"))
    with pytest.raises(ValueError, match="expecting 13 features"):
        elmwood.export(model, path, X=X[:, :3])
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"-m pip install onnx$"):
        elmwood.export(model, path)
    assert not list(path.parent.iterdir())
