"""The unsupervised ELM, as an embedding and a clustering."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from elmwood._arrays.backend import Array
from elmwood._arrays.threads import serial_blas
from elmwood._data.blocks.rows import block_rows_for, even_slices
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.queries import Pooled
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._estimators.base_graph import BaseGraphELM
from elmwood._estimators.parameters import AUTO, Allowed, whole
from elmwood._methods.graphs.anchors import GraphMachine
from elmwood._methods.graphs.embedding import cluster_directions, nearest_direction, smoothest


class ELMClustering(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, BaseGraphELM):
    """Clusters of any shape, which new rows can join.

    The readout gives the outputs that change least between neighbouring rows, and k-means
    divides those. `transform` gives the outputs, and `predict` the cluster.

    Parameters
    ----------
    n_clusters : int
    n_components : "auto" or int
        The embedding's width. "auto" is one less than `n_clusters`.
    n_nodes : "auto" or int
    n_neighbors : int
    graph_rows : int
        With more rows than this, the graph is built on a sample of this many.
    alpha : float
        The ridge, against the graph's edges.
    scaling, random_state, dtype, device, verbose : as for `ELMRegressor`

    Attributes
    ----------
    labels_ : array of shape (rows,)
    embedding_ : array of shape (rows, n_components_)
        Both are for the training rows, and are saved only in a resumable file.
    n_components_, n_nodes_ : int
    graph_rows_ : int
        The distinct rows in the graph.

    References
    ----------
    .. [1] G. Huang, S. Song, J. Gupta and C. Wu, "Semi-supervised and unsupervised extreme learning
       machines", IEEE Trans. Cybern. 44 (2014), 2405–2417.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from elmwood import ELMClustering
    >>> X, moon = make_moons(300, noise=0.05, random_state=0)
    >>> labels = ELMClustering(2, random_state=0).fit_predict(X)
    >>> len(set(zip(labels, moon)))
    2
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        **BaseGraphELM._allowed,
        "n_clusters": whole(1),
        "n_components": AUTO | whole(1),
    }
    _resumable = ("labels_", "embedding_")

    directions_: Array

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_components: int | str = "auto",
        n_nodes: int | str = "auto",
        n_neighbors: int = 15,
        graph_rows: int = 20_000,
        alpha: float = 1e-3,
        scaling: str = "standard",
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_components = n_components
        self.n_nodes = n_nodes
        self.n_neighbors = n_neighbors
        self.graph_rows = graph_rows
        self.alpha = alpha
        self.scaling = scaling
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    @property
    def n_components_(self) -> int:
        self._require_fitted()
        return int(self.machine_.beta.shape[1])

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the embedding and the clusters. `y` is ignored."""
        with self._fitting(X), serial_blas():
            table, rng = as_table(X), self._rng()
            weights = checked_weights(sample_weight, table.n_rows)
            counted = counted_rows(weights)
            self.encoder_ = learn_encoder(table, self.scaling, None, counted)
            rows = self._rows(table, self.encoder_, weights=weights).subset(counted)
            with self._noting_span(rows) as rows:
                space, graph = self._graph(rows, self.n_clusters, rng)
            n_nodes, width = self._sizes()
            anchors, forms = self._nodes_on(graph, n_nodes, max(self.n_clusters, width), rng)
            beta = smoothest(forms, anchors, width, self.alpha)
            self.directions_ = cluster_directions(forms, beta, graph.weights, self.n_clusters, rng)
            self.embedding_ = self._keep(
                GraphMachine(space, anchors, beta), forms, table, np.asarray
            )
            blocks = even_slices(slice(0, table.n_rows), block_rows_for(self.n_clusters))
            self.labels_ = np.concatenate([self._clusters_of(self.embedding_[b]) for b in blocks])
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, y, sample_weight).embedding_.copy()

    def transform(self, X: Any) -> Array:
        """The embedding: `n_components` columns, the smoothest first."""
        width = self._width()
        return self._apply(X, self.machine_, GraphMachine.__call__, width)

    def predict(self, X: Any) -> Array:
        """The cluster of each row, numbered from the largest."""
        width, finish = self._width(), Pooled.after(self._clusters_of, np.asarray)
        return self._apply(X, self.machine_, GraphMachine.__call__, width, finish)

    def _clusters_of(self, embedded: Array) -> Array:
        return nearest_direction(self.directions_, embedded)

    def _sizes(self) -> tuple[int, int]:
        """The nodes, and the embedding's width."""
        auto = max(300, 5 * math.isqrt(self.graph_rows_), 10 * self.n_clusters)
        n_nodes = auto if self.n_nodes == "auto" else int(self.n_nodes)
        is_auto = self.n_components == "auto"
        width = max(self.n_clusters - 1, 1) if is_auto else int(self.n_components)
        if self.n_clusters > self.graph_rows_:
            raise ValueError(
                f"n_clusters={self.n_clusters}, but the graph has only {self.graph_rows_} distinct "
                f"rows (n_samples={self.graph_rows_}). Lower n_clusters."
            )
        if max(self.n_clusters, width) > n_nodes:
            raise ValueError(
                f"{n_nodes} nodes cannot give {self.n_clusters} clusters in {width} dimensions. "
                "Raise n_nodes, or lower n_clusters and n_components."
            )
        return n_nodes, width

    def _details(self) -> list[str]:
        clusters = f"Clusters: {len(self.directions_)}, in {self.n_components_} dimensions"
        return [clusters, *super()._details()]
