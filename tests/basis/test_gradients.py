"""Input gradients against central differences of the predictions."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from elmwood import ELMClassifier, ELMRegressor
from elmwood._basis.types import TYPES
from elmwood.constraints import Bounded, Convex, Monotonic

UNITS = np.array([1e-3, 1, 50, 1e4, 1])


def rows(n_rows=400, seed=0):
    z = np.random.default_rng(seed).normal(size=(n_rows, 5))
    return z * UNITS, 30 * (np.sin(z[:, 0]) + z[:, 1] * z[:, 2] + np.abs(z[:, 3]) + z[:, 4])


def assert_matches(model, predict):
    x = 1.3 * rows(40, seed=1)[0]
    steps = np.diag(1e-7 * UNITS)
    slopes = np.stack([(predict(x + s) - predict(x - s)) / 2e-7 for s in steps], axis=-1)
    assert np.abs(slopes).max() > 0.01
    assert np.allclose(model.input_gradients(x) * UNITS, slopes, atol=1e-4 * np.abs(slopes).max())


@pytest.mark.parametrize("node", [*sorted(TYPES.keys() - {"hardlimit"}), np.arcsinh])
def test_every_node_type(node):
    model = ELMRegressor(30, node=node, alpha=0.1, random_state=0).fit(*rows())
    assert_matches(model, model.predict)


@pytest.mark.parametrize(
    "constraints", [None, [Bounded(-10, 40)], [Monotonic(4), Convex(3), Bounded(low=0)]], ids=str
)
def test_grown_and_constrained_models_of_two_outputs(constraints):
    x, y = rows()
    model = ELMRegressor(constraints=constraints, random_state=0, effort=0.3)
    model.fit(x, np.column_stack([y, 50 - y / 9]))
    assert_matches(model, model.predict)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_gives_those_of_its_decision_function(n_classes):
    x, y = rows()
    model = ELMClassifier(random_state=0).fit(x, np.digitize(y, [20, 50][: n_classes - 1]))
    assert_matches(model, model.decision_function)


@pytest.mark.filterwarnings("ignore:Not seen in training")
def test_categories_and_missing_values_have_none_and_unused_columns_zero():
    x, _ = rows()
    frame = pd.DataFrame({"kind": ["a", "b"] * 200, "size": x[:, 4], "fixed": 1.0})
    model = ELMRegressor(5, node="linear", alpha=0.0).fit(frame, 3 * x[:, 4])
    frame.loc[1, "size"] = np.nan
    found = model.input_gradients(frame[["fixed", "size", "kind"]][:2])
    assert np.allclose(found, [[np.nan, 3, 0], [np.nan, np.nan, 0]], equal_nan=True)


def test_sparse_rows():
    x, y = rows()
    model = ELMRegressor(20, random_state=0).fit(sparse.csr_array(x), y)
    assert np.allclose(model.input_gradients(sparse.csr_array(x)), model.input_gradients(x))


@pytest.mark.parametrize("node", ["hardlimit", np.arctan])
def test_nodes_without_a_derivative_are_refused(node):
    x, y = rows()
    with pytest.raises(ValueError, match="no known derivative"):
        ELMRegressor(10, node=node).fit(x, y).input_gradients(x)
