"""The GPU tests, then mnist beside plain PyTorch scripts. It needs a CUDA device."""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import torch
from sklearn.base import clone

import elmwood
from benchmarks.harness import best_time, print_header, print_row, run_parts
from benchmarks.one_pass import arrays

DEVICE = "cuda"
NODES, KERNEL_ROWS = (500, 2000, 8000, 32_000), (5000, 20_000, 60_000)
ALPHA, KERNEL_ALPHA, GAMMA = 1.0, 0.01, 0.02
PRECISIONS = torch.float32, torch.float64


def plain_solve(matrix, right, alpha):
    matrix.diagonal().add_(alpha)
    return torch.cholesky_solve(right, torch.linalg.cholesky_ex(matrix)[0])


def plain_elm(n_nodes, dtype, x, y):
    weights = torch.randn(x.shape[1], n_nodes, device=x.device, dtype=dtype) / x.shape[1] ** 0.5
    biases = torch.randn(n_nodes, device=x.device, dtype=dtype) / 4

    def hidden(rows):
        return torch.addmm(biases, rows.to(dtype), weights).relu_()

    h = hidden(x)
    beta = plain_solve(h.T @ h, h.T @ torch.nn.functional.one_hot(y).to(dtype), ALPHA)
    return SimpleNamespace(predict=lambda rows: (hidden(rows) @ beta).argmax(1))


def plain_kernel(dtype, x, y):
    def kernel(rows):
        return torch.cdist(rows.to(dtype), x.to(dtype)).square_().mul_(-GAMMA).exp_()

    beta = plain_solve(kernel(x), torch.nn.functional.one_hot(y).to(dtype), KERNEL_ALPHA)
    return SimpleNamespace(predict=lambda rows: (kernel(rows) @ beta).argmax(1))


def ours(model, device=None):
    return lambda x, y: clone(model).set_params(random_state=0, device=device or DEVICE).fit(x, y)


def timed(work, most_seconds=6):
    def finished():
        result = work()
        torch.cuda.synchronize()
        return result

    torch.cuda.empty_cache()
    return best_time(finished, 3, most_seconds)


@cache
def mnist(folder):
    data = arrays(SimpleNamespace(data=folder), "mnist")
    parts = data.x_train, data.y_train, data.x_test, data.y_test
    return [torch.tensor(part, device=DEVICE.replace("torch", "cpu")) for part in parts]


def measured(options, fit, n_rows=None):
    """The accuracy on the test rows, and the time of `fit` from tensors on the GPU."""
    x, y, x_test, y_test = mnist(options.data)
    try:
        seconds, model = timed(partial(fit, x[:n_rows], y[:n_rows]))
    except MemoryError, torch.cuda.OutOfMemoryError:
        return "out of memory"
    return f"{(model.predict(x_test) == y_test).double().mean():.2%}, {seconds:.3g} s"


def tests(options):
    path = Path(__file__).parent.parent / "tests" / "arrays" / "test_gpu.py"
    subprocess.run([sys.executable, "-m", "pytest", "-q", path], check=True)


def limit(options):
    print_header("precision", "matrix product, TFLOP/s")
    for dtype in PRECISIONS:
        left, right = torch.randn(2, 16384, 16384, dtype=dtype, device=DEVICE)
        print_row(dtype, 2 * len(left) ** 3 / timed(partial(torch.mm, left, right))[0] / 1e12)


def nodes(options):
    print_header("nodes", "elmwood", "plain, float32", "plain, float64", 'elmwood, alpha="auto"')
    for n in NODES:
        given, chosen = (elmwood.ELMClassifier(n, node="relu", alpha=a) for a in (ALPHA, "auto"))
        fits = ours(given), *(partial(plain_elm, n, dtype) for dtype in PRECISIONS), ours(chosen)
        print_row(n, *(measured(options, fit) for fit in fits))


def kernel(options):
    print_header("rows", "elmwood", "plain, float32", "plain, float64")
    model = elmwood.KernelELMClassifier(
        "rbf", gamma=GAMMA, alpha=KERNEL_ALPHA, n_landmarks=None, scaling="none"
    )
    fits = ours(model), *(partial(plain_kernel, dtype) for dtype in PRECISIONS)
    for n in KERNEL_ROWS:
        print_row(n, *(measured(options, fit, n) for fit in fits))


def models(options):
    print_header("model", "GPU", "CPU")
    for model in (
        elmwood.ELMClassifier(500, node="relu", alpha=ALPHA),
        elmwood.ELMClassifier(8000, node="relu", alpha=ALPHA),
        elmwood.KernelELMClassifier(),
        elmwood.NetworkClassifier(),
        elmwood.HierarchicalELMClassifier(),
    ):
        print_row(model, *(measured(options, ours(model, device)) for device in (DEVICE, "cpu")))


def run(options):
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    run_parts(options, tests, limit, nodes, kernel, models)
