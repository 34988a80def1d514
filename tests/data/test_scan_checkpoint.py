"""A stopped fit goes on from its checkpoint, and ends with the same model."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.base import clone

import elmwood
from elmwood import ELMRegressor, scan
from elmwood._data.sources import rows, source, survey

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8000, 3))
Y = np.sin(X[:, 0]) + X[:, 1]


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(survey, "_POOL_ROWS", (1000, 1000))
    monkeypatch.setattr(source, "_GROUP_ROWS", 500)


@pytest.fixture
def computed(monkeypatch):
    """The numbers of the parts that passes have worked on."""
    numbers, opened = [], rows.PartedRows._opened
    monkeypatch.setattr(
        rows.PartedRows, "_opened", lambda self, p: numbers.append(p.number) or opened(self, p)
    )
    return numbers


def data(folder, y=Y):
    return scan(
        [(X[i : i + 500], y[i : i + 500]) for i in range(0, len(X), 500)], checkpoint=folder
    )


KILLED = """
import sys, time, numpy as np, elmwood
from elmwood._io.model_file import checkpoint
from elmwood._data.sources import source, survey
checkpoint._SECONDS, checkpoint._SHARE = 0, np.inf
survey._POOL_ROWS, source._GROUP_ROWS = (1000, 1000), 500
def stall(stage, done, total):
    if stage == "Summing rows" and done >= 3000:
        print(flush=True)
        time.sleep(60)
X, y = np.load("x.npy"), np.load("y.npy")
pairs = [(X[i : i + 500], y[i : i + 500]) for i in range(0, len(X), 500)]
elmwood.ELMRegressor(30, random_state=0, verbose=stall).fit(elmwood.scan(pairs, checkpoint="c"))
"""


def test_a_killed_fit_does_only_the_rest(tmp_path, computed):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    command = [sys.executable, "-c", KILLED]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
    resumed = ELMRegressor(30, random_state=0).fit(data(tmp_path / "c"))
    assert sorted(computed)[0] == 6
    whole = ELMRegressor(30, random_state=0).fit(data(None))
    np.testing.assert_array_equal(resumed.predict(X), whole.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        elmwood.ELMClassifier(20, alpha=0),
        elmwood.ELMClassifier(20, device="torch", dtype="float32"),
        elmwood.NetworkClassifier((5,), max_iter=3, alpha=1e-3),
        elmwood.NeuroFuzzyClassifier(rules_per_class=2, max_iter=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_finished_passes_are_not_done_again(tmp_path, computed, model):
    model, labels = clone(model).set_params(random_state=0), X[:, 0] > 0
    first = clone(model).fit(data(tmp_path, labels))
    before = len(computed)
    computed.clear()
    second = model.fit(data(tmp_path, labels))
    # Drawing a larger sample takes a pass that is not kept.
    assert len(computed) <= min(16, before - 16)
    np.testing.assert_array_equal(second.predict_proba(X), first.predict_proba(X))


def test_another_fit_or_other_data_takes_nothing_from_it(tmp_path):
    ELMRegressor(20, random_state=0).fit(data(tmp_path))
    for seed, y in ((1, Y), (0, Y + (X[:, 2] > 2))):
        found, expected = (
            ELMRegressor(20, random_state=seed).fit(data(folder, y)) for folder in (tmp_path, None)
        )
        np.testing.assert_array_equal(found.predict(X), expected.predict(X))


def test_a_damaged_checkpoint_is_done_again(tmp_path):
    expected = ELMRegressor(20, random_state=0).fit(data(tmp_path)).predict(X)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(UserWarning, match="is damaged"):
        model = ELMRegressor(20, random_state=0).fit(data(tmp_path))
    np.testing.assert_array_equal(model.predict(X), expected)
    with pytest.raises(ValueError, match="is a file"):
        data(path)
    with pytest.raises(ValueError, match="random_state"):
        ELMRegressor(20).fit(data(tmp_path))
