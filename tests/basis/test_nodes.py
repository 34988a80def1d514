"""Each node type against its formula, and each way of drawing nodes."""

import numpy as np
import pytest
from scipy import sparse, special
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_moons

from elmwood import ELMClassifier, ELMRegressor, HiddenLayer
from elmwood._arrays import compiled
from elmwood._arrays.jit import compiler
from elmwood._basis.draw import INITS
from elmwood._basis.types import TYPES

OF_A_PROJECTION = {
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "fourier": np.cos,
    "hardlimit": lambda z: z >= 0,
    "linear": lambda z: z,
}
OF_A_DISTANCE = {
    "gaussian": lambda r: np.exp(-(r**2)),
    "multiquadric": lambda r: np.sqrt(1 + r**2),
    "laplacian": lambda r: np.exp(-r),
    "wavelet": lambda r: np.cos(1.75 * r) * np.exp(-(r**2) / 2),
    "morlet": lambda r: np.cos(1.75 * r) * np.exp(-(r**2) / 2),
    "mexican_hat": lambda r: (1 - r**2) * np.exp(-(r**2) / 2),
}
NONLINEAR = [name for name in TYPES if name != "linear"]
X = np.random.default_rng(0).normal(size=(3000, 4))


def by_formula(layer, x):
    a, b, group = layer.weights_.astype(float), layer.biases_, layer.layer_.groups[0]
    if layer.node in OF_A_PROJECTION:
        return OF_A_PROJECTION[layer.node](x @ a + b)
    if layer.node in OF_A_DISTANCE:
        return OF_A_DISTANCE[layer.node](b * cdist(x, a.T))
    if layer.node == "laplace":
        return np.cos(x @ a + b) * np.exp(-np.maximum(x @ group.damping + group.offsets, -4))
    return special.softmax(-(((x[:, :, None] - a) * group.rates) ** 2).sum(axis=1), axis=1)


@pytest.mark.parametrize("node", TYPES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-7), ("float32", 3e-5)])
@pytest.mark.parametrize("n_rows", [7, 3000])
def test_a_node_follows_its_formula(node, dtype, tolerance, n_rows):
    layer = HiddenLayer(100, node=node, scaling="none", dtype=dtype, random_state=0).fit(X)
    hidden = layer.transform(X[:n_rows])
    assert hidden.dtype == dtype
    wrong = ~np.isclose(hidden, by_formula(layer, X[:n_rows]), tolerance, 3 * tolerance)
    # A step may fall on either side of a row that lies on it.
    assert wrong.sum() <= (2 if node == "hardlimit" else 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_compiled_exponential_is_good_to_rounding(dtype):
    z = np.linspace(0, 39, 100_001).astype(dtype)
    expected = np.exp(-z.astype(np.longdouble))
    compiled.decay(z, dtype(40))
    assert np.abs(z / expected - 1).max() < 2 * np.finfo(dtype).eps


@pytest.mark.parametrize("node", NONLINEAR)
def test_the_error_on_a_smooth_function_falls_as_nodes_are_added(node):
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    y = np.sin(3 * x[:, 0]) * np.cos(2 * x[:, 1])
    models = [ELMRegressor(n, node=node, random_state=0).fit(x[::2], y[::2]) for n in (6, 30, 200)]
    few, some, many = (1 - model.score(x[1::2], y[1::2]) for model in models)
    assert few > some > many
    assert many < 0.1


@pytest.mark.parametrize("node", NONLINEAR)
def test_interlocked_regions_are_separated(node):
    x, y = make_moons(1000, noise=0.05, random_state=0)
    model = ELMClassifier(150, node=node, random_state=0).fit(x[::2], y[::2])
    assert model.score(x[1::2], y[1::2]) > 0.98


@pytest.mark.parametrize("init", [init for init in INITS if init != "plasticity"])
@pytest.mark.parametrize("node", ["tanh", "gaussian", "laplace", "fuzzy"])
@pytest.mark.parametrize("form", ["dense", "wide and sparse"])
def test_every_way_of_drawing_learns(init, node, form):
    x, y = make_moons(400, noise=0.05, random_state=0)
    if form != "dense":
        x = sparse.hstack([sparse.csr_array(x), sparse.csr_array((400, 2100))], "csr")
    model = ELMClassifier(60, node=node, init=init, random_state=0).fit(x[::2], y[::2])
    assert model.score(x[1::2], y[1::2]) > 0.95


@pytest.mark.parametrize("n_nodes", [3, 9])
def test_orthogonal_weights_are_orthogonal(n_nodes):
    weights = HiddenLayer(n_nodes, init="orthogonal", random_state=0).fit(X).weights_
    products = weights.T @ weights if n_nodes < 4 else weights @ weights.T
    np.testing.assert_allclose(products / products[0, 0], np.eye(len(products)), atol=1e-6)


@pytest.mark.parametrize("node", ["sigmoid", "tanh"])
def test_plasticity_undoes_the_scale_of_the_inputs(node):
    for scale in (1e-3, 1e3):
        layer = HiddenLayer(30, node=node, init="plasticity", scaling="none", random_state=0)
        hidden = layer.fit_transform(X * scale)
        shares = hidden if node == "sigmoid" else (hidden + 1) / 2
        np.testing.assert_allclose(shares.mean(axis=0), 0.2, atol=0.04)


def test_pairs_run_from_one_class_to_another():
    x = np.array([[0.0, 0.0]] * 20 + [[3.0, 4.0]] * 20)
    layer = HiddenLayer(5, init="pairs", scaling="none", random_state=0).fit(x, x[:, 0] > 0)
    hidden = layer.transform(x[[0, -1]])
    np.testing.assert_allclose(np.abs(hidden), np.tanh(1), rtol=1e-6)
    np.testing.assert_allclose(hidden.sum(axis=0), 0, atol=1e-6)


def test_centres_on_rows_are_rows_and_the_model_says_so():
    layer = HiddenLayer(20, node="gaussian", init="rows", scaling="none").fit(X)
    assert cdist(layer.weights_.T, X).min(axis=1).max() < 1e-6
    assert "training rows: 20" in layer.describe()
    assert (
        "training rows: none" in HiddenLayer(20, node="gaussian", init="random").fit(X).describe()
    )


def test_a_mixture_has_its_shares_and_a_users_function_is_applied():
    layer = HiddenLayer(40, node={"relu": 3, np.arctan: 1}, scaling="none", random_state=0).fit(X)
    projections = X @ layer.weights_ + layer.biases_
    expected = np.hstack([np.maximum(projections[:, :30], 0), np.arctan(projections[:, 30:])])
    np.testing.assert_allclose(layer.transform(X), expected, atol=1e-12)
    assert "30 relu, 10 arctan" in layer.describe()


def test_a_function_that_gives_no_finite_number_is_named():
    def broken(z):
        return z * np.nan

    with pytest.raises(ValueError, match="broken must return one finite number"):
        ELMRegressor(5, node=broken).fit(X, X[:, 0])


def test_inherited_nodes_keep_their_encoding_and_survive_cloning():
    layer = HiddenLayer(30, node=["tanh", "gaussian"], random_state=0).fit(X)
    model = clone(ELMRegressor(init=layer)).fit(5 + 2 * X[:200], X[:200, 0])
    np.testing.assert_allclose(model.hidden_layer_.transform(X), layer.transform(X))
    with pytest.raises(ValueError, match="the layer in init has 30"):
        ELMRegressor(10, init=layer).fit(X, X[:, 0])
    with pytest.raises(ValueError, match="a fitted HiddenLayer"):
        ELMRegressor(init=HiddenLayer()).fit(X, X[:, 0])


def test_a_loop_compiles_where_no_cache_can_be_written():
    # Numba finds no folder for a function without a file either.
    assert compiler()(eval("lambda x: 2 * x"))(21) == 42
