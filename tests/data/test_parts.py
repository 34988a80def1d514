"""Batches, Dask and tensors give the models that arrays give."""

import json
import os
import subprocess
import sys
import tracemalloc
from itertools import pairwise
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.metrics import r2_score

import elmwood
from elmwood import ELMClassifier, ELMRegressor, HiddenLayer
from elmwood._cli import main
from elmwood._data.sources import source, survey
from elmwood._data.sources.source import Batches
from elmwood._solvers.growth.tuning import TUNING

RNG = np.random.default_rng(0)
X = RNG.normal(size=(9000, 4))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + RNG.normal(0, 0.1, len(X))
LABELS = np.array(["low", "middle", "high"], object)[np.digitize(Y, [-1, 0.5])]
WEIGHTS = RNG.integers(0, 3, len(X)).astype(float)
FRAME = pd.DataFrame(X).add_prefix("x").assign(sign=np.where(X[:, 1] > 0, "plus", "minus"))
SIZES = (10, 0, 3000, 1, 989, 5000)
ENDS = np.cumsum([0, *SIZES])


@pytest.fixture(autouse=True)
def _small_sample(monkeypatch):
    monkeypatch.setattr(survey, "_POOL_ROWS", (2000, 2000))
    monkeypatch.setattr(source, "_GROUP_ROWS", 900)


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def on_cluster(client):
    import dask

    with dask.config.set(scheduler=client):
        yield client


def batches(*arrays):
    pieces = [tuple(a[i:j] for a in arrays) for i, j in pairwise(ENDS)]
    return Batches(lambda: pieces if len(arrays) > 1 else (piece[0] for piece in pieces))


def lazy(array):
    return da.from_array(array, (SIZES, *[2] * (array.ndim - 1)))


FORMS = {
    "batches": lambda x, y, w: (batches(x, y, w), None, None),
    "dask": lambda x, y, w: (lazy(x), lazy(y), lazy(w)),
    "dask with other chunks": lambda x, y, w: (lazy(x), da.from_array(y, 777), w),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_on_the_same_nodes_every_source_gives_the_same_model(form, alpha):
    layer = HiddenLayer(40, random_state=0).fit(X)
    expected = ELMRegressor(init=layer, alpha=alpha).fit(X, Y, WEIGHTS)
    data = FORMS[form](X, Y, WEIGHTS)
    model = ELMRegressor(init=layer, alpha=alpha).fit(*data)
    np.testing.assert_allclose(np.asarray(model.predict(data[0])), expected.predict(X), atol=1e-7)
    assert model.score(*data) == pytest.approx(r2_score(Y, model.predict(X), sample_weight=WEIGHTS))


@pytest.mark.parametrize("form", ["batches", "dask"])
def test_frames_with_named_targets_and_balanced_classes(form):
    layer = HiddenLayer(40, random_state=0).fit(FRAME)
    settings = {"init": layer, "alpha": 0.1, "class_weight": "balanced"}
    expected = ELMClassifier(**settings).fit(FRAME, LABELS, WEIGHTS)
    table = FRAME.assign(label=LABELS, weight=WEIGHTS).iloc[:, ::-1]
    data = batches(table) if form == "batches" else dd.from_pandas(table, npartitions=5)
    model = ELMClassifier(**settings).fit(data, "label", "weight")
    scores = np.asarray(model.decision_function(data))
    np.testing.assert_allclose(scores, expected.decision_function(FRAME), atol=1e-7)
    np.testing.assert_array_equal(np.asarray(model.predict(data)), expected.predict(FRAME))
    assert model.score(data, "label") == pytest.approx(expected.score(FRAME, LABELS))


def test_sparse_batches():
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 3000))], "csr")
    model = ELMRegressor(100, random_state=0).fit(batches(wide, Y))
    batch = ELMRegressor(init=model, alpha=model.alpha_, dtype="float64").fit(wide, Y)
    np.testing.assert_allclose(model.predict(wide), batch.predict(wide), atol=1e-2)


def test_rows_sorted_by_class_do_as_well_as_shuffled_ones():
    order = np.argsort(LABELS, kind="stable")
    model = ELMClassifier(random_state=0).fit(batches(X[order], LABELS[order]))
    assert (
        model.score(X, LABELS)
        > ELMClassifier(random_state=0).fit(X, LABELS).score(X, LABELS) - 0.01
    )


def test_target_means_do_not_leak_through_the_sample():
    table = pd.DataFrame({"id": RNG.integers(1500, size=len(X)).astype(str), "x": X[:, 0]})
    model = ELMRegressor(50, random_state=0).fit(batches(table, RNG.normal(size=len(X))))
    assert model.predict(table).std() < 0.08


@pytest.mark.parametrize(
    "model",
    [
        ELMClassifier(random_state=0),
        ELMClassifier(100, random_state=0, verbose=True),
        elmwood.NeuroFuzzyClassifier(rules_per_class=6, max_iter=6, random_state=0),
        elmwood.NetworkClassifier((20,), max_iter=4, random_state=0),
        elmwood.KernelELMClassifier(n_landmarks=150, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_models_train_on_a_cluster(on_cluster, model, monkeypatch):
    monkeypatch.setitem(vars(TUNING), "max_rows", 2500)
    table = dd.from_pandas(FRAME.assign(label=LABELS), npartitions=3)
    model.fit(table.drop(columns="label"), table["label"])
    probabilities = model.predict_proba(table)
    assert isinstance(probabilities, da.Array)
    np.testing.assert_allclose(probabilities.compute(), model.predict_proba(FRAME), atol=1e-4)
    score = model.score(table, "label")
    assert score == pytest.approx(model.score(FRAME, LABELS), abs=1e-3)
    assert score > 0.8


@pytest.mark.parametrize(
    "model",
    [
        ELMRegressor(20, penalty_norm=1, alpha=1.0),
        ELMRegressor(20, loss_norm="huber", alpha=1.0),
        ELMRegressor(20, alpha=1.0, constraints=[elmwood.constraints.Monotonic(0)]),
    ],
    ids=["lasso", "huber", "constraints"],
)
def test_other_objectives_give_the_same_model_in_a_few_passes(model):
    passes, data = [], batches(X, Y)
    model.set_params(init=HiddenLayer(20, random_state=0).fit(X), random_state=0)
    found = model.fit(Batches(lambda: passes.append(1) or data.read())).predict(X)
    assert len(passes) <= 7
    assert r2_score(model.fit(X, Y).predict(X), found) > 0.99


def test_an_autoencoder_learns_from_batches():
    model = elmwood.ELMAutoencoder(4, random_state=0).fit(batches(X))
    assert r2_score(X, model.inverse_transform(model.transform(batches(X)))) > 0.8


def test_what_needs_all_rows_says_so(monkeypatch):
    for use in (elmwood.ELMClustering().fit, ELMRegressor(5).fit(X, Y).importances):
        with pytest.raises(TypeError, match="needs its rows in memory"):
            use(batches(X))
    monkeypatch.setattr("elmwood._arrays.memory._ALWAYS_FITS", 0)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**6))
    with pytest.raises(MemoryError, match="loss_norm=1 holds all 9,000 rows"):
        ELMRegressor(loss_norm=1).fit(batches(X, Y))


def test_the_command_line_trains_on_a_scheduler(client, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(target=Y).to_parquet("t.parquet", row_group_size=1000)
    monkeypatch.setattr("elmwood._data.readers.files._CELLS_OF_A_PIECE", 15_000)
    scores, before = [], client.run(lambda dask_worker: dask_worker.state.executed_count)
    for where in (["--scheduler", client.scheduler.address], ["--stream"]):
        with pytest.raises(SystemExit):
            main(["fit", "t.parquet", "--set", "n_nodes=40", "--json", *where])
        scores.append(json.loads(capsys.readouterr().out)["score"])
    assert scores[0] == pytest.approx(scores[1])
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(after.values()) > sum(before.values()) + 9


@pytest.fixture
def with_lone_workers():
    """Workers with no nanny, since some versions of Dask hang on closing after a restart."""
    import dask

    cluster = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    command += ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
    with cluster, Client(cluster, set_as_default=False) as client:
        workers = [subprocess.Popen(command) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            with dask.config.set(scheduler=client):
                yield
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.usefixtures("with_lone_workers")
def test_a_killed_worker_changes_nothing(tmp_path):
    def dies_once(z, marker=tmp_path / "died", home=os.getpid()):  # noqa: B008
        if os.getpid() != home and not marker.exists():
            marker.touch()
            os._exit(1)
        return np.tanh(z)

    layer = HiddenLayer(30, node=dies_once, random_state=0).fit(X)
    model = ELMRegressor(init=layer, alpha=0.1).fit(lazy(X), lazy(Y))
    assert (tmp_path / "died").exists()
    expected = ELMRegressor(init=layer, alpha=0.1).fit(X, Y)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=1e-8)


def test_tensors_go_in_and_come_out():
    model = ELMRegressor(40, random_state=0, device="torch").fit(torch.tensor(X), torch.tensor(Y))
    predictions = model.predict(torch.tensor(X))
    assert isinstance(predictions, torch.Tensor)
    np.testing.assert_allclose(predictions, ELMRegressor(40, random_state=0).fit(X, Y).predict(X))
    assert model.score(torch.tensor(X), torch.tensor(Y)) > 0.5


def test_a_memory_map_is_an_array(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    first, second = (ELMRegressor(40, random_state=0).fit(x, Y).predict(x) for x in (X, mapped))
    np.testing.assert_array_equal(first, second)


def test_memory_does_not_grow_with_the_batches():
    def peak(count):
        tracemalloc.start()
        ELMRegressor(20, alpha=1).fit(Batches(lambda: ((X + i, Y) for i in range(count))))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)
    assert peak(100) < 1.5 * peak(20)


def shrinking():
    pieces = [(X, Y)] * 9
    return Batches(lambda: pieces.pop() and pieces)


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (shrinking, None, "later pass found 63,000 rows where the first found 72,000"),
        (lambda: Batches(list), None, "no rows"),
        (lambda: Batches(lambda: [(X, Y), (X[:, :2], Y)]), None, "Batch 2 and Batch 1 differ"),
        (lambda: Batches(lambda: [(X, Y), (X, Y[1:])]), None, "Batch 2: X has 9,000 rows"),
        (lambda: batches(np.where(X[-1, 0] == X, np.inf, X), Y), None, "infinity"),
        (lambda: batches(FRAME), "price", "Batch 1: There is no column 'price'"),
        (lambda: batches(FRAME), Y, "column names"),
        (lambda: lazy(X), Y[1:], "9,000 rows, but y"),
        (lambda: iter([(X, Y)]), None, "elmwood.scan"),
    ],
)
def test_bad_parts_are_named(data, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ELMRegressor(10).fit(data(), y)
