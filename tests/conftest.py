"""Running a command as a user does, in an empty folder."""

import csv
import io
import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import elmwood
from elmwood._cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out, newline="")))

    @property
    def frame(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, *more):
        with pytest.raises(SystemExit) as leaving:
            main([*line.split(), *more])
        return Outcome(leaving.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def table(run):
    rng = np.random.default_rng(0)
    x, town = rng.normal(size=150).round(3), rng.choice(["Bern", "Genève", "Chur"], 150)
    frame = pd.DataFrame({"id": range(1, 151), "x": x, "town": town})
    frame["day"] = np.datetime64("2024-01-01") + rng.integers(300, size=150)
    frame["amount"] = (3 * x + (town == "Bern") + rng.normal(0, 0.3, 150)).round(3)
    frame["size"] = pd.cut(frame["amount"], [-99, -1, 2, 99], labels=["low", "mid", "top"])
    frame.to_csv("t.csv", index=False)
    return frame


@pytest.fixture
def fitted(run, table):
    assert run("fit t.csv --ignore amount --set n_nodes=30 -o m.elm").status == 0
    return elmwood.load("m.elm")
