"""elmwood leaves the process as it found it."""

import csv
import gc
import os
import pickle
import random
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import is_classifier
from threadpoolctl import threadpool_info

import elmwood
from elmwood._inspect.report.figures import picture

X = np.random.default_rng(0).normal(size=(90, 3)) + 4 * np.eye(3)[np.arange(90) % 3]


@pytest.mark.parametrize("limit", ["shared", "own"])
def test_blas_limits_survive_overlapping_fits_and_users_limits_work(limit):
    kinds = {
        each.get("threading_layer") for each in threadpool_info() if each["user_api"] == "blas"
    }
    if kinds != {"pthreads"}:
        pytest.skip("needs OpenBLAS on its own threads")
    script = Path(__file__).with_name("thread_limits.py")
    done = subprocess.run([sys.executable, script, limit], capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr


def state():
    return {
        "environment": dict(os.environ),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "NumPy": (np.geterr(), np.get_printoptions()),
        "random": (random.getstate(), pickle.dumps(np.random.get_state())),  # noqa: NPY002
        "csv": csv.field_size_limit(),
        "interpreter": (gc.get_threshold(), list(sys.meta_path), Path.cwd()),
    }


def test_fitting_saving_and_reading_change_no_setting(tmp_path):
    def use(name):
        model = getattr(elmwood, name)()
        model.fit(X, np.arange(90) % 3 if is_classifier(model) else X[:, 0])
        elmwood.save(model, tmp_path / f"{name}.elm")
        elmwood.load(tmp_path / f"{name}.elm")
        elmwood.read_table(tmp_path / "table.csv")

    np.savetxt(tmp_path / "table.csv", X, delimiter=",", header="a,b,c", comments="")
    names = [name for name in elmwood.__all__ if name[0].isupper()]
    # Other libraries change settings as they are imported.
    list(map(use, names))
    csv.field_size_limit(131072)
    before = state()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, names))
    use(names[0])
    assert state() == before


def test_pictures_drawn_at_once_leave_the_style_and_the_warning_filters():
    matplotlib = pytest.importorskip("matplotlib")

    def draw(_):
        picture("a line", lambda ax: ax.plot([0, 1]))

    draw(0)
    before = state(), dict(matplotlib.rcParams.copy())
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(draw, range(6)))
    assert (state(), dict(matplotlib.rcParams.copy())) == before
