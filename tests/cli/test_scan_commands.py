"""The commands on folders, and on tables that are read in parts."""

import io
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from elmwood._cli import large, training
from elmwood._data.readers import joined
from elmwood._data.readers.formats import chunks
from elmwood._data.sources import survey

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(3000, 2)).round(4), columns=["a", "b"]).sort_values("a")
FRAME["town"] = RNG.choice(["Oslo", "Rome"], len(FRAME))
FRAME["label"] = np.where(FRAME.a > 0, "high", "low")
FIT = "--set n_nodes=30 --json"


@pytest.fixture
def run(run, monkeypatch):
    monkeypatch.setattr(chunks, "_TEXT_BYTES", 12_000)
    monkeypatch.setattr(joined, "_SAMPLE_ROWS", (400, 400))
    monkeypatch.setattr(survey, "_POOL_ROWS", (1000, 1000))
    FRAME.to_csv("t.csv", index=False)
    Path("d").mkdir()
    for number in range(3):
        FRAME[1000 * number :][:1000].to_csv(f"d/{number}.csv", index=False)

    def checked(line, status=0):
        done = run(line)
        assert done.status == status, done.err
        return done.err if status else done.json if "--json" in line else done.out

    return checked


def test_a_folder_gives_what_one_file_gives(run):
    whole, parts = (run(f"fit {data} {FIT} -o m.elm") for data in ("t.csv", "d"))
    assert parts["score"] == whole["score"]
    assert run("evaluate m.elm d --json") == run("evaluate m.elm t.csv --json")
    assert run("predict m.elm d --keep a") == run("predict m.elm t.csv --keep a")
    run("predict m.elm d --proba -o p.parquet")
    assert len(pd.read_parquet("p.parquet")) == len(FRAME)
    assert "read as data" in run("predict m.elm d -o d/p.csv", 1)


def test_predictions_in_parts_keep_their_rows(run, monkeypatch):
    run(f"fit t.csv {FIT} -o m.elm")
    lines = Path("t.csv").read_text().splitlines(keepends=True)
    Path("new.csv").write_text("".join(x + ",,,\n" * (at % 2) for at, x in enumerate(lines)))
    whole = run("predict m.elm new.csv")
    monkeypatch.setattr(large, "_READ_WHOLE", 0)
    assert run("predict m.elm new.csv") == whole
    Path("p.csv").write_text("earlier")
    Path("new.csv").write_text("".join(lines) + "1x,2,Oslo,low\n")
    assert "row 3001" in run("predict m.elm new.csv -o p.csv", 1)
    assert Path("p.csv").read_text() == "earlier"


def test_a_table_too_large_for_memory_is_streamed(run, monkeypatch):
    monkeypatch.setattr(large, "_COPIES", 10**5)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    result = run(f"fit t.csv {FIT} -o m.elm --report r.html")
    assert "judged on" in result["notes"][0]
    assert result["rows"] == 3000
    assert 500 < result["scored_rows"] < 700
    assert result["score"] > 0.95 > 0.6 > result["baseline"]
    predictions = pd.read_csv(io.StringIO(run("predict m.elm t.csv"))).prediction
    assert np.mean(predictions == FRAME.label.to_numpy()) > 0.95
    assert "pass --test" in run("fit t.csv --group town", 1)


def test_a_small_held_out_share_is_not_trained_on_and_that_is_said(run, monkeypatch):
    monkeypatch.setattr(training, "_MOST_HELD_OUT", 15)
    result = run(f"fit d {FIT} --checkpoint c")
    assert result["rows"] + result["scored_rows"] == 3000
    assert "were not trained on" in result["notes"][-1]
    assert list(Path("c").iterdir())


def test_copies_in_other_chunks_cannot_flatter_the_score(run):
    noise = FRAME.sample(150, random_state=0).assign(label=RNG.choice(["x", "y"], 150))
    copies = pd.concat([noise] * 20).sort_values("label", kind="stable")
    copies.to_csv("copies.csv", index=False)
    line = "fit copies.csv --stream --json --set n_nodes=400 --set weight_scale=5"
    assert run(line)["score"] < 0.75
    pd.concat([noise, noise.assign(a=noise.a + 1)]).to_csv("test.csv", index=False)
    result = run(line + " --test test.csv")
    assert "same inputs as a training row: 150." in result["notes"][-1]
    assert result["without_copies"] < result["score"]
