"""Each public estimator, with the fastest peer that does the same job."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy.linalg
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from skelm import ELMRegressor as ScikitELM
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import SpectralClustering
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.semi_supervised import LabelSpreading

import elmwood
from benchmarks.data import standardiser
from benchmarks.made_up import FORMS, GROUPS

NODES, ALPHA = 500, 0.1


def dates_as_days(x):
    return x.assign(date=x["date"].to_numpy("datetime64[D]").astype(float))


def single(x):
    return x.astype("float32", copy=False)


def piped(x, *steps):
    """The steps in float32, which is their fastest, after what a frame needs."""
    is_frame = isinstance(x, pd.DataFrame)
    first = [FunctionTransformer(dates_as_days), standardiser()] if is_frame else []
    return make_pipeline(*first, FunctionTransformer(single), *steps)


def boosting(kind, x):
    model = kind(n_jobs=0, verbose=-1)
    is_frame = isinstance(x, pd.DataFrame)
    return make_pipeline(FunctionTransformer(dates_as_days), model) if is_frame else model


def gamma(x):
    """As "scale" would choose it, which is slow on large inputs."""
    if isinstance(x, pd.DataFrame):
        return 1 / x.shape[1]
    some = x[:1000]
    return (
        len(some.indptr) / 2 / some.power(2).sum()
        if sparse.issparse(x)
        else 0.5 / some.var(0).sum()
    )


def sampler(n_nodes, x):
    return RBFSampler(gamma=gamma(x), n_components=n_nodes, random_state=0)


def classic(readout, x):
    # The sampler's features are scaled by √(2/n), so this ridge is the same.
    return piped(x, sampler(NODES, x), readout(ALPHA * 2 / NODES, copy_X=False))


def kernel(searching, fixed, x):
    """Its search for alpha holds several copies of the features, so large inputs get none."""
    n_rows = x.shape[0]
    landmarks = Nystroem(gamma=gamma(x), n_components=min(n_rows, 1000), random_state=0)
    readout = searching(np.logspace(-4, 1, 6)) if n_rows <= 10**5 else fixed(0.1, copy_X=False)
    return piped(x, landmarks, readout)


def network(kind, x, sizes=(100,)):
    batch = int(np.clip(x.shape[0] // 500, 200, 2000))
    settings = {"early_stopping": True, "n_iter_no_change": 3, "batch_size": batch}
    settings = settings if x.shape[0] > 1000 else {"solver": "lbfgs"}
    return piped(x, kind(hidden_layer_sizes=sizes, **settings, random_state=0))


class Spectral(BaseEstimator):
    """New rows follow their nearest training row, as the peer cannot predict."""

    def fit(self, x, y=None):
        solver = "lobpcg" if x.shape[0] > 1000 else None
        model = SpectralClustering(
            GROUPS, affinity="nearest_neighbors", eigen_solver=solver, assign_labels="cluster_qr"
        )
        self.nearest_ = KNeighborsClassifier(1).fit(x, model.fit_predict(x))
        return self

    def predict(self, x):
        return self.nearest_.predict(x)


class Bottleneck(BaseEstimator):
    """A network trained to rebuild its inputs from a few tanh codes."""

    def __init__(self, n_codes):
        self.n_codes = n_codes

    def fit(self, x, y=None):
        model = network(MLPRegressor, x, (self.n_codes, 100))[-1].set_params(activation="tanh")
        self.network_ = model.fit(single(x), single(x))
        return self

    def transform(self, x):
        return np.tanh(single(x) @ self.network_.coefs_[0] + self.network_.intercepts_[0])

    def inverse_transform(self, codes):
        weights, biases = self.network_.coefs_, self.network_.intercepts_
        return np.tanh(codes @ weights[1] + biases[1]) @ weights[2] + biases[2]


class TextbookComplex(RegressorMixin, BaseEstimator):
    """The published formula in NumPy, as no package has it."""

    def __init__(self, n_nodes):
        self.n_nodes = n_nodes

    def fit(self, x, y):
        shape, rng = (x.shape[1] + 1, 2 * self.n_nodes), np.random.default_rng(0)
        self.weights_ = rng.normal(0, 0.1 / x.shape[1] ** 0.5, shape).view(complex)
        gram, right = ALPHA * np.eye(self.n_nodes, dtype=complex), 0
        for start in range(0, len(x), 4096):
            h = self._hidden(x[start : start + 4096])
            gram += scipy.linalg.blas.zherk(1, h.T).conj()
            right += y[start : start + 4096] @ h.conj()
        self.beta_ = scipy.linalg.solve(gram, right, assume_a="pos")
        return self

    def predict(self, x):
        starts = range(0, len(x), 4096)
        return np.concatenate([self._hidden(x[i : i + 4096]) @ self.beta_ for i in starts])

    def _hidden(self, x):
        return np.tanh(x @ self.weights_[1:] + self.weights_[0])


def amounts(sample):
    return sample.x, sample.amounts


def classes(sample):
    return sample.x, sample.classes


def inputs(sample):
    return sample.x, None


def few_labels(sample):
    """A hundredth of the rows, and at least 30, keep their labels."""
    return sample.x, np.where(
        np.arange(len(sample)) < max(len(sample) / 100, 30), sample.classes, -1
    )


def phases(sample):
    x = sample.x.view(np.result_type(sample.x, np.complex64))
    return x, sample.amounts + 1j * sample.classes


def supervised_score(task, model, sample):
    x, y = task(sample)
    found = model.predict(x)
    if y.dtype.kind == "i":
        return np.mean(found == y)
    return 1 - np.mean(abs(found - y) ** 2) / y.var()


def grouping_score(model, sample):
    return adjusted_rand_score(sample.groups, model.predict(sample.x))


def rebuilding_score(model, sample):
    rebuilt = model.inverse_transform(model.transform(sample.x))
    return 1 - np.mean((rebuilt - sample.x) ** 2) / sample.x.var(axis=0).mean()


def features_score(model, sample):
    """How well a linear model tells the classes from the features."""
    features = model.transform(sample.x)
    features = features / (features.std() or 1)
    readout = RidgeClassifier().fit(features[::2], sample.classes[::2])
    return readout.score(features[1::2], sample.classes[1::2])


@dataclass(frozen=True)
class Pair:
    """`ours` and `peer` make a model for the inputs given, and `task` gives (X, y) of a sample."""

    ours: Callable
    peer_name: str
    peer: Callable
    task: Callable
    score: Callable | None = None
    forms: tuple[str, ...] = tuple(FORMS)
    learner: Callable | None = None
    """A peer for `partial_fit`."""

    def scored(self, model, sample):
        return (self.score or partial(supervised_score, self.task))(model, sample)


def ours(name, *sizes, **settings):
    return lambda x: getattr(elmwood, name)(*sizes, **settings, random_state=0)


def scikit_elm(n_nodes):
    return ScikitELM(alpha=ALPHA, n_neurons=n_nodes, random_state=0)


PAIRS = {
    "ELMClassifier": Pair(
        ours("ELMClassifier"), "LightGBM", partial(boosting, LGBMClassifier), classes
    ),
    "ELMRegressor": Pair(
        ours("ELMRegressor"),
        "LightGBM",
        partial(boosting, LGBMRegressor),
        amounts,
        learner=scikit_elm,
    ),
    "ELMClassifier(500)": Pair(
        ours("ELMClassifier", NODES, alpha=ALPHA),
        "RBFSampler and RidgeClassifier",
        partial(classic, RidgeClassifier),
        classes,
    ),
    "ELMRegressor(500)": Pair(
        ours("ELMRegressor", NODES, alpha=ALPHA),
        "RBFSampler and Ridge",
        partial(classic, Ridge),
        amounts,
        learner=scikit_elm,
    ),
    "HiddenLayer(100)": Pair(
        ours("HiddenLayer", 100, dtype="float32"),
        "RBFSampler",
        lambda x: piped(x, sampler(100, x)),
        inputs,
        features_score,
    ),
    "KernelELMClassifier": Pair(
        ours("KernelELMClassifier"),
        "Nystroem and RidgeClassifierCV",
        partial(kernel, RidgeClassifierCV, RidgeClassifier),
        classes,
    ),
    "KernelELMRegressor": Pair(
        ours("KernelELMRegressor"), "Nystroem and RidgeCV", partial(kernel, RidgeCV, Ridge), amounts
    ),
    "ComplexELMRegressor(200)": Pair(
        ours("ComplexELMRegressor", 200),
        "the formula in NumPy",
        lambda x: TextbookComplex(200),
        phases,
        forms=("narrow", "wide"),
    ),
    "ELMAutoencoder(3)": Pair(
        ours("ELMAutoencoder", 3, scaling="none"),
        "MLPRegressor with a bottleneck",
        lambda x: Bottleneck(3),
        inputs,
        rebuilding_score,
        forms=("narrow", "wide"),
    ),
    "ELMAutoencoder(5, node='linear')": Pair(
        ours("ELMAutoencoder", 5, node="linear"),
        "PCA",
        lambda x: piped(x, PCA(5)),
        inputs,
        features_score,
        forms=("narrow", "wide", "sparse"),
    ),
    "HierarchicalELMClassifier": Pair(
        ours("HierarchicalELMClassifier"),
        "MLPClassifier, two layers",
        partial(network, MLPClassifier, sizes=(100, 100)),
        classes,
    ),
    "HierarchicalELMRegressor": Pair(
        ours("HierarchicalELMRegressor"),
        "MLPRegressor, two layers",
        partial(network, MLPRegressor, sizes=(100, 100)),
        amounts,
    ),
    "ELMClustering": Pair(
        ours("ELMClustering", GROUPS),
        "SpectralClustering",
        lambda x: piped(x, Spectral()),
        inputs,
        grouping_score,
    ),
    "SemiSupervisedELMClassifier": Pair(
        ours("SemiSupervisedELMClassifier"),
        "LabelSpreading",
        lambda x: piped(x, LabelSpreading("knn", alpha=0.99, max_iter=1000)),
        few_labels,
        partial(supervised_score, classes),
    ),
    "NeuroFuzzyClassifier": Pair(
        ours("NeuroFuzzyClassifier"), "MLPClassifier", partial(network, MLPClassifier), classes
    ),
    "NetworkClassifier": Pair(
        ours("NetworkClassifier"), "MLPClassifier", partial(network, MLPClassifier), classes
    ),
    "NetworkRegressor": Pair(
        ours("NetworkRegressor"), "MLPRegressor", partial(network, MLPRegressor), amounts
    ),
}
