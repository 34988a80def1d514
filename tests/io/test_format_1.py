"""Files of format 1 must open, and predict as they did, in every later version.

The first release wrote them. Never rewrite one.
"""

import datetime
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import is_classifier

import elmwood
from elmwood import constraints as c
from elmwood._basis.types import TYPES
from elmwood._cli import main

FOLDER = Path(__file__).parents[1] / "format_1"
STEPS = np.arange(40)
X = pd.DataFrame(
    {
        "a": np.sin(STEPS),
        "b": np.where(STEPS % 7, np.cos(3 * STEPS), np.nan),
        "kind": np.where(STEPS % 3, "plain", "größe"),
    }
)
Y = np.sin(STEPS) + (STEPS % 3 == 0)
LABELS = np.where(Y > 0.3, "high", "low")
WAVES = np.sin(np.outer(STEPS, np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23])))
SKEWED = np.exp(9 * WAVES[:, :2])
WORDS = (np.arange(24)[:, None] - np.arange(70)) % 24 < 2
LINE = np.linspace(0, 1, 400)[:, None]
DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]
NOONS = [datetime.datetime.combine(day, datetime.time(12)) for day in DAYS]
SHAPES = [
    c.Convex(0),
    c.Concave(1),
    c.Slope(0, -9, 9),
    c.Value([0, 0], 0),
    c.Linear({c.Output(): 1, c.Derivative(1): 1}, high=50),
]


def dot(first, second):
    return first @ second.T


@dataclass
class Case:
    """How a file was made. The first word of its name is the estimator."""

    parameters: dict = field(default_factory=dict)
    x: Any = field(default_factory=lambda: X)
    y: Any = None
    learns: str = "fit"
    goes_on: bool = False

    def targets(self, model):
        usual = (LABELS if is_classifier(model) else Y)[: self.x.shape[0]]
        return usual if self.y is None else self.y


def stream(parameters, x=X):
    return Case(parameters, x, learns="partial_fit", goes_on=True)


CASES = {
    "ComplexELMRegressor": Case({"n_nodes": 5}),
    "ELMAutoencoder": Case({"n_components": 2}),
    "ELMAutoencoder.nonnegative": Case({"kind": "nonnegative"}, WAVES[:, :3] + 1),
    "ELMClassifier": Case({"n_nodes": 12, "grow": True}),
    "ELMClassifier.bytes": Case({"n_nodes": 2}, WAVES[:, :1], LABELS.astype("S")),
    "ELMClassifier.command": Case(learns="command"),
    "ELMClassifier.days": Case({"n_nodes": 2}, WAVES[:, :1], np.resize(DAYS, 40)),
    "ELMClassifier.multilabel": Case({"n_nodes": 2}, WAVES[:, :1], (WAVES[:, :3] > 0) * 1),
    "ELMClassifier.resumable": Case({"n_nodes": 4, "grow": True}, WAVES[:16, :2], goes_on=True),
    "ELMClassifier.stream": stream({"n_nodes": 4}, X[:12]),
    "ELMClassifier.times": Case({"n_nodes": 2}, WAVES[:, :1], np.resize(NOONS, 40)),
    "ELMClustering": Case({"n_clusters": 2, "n_nodes": 10}),
    "ELMClustering.counts": Case({"n_clusters": 2, "n_nodes": 4, "dtype": "float32"}, WORDS * 1.0),
    "ELMRegressor": Case({"n_nodes": 2 * len(TYPES), "node": list(TYPES)}),
    "ELMRegressor.command": Case(learns="command"),
    "ELMRegressor.constrained": Case(
        {"n_nodes": 10, "constraints": [c.Monotonic("a"), c.Bounded(-5, 5)]}
    ),
    "ELMRegressor.blind": Case(
        {"dtype": "float32"}, WAVES[:16], (WAVES.sum(axis=1) + np.cos(STEPS**2))[:16]
    ),
    "ELMRegressor.noisy": Case({"n_nodes": 2}, LINE, LINE[:, 0] ** 3 * np.sin(1e4 * LINE[:, 0])),
    "ELMRegressor.pseudoinverse": stream({"n_nodes": 3, "alpha": 0}, X[:12]),
    "ELMRegressor.shapes": Case({"n_nodes": 6, "constraints": SHAPES}, WAVES[:, :2]),
    "ELMRegressor.sparse": stream({"n_nodes": 3}, sparse.csr_array(WAVES[:9, :3].clip(0))),
    "ELMRegressor.steps": Case({"n_nodes": 6, "constraints": [c.Monotonic(0)]}, WAVES),
    "ELMRegressor.stream": stream({"n_nodes": 5, "alpha": 0.1}),
    "HiddenLayer": Case({"n_nodes": 3}),
    "HierarchicalELMClassifier": Case({"layer_sizes": (3, 8)}),
    "HierarchicalELMClassifier.images": Case(
        {"layer_sizes": 2, "field_size": 2, "pooled_size": 1}, WAVES.reshape(-1, 3, 3)
    ),
    "HierarchicalELMRegressor": Case({"layer_sizes": (3, 8)}),
    "HierarchicalELMRegressor.subnetworks": Case({"layer_sizes": (2, 2), "subnetwork_size": 2}),
    "KernelELMClassifier": Case({"n_landmarks": 8}),
    "KernelELMRegressor": Case({"n_landmarks": 8}),
    "KernelELMRegressor.function": Case({"kernel": dot}, WAVES[:6, :2]),
    "KernelELMRegressor.laplacian": Case({"kernel": "laplacian"}, WAVES[:6, :2]),
    "KernelELMRegressor.poly": Case({"kernel": "poly"}, WAVES[:6, :2]),
    "KernelELMRegressor.precomputed": Case({"kernel": "precomputed"}, dot(WAVES[:6], WAVES[:6])),
    "NetworkClassifier": Case({"layer_sizes": (3,)}),
    "NetworkRegressor": Case({"layer_sizes": (3,)}),
    "NetworkRegressor.skewed": Case({"layer_sizes": 2}, SKEWED, WAVES[:, 0]),
    "NeuroFuzzyClassifier": Case({"rules_per_class": 1}),
    "NeuroFuzzyClassifier.skewed": Case({"rules_per_class": 1}, SKEWED, WAVES[:, 0] > 0),
    "SemiSupervisedELMClassifier": Case({"n_nodes": 10}),
}


def command(*words):
    with pytest.raises(SystemExit) as leaving:
        main(list(map(str, words)))
    assert not leaving.value.code


def loaded(name):
    functions = {"dot": dot} if name.endswith(".function") else None
    return elmwood.load(FOLDER / f"{name}.elm", functions=functions)


def outputs(name, model):
    case = CASES[name]
    if case.goes_on:
        model.partial_fit(case.x[:3], case.targets(model)[:3])
    method = next(m for m in ("predict_proba", "transform", "predict") if hasattr(model, m))
    return np.real(getattr(model, method)(case.x[:4]))


def structure(path):
    content = path.read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return header["__metadata__"]["elmwood"]


def test_the_files_hold_every_estimator_and_kind_of_value():
    estimators = {name for name in elmwood.__all__ if name[0].isupper()}
    assert {path.stem for path in FOLDER.glob("*.elm")} == set(CASES) >= estimators
    text = "".join(map(structure, FOLDER.glob("*.elm")))
    page = (FOLDER.parents[1] / "docs" / "model-files.md").read_text(encoding="utf-8")
    kinds = re.findall(r"`(\w+)`", "".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)))
    assert "record" in kinds
    assert [kind for kind in kinds if f'{{"{kind}": ' not in text] == []


@pytest.mark.parametrize("name", CASES)
def test_a_file_predicts_as_it_did(name):
    expected, model = json.loads((FOLDER / "outputs.json").read_text())[name], loaded(name)
    tolerance = 1e-4 if model.dtype_ == "float32" else 1e-6
    np.testing.assert_allclose(outputs(name, model), expected, atol=tolerance)
    assert model.describe().startswith(name.partition(".")[0])


@pytest.mark.parametrize("name", ["ELMClassifier.command", "ELMRegressor.command"])
def test_a_file_of_the_command_line_still_gives_its_page(name, tmp_path):
    command("inspect", FOLDER / f"{name}.elm", "--report", tmp_path / "page.html")
    assert "größe" in (tmp_path / "page.html").read_text(encoding="utf-8")
