"""`elmwood export`."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

LABELS = ["=1+1", "größe", "\x1b[31mred"]


@pytest.fixture
def run(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=90), "kind\x1b": rng.choice(LABELS, 90)})
    frame["target"] = np.array(LABELS)[(frame["size"] > 0) + 1 * (frame["kind\x1b"] == "größe")]
    frame.to_csv("t.csv", index=False)
    assert run("fit t.csv --model fuzzy --set rules_per_class=1 -o m.elm")[0] == 0
    return run


def test_onnx_gives_what_predict_gives(run):
    status, out, _ = run("export m.elm m.onnx --check t.csv")
    assert (status, "\x1b" in out, "Outputs: label, probabilities" in out) == (0, False, True)
    run("predict m.elm t.csv --verbatim -o p.csv")
    session, frame = onnxruntime.InferenceSession("m.onnx"), pd.read_csv("t.csv")
    labels, _ = session.run(
        None, {x.name: frame[[x.name]].to_numpy() for x in session.get_inputs()}
    )
    assert labels.tolist() == pd.read_csv("p.csv").prediction.tolist()
    assert list(json.loads(session.get_modelmeta().custom_metadata_map["targets"])) == ["target"]


@pytest.mark.filterwarnings("default")
def test_rows_that_an_engine_leaves_out_are_counted(run):
    Path("far.csv").write_text("size,kind\x1b\n0.1,größe\n3,größe\n", encoding="utf-8")
    status, out, err = run("export m.elm m.fis --check far.csv")
    assert (status, out.startswith("Wrote m.fis.")) == (0, True)
    assert "Warning: On a .fis file, FuzzyLite" in err
    assert "on 1 of 2 rows" in err


def test_mistakes_get_one_line_and_lose_nothing(run):
    Path("m.elm").rename("m.onnx")
    for line, message in {
        "export m.onnx m.txt": "must end in a format",
        "export m.onnx m.onnx": "also an input",
        "export m.onnx nowhere/m.fll": "no folder",
        "export t.csv m.fll": "not an elmwood model",
    }.items():
        status, out, err = run(line)
        assert (status, out, err.count("\n"), message in err) == (1, "", 1, True)
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "t.csv"]
