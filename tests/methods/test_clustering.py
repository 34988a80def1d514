"""Clustering and learning from few labels."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, load_wine, make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score, log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import elmwood
from elmwood import ELMClustering, SemiSupervisedELMClassifier
from elmwood._arrays.backend import HOST, dense
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.graphs.anchors import draw_anchors, forms_of, penalty
from elmwood._methods.graphs.graph import neighbour_graph
from elmwood._methods.graphs.nearest import neighbours
from elmwood._methods.graphs.space import MetricSpace
from elmwood._methods.graphs.spreading import spread_labels
from elmwood._methods.k_means import k_means

X, Y = make_moons(400, noise=0.05, random_state=0)


def few_labels(y, each, seed=0):
    rng, partial = np.random.default_rng(seed), np.full(len(y), -1)
    for label in np.unique(y):
        partial[rng.choice(np.flatnonzero(y == label), each, replace=False)] = label
    return partial


def exceptions(estimator):
    reason = "The scaling treats a repeated row as two rows."
    found = {f"check_sample_weight_equivalence_on_{k}_data": reason for k in ("dense", "sparse")}
    if isinstance(estimator, SemiSupervisedELMClassifier):
        found["check_classifiers_classes"] = "It takes -1 for a class, not for no label."
    return found


@parametrize_with_checks(
    [ELMClustering(3), SemiSupervisedELMClassifier()],
    expected_failed_checks=exceptions,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def small_problem():
    graph = neighbour_graph(Block(X[:60]), 5)
    anchors = draw_anchors(graph, 20, np.random.default_rng(0))
    return graph, anchors, forms_of(graph, anchors, HOST)


@pytest.mark.parametrize(
    ("shape", "count", "scale", "apart"),
    [((700, 2), 5, 1, 0), ((1003, 9), 7, 1, 0), ((600, 9), 4, 1, 1e4), ((50, 3), 49, 1e-30, 0)],
)
def test_neighbours_are_those_of_a_full_sort(shape, count, scale, apart):
    x = scale * np.random.default_rng(0).normal(size=shape)
    x[::2] += apart
    squares, others = neighbours(x, count)
    every = cdist(x, x, "sqeuclidean")
    np.testing.assert_array_equal(np.sort(others), np.sort(every.argsort()[:, 1 : count + 1]))
    np.testing.assert_allclose(squares, np.take_along_axis(every, others, 1), rtol=1e-3)
    np.testing.assert_array_equal(squares[:, -1], squares.max(axis=1))


def test_k_means_is_as_good_as_scikit_learns():
    x, _ = make_blobs(500, 4, centers=12, cluster_std=1.5, random_state=0)
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.1, 2, 500)
    cost = weights @ cdist(x, k_means(x, weights, 12, rng).centres, "sqeuclidean").min(axis=1)
    assert cost < 1.01 * KMeans(12, n_init=10, random_state=0).fit(x, None, weights).inertia_


def test_the_forms_are_sums_over_edges_and_rows():
    graph, anchors, forms = small_problem()
    beta, edges = np.random.default_rng(0).normal(size=20), graph.edges.toarray()
    squares = cdist(graph.x, anchors.weights.T / -2, "sqeuclidean")
    hidden = np.maximum(np.sort(squares)[:, [5]] - squares, 0) ** 2
    outputs = hidden @ beta / hidden.sum(axis=1)
    np.testing.assert_allclose(edges, edges.T)
    roughness = (edges * np.subtract.outer(outputs, outputs) ** 2).sum() / 2
    assert beta @ forms.roughness @ beta == pytest.approx(roughness)
    assert beta @ forms.spread @ beta == pytest.approx(edges.sum(1) @ outputs**2)
    assert forms.mean @ beta == pytest.approx(np.average(outputs, weights=edges.sum(1)))


@pytest.mark.parametrize("count", [9, 50])
def test_the_labels_readout_minimises_its_objective(count):
    _, anchors, forms = small_problem()
    rng, targets = np.random.default_rng(0), np.eye(2)[Y[:count]]
    weights = rng.uniform(1, 3, count)
    rows, space = Rows.of(Block(X[:count], targets, weights)), MetricSpace(None, None, np.zeros(2))
    found = spread_labels(rows, space, anchors, forms, 2.0, 0.1, rng).beta
    hidden = anchors.matrix(X[:count]).toarray()
    hidden -= np.average(hidden, 0, weights)
    cost = 2.0 * weights.mean() * penalty(forms, anchors, 0.1)
    naive = np.linalg.solve(weights * hidden.T @ hidden + cost, weights * hidden.T @ targets)
    found, naive = found - found.mean(0), naive - naive.mean(0)
    np.testing.assert_allclose(found / abs(found).max(), naive / abs(naive).max(), atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"device": "torch"}, {"dtype": "float32"}])
def test_moons_and_new_rows(settings):
    model = ELMClustering(2, random_state=0, **settings).fit(X[:300])
    assert adjusted_rand_score(Y, model.predict(X)) > 0.97
    np.testing.assert_array_equal(model.predict(X[:300]), model.labels_)
    np.testing.assert_allclose(model.transform(X[:300]), model.embedding_, atol=1e-5)
    assert np.isfinite(model.transform([[1e9, -1e9]])).all()
    partial = SemiSupervisedELMClassifier(random_state=0, **settings)
    assert partial.fit(X[:300], few_labels(Y[:300], 1)).score(X, Y) > 0.98


def test_wine_in_any_units():
    x, y = load_wine(return_X_y=True)
    labels = ELMClustering(3, random_state=0).fit_predict(x * np.resize([1e6, 1e-6], 13))
    assert pd.crosstab(y, labels).max().sum() / len(y) > 0.95


def test_separate_parts_join_their_nearest():
    x, y = make_blobs(400, centers=[[0, 0], [3, 3], [20, 20], [23, 23]], cluster_std=0.2)
    assert adjusted_rand_score(y // 2, ELMClustering(2).fit_predict(x)) == 1
    assert adjusted_rand_score(y, ELMClustering(4).fit_predict(x)) == 1


def test_a_small_group_and_long_thin_groups_are_found():
    x, y = make_blobs([1500, 1000, 20], centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
    assert adjusted_rand_score(y, ELMClustering(3, random_state=0).fit_predict(x)) > 0.999
    rng, y = np.random.default_rng(0), np.arange(1500) % 2
    turns = 1 + 3 * np.pi * np.sqrt(rng.random(1500))
    arms = turns * np.exp(1j * (turns + np.pi * y))
    x = np.column_stack([arms.real, arms.imag]) + rng.normal(0, 0.2, (1500, 2))
    assert adjusted_rand_score(y, ELMClustering(2, random_state=0).fit_predict(x)) > 0.99


def test_copies_of_rows_are_weights_and_zero_weights_do_not_count():
    counts = np.random.default_rng(0).integers(0, 30, len(X))
    model = ELMClustering(2, scaling="none", random_state=0)
    weighted = model.fit(X, sample_weight=counts).transform(X)
    np.testing.assert_allclose(model.fit(X.repeat(counts, 0)).transform(X), weighted, atol=1e-6)
    assert adjusted_rand_score(Y, model.predict(X)) > 0.97


def test_rows_beyond_the_graph_are_still_labelled():
    x, y = make_moons(5000, noise=0.05, random_state=1)
    model = ELMClustering(2, n_nodes=100, graph_rows=500, random_state=0).fit(x)
    assert model.graph_rows_ == 500
    assert adjusted_rand_score(y, model.labels_) > 0.98
    partial = SemiSupervisedELMClassifier(100, graph_rows=500, random_state=0)
    assert (partial.fit(x, few_labels(y, 2)).transduction_ == y).mean() > 0.99


def test_unlabelled_digits_halve_the_error():
    x, y = load_digits(return_X_y=True)
    partial = few_labels(y, 5)
    known = partial >= 0
    alone = elmwood.KernelELMClassifier(random_state=0).fit(x[known], y[known])
    model = SemiSupervisedELMClassifier(random_state=0).fit(x, partial)
    assert 1 - model.score(x[~known], y[~known]) < (1 - alone.score(x[~known], y[~known])) / 2
    assert log_loss(y, model.predict_proba(x)) < log_loss(y, alone.predict_proba(x))


def test_the_commonest_label_does_not_take_over():
    partial = np.where(Y == 0, few_labels(Y, 30), few_labels(Y, 2))
    assert SemiSupervisedELMClassifier(random_state=0).fit(X, partial).score(X, Y) > 0.97


@pytest.mark.parametrize("unknown", [-1, "-1", None, np.nan])
def test_a_raw_table_with_text_labels_is_saved(unknown, tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.where(X[:, 0] > 0.5, "u", "v")})
    frame.loc[0, "a"] = np.nan
    names = np.array(["left", "right", unknown], dtype=object)
    model = SemiSupervisedELMClassifier(80, random_state=0)
    model.fit(frame, pd.Series(names[few_labels(Y, 15)]))
    assert model.classes_.tolist() == ["left", "right"]
    assert (model.transduction_ == names[Y]).mean() > 0.95
    for fitted in (model, ELMClustering(2, n_nodes=80).fit(frame)):
        elmwood.save(fitted, tmp_path / "model.elm")
        loaded = elmwood.load(tmp_path / "model.elm")
        np.testing.assert_array_equal(loaded.predict(frame.iloc[:, ::-1]), fitted.predict(frame))
        assert "Graph: 400 distinct rows" in loaded.describe()


def test_a_wide_sparse_matrix():
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    topics = sparse.csr_array((rng.random((100, 60)) < 0.6) * (np.arange(60) % 2 == y[:, None]))
    x = sparse.hstack([topics, sparse.random_array((100, 100_000), density=1e-4, rng=0)], "csr")
    assert adjusted_rand_score(y, ELMClustering(2, random_state=0).fit_predict(x)) == 1
    assert SemiSupervisedELMClassifier().fit(x, few_labels(y, 2)).score(x, y) == 1


def word_counts(n_words):
    """Texts of very different lengths, in which a quarter of the words tell the topic."""
    rng, y = np.random.default_rng(0), np.arange(600) % 3
    common = 1 / np.arange(3, n_words + 3)
    odds = 0.75 * common / common.sum() + 0.25 * rng.dirichlet(np.full(n_words, 0.02), 3)
    return rng.multinomial(rng.integers(20, 150, 600), odds[y]), y


@pytest.mark.parametrize(
    ("n_words", "form", "settings"),
    [(4000, sparse.csr_array, {}), (1000, np.asarray, {"dtype": "float32", "device": "torch"})],
)
def test_counts_of_words_are_grouped_by_topic_and_not_by_length(n_words, form, settings):
    counts, y = word_counts(n_words)
    x, new = form(counts[:400]), form(np.vstack([counts[400:], 0 * counts[:1]]))
    clusters = ELMClustering(3, random_state=0, **settings).fit(x)
    assert adjusted_rand_score(y[400:], clusters.predict(new)[:-1]) > 0.9
    assert "as counts" in clusters.describe()


@pytest.mark.parametrize("form", [np.asarray, np.square, sparse.csr_array])
def test_models_of_wide_rows_are_saved_and_exported(form, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    counts, y = word_counts(2500 if form is sparse.csr_array else 1000)
    x = form(counts[:150] + (form is np.square) * np.random.default_rng(0).random((150, 1)))
    model = SemiSupervisedELMClassifier(60, random_state=0).fit(x, few_labels(y[:150], 5))
    elmwood.save(model, tmp_path / "model.elm")
    elmwood.export(elmwood.load(tmp_path / "model.elm"), tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["probabilities"], {session.get_inputs()[0].name: dense(x)})
    np.testing.assert_allclose(found, model.predict_proba(x), atol=1e-6)


def test_a_table_with_many_levels_is_not_taken_for_counts():
    rng, (x, y) = (
        np.random.default_rng(0),
        make_blobs(600, centers=[[0, 0], [9, 0], [0, 9]], random_state=0),
    )
    noise = {name: pd.Categorical(rng.integers(40, size=600)) for name in "cdef"}
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], **noise})
    assert adjusted_rand_score(y, ELMClustering(3, random_state=0).fit_predict(frame)) > 0.95


def test_rounding_does_not_choose_among_nodes_that_are_as_near():
    x = np.eye(40)
    model = SemiSupervisedELMClassifier(scaling="none").fit(x, np.arange(40) % 3)
    new = np.random.default_rng(0).normal(size=(30, 1)) * np.ones(40)
    scores = model.decision_function(new)
    np.testing.assert_allclose(scores, np.tile(scores[0], (30, 1)), atol=0.02)


FORKING = """
import multiprocessing, os
os.environ["OMP_NUM_THREADS"] = "2"
import numpy as np, elmwood
x = np.random.default_rng(0).normal(size=(1200, 20))
def work():
    elmwood.ELMClustering(3, n_nodes=50).fit(x).predict(x)
    elmwood.SemiSupervisedELMClassifier(50).fit(x, np.arange(1200) % 3 - 1).predict(x)
work()
child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
child.start()
child.join(30)
raise SystemExit(child.exitcode != 0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Forking is safe only on Linux.")
def test_a_child_forked_after_a_fit_can_fit():
    subprocess.run([sys.executable, "-c", FORKING], check=True)


def test_constant_rows():
    assert not ELMClustering(1).fit_predict(np.ones((9, 2))).any()
    model = SemiSupervisedELMClassifier().fit(np.ones((5, 2)), [0, 1, 1, 1, -1])
    assert model.predict([[1, 1]]) == [1]


@pytest.mark.parametrize(
    ("model", "x", "y", "message"),
    [
        (ELMClustering(3), X[:2].repeat(9, 0), None, "only 2 distinct rows"),
        (ELMClustering(3, n_nodes=2), X, None, "Raise n_nodes"),
        (ELMClustering(0), X, None, "n_clusters must be"),
        (ELMClustering(n_neighbors=10**6), X, None, "n_neighbors must be"),
        (ELMClustering(2), X * 1j, None, "Complex data not supported"),
        (SemiSupervisedELMClassifier(), X, np.full(400, -1), "No row has a label"),
        (SemiSupervisedELMClassifier(), X, 2 * Y - 1, "If -1 is a class"),
        (SemiSupervisedELMClassifier(smoothing=0), X, Y, "smoothing must be"),
    ],
)
def test_bad_input_is_named(model, x, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(x, y)
    assert not model.__sklearn_is_fitted__()


@pytest.mark.parametrize("blank", ["", " ", None, np.nan, "-1"])
def test_rows_without_a_label_are_no_class_and_are_not_scored(blank):
    x, y = make_moons(120, noise=0.05, random_state=0)
    labels = np.array(["a", "b"], object)[y]
    labels[12:] = blank
    model = SemiSupervisedELMClassifier(random_state=0).fit(x, labels)
    assert model.classes_.tolist() == ["a", "b"]
    assert model.score(x, labels) == 1


def test_minus_one_beside_missing_labels_is_not_dropped_in_silence():
    with pytest.raises(ValueError, match="both missing values and -1"):
        SemiSupervisedELMClassifier().fit(np.eye(8), [-1, 0, 1, np.nan] * 2)
