"""The network's loss and gradient, against the plain formulas and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, log_expit, log_softmax

from elmwood._arrays.backend import HOST, Backend
from elmwood._calibration.probabilities import Calibration
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.network.layers import random_network
from elmwood._methods.network.objective import CalibratedLoss, NetworkObjective
from elmwood._solvers.losses import LogisticLoss, SoftmaxLoss, SquaredLoss

FUNCTIONS = {
    "squareplus": lambda z: (z + np.sqrt(z**2 + 0.04)) / 2,
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "sigmoid": expit,
}
ONE_LINK = Calibration(np.array([1.0, 0.2, 0.5, 0.1, 0.3]))
THREE_LINKS = Calibration(np.linspace(0.01, 0.3, 15).reshape(3, 5))


def binary_log_loss(p, t):
    return -t * np.log(p) - (1 - t) * np.log1p(-p)


LOSSES = {
    "squared": (SquaredLoss(), lambda s, t: (s - t) ** 2 / 2),
    "softmax": (SoftmaxLoss(), lambda s, t: -t * log_softmax(s, axis=1)),
    "logistic": (LogisticLoss(), lambda s, t: -t * log_expit(s) - (1 - t) * log_expit(-s)),
    "linked softmax": (
        CalibratedLoss(SoftmaxLoss(), ONE_LINK),
        lambda s, t: -t * np.log(ONE_LINK(s)),
    ),
    "linked logistic": (
        CalibratedLoss(LogisticLoss(), THREE_LINKS),
        lambda s, t: binary_log_loss(THREE_LINKS(s), t),
    ),
}


def problem(sizes=(5,), activation="tanh", n_rows=25, n_outputs=3, seed=0):
    """Weighted rows of 4 inputs, a one and 2 fixed features; a network; and weights for it."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 7))
    x[:, 4] = 1
    targets = np.eye(n_outputs)[rng.integers(n_outputs, size=n_rows)]
    network = random_network(x[:, :5], sizes, n_outputs, activation, rng)
    network = replace(network, direct=np.zeros((n_outputs, 2)))
    block = Block(x, targets, rng.uniform(0.1, 2, n_rows))
    return block, network, rng.normal(size=network.n_weights) / 2


def plain_scores(network, x):
    h = x[:, :4]
    for layer in network.layers:
        z = h @ layer[:, :-1].T + layer[:, -1]
        h = FUNCTIONS[network.activation](z)
    return z + x[:, 5:] @ network.direct.T


@pytest.mark.parametrize(
    ("sizes", "activation", "loss", "n_outputs"),
    [
        *[((5, 3), activation, "softmax", 3) for activation in FUNCTIONS],
        *[((4,), "tanh", loss, 3) for loss in LOSSES],
        ((), "tanh", "softmax", 3),
        ((3, 1, 2), "squareplus", "squared", 1),
    ],
)
def test_loss_is_the_formula_and_gradient_its_differences(sizes, activation, loss, n_outputs):
    block, network, w = problem(sizes, activation, n_outputs=n_outputs)
    fast, plain = LOSSES[loss]
    anchor = np.linspace(-1, 1, len(w))

    def formula(w):
        losses = plain(plain_scores(network.with_vector(w), block.x), block.t).sum(axis=1)
        return np.average(losses, weights=block.w) + 0.05 * np.sum((w - anchor) ** 2)

    value, gradient = NetworkObjective(Rows.of(block), network, fast, 0.1, anchor)(w)
    differences = [(formula(w + step) - formula(w - step)) / 2e-6 for step in 1e-6 * np.eye(len(w))]
    assert value == pytest.approx(formula(w), rel=1e-12)
    assert_allclose(gradient, differences, atol=1e-7)


def evaluated(block, network, w, backend=HOST):
    return np.hstack(NetworkObjective(Rows.of(block, backend), network, SoftmaxLoss(), 0.1)(w))


@pytest.mark.parametrize("seed", range(4))
def test_blocks_of_any_size_give_the_same_sums(monkeypatch, seed):
    block, network, w = problem((6, 4), seed=seed)
    whole = evaluated(block, network, w)
    monkeypatch.setattr("elmwood._data.blocks.rows.block_rows_for", lambda _: (1, 7, 10, 24)[seed])
    assert_allclose(evaluated(block, network, w), whole, atol=1e-13)


def test_threads_give_the_same_sums(monkeypatch):
    block, network, w = problem((60,), n_rows=9001)
    monkeypatch.setattr("elmwood._data.blocks.rows.shares", lambda n, _: [slice(0, n)])
    alone = evaluated(block, network, w)
    parts = [slice(0, 3000), slice(3000, 6000), slice(6000, 9001)]
    monkeypatch.setattr("elmwood._data.blocks.rows.shares", lambda *_: parts)
    assert_allclose(evaluated(block, network, w), alone, atol=1e-12)


def test_sparse_rows_and_float32_give_the_same_sums():
    block, network, w = problem()
    exact = evaluated(block, network, w)
    assert_allclose(evaluated(replace(block, x=sparse.csr_array(block.x)), network, w), exact)
    assert_allclose(evaluated(block, network, w, Backend(dtype="float32")), exact, atol=1e-6)


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_pytorch_gives_the_same_sums(activation):
    pytest.importorskip("torch")
    parts = problem((5, 3), activation)
    assert_allclose(evaluated(*parts, Backend("torch")), evaluated(*parts), atol=1e-13)


def test_a_weight_counts_as_repeats_of_its_row():
    block, network, w = problem()
    counts = np.arange(len(block)) % 4
    repeated = replace(block, w=None)[np.repeat(np.arange(len(block)), counts)]
    weighted = replace(block, w=counts.astype(float))
    assert_allclose(evaluated(weighted, network, w), evaluated(repeated, network, w))
