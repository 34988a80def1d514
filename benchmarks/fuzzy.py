"""The neuro-fuzzy classifier against highFIS and a decision tree, and its solvers."""

from functools import partial

import numpy as np
from scipy.special import ndtr
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeClassifier

from benchmarks import data, harness, optimisers
from elmwood import NetworkClassifier, NetworkRegressor, NeuroFuzzyClassifier

PAPER = {"init": "clusters", "loss": "squared", "alpha": 0}


def tables(options):
    loaded = (data.load(options, name) for name in data.names(options))
    return (table for table in loaded if table.is_classification)


def ours(table, n_seeds=3, **settings):
    """Accuracy, seconds, rules and conditions on the raw table, as means over seeds."""
    figures = []
    for seed in range(n_seeds):
        make = partial(NeuroFuzzyClassifier, **settings, random_state=seed)
        result = harness.measure(make, table, most_runs=3, most_seconds=0.3)
        rules = result.model.rules_
        figures.append([result.score, result.seconds, len(rules), rules.n_conditions])
    return np.mean(figures, axis=0).tolist()


def print_table(titles, rows):
    """With a last row of means, which for seconds are geometric."""
    harness.print_header("set", *titles)
    figures = []
    for name, *cells in rows:
        harness.print_row(name, *cells)
        figures.append(cells)
    means = (
        harness.geometric_mean(column) if "seconds" in title else float(np.mean(column))
        for title, column in zip(titles, np.transpose(figures), strict=True)
    )
    harness.print_row("mean", *means)


def defaults(options):
    rows = ([table.name, *ours(table)] for table in tables(options))
    print_table(["accuracy", "seconds", "rules", "conditions"], rows)


def highfis(options):
    """Both at their defaults. highFIS is handed standardised arrays, which is not timed."""
    from highfis import HTSKClassifier

    def row(table):
        make = partial(HTSKClassifier, random_state=0)
        peer = harness.measure(make, table.standardised("float32"), most_runs=2, most_seconds=3)
        return table.name, *ours(table), peer.score, peer.seconds

    titles = ["accuracy", "seconds", "rules", "conditions", "highFIS accuracy", "highFIS seconds"]
    print_table(titles, map(row, tables(options)))


def pruned(options):
    """2 rules a class and 4 conditions a rule, against a tree with a leaf for each rule."""

    def row(table):
        score, seconds, n_rules, _ = ours(table, rules_per_class=2, max_conditions=4)
        make = partial(DecisionTreeClassifier, max_leaf_nodes=int(n_rules), random_state=0)
        tree = harness.measure(make, table.standardised(), most_runs=1)
        return table.name, n_rules, score, seconds, tree.score

    print_table(["rules", "accuracy", "seconds", "tree accuracy"], map(row, tables(options)))


def solvers(options):
    """The objective of 3 rules a class: the default one, and then the paper's."""
    for settings in ({}, PAPER):
        model = NeuroFuzzyClassifier(3, **settings, max_iter=0, random_state=0)
        optimisers.compare(
            (table.name, optimisers.problem_of(model, "elmwood._methods.fuzzy.training", table))
            for table in tables(options)
        )


def skewed(_):
    """Scores on one made-up problem, whose normal columns are given in other forms."""
    rng = np.random.default_rng(7)
    z = rng.normal(size=(6000, 10))
    amounts = np.sin(1.5 * z[:, 0]) + z[:, 1] + 0.6 * z[:, 2] * z[:, 3] + rng.normal(0, 0.2, 6000)
    forms = {
        "normal": z,
        "log-normal, sigma 2": np.exp(2 * z),
        "log-normal, sigma 3": np.exp(3 * z),
        "counts": rng.poisson(np.exp(2 * z + 2)),
        "Cauchy": np.tan(np.pi * (ndtr(z) - 0.5)),
        "0.3% of cells outlying": np.where(rng.random(z.shape) < 0.003, 1e4, z),
        "one outlying training row": np.vstack([np.full(10, 1e6), z[1:]]),
    }
    models = {
        "fuzzy": (NeuroFuzzyClassifier, amounts > 0),
        "fuzzy, log_scales=False": (partial(NeuroFuzzyClassifier, log_scales=False), amounts > 0),
        "network": (NetworkClassifier, amounts > 0),
        "boosting": (HistGradientBoostingClassifier, amounts > 0),
        "network R²": (NetworkRegressor, amounts),
        "boosting R²": (HistGradientBoostingRegressor, amounts),
    }
    harness.print_header("columns", *models)
    for name, x in forms.items():
        scores = (
            make(random_state=0).fit(x[:2000], y[:2000]).score(x[2000:], y[2000:])
            for make, y in models.values()
        )
        harness.print_row(name, *(f"{score:.3f}" for score in scores))


def run(options):
    harness.run_parts(options, defaults, highfis, pruned, solvers, skewed)
