"""The tensor path, on PyTorch's processor tensors and on a GPU if there is one."""

import pickle
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.base import clone

import elmwood
from elmwood._arrays import cuda
from elmwood._arrays.backend import Backend, namespace, to_host
from elmwood._arrays.gram import GramSum
from elmwood._arrays.linalg import product_rounding
from elmwood._data.blocks.rows import Rows
from elmwood._solvers.ridge.ridge import single_pays

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 4))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
LABELS = np.digitize(Y, [-0.5, 0.5])
on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
MODELS = [
    elmwood.ELMClassifier(effort=0.3),
    elmwood.ELMRegressor(effort=0.3),
    elmwood.ELMRegressor(60, alpha=0),
    elmwood.KernelELMClassifier(n_landmarks=100),
    elmwood.KernelELMRegressor(n_landmarks=100),
    elmwood.NeuroFuzzyClassifier(rules_per_class=3, max_iter=5),
    elmwood.NetworkClassifier((10,), max_iter=5),
    elmwood.NetworkRegressor((10,), max_iter=5),
    elmwood.HierarchicalELMClassifier(layer_sizes=(10, 80)),
    elmwood.HierarchicalELMRegressor(layer_sizes=(10, 80)),
    elmwood.ELMRegressor(40, loss_norm=1),
    elmwood.KernelELMRegressor("rbf"),
    elmwood.ComplexELMRegressor(40),
    elmwood.SemiSupervisedELMClassifier(60),
    elmwood.HiddenLayer(20),
    elmwood.ELMAutoencoder(3),
]


@pytest.fixture(params=["torch", pytest.param("cuda", marks=on_gpu)])
def device(request, monkeypatch):
    """The processor's tensors are made as strict as a GPU's.

    NumPy cannot read them, and they do not mix with one that was made without naming a device.
    """
    monkeypatch.setattr(torch.Tensor, "__array__", lambda *_, **__: pytest.fail("Read by NumPy."))
    with torch.device("meta"):
        yield request.param


@pytest.fixture
def card(monkeypatch):
    """What PyTorch 2.4 would say of one GPU, with `card.free` bytes."""
    card = SimpleNamespace(free=2**36)
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "device": nullcontext,
        "mem_get_info": lambda: (card.free, 2**37),
        "memory_reserved": lambda: 0,
        "memory_allocated": lambda: 0,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    return card


def tensor(array, device):
    return torch.tensor(array, device="cpu" if device == "torch" else device)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_tensors_give_the_model_that_arrays_give(model, device, tmp_path):
    model = clone(model).set_params(random_state=0, dtype="float64")
    method = next(m for m in ("predict_proba", "transform", "predict") if hasattr(model, m))
    y = LABELS if method == "predict_proba" else Y
    expected = getattr(clone(model).fit(X, y), method)(X)
    x = tensor(X, device)
    found = getattr(model.set_params(device=device).fit(x, tensor(y, device)), method)(x)
    assert found.device == x.device
    np.testing.assert_allclose(to_host(found), expected, atol=2e-3)
    elmwood.save(model, tmp_path / "m.elm")
    loaded = elmwood.load(tmp_path / "m.elm")
    np.testing.assert_allclose(getattr(loaded, method)(X), to_host(found), atol=1e-6)


def test_images_and_codes_come_back_as_tensors(device):
    images, x = tensor(X[:, 0].reshape(15, 10, 10), device), tensor(X, device)
    model = elmwood.HierarchicalELMRegressor((2,), device=device).fit(images, Y[:15])
    assert model.predict(images).device == x.device
    coder = elmwood.ELMAutoencoder(4, node="linear", device=device).fit(x)
    torch.testing.assert_close(coder.inverse_transform(coder.transform(x)), x)


def test_bfloat16_means_what_it_holds(device):
    x, y = tensor(X, device).bfloat16(), tensor(Y, device).bfloat16()
    model = elmwood.ELMRegressor(30, random_state=0, device=device)
    expected = clone(model).fit(x.float(), y.float()).predict(x.float())
    torch.testing.assert_close(model.fit(x, y).predict(x), expected)


def test_a_tensor_can_check_an_export(device, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = elmwood.ELMRegressor(30, random_state=0, device=device).fit(X, Y)
    elmwood.export(model, tmp_path / "m.onnx", X=tensor(X, device))
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": X})[0]
    np.testing.assert_allclose(found.ravel(), model.predict(X), atol=1e-6)


def test_a_stream_goes_on_as_it_does_on_the_host(device):
    def streamed(device):
        model = elmwood.ELMRegressor(60, alpha=0.1, random_state=0, device=device)
        model.fit(X[:1000], Y[:1000]).partial_fit(X[1000:1001], Y[1000:1001])
        return model.partial_fit(X[1001:], Y[1001:]).predict(X)

    np.testing.assert_allclose(streamed(device), streamed("cpu"), atol=1e-6)


def test_sums_left_on_the_device_are_pickled_and_saved_as_arrays(device, tmp_path):
    model = elmwood.ELMRegressor(60, alpha=0.1, random_state=0, device=device)
    model.fit(X[:1000], Y[:1000])
    elmwood.save(model, tmp_path / "m.elm", resumable=True)
    pickled = pickle.dumps(model)
    assert b"torch._" not in pickled
    expected = model.partial_fit(X[1000:], Y[1000:]).predict(X)
    for again in pickle.loads(pickled), elmwood.load(tmp_path / "m.elm"):
        found = again.set_params(device="cpu").partial_fit(X[1000:], Y[1000:]).predict(X)
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_a_gram_matrix_by_bands_is_whole(dtype, device, monkeypatch):
    monkeypatch.setattr("elmwood._arrays.gram._BAND", 16)
    rows = X.reshape(120, 50)
    rows = (rows + 1j * rows[::-1] if dtype == "complex128" else rows).astype(dtype)
    sums = GramSum()
    for block in rows[:70], rows[70:]:
        sums.add(tensor(block, device))
    atol = 10**4 * np.finfo(dtype).eps
    np.testing.assert_allclose(to_host(sums.total()), rows.conj().T @ rows, rtol=0, atol=atol)


def test_float32_sums_are_as_precise_as_the_readout_assumes(device):
    rng = np.random.default_rng(0)
    rows = np.tanh(rng.normal(size=(2**15, 8)) @ rng.normal(size=(8, 300)) / 3).astype("float32")
    sums, block = GramSum(), tensor(rows, device)
    sums.add(block)
    exact = rows.T.astype(float) @ rows
    errors = (to_host(sums.total()) - exact) / np.outer(*[exact.diagonal() ** 0.5] * 2)
    assert errors.std() < product_rounding(block)


@pytest.mark.parametrize("noise", [0, 0.03, 1])
def test_cholesky_factors_choose_the_ridge_that_the_host_does(noise, device, monkeypatch):
    monkeypatch.setattr("elmwood._solvers.ridge.alpha._FACTORED_FROM", 0)
    monkeypatch.setattr(namespace(tensor(X, device)).linalg, "eigh", None)
    y = Y + np.random.default_rng(0).normal(0, noise, len(Y))
    host = elmwood.ELMRegressor(200, random_state=0, dtype="float64").fit(X, y)
    found = clone(host).set_params(device=device).fit(X, y)
    assert found.alpha_ == pytest.approx(host.alpha_)


def test_eigenvectors_too_large_for_the_device_are_found_on_the_host(device, monkeypatch):
    monkeypatch.setattr("elmwood._arrays.linalg._MAX_TENSOR_EIGH", 50)
    monkeypatch.setattr(namespace(tensor(X, device)).linalg, "eigh", None)
    host = elmwood.ELMRegressor(200, random_state=0).fit(X[:100], Y[:100])
    found = clone(host).set_params(device=device).fit(X[:100], Y[:100])
    np.testing.assert_allclose(found.predict(X), host.predict(X), atol=1e-6)


def test_float32_is_tried_only_where_it_is_faster(card, monkeypatch):
    rows = Rows(None, 10**6, 10, 1, Backend("cuda"))
    for capability, is_tried in ((8, 9), True), ((9, 0), False):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, c=capability: c)
        assert single_pays(rows, 1000) == is_tried


def test_a_model_from_batches_loads_without_pytorch(device, tmp_path, monkeypatch):
    monkeypatch.setattr("elmwood._data.sources.survey._POOL_ROWS", (500, 500))
    data = elmwood.scan([(X[i : i + 100], Y[i : i + 100]) for i in range(0, len(X), 100)])
    model = elmwood.ELMRegressor(60, random_state=0, device=device).fit(data)
    elmwood.save(model, tmp_path / "m.elm")
    code = (
        "import sys, elmwood; print(elmwood.load('m.elm').predict([[1, 1, 1, 1]])[0]);"
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert float(printed) == pytest.approx(model.predict([[1, 1, 1, 1]])[0])


def test_blocks_follow_free_memory(card):
    def rows(free):
        card.free = free
        return cuda.block_rows("cuda", 2**15)

    assert [rows(2**20), rows(2**32), rows(2**36)] == [256, 1024, 16384]


@pytest.mark.parametrize(
    "model", [elmwood.ELMRegressor(3000), elmwood.KernelELMRegressor(n_landmarks=None)], ids=str
)
def test_a_solve_must_fit_in_the_memory_of_the_gpu(model, card):
    card.free = 10**8
    with pytest.raises(MemoryError, match=r"GPU memory, and 0\.1 GB is free"):
        clone(model).set_params(device="cuda").fit(np.tile(X, (5, 1)), np.tile(Y, 5))


def test_a_gpu_past_the_last_is_named(card):
    with pytest.raises(ValueError, match="the last GPU is 'cuda:0'"):
        elmwood.ELMRegressor(device="cuda:1").fit(X, Y)


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU.")
def test_a_missing_gpu_is_named():
    with pytest.raises(ValueError, match="finds no GPU"):
        elmwood.ELMRegressor(device="cuda").fit(X, Y)


@on_gpu
def test_uploads_arrive_whole_while_the_device_is_busy():
    busy, total = torch.eye(4096, device="cuda"), 0
    for number in range(100):
        busy = busy @ busy
        total = total + cuda.uploaded(torch.full((2**20,), number), "cuda")
    assert (total == 4950).all()


@on_gpu
def test_tf32_costs_no_accuracy(monkeypatch):
    monkeypatch.setattr(cuda, "_FAST_DOUBLE", ())
    x = RNG.normal(size=(50_000, 4))
    y = np.sin(x[:, 0]) + RNG.normal(0, 0.01, len(x))
    model = elmwood.ELMRegressor(500, random_state=0, device="cuda")
    expected = 1 - clone(model).fit(x, y).score(x, y)
    torch.set_float32_matmul_precision("high")
    try:
        assert cuda.uses_tf32(torch.ones(1, device="cuda"))
        model.fit(x, y)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert 1 - model.score(x, y) < 1.1 * expected
