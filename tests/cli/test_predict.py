"""`predict` and `inspect`."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import elmwood

SMALL = "--set n_nodes=30"
AWKWARD = ["<b>x</b>", 'it\'s "a"', "=1+1", "größe", "two\nlines", "\x1b[31mred", "a\rb", "-1"]


def test_a_fuzzy_model_shows_its_rules(run):
    run("fit example:iris --model fuzzy -o m.elm")
    model, data = elmwood.load("m.elm"), elmwood.read_table("example:iris")
    assert run("inspect m.elm").out.count(str(model.rules_)) == 1
    predicted = run("predict m.elm example:iris --rule").frame
    assert predicted["rule"].tolist() == [each.rule.number for each in model.explain(data.X)]
    assert "petal" in predicted["because"][0]
    for row, because in zip(data.X.to_pylist(), predicted["because"], strict=True):
        facts = {f"{name} is {x:g}" for name, x in row.items()}
        assert set(because.split(" and ")) <= facts or because == "no value stands out"


def test_predictions_line_up_with_rows(run, table, fitted):
    later = table[["day", "id", "town", "x"]][::-1].astype(str)
    later.iloc[4] = ""
    later.to_csv("later.csv", sep=";", index=False)
    expected = fitted.predict(table[::-1]).tolist()
    expected[4] = ""
    assert run("predict m.elm later.csv").rows == [[label] for label in ["prediction", *expected]]
    rows = run("predict m.elm later.csv --keep id --keep 1").rows
    assert rows[0] == ["prediction", "id", "day"]
    assert rows[1:] == [list(row) for row in zip(expected, later["id"], later["day"], strict=True)]


@pytest.mark.parametrize(
    "labels", [["+1", "-1"], ["01", "02"], ["1.0", "0.0"], ["10", "9"], ["True", "False"]]
)
def test_labels_keep_their_spelling(run, labels):
    Path("t.csv").write_text("".join(f"{k % 2 + k / 100},{labels[k % 2]}\n" for k in range(20)))
    run(f"fit t.csv {SMALL} -o m.elm")
    assert run("predict m.elm t.csv").rows[1:] == [[label] for label in labels * 10]


def test_awkward_text_stays_text(run):
    frame = pd.DataFrame({name: np.arange(80) % 8 + k / 10 for k, name in enumerate(AWKWARD)})
    frame.assign(y=AWKWARD * 10).to_csv("t.csv", index=False, quoting=csv.QUOTE_ALL)
    for done in (run("fit t.csv --model fuzzy -o m.elm"), run("inspect m.elm")):
        assert done.status == 0
        assert "<b>x</b>" in done.out
        assert "two\\nlines" in next(x for x in done.out.split("\n") if x.startswith("Classes"))
        assert not {"\x1b", "\r"}.intersection(done.out + done.err)
    guarded = [["'=1+1" if label == "=1+1" else label] * 2 for label in AWKWARD]
    assert run("predict m.elm t.csv --keep y").rows[1:9] == guarded
    assert run("predict m.elm t.csv --keep =1+1").rows[0] == ["prediction", "'=1+1"]
    assert run("predict m.elm t.csv --verbatim").rows[1:9] == [[label] for label in AWKWARD]
    run("predict m.elm t.csv -o p.parquet")
    assert pd.read_parquet("p.parquet")["prediction"].tolist() == AWKWARD * 10


def test_models_fitted_in_python(run, table):
    inputs = table[["town", "x"]]
    model = elmwood.ELMClassifier(n_nodes=30).fit(inputs, table["size"])
    elmwood.save(model, "m.elm")
    assert run("predict m.elm t.csv").frame["prediction"].tolist() == model.predict(inputs).tolist()
    score = run("evaluate m.elm t.csv --target size --json").json["score"]
    assert score == model.score(inputs, table["size"])
    X = np.column_stack([table["x"], np.ones(150), table["amount"]])
    model = elmwood.ELMRegressor(n_nodes=30).fit(X, table["x"])
    elmwood.save(model, "r.elm")
    np.savetxt("x.txt", X)
    np.testing.assert_allclose(run("predict r.elm x.txt").frame["prediction"], model.predict(X))


def test_a_code_for_missing_values_is_stored_in_the_model(run, table):
    run(f"fit t.csv --ignore amount --missing -999 {SMALL} -o m.elm")
    Path("later.csv").write_text("x,town,day\n-999.0,Bern,2024-03-01\n,Bern,2024-03-01\n")
    coded, empty = run("predict m.elm later.csv --proba").frame.to_numpy()[:, 1:].astype(float)
    np.testing.assert_allclose(coded, empty)


def test_a_constant_column_is_not_needed_later(run, table):
    table.assign(same="a", target=table["amount"]).to_csv("more.csv", index=False)
    run(f"fit more.csv {SMALL} -o m.elm")
    assert len(run("predict m.elm t.csv").frame) == 150


UNUSED = (b"scipy.stats._stats_py", b"clevercsv", b"sklearn.metrics")


def test_pipes_in_an_ascii_locale_and_no_needless_import(run, table):
    run(f"fit t.csv --target town {SMALL} -o m.elm")
    command = [sys.executable, "-m", "elmwood", "predict", "m.elm", "-", "--keep", "town"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii", "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(
        command, input=Path("t.csv").read_bytes(), capture_output=True, env=environment
    )
    assert done.returncode == 0
    assert all(line.startswith(b"import time") for line in done.stderr.splitlines())
    assert not [name for name in UNUSED if name in done.stderr]
    assert pd.read_csv(io.BytesIO(done.stdout))["town"].tolist() == table["town"].tolist()
