"""Constraints and intervals on the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import elmwood
from elmwood.constraints import Bounded, Derivative, Linear, Monotonic

FIT = "fit mixes.csv --set n_nodes=20"


@pytest.fixture
def run(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0, 10, (200, 2)), columns=["Cement", "Free water"])
    frame["plant"] = rng.choice(["east", "west"], 200)
    frame["poured"] = pd.date_range("2024-01-01", periods=200)
    frame["strength"] = frame.Cement - frame["Free water"] + rng.normal(size=200)
    frame.to_csv("mixes.csv", index=False)
    frame[:2].assign(Cement=[5, 50]).to_csv("new.csv", index=False)
    return run


def test_constraints_are_given_inspected_and_used(run):
    region = "region={plant: [east], poured: ('2024-01-01', '2025-01-01')}"
    status, out, err = run(
        f"{FIT} --rising cement --falling free_water -o m.elm --report m.html --json",
        *("--constraint", "bounded(-5, high=5)"),
        *("--constraint", f"Linear({{Derivative(cement): 1}}, high=2, {region})"),
    )
    assert status == 0, err
    assert len(json.loads(out)["proved"]) == 4
    where = {"plant": ("east",), "poured": ("2024-01-01", "2025-01-01")}
    assert elmwood.load("m.elm").constraints == [
        Monotonic("Cement"),
        Monotonic("Free water", False),
        Bounded(-5, 5),
        Linear({Derivative("Cement"): 1}, high=2, region=where),
    ]
    assert "Monotonic('Cement'): proved by construction" in run("inspect m.elm")[1]
    _, out, err = run("predict m.elm new.csv --interval 0.8 --outside")
    found = pd.read_csv(io.StringIO(out))
    assert list(found) == ["prediction", "low", "high", "outside_training", "outside_certified"]
    assert ((found.low < found.prediction) & (found.prediction < found.high)).all()
    assert found.outside_training.tolist() == [False, True]
    assert found.outside_certified[1]
    assert "outside the region where the constraints are proved" in err


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--rising", "cemnt"], "nearest name is 'Cement'"),
        (["--rising", "plant"], "is a category"),
        (["--rising", "cement", "--falling", "cement"], "contradictory"),
        (["--constraint", "Bounded(5, 0)"], "contradictory"),
        (["--constraint", "print(1)"], "cannot read"),
        (["--constraint", "Bounded(0,"], "cannot read"),
        (["--constraint", "Bounded(least=0)"], "cannot read"),
    ],
)
def test_a_bad_constraint_is_explained(run, more, message):
    status, _, err = run(FIT, *more)
    assert status
    assert message in err


def test_other_models_say_what_they_lack(run):
    assert "Only --model elm" in run("fit mixes.csv --model network --rising cement")[2]
    assert run(f"{FIT} --target plant -o m.elm")[0] == 0
    assert "--interval needs" in run("predict m.elm new.csv --interval 0.9")[2]
    assert run("predict m.elm new.csv --outside").frame["outside_training"][1]
