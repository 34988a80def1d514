"""The complex ELM as the equaliser of a nonlinear channel. It needs no data folder."""

from functools import partial

import numpy as np

import elmwood
from benchmarks import harness
from elmwood._basis.complex import FUNCTIONS

TAPS = [0.34 - 0.27j, 0.87 + 0.43j, 0.34 - 0.21j]
SEEDS = range(3)


def channel(n_symbols, rng):
    """The last three values received, and the 4-QAM symbol sent one step before."""
    sent = rng.choice([-0.7, 0.7], n_symbols + 4) + 1j * rng.choice([-0.7, 0.7], n_symbols + 4)
    mixed = np.convolve(sent, TAPS)[: len(sent)]
    deviation = np.sqrt(0.98 / 10**1.6 / 2)
    noise = rng.normal(0, deviation, len(sent)) + 1j * rng.normal(0, deviation, len(sent))
    received = mixed + 0.1 * mixed**2 + 0.05 * mixed**3 + noise
    return np.column_stack([received[4:], received[3:-1], received[2:-2]]), sent[3:-1]


class Linear:
    def fit(self, x, y):
        self.taps = np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y)[0]
        return self

    def predict(self, x):
        return x @ self.taps[:-1] + self.taps[-1]


def trial(make, seed):
    rng = np.random.default_rng(seed)
    training, (x, y) = channel(10_000, rng), channel(30_000, rng)
    seconds, model = harness.best_time(lambda: make(seed).fit(*training), 1)
    found = model.predict(x)
    return np.mean((found.real * y.real < 0) | (found.imag * y.imag < 0)), seconds


def compare(models):
    harness.print_header("equaliser", "symbol errors", "of the linear one's", "fit, s")
    linear = None
    for name, make in {"linear": lambda _: Linear(), **models}.items():
        errors, seconds = np.mean([trial(make, seed) for seed in SEEDS], axis=0)
        linear = linear or errors
        harness.print_row(name, f"{errors:.2%}", f"{errors / linear:.2f}", f"{seconds:.2g}")


def elm(seed, **settings):
    return elmwood.ComplexELMRegressor(random_state=seed, **settings)


def defaults(options):
    compare({"default": elm, "conjugate=False": partial(elm, conjugate=False)})


def nodes(options):
    compare({node: partial(elm, n_nodes=100, node=node) for node in FUNCTIONS})


def run(options):
    harness.run_parts(options, defaults, nodes)
