"""Speeded-up SCG against SCG, the published parabola and L-BFGS, on both models' objectives."""

import time
from dataclasses import dataclass
from unittest import mock

import numpy as np

import elmwood
from benchmarks import data, harness
from elmwood._arrays.threads import serial_blas
from elmwood._solvers.descent import Status, minimize

ITERATIONS = 100
MOST_PASSES = 400
OTHERS = ("sscg", "parabola", "lbfgs")


@dataclass(frozen=True)
class Trace:
    """The loss, and the passes and seconds spent so far, after each iteration."""

    losses: np.ndarray
    passes: np.ndarray
    seconds: np.ndarray
    stalled: bool

    @property
    def seconds_an_iteration(self):
        count = min(len(self.losses), ITERATIONS)
        return self.seconds[count - 1] / count

    def cost_of(self, loss):
        """The passes and seconds to reach `loss`, or infinity."""
        # Float32 sums cannot tell closer losses apart.
        reached = np.flatnonzero(self.losses <= loss * (1 + 1e-6))
        if not len(reached):
            return np.array([np.inf, np.inf])
        return np.array([self.passes[reached[0]], self.seconds[reached[0]]])


def trace(objective, start, solver, target=np.inf):
    """Run for `ITERATIONS`, and on until the loss is down to `target` or passes run out."""
    n_passes, steps = 0, []

    def counted(w):
        nonlocal n_passes
        n_passes += 1
        return objective(w)

    def note(_, loss):
        steps.append((loss, n_passes, time.perf_counter() - began))
        return (len(steps) >= ITERATIONS and loss <= target) or n_passes >= MOST_PASSES

    with serial_blas():
        began = time.perf_counter()
        result = minimize(counted, start, solver=solver, max_iter=10**6, tol=0, callback=note)
    return Trace(*np.transpose(steps), stalled=result.status is not Status.CALLBACK)


def fastest_trace(*arguments):
    traces = [trace(*arguments)]
    while len(traces) < 5 and sum(each.seconds[-1] for each in traces) < 0.15:
        traces.append(trace(*arguments))
    return min(traces, key=lambda each: each.seconds[-1])


def problem_of(model, module, table):
    """The objective and the start that `model.fit` hands to its last solver run."""
    with mock.patch(f"{module}.minimize", wraps=minimize) as spy:
        model.fit(table.x_train, table.y_train)
    return spy.call_args.args


def compare(problems):
    """Each solver's costs as shares of SCG's, with the medians over the problems."""
    titles = (f"{solver}: iteration, passes, time" for solver in OTHERS)
    harness.print_header("set", "weights", "scg: loss, passes, seconds", *titles)
    table, stalls = [], []
    for name, (objective, start) in problems:
        scg = fastest_trace(objective, start, "scg")
        target = scg.losses[-1]
        cost = scg.cost_of(target)
        traces = [fastest_trace(objective, start, solver, target) for solver in OTHERS]
        shares = [
            [each.seconds_an_iteration / scg.seconds_an_iteration, *each.cost_of(target) / cost]
            for each in traces
        ]
        table.append(shares)
        stalls.append([each.stalled and np.isinf(each.cost_of(target)[0]) for each in traces])
        own = f"{target:.4g}, {cost[0]:.0f}, {cost[1]:.3g}"
        harness.print_row(name, len(start), own, *map(shown, shares))
    harness.print_row("median", "", "", *map(shown, np.median(table, axis=0)))
    missed = np.isinf(table)[:, :, 1].sum(axis=0)
    harness.print_row(f"not there in {MOST_PASSES} passes", "", "", *missed)
    harness.print_row("of which stopped short", "", "", *np.sum(stalls, axis=0))


def shown(shares):
    return ", ".join(f"{share:.2f}" if np.isfinite(share) else "-" for share in shares)


def network_problems(options):
    for name in data.names(options):
        table = data.load(options, name)
        kind = elmwood.NetworkClassifier if table.is_classification else elmwood.NetworkRegressor
        model = kind(alpha=1.0, max_iter=0, random_state=0)
        yield name, problem_of(model, "elmwood._methods.network.training", table)


def fuzzy_problems(options):
    for name in data.names(options):
        table = data.load(options, name)
        if table.is_classification:
            model = elmwood.NeuroFuzzyClassifier(3, init="clusters", max_iter=1, random_state=0)
            yield name, problem_of(model, "elmwood._methods.fuzzy.training", table)


def network(options):
    compare(network_problems(options))


def fuzzy(options):
    compare(fuzzy_problems(options))


def run(options):
    harness.run_parts(options, network, fuzzy)
