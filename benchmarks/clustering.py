"""Clustering and learning from few labels, against scikit-learn. It needs no data folder."""

from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import datasets
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import scale
from sklearn.semi_supervised import LabelSpreading

import elmwood
from benchmarks import harness

SEEDS = range(5)
TABLES = {
    "wine": lambda _: datasets.load_wine(return_X_y=True),
    "iris": lambda _: datasets.load_iris(return_X_y=True),
    "digits": lambda _: datasets.load_digits(return_X_y=True),
    "moons, noise 0.05": lambda seed: datasets.make_moons(1000, noise=0.05, random_state=seed),
    "moons, noise 0.1": lambda seed: datasets.make_moons(1000, noise=0.1, random_state=seed),
}
spectral = partial(SpectralClustering, affinity="nearest_neighbors")


def accuracy(classes, clusters):
    """With each cluster matched to a class of its own."""
    counts = contingency_matrix(classes, clusters)
    return counts[linear_sum_assignment(-counts)].sum() / len(classes)


def clustered(kind, x, y, seed, repeats=2):
    model = kind(len(set(y)), random_state=seed)
    seconds, labels = harness.best_time(lambda: model.fit_predict(x), repeats)
    return accuracy(y, labels), seconds


def shown(trials):
    score, seconds = np.mean(trials, axis=0)
    return f"{score:.1%}, {seconds:.2g} s"


def clusters(options):
    """The peers get standardised columns."""
    harness.print_header("set", "elmwood", "SpectralClustering", "KMeans")
    for name, load in TABLES.items():
        tables = [(*load(seed), seed) for seed in SEEDS]
        cells = [shown([clustered(elmwood.ELMClustering, *table) for table in tables])]
        for peer in (spectral, partial(KMeans, n_init=10)):
            cells.append(shown([clustered(peer, scale(x), y, seed) for x, y, seed in tables]))
        harness.print_row(name, *cells)


def many_rows(options):
    x, y = datasets.make_moons(100_000, noise=0.08, random_state=0)
    harness.print_header("100,000 rows of moons", "accuracy, fit", "memory")
    kinds = {
        "elmwood": elmwood.ELMClustering,
        "elmwood, all in the graph": partial(elmwood.ELMClustering, graph_rows=len(x)),
        "SpectralClustering": spectral,
    }
    for name, kind in kinds.items():
        with harness.peak_memory() as peak:
            trial = clustered(kind, scale(x), y, 0, repeats=1)
        harness.print_row(name, shown([trial]), f"{peak[0]:.0f} MB")


def few_labels(options):
    """The error on digits' unlabelled rows, with 5 labels a class."""
    x, y = datasets.load_digits(return_X_y=True)
    x = x / 16
    models = {
        "SemiSupervisedELMClassifier": (elmwood.SemiSupervisedELMClassifier(random_state=0), True),
        "LabelSpreading": (LabelSpreading("knn", alpha=0.99, max_iter=1000), True),
        "KernelELMClassifier, labels alone": (elmwood.KernelELMClassifier(random_state=0), False),
        "LogisticRegression, labels alone": (LogisticRegression(C=100), False),
    }

    def trial(model, sees_all, seed):
        rng, known = np.random.default_rng(seed), np.zeros(len(y), bool)
        for label in range(10):
            known[rng.choice(np.flatnonzero(y == label), 5, replace=False)] = True
        given = (x, np.where(known, y, -1)) if sees_all else (x[known], y[known])
        seconds, _ = harness.best_time(lambda: model.fit(*given), 1)
        return 1 - model.score(x[~known], y[~known]), seconds

    harness.print_header("model", "error, fit")
    for name, (model, sees_all) in models.items():
        harness.print_row(name, shown([trial(model, sees_all, seed) for seed in SEEDS]))


def run(options):
    harness.run_parts(options, clusters, many_rows, few_labels)
