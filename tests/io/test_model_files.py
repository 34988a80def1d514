"""Saving and loading."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import elmwood
from elmwood import ELMClassifier, ELMRegressor, HiddenLayer
from elmwood._basis.types import TYPES
from elmwood._io.model_file import model as model_file

X, Y = load_iris(return_X_y=True)
IN_A_NEW_PROCESS = """
import pathlib, pickle, numpy, elmwood
x = numpy.load("x.npy")
# First, while no other estimator has been imported.
elmwood.load("grown.layer").transform(x)
for path in pathlib.Path().glob("*.elm"):
    for model in elmwood.load(path), pickle.loads(path.with_suffix(".pickle").read_bytes()):
        assert (model.predict(x) == numpy.load(path.with_suffix(".npy"))).all(), path
        print(path)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.elm"


def test_every_node_type_predicts_the_same_in_a_new_process(tmp_path):
    models = {node: ELMRegressor(30, node=node) for node in TYPES} | {"grown": ELMRegressor()}
    np.save(tmp_path / "x.npy", X)
    for name, model in models.items():
        np.save(tmp_path / f"{name}.npy", model.fit(X, np.column_stack([Y, Y**2])).predict(X))
        elmwood.save(model, tmp_path / f"{name}.elm")
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(model))
    elmwood.save(models["grown"].hidden_layer_, tmp_path / "grown.layer")
    printed = subprocess.check_output([sys.executable, "-c", IN_A_NEW_PROCESS], cwd=tmp_path)
    assert len(printed.split()) == 2 * len(models)


@pytest.mark.parametrize(
    "x",
    [
        pd.DataFrame({"a": X[:, 2], "b": [f"v{i % 40}" if i % 9 else None for i in range(150)]}),
        sparse.hstack([sparse.csr_array(X), sparse.eye_array(150, 3000)], "csr"),
    ],
)
@pytest.mark.parametrize("n_nodes", ["auto", 20, 200])
@pytest.mark.parametrize("resumable", [False, True])
def test_a_loaded_classifier_is_the_same(path, x, n_nodes, resumable):
    model = ELMClassifier(n_nodes, class_weight={"é": 2}, random_state=0)
    model.fit(x, np.array(["é", "b", "c"])[Y])
    elmwood.save(model, path, resumable=resumable)
    loaded = elmwood.load(path)
    np.testing.assert_array_equal(loaded.predict_proba(x), model.predict_proba(x))
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    assert (loaded.get_params(), loaded.describe()) == (model.get_params(), model.describe())
    assert (loaded.stream_ is not None) == resumable


def test_by_default_the_training_rows_stay_out_of_the_file(path):
    model = ELMRegressor(200, scaling="none", random_state=0).fit(X, Y)
    elmwood.save(model, path, resumable=True)
    assert X[77].tobytes() in path.read_bytes()
    elmwood.save(model, path)
    assert X[77].tobytes() not in path.read_bytes()


def test_an_inherited_layer_and_a_users_function(path):
    layer = HiddenLayer(9, node=np.arctan).fit(X)
    model = ELMRegressor(init=layer).fit(X, Y)
    elmwood.save(model, path)
    with pytest.raises(ValueError, match="your function 'arctan'"):
        elmwood.load(path)
    loaded = elmwood.load(path, functions={"arctan": np.arctan})
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


def test_any_changed_or_missing_byte_is_noticed(path):
    elmwood.save(ELMRegressor(3).fit(X, Y), path)
    content = path.read_bytes()
    for place in range(0, len(content), 7):
        changed = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for damaged in (changed, content[:place]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged"):
                elmwood.load(path)


def test_a_later_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT", 99)
        elmwood.save(ELMRegressor(3).fit(X, Y), path)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        elmwood.load(path)


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    def fail(*_):
        raise OSError("disk full")

    path.write_text("old")
    with pytest.raises(NotFittedError):
        elmwood.save(ELMRegressor(), path)
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        elmwood.save(ELMRegressor(3).fit(X, Y), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_a_pipeline_a_search_and_a_whole_table_are_told_what_to_give(tmp_path):
    table, path = elmwood.read_table("example:iris"), tmp_path / "m.elm"
    model = elmwood.ELMClassifier(5)
    with pytest.raises(TypeError, match=r"table\.X, table\.y"):
        model.fit(table)
    with pytest.raises(TypeError, match="joblib"):
        elmwood.save(make_pipeline(model), path)
    search = GridSearchCV(model, {"n_nodes": [5]}, cv=2).fit(table.X.to_pandas(), table.y)
    with pytest.raises(TypeError, match="best_estimator_"):
        elmwood.save(search, path)
