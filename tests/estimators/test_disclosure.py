"""Grown nodes give no row away, and a model says what it does hold."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_iris

import elmwood
from elmwood import ELMClassifier, ELMRegressor, KernelELMRegressor
from elmwood._basis.narrow import Local
from elmwood._solvers.growth.prototypes import prototypes

pytestmark = pytest.mark.filterwarnings("error")


def transformed_nodes(model, x):
    inner = model.layer_.groups[-1]
    return inner.transform(
        model.encoder_.encode(model._table(x), slice(None), "float64")
    ), inner.groups


@pytest.mark.parametrize("copies", [1, 6])
def test_no_centre_is_a_row_and_no_hinge_the_step_between_two(copies):
    x = np.random.default_rng(0).normal(size=(300, 25)).repeat(copies, axis=0)
    y = (x * x).sum(axis=1) + 2 * x.sum(axis=1) > 25
    found = [
        transformed_nodes(ELMClassifier(random_state=s).fit(x, y), x[::copies]) for s in range(3)
    ]
    rows, groups = found[0][0], [group for _, groups in found for group in groups]
    centres = np.hstack([group.weights for group in groups if group.node == "gaussian"])
    assert cdist(centres.T, rows).min() > pdist(rows).min() / 3
    hinges = np.hstack([group.weights for group in groups if group.node == "relu"])
    steps = (rows[:, None] - rows)[np.triu_indices(len(rows), 1)]
    whole = hinges[:, (hinges != 0).sum(axis=0) > 20]
    for weights in whole.T:
        assert cdist([weights[weights != 0]], steps[:, weights != 0], "cosine").min() > 1e-3
    assert whole.size


def test_local_nodes_on_all_of_a_few_columns_are_beside_the_rows():
    x, y = load_iris(return_X_y=True)
    x = x + np.random.default_rng(0).normal(0, 0.05, x.shape)
    rows, groups = transformed_nodes(ELMClassifier(random_state=0).fit(x, y), x)
    (nodes,) = (group for group in groups if isinstance(group, Local))
    gaps = (abs(rows[:, nodes.features] - nodes.weights) * nodes.is_used).max(axis=1)
    assert gaps[:, nodes.is_used.sum(axis=0) > 2].min() > 1e-3


def test_a_prototype_of_sparse_rows_has_no_feature_that_only_one_has():
    rng = np.random.default_rng(0)
    x = sparse.hstack([sparse.eye_array(50), rng.random((50, 5))], "csr", "float32")
    found = prototypes(sparse.csr_array(x), rng.normal(size=(1, 50)), np.ones(50), rng)
    assert (found.points.toarray() != 0).tolist() == [[False] * 50 + [True] * 5] * 50


def test_a_default_model_is_saved_without_a_word(tmp_path):
    x = pd.DataFrame({"size": np.arange(60.0), "colour": list("rgb") * 20})
    model = ELMRegressor(random_state=0).fit(x, np.arange(60) % 7)
    elmwood.save(model, tmp_path / "model.elm")
    assert "holds no training row" in model.describe()
    assert "holds the names of 3 levels, in 'colour'" in model.describe()


@pytest.mark.parametrize(
    "model", [KernelELMRegressor(), ELMRegressor(20, node="gaussian"), ELMRegressor(init="pairs")]
)
def test_rows_that_can_be_read_back_are_told_of(model, tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 5))
    model.fit(x, x.sum(axis=1))
    for write, name in (elmwood.save, "model.elm"), (elmwood.export, "model.onnx"):
        with pytest.warns(UserWarning, match="Training rows can be read back"):
            write(model, tmp_path / name)
    assert "Training rows can be read back" in elmwood.load(tmp_path / "model.elm").describe()


def test_addresses_and_their_pay_are_told_of(tmp_path):
    people = np.arange(300).repeat(6)
    x = pd.DataFrame({"email": [f"person{i}@example.com" for i in people]})
    model = ELMRegressor(50).fit(x, np.random.default_rng(0).lognormal(10, 1, 300)[people])
    told = "holds the names and mean targets of 300 levels, in 'email'"
    assert told in model.describe()
    with pytest.warns(UserWarning, match=told):
        elmwood.save(model, tmp_path / "model.elm")
