"""`fit`, for each kind of model and target."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.datasets import make_circles

import elmwood
from elmwood._cli import terminal
from elmwood._cli.choices import MODELS

SMALL = "--set n_nodes=30"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "elmwood", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in done.stdout
    assert not [name for name in ("numpy", "pyarrow", "sklearn") if name in done.stderr]


def test_fit_reports_its_reading_and_saves_a_model_of_all_rows(run, table):
    done = run(f"fit t.csv --ignore amount {SMALL} --seed 3 -o m.elm --json")
    kinds = {"id": "ignored", "x": "number", "town": "category", "day": "date", "amount": "ignored"}
    assert (done.json["rows"], done.json["metric"], done.json["columns"]) == (
        150,
        "accuracy",
        kinds,
    )
    assert done.json["baseline"] < 0.5 < 0.8 < done.json["score"]
    assert "an identifier" in done.err
    same = elmwood.ELMClassifier(n_nodes=30, random_state=3)
    same.fit(table[["x", "town", "day"]], table["size"])
    np.testing.assert_allclose(
        elmwood.load("m.elm").predict_proba(table), same.predict_proba(table), atol=1e-6
    )


@pytest.mark.parametrize("model", MODELS)
def test_every_model_goes_from_fit_to_predictions(run, model):
    assert run(f"fit example:iris --model {model} -o m.elm --json").json["score"] > 0.9
    predicted = run("predict m.elm example:iris --proba --keep target").frame
    probabilities = predicted.filter(like="probability_")
    assert ("probability_" + predicted["prediction"] == probabilities.idxmax(axis=1)).all()
    right = (predicted["prediction"] == predicted["target"]).mean()
    assert run("evaluate m.elm example:iris --json").json["score"] == pytest.approx(right)
    assert "petal width (cm)" in run("inspect m.elm").out


@pytest.mark.parametrize("labels", [["in", "out"], [3, 7]])
def test_the_semi_supervised_model_learns_from_rows_with_no_target(run, labels):
    """Two rings with five labels each, which only the other rows can join up."""
    X, ring = make_circles(400, factor=0.4, noise=0.03, random_state=0)
    whole = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": np.array(labels, object)[ring]})
    whole.assign(y=whole["y"].where(whole.groupby("y").cumcount() < 5)).to_csv("t.csv", index=False)
    whole.to_csv("whole.csv", index=False)
    done = run("fit t.csv --model semi --set n_nodes=100 -o m.elm --json")
    assert (done.json["rows"], done.json["scored_rows"], done.json["score"]) == (400, 10, 1)
    assert "Left out" not in done.err
    assert run("predict m.elm whole.csv").frame["prediction"].tolist() == whole["y"].tolist()
    whole.assign(y=ring - 1).to_csv("t.csv", index=False)
    assert "cannot take -1 as a class" in run("fit t.csv --model semi").err


def test_several_targets(run, table):
    done = run(f"fit t.csv --target amount --target x {SMALL} -o m.elm --json")
    assert done.json["metric"] == "r2"
    predicted = run("predict m.elm t.csv").frame
    assert list(predicted) == ["prediction_amount", "prediction_x"]
    expected = metrics.r2_score(table[["amount", "x"]], predicted)
    assert run("evaluate m.elm t.csv --json").json["score"] == pytest.approx(expected)


def test_several_labels(run, table):
    labels = pd.DataFrame(
        {"up": np.where(table["x"] > 0, "yes", "no"), "far": table["x"].abs() > 1}
    )
    pd.concat([table["x"], labels], axis=1).to_csv("t.csv", index=False)
    assert (
        run("fit t.csv --target up --target far -o m.elm --metric auc --json").json["score"] > 0.95
    )
    predicted = run("predict m.elm t.csv --proba").frame
    assert (predicted["prediction_up"] == labels["up"]).mean() > 0.9
    assert ((predicted["probability_far_True"] > 0.5) == predicted["prediction_far"]).all()
    done = run("compare t.csv --target up --target far --model elm --metric log_loss --json")
    assert all(0 < each["score"] < 1 for each in done.json["models"])


def test_long_work_shows_progress(run, table, monkeypatch):
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0.001)
    assert " s] Scoring, fold" in run("fit t.csv --json").err
