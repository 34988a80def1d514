"""Sparse and robust readouts: the lasso against scikit-learn's, outliers, and each norm's cost."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
from sklearn.linear_model import (
    ElasticNet,
    HuberRegressor,
    Lasso,
    MultiTaskElasticNet,
    QuantileRegressor,
)

import elmwood
from benchmarks import data, harness
from elmwood._arrays.threads import serial_blas
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import copy_inputs
from elmwood._solvers.norms import norms
from elmwood._solvers.norms.datafit import GramDatafit
from elmwood._solvers.norms.newton import proximal_newton
from elmwood._solvers.norms.problem import PenalisedProblem
from elmwood._solvers.ridge.ridge import moments_of

TABLES = ["concrete", "abalone", "california_housing"]
# Objectives within this share of each other are equal.
EQUAL = 1e-4
SLOWEST = 5
NODES = 100
ROWS = (100, 10_000, 200_000)
READOUTS = {
    "ridge": {},
    "loss 1": {"loss_norm": 1},
    "Huber": {"loss_norm": "huber"},
    "loss inf": {"loss_norm": "inf"},
    "loss 0.5": {"loss_norm": 0.5},
    "penalty 1": {"penalty_norm": 1},
    "penalty 1 by node": {"penalty_norm": 1, "sparse_by": "node"},
    "penalty 0": {"penalty_norm": 0},
}
regressor = partial(elmwood.ELMRegressor, random_state=0)


def lasso_value(errors, beta, alpha):
    return errors @ errors + alpha * np.abs(beta).sum()


def peer_seconds(makers, hidden, y, is_equal, most_seconds):
    """The time of the first of these ever more exact settings that reaches our objective."""
    for make in makers:
        seconds, peer = harness.best_time(lambda make=make: make().fit(hidden, y), 3, 0.1)
        if is_equal(peer):
            return seconds, ""
        if seconds > most_seconds:
            break
    return seconds, "over "


def lasso_on(hidden, y, alpha):
    """Our readout alone, from the same H as the peers."""
    given = SimpleNamespace(size=hidden.shape[1], write=copy_inputs)
    with serial_blas():
        moments = moments_of(Rows.of(Block(hidden, y[:, None])), given)
        datafit = GramDatafit.of(moments, np.ones(1), fit_intercept=True)
        problem = PenalisedProblem(datafit, norms.ElasticNet(), alpha, 1e-6, 200)
        return proximal_newton(problem, datafit.origin())


def lasso_row(name, table, n_nodes, share):
    x, y = table.x_train, table.y_train
    layer = elmwood.HiddenLayer(n_nodes, random_state=0).fit(x)
    making, hidden = harness.best_time(partial(layer.transform, x), 3, 0.1)
    hidden = np.asfortranarray(hidden)
    alpha = share * 2 * np.abs(hidden.T @ (y - y.mean())).max()
    ours = regressor(init=layer, penalty_norm=1, alpha=alpha)
    whole, _ = harness.best_time(partial(ours.fit, x, y), 5, 0.2)
    alone, _ = harness.best_time(partial(lasso_on, hidden, y, alpha), 5, 0.2)
    goal = (1 + EQUAL) * lasso_value(ours.predict(x) - y, ours.beta_, alpha)

    def is_equal(peer):
        return lasso_value(peer.predict(hidden) - y, peer.coef_, alpha) <= goal

    descent = partial(Lasso, alpha / (2 * len(y)), precompute=True, tol=0, random_state=0)
    ladders = [
        [partial(descent, max_iter=2**k, selection=order) for k in range(5, 20)]
        for order in ("cyclic", "random")
    ]
    seconds, word = min(
        peer_seconds(each, hidden, y, is_equal, SLOWEST * alone) for each in ladders
    )
    ratios = (f"{word}{ratio:.1f}×" for ratio in (seconds / alone, (making + seconds) / whole))
    harness.print_row(name, n_nodes, share, ours.n_nodes_, 1000 * alone, 1000 * whole, *ratios)


def lasso(options):
    """Lasso has its Gram matrix and its better order, and stops once it equals our objective."""
    titles = "readout, ms", "fit, ms", "Lasso / readout", "H and Lasso / fit"
    harness.print_header("set", "nodes", "alpha / greatest", "kept", *titles)
    for name in data.names(options, TABLES):
        table = data.load(options, name).standardised()
        for n_nodes, share in ((200, 1e-2), (500, 1e-3), (500, 1e-4)):
            lasso_row(name, table, n_nodes, share)


def waves(n_rows, n_outputs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, 8))
    y = np.sin(x @ rng.normal(size=(8, n_outputs)) / 3) + 0.1 * rng.standard_t(
        3, (n_rows, n_outputs)
    )
    return x, y if n_outputs > 1 else y[:, 0]


def against_descent(layer, x, y, make, l1_ratio, **settings):
    """At a hundredth of the weight that keeps no node. The peer stops once it is equal."""
    making, hidden = harness.best_time(partial(layer.transform, x), 9, 0.1)
    hidden = np.asfortranarray(hidden, float)
    slope = np.linalg.norm((hidden.T @ (y - y.mean(axis=0))).reshape(NODES, -1), axis=1).max() / 50
    ours = regressor(init=layer, alpha=slope / l1_ratio, l1_ratio=l1_ratio, **settings)
    seconds, _ = harness.best_time(partial(ours.fit, x, y), 9, 0.2)

    def value(errors, beta):
        sizes = np.linalg.norm(beta.reshape(len(beta), -1), axis=1)
        return np.square(errors).sum() + slope * sizes @ (1 + (1 / l1_ratio - 1) * sizes)

    goal = (1 + EQUAL) * value(ours.predict(x) - y, ours.beta_)
    # scikit-learn halves its squared terms, and averages over the rows.
    strength = slope / len(y) * (1 / l1_ratio - 0.5)
    peer = partial(make, strength, l1_ratio=slope / (2 * len(y)) / strength, tol=0)
    theirs, word = peer_seconds(
        [partial(peer, max_iter=2**k) for k in range(3, 20)],
        hidden,
        y,
        lambda fit: value(fit.predict(hidden) - y, fit.coef_.T) <= goal,
        SLOWEST * seconds,
    )
    return f"{1000 * seconds:.3g}, {word}{(making + theirs) / seconds:.1f}×"


def against_huber(layer, x, y):
    """HuberRegressor fits its own scale, and minimises our objective over that scale."""
    peer = HuberRegressor(alpha=0.1)
    theirs, _ = harness.best_time(lambda: peer.fit(layer.transform(x), y), 3, 0.2)
    threshold, alpha = peer.epsilon * peer.scale_, peer.alpha * peer.scale_
    ours = regressor(init=layer, loss_norm="huber", huber_threshold=threshold, alpha=alpha)
    seconds, _ = harness.best_time(partial(ours.fit, x, y), 9, 0.2)
    fits = (ours.predict(x), ours.beta_), (peer.predict(layer.transform(x)), peer.coef_)
    mine, other = (huber_value(fit - y, beta, threshold, alpha) for fit, beta in fits)
    return compared(seconds, theirs, other / mine)


def against_quantiles(layer, x, y):
    ours = regressor(init=layer, loss_norm=1, penalty_norm=1, alpha=1)
    seconds, _ = harness.best_time(partial(ours.fit, x, y), 9, 0.2)
    if len(y) > 10_000:
        return f"{1000 * seconds:.0f}, peer not run"
    peer = QuantileRegressor(alpha=0.5 / len(y), solver="highs-ipm")
    theirs, _ = harness.best_time(lambda: peer.fit(layer.transform(x), y), 3, 0.2)
    fits = (ours.predict(x), ours.beta_), (peer.predict(layer.transform(x)), peer.coef_)
    mine, other = (np.abs(fit - y).sum() + np.abs(beta).sum() for fit, beta in fits)
    return compared(seconds, theirs, other / mine)


def compared(seconds, theirs, objectives):
    """The peer's time is a lower bound if it stopped short, and void if it did better."""
    word = "over " if objectives > 1 + EQUAL else "" if objectives > 1 - EQUAL else "UNEQUAL "
    return f"{1000 * seconds:.3g}, {word}{theirs / seconds:.1f}×"


def sizes(options):
    """Milliseconds of a whole fit, and the time of H and the peer over that."""
    net = partial(ElasticNet, precompute=True, selection="random", random_state=0)
    tasks = partial(MultiTaskElasticNet, selection="random", random_state=0)
    descent = partial(against_descent, make=net, l1_ratio=1, penalty_norm=1)
    peers = {
        "lasso": (1, descent),
        "elastic net": (1, partial(descent, l1_ratio=0.5, penalty_norm="elastic_net")),
        "by node, 5 outputs": (5, partial(descent, make=tasks, sparse_by="node")),
        "Huber": (1, against_huber),
        "loss 1, penalty 1": (1, against_quantiles),
    }
    harness.print_header("readout", *(f"{n_rows:,} rows" for n_rows in ROWS))
    layer = elmwood.HiddenLayer(NODES, random_state=0).fit(waves(1000, 1)[0])
    for name, (n_outputs, compare) in peers.items():
        harness.print_row(name, *(compare(layer, *waves(n_rows, n_outputs)) for n_rows in ROWS))


def growth(options):
    """Milliseconds of a whole fit with a chosen alpha, as the rows grow."""
    harness.print_header("readout", *(f"{n_rows:,} rows" for n_rows in ROWS))
    for name, settings in READOUTS.items():
        fits = (partial(regressor(NODES, **settings).fit, *waves(n_rows, 1)) for n_rows in ROWS)
        harness.print_row(name, *(1000 * harness.best_time(fit, 3, 0.1)[0] for fit in fits))


def outputs(options):
    """Accuracy and seconds on 2,000 rows of letter's 26 classes, and seconds for 26 values."""
    harness.print_header("readout", "200 nodes", "grown nodes", "26 values, 200 nodes")
    table = data.load(options, "letter")
    table = replace(table, x_train=table.x_train[:2000], y_train=table.y_train[:2000])
    for name, settings in READOUTS.items():
        make = partial(elmwood.ELMClassifier, random_state=0, **settings)
        results = (harness.measure(partial(make, n), table, 2, 0.3) for n in (200, "auto"))
        cells = [f"{r.score:.3f}, {r.seconds:.2f} s" for r in results]
        fit = partial(regressor(200, **settings).fit, *waves(2000, 26))
        harness.print_row(name, *cells, f"{harness.best_time(fit, 2, 0.3)[0]:.2f} s")


def huber_value(errors, beta, threshold, alpha):
    inside = np.minimum(np.abs(errors), threshold)
    return inside @ (2 * np.abs(errors) - inside) + alpha * beta @ beta


def moved(y, reach, rng):
    return y + (rng.random(len(y)) < 0.1) * rng.uniform(-reach, reach, len(y))


def sinc(options):
    """Test RMSE with a tenth of the targets moved by up to ±5: the median and worst of 5 seeds."""
    harness.print_header("rows", "noise", "nodes", "ridge", "loss 1", "Huber", "worst 1 / ridge")
    grid = np.linspace(-10, 10, 2001)[:, None]
    for n_rows, noise in ((500, 0.0), (5000, 0.2)):
        for n_nodes in ("auto", 50):
            errors = np.empty((5, 3))
            for seed in range(5):
                rng = np.random.default_rng(seed)
                x = rng.uniform(-10, 10, (n_rows, 1))
                y = moved(np.sinc(x[:, 0] / np.pi) + rng.uniform(-noise, noise, n_rows), 5, rng)
                for k, loss in enumerate((2, 1, "huber")):
                    model = regressor(n_nodes, loss_norm=loss, random_state=seed).fit(x, y)
                    errors[seed, k] = np.mean((model.predict(grid) - np.sinc(grid / np.pi).T) ** 2)
            errors = np.sqrt(errors)
            worst = (errors[:, 1] / errors[:, 0]).max()
            harness.print_row(n_rows, noise, n_nodes, *np.median(errors, axis=0), worst)


def defaults(options):
    """Test score, nodes and seconds with all else at its default. Outliers reach 20 deviations."""
    readouts = {
        name: READOUTS[name] for name in ("ridge", "penalty 1", "penalty 0", "loss 1", "Huber")
    }
    harness.print_header("set", *readouts)
    for name in data.names(options, TABLES):
        table = data.load(options, name)
        y = moved(table.y_train, 20 * table.y_train.std(), np.random.default_rng(0))
        for title, rows in ((name, table), ("with 10% outliers", replace(table, y_train=y))):
            results = (harness.measure(partial(regressor, **s), rows, 1) for s in readouts.values())
            cells = (f"{r.score:.3f}, {r.model.n_nodes_}, {r.seconds:.2f} s" for r in results)
            harness.print_row(title, *cells)


def load_compiled_loops():
    x, y = waves(10_000, 1)
    regressor(NODES, penalty_norm=0).fit(x, y).hidden_layer_.transform(x)
    regressor(NODES, alpha=1).fit(x, y)
    regressor().fit(x[:500], y[:500])


def run(options):
    load_compiled_loops()
    harness.run_parts(options, lasso, sizes, growth, outputs, sinc, defaults)
