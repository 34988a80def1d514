"""Constraints and intervals: soundness, time, accuracy beside boosting, and coverage."""

import contextlib
import itertools
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks.data import load, names
from benchmarks.harness import measure, print_header, print_row, run_parts
from elmwood import ELMClassifier, ELMRegressor
from elmwood.constraints import Bounded, Concave, Convex, Monotonic, Slope

DIRECTIONS = {
    "concrete": {"cement": 1, "age": 1, "water": -1},
    "diamonds": {"carat": 1},
    "california_housing": {"median_income": 1},
    "abalone": {"shell_weight": 1, "shucked_weight": -1},
    "pima": {1: 1, 5: 1},
    "adult": {"capital_gain": 1, "education_num": 1},
}
REGRESSIONS = ("abalone", "california_housing", "concrete", "diamonds")


def run(options):
    run_parts(options, soundness, few_inputs, tables, small_samples, coverage, interval_cost)


def contrary_problem(seed, n_inputs, n_rows):
    """Rows in odd units that rise, fall and bend both ways, and constraints that they break."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1, 1, (n_rows, n_inputs))
    waves = np.sin(z @ rng.normal(0, 2 / n_inputs**0.5, (n_inputs, 3)) + 4 * z[:, :1])
    y = z[:, 0] + waves.mean(axis=1) + z[:, -1] * z[:, 0] + 0.3 * rng.normal(size=n_rows)
    units = 10 ** rng.uniform(-2, 3, n_inputs)
    choices = [
        [Monotonic(j, bool(rng.integers(2)) or not j) for j in range(min(n_inputs, 4))],
        [Convex(0), Bounded(-60, 150)],
        [Slope(0, 10 / units[0], 90 / units[0])],
        [Monotonic(0), Concave(n_inputs - 1), Bounded(high=100)],
    ]
    return (z + rng.normal(0, 2, n_inputs)) * units, 100 * y, choices[seed % len(choices)]


def shortfalls(model, x, low, high):
    """How far each row breaks a constraint, beyond rounding, judged by `predict` alone."""
    worst, rounding = np.full(len(x), -np.inf), model.certificate_.rounding
    here = model.predict(x)
    for constraint in model.constraints:
        (term,), least, most = constraint.inequality()
        if isinstance(constraint, Bounded):
            value, error, unit = here, 0, 1
        else:
            j = term.feature
            step = (high[j] - low[j]) / 2**9
            way = np.where(x[:, j] + 2 * step > high[j], -1, 1)[:, None] * np.eye(x.shape[1])[j]
            near = x + way * step
            runs = near[:, j] - x[:, j]
            value, unit = ((after := model.predict(near)) - here) / runs, step
            error = 2 * rounding / step
            if term.second is not None:
                far = x + 2 * way * step
                later = (model.predict(far) - after) / (far[:, j] - near[:, j])
                value, error = (later - value) * np.sign(runs), 2 * error
        for end, sign in ((least, 1), (most, -1)):
            if end is not None:
                worst = np.maximum(worst, (sign * (end - value) - error) * unit)
    return worst


def worst_shortfall(model, x, n_points, rng):
    """Over random points, the corners, and a shrinking random search from the worst of them."""
    low, high = x.min(axis=0), x.max(axis=0)
    corners = rng.integers(2, size=(min(2 ** (len(low) + 3), 2**14), len(low)))
    draws = (rng.uniform(low, high, (n_points // 10, len(low))) for _ in range(10))
    starts = []
    for points in itertools.chain([np.where(corners, high, low)], draws):
        starts.append(points[np.argsort(-shortfalls(model, points, low, high))[:30]])
    points = np.vstack(starts)
    found = shortfalls(model, points, low, high)
    for reach in np.geomspace(0.2, 1e-4, 60):
        moved = (points + reach * (high - low) * rng.normal(size=points.shape)).clip(low, high)
        is_worse = (there := shortfalls(model, moved, low, high)) > found
        points[is_worse], found[is_worse] = moved[is_worse], there[is_worse]
    return found.max()


def soundness(options):
    print_header("inputs", "problems", "by branch and bound", "problems with a violation")
    for n_inputs in (1, 2, 3, 5, 10, 20):
        searched = violated = 0
        for seed in range(4 * n_inputs, 4 * n_inputs + 4):
            x, y, constraints = contrary_problem(seed, n_inputs, 2500)
            model = ELMRegressor(constraints=constraints, random_state=seed).fit(x, y)
            searched += any(proof.n_cells for proof in model.certificate_.proofs)
            violated += worst_shortfall(model, x, 10**6, np.random.default_rng(seed)) > 0
        print_row(n_inputs, 4, searched, violated)


def few_inputs(options):
    print_header("inputs", "nodes", "median s", "slowest s", "by branch and bound, of 8")
    for n_inputs, node in itertools.product((1, 2, 3), ("auto", "tanh")):
        times, searched = [], 0
        for seed in range(100, 108):
            x, y, constraints = contrary_problem(seed, n_inputs, 5000)
            model = ELMRegressor(node=node, constraints=constraints, random_state=seed)
            if not times:
                model.fit(x, y)
            start = time.perf_counter()
            searched += any(proof.n_cells for proof in model.fit(x, y).certificate_.proofs)
            times.append(time.perf_counter() - start)
        print_row(n_inputs, node, float(np.median(times)), max(times), searched)


def tables(options):
    print_header("set", "proved", "boosting, same constraints", "elmwood, unconstrained")
    for name in names(options, DIRECTIONS):
        data = load(options, name)
        columns = [c.replace("-", "_") for c in data.x_train.columns]
        ways = {
            data.x_train.columns[key if isinstance(key, int) else columns.index(key)]: way
            for key, way in DIRECTIONS[name].items()
        }
        constraints = [Monotonic(column, way > 0) for column, way in ways.items()]
        ours, theirs = (
            (ELMClassifier, HistGradientBoostingClassifier)
            if data.is_classification
            else (ELMRegressor, HistGradientBoostingRegressor)
        )
        models = [
            ours(constraints=constraints, random_state=0),
            theirs(monotonic_cst=ways, random_state=0),
            ours(random_state=0),
        ]
        results = [measure(lambda model=model: model, data, 2, 3.0) for model in models]
        print_row(name, *(f"{each.score:.4f}, {each.seconds:.2f} s" for each in results))


def small_samples(options):
    truths = {
        "logistic": lambda x: 1 / (1 + np.exp(-12 * (x - 0.5))),
        "root": np.sqrt,
        "cube": lambda x: x**3,
    }
    print_header("function", "free RMSE", "monotone RMSE", "monotone is better, of 20")
    grid = np.linspace(0, 1, 500)[:, None]
    for name, truth in truths.items():
        errors = np.zeros((20, 2))
        for seed in range(len(errors)):
            rng = np.random.default_rng(seed)
            x = rng.random((30, 1))
            y = truth(x[:, 0]) + 0.2 * rng.normal(size=30)
            for k, constraints in enumerate([None, [Monotonic(0, region={0: (0, 1)})]]):
                model = ELMRegressor(constraints=constraints, random_state=seed).fit(x, y)
                errors[seed, k] = np.sqrt(np.mean((model.predict(grid) - truth(grid[:, 0])) ** 2))
        print_row(name, *errors.mean(axis=0), int((errors[:, 1] < errors[:, 0]).sum()))


def coverage(options):
    """Of 90% intervals, over random splits. Widths are against intervals of one width."""
    print_header("set", "default", "one pass", "constrained", "calibrated", "relative width")
    for name in names(options, REGRESSIONS):
        data = load(options, name)
        x, y = pd.concat([data.x_train, data.x_test]), np.append(data.y_train, data.y_test)
        constraints = [Monotonic(column, way > 0) for column, way in DIRECTIONS[name].items()]
        found = []
        for seed in range(10 if len(y) < 5000 else 3):
            order = np.random.default_rng(seed).permutation(len(y))
            train, fresh, test = np.split(order, [len(y) * 65 // 100, len(y) * 75 // 100])
            settings = {}, {"n_nodes": 300}, {"constraints": constraints}
            models = [
                ELMRegressor(random_state=seed, **each).fit(x.iloc[train], y[train])
                for each in settings
            ]
            ends = [model.predict_interval(x.iloc[test]) for model in models]
            models[0].calibrate_intervals(x.iloc[fresh], y[fresh])
            ends.append(models[0].predict_interval(x.iloc[test]))
            covered = [np.mean((low <= y[test]) & (y[test] <= high)) for low, high in ends]
            even = 2 * np.quantile(np.abs(y[test] - models[0].predict(x.iloc[test])), covered[0])
            found.append([*covered, np.mean(ends[0][1] - ends[0][0]) / even])
        print_row(name, *(f"{each:.3f}" for each in np.mean(found, axis=0)))


def interval_cost(options):
    """`fit` beside a fit that measures neither its errors nor the range of its rows."""

    class Bare(ELMRegressor):
        _noting_span = staticmethod(contextlib.nullcontext)

        def _stream_after(self, *_):
            pass

        def _learn_calibration(self, *_, **__):
            pass

    print_header("set", "nodes", "without, s", "with, s", "cost")
    for name, n_nodes in itertools.product(names(options, REGRESSIONS), ("auto", 500)):
        data, times = load(options, name), np.zeros((7, 2))
        for run, k in np.ndindex(times.shape):
            model, start = (Bare, ELMRegressor)[k](n_nodes, random_state=0), time.perf_counter()
            model.fit(data.x_train, data.y_train)
            times[run, k] = time.perf_counter() - start
        bare, whole = times.min(axis=0)
        print_row(name, n_nodes, bare, whole, f"{whole / bare - 1:.0%}")
