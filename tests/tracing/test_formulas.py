"""Traced formulas against NumPy, in onnxruntime, and their gradients against differences."""

import numpy as np
import onnxruntime
import pytest
from scipy.special import expit

from elmwood._io.exports.onnx.writer import model_proto
from elmwood._tracing import gradient
from elmwood._tracing.graph import PRIMITIVES, NotTraceableError, graph_of
from elmwood._tracing.traced import is_traced, op_of, smallest, variable

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(7, 4)), RNG.normal(size=(4, 3))


def in_place(x):
    z = x @ W
    z[:, [2, 0]] = x[:, :2] ** 3
    z[:, 1] = z[:, 1] + x[:, 3]
    np.tanh(z, out=z)
    z *= z[:, 1:2] * 2
    return z


def two_smallest(x):
    return smallest(x, 2)[0] if is_traced(x) else np.sort(x)[:, :2]


FORMULAS = {
    "arithmetic": lambda x: (2 - x) * x / (1 + x**2) + 2**x - abs(x) ** 1.5,
    "functions": lambda x: np.sin(x) * np.cos(x) + np.log(np.exp(-x) + np.sqrt(abs(x))),
    "composed": lambda x: np.arcsinh(x) + np.logaddexp(x, 0.5) + np.tan(np.expm1(x) / 9),
    "choices": lambda x: np.where((x > -1) & ~(x >= 1) | (x < -2), x.clip(-0.5, None), -x),
    "broadcasts": lambda x: x[:, :1] * x + x.sum(1, keepdims=True) - x.max(axis=1)[:, None],
    "least": lambda x: np.minimum(x, 0.3) * np.min(x, axis=1, keepdims=True),
    "repeated indices": lambda x: x[:, np.array([[0, 0, -1], [3, 1, 0]])].sum(1) ** 2,
    "transposes": lambda x: (W.T @ x.T[np.array([1, 1, 2, 0])]).T,
    "vectors": lambda x: np.hstack([(x @ W[:, 0])[:, None], (W[:, 1] @ x.T)[:, None], x]),
    "stacks": lambda x: (x.reshape(-1, 2, 2).mT @ x.reshape(-1, 2, 2)).reshape(-1, 4),
    "in place": in_place,
    "smallest": two_smallest,
    "constant": lambda x: np.where(x > 0, 1.0, 0.0),
}
# Under SCIPY_ARRAY_API, some releases of SciPy wrap it in a function of their own.
FORMULAS |= {"expit": expit} if isinstance(expit, np.ufunc) else {}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_traced_formula_computes_what_numpy_does(name):
    given = variable(X[:1])
    output = op_of(FORMULAS[name](given))
    proto = model_proto("formula", {"x": op_of(given)}, {"y": output})
    (found,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(found, FORMULAS[name](X), atol=1e-12)
    assert output.example.shape == (1, found.shape[1])


@pytest.mark.parametrize("name", FORMULAS)
def test_its_gradient_matches_central_differences_in_blocks_of_any_size(name, monkeypatch):
    formula = FORMULAS[name]
    slopes = np.stack([formula(X + h) - formula(X - h) for h in 1e-6 * np.eye(4)], -1) / 2e-6
    np.testing.assert_allclose(gradient.jacobian_of(formula, X.shape[1])(X), slopes, 1e-6, 1e-7)
    monkeypatch.setattr(gradient, "_BLOCK_CELLS", 1)
    np.testing.assert_allclose(gradient.jacobian_of(formula, X.shape[1])(X), slopes, 1e-6, 1e-7)


def test_kinks_have_the_slope_on_their_right_and_cusps_none():
    def formula(x):
        return np.hstack([x.clip(0, 1), x.clip(-1, 0), np.arcsinh(x), np.sqrt(x * x)])

    assert gradient.jacobian_of(formula, 1)(np.zeros((1, 1))).ravel().tolist() == [1, 0, 1, 0]


def test_a_graph_holds_only_the_primitives_that_its_outputs_need():
    given = variable(X[:1])
    _, needed = np.cos(given), np.log1p(given)
    kinds = [op.kind for op in graph_of([op_of(given)], [op_of(needed)]).ops]
    assert kinds == ["constant", "add", "log"]
    assert set(kinds[1:]) <= PRIMITIVES.keys()


@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branches"),
        (lambda x: x / len(x), "counts the rows"),
        (lambda x: x[x > 0], "mask"),
        (lambda x: np.exp(x.T, out=x.T), "part of an array"),
        (lambda x: np.exp(x[:, :2], out=x[:, :2]), "part of an array"),
        (lambda x: x // 1, "whole numbers"),
        (np.asarray, "leaves"),
    ],
)
def test_what_a_trace_would_get_wrong_is_refused(formula, reason):
    with pytest.raises(NotTraceableError, match=reason):
        formula(variable(X[:1]))
