"""The ELM for classes when only some rows have labels."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from elmwood._arrays.backend import Array, to_host
from elmwood._arrays.threads import serial_blas
from elmwood._data.blocks.rows import Block, Index, Rows
from elmwood._data.encoding.cells import is_missing
from elmwood._data.encoding.encoder import learn_encoder
from elmwood._data.encoding.table import as_table
from elmwood._data.encoding.targets import target_array
from elmwood._data.encoding.weights import checked_weights, counted_rows
from elmwood._data.sources.training import source_of
from elmwood._estimators.base_graph import BaseGraphELM
from elmwood._estimators.classifier import ScoredClassifier
from elmwood._estimators.parameters import AUTO, POSITIVE, Allowed, unless_auto
from elmwood._methods.graphs.anchors import GraphMachine
from elmwood._methods.graphs.spreading import spread_labels


class SemiSupervisedELMClassifier(BaseGraphELM, ScoredClassifier):
    """A classifier that also learns from rows without a label: -1, NaN, None or a blank in `y`.

    Its scores must fit the labels, and change little between neighbouring rows.

    Parameters
    ----------
    n_nodes : "auto" or int
    n_neighbors : int
    smoothing : "auto" or float
        The weight of the graph, against that of the labels.
    graph_rows : int
        With more rows than this, the graph is built on a sample. All labels are still used.
    alpha : float
        The ridge, against the graph's edges.
    scaling, class_weight, random_state, dtype, device, verbose : as for `ELMClassifier`

    Attributes
    ----------
    classes_ : array
    transduction_ : array of shape (rows,)
        Each training row's given or predicted label. It is saved only in a resumable file.
    smoothing_ : float
    n_nodes_, n_labelled_, graph_rows_ : int

    References
    ----------
    .. [1] G. Huang, S. Song, J. Gupta and C. Wu, "Semi-supervised and unsupervised extreme learning
       machines", IEEE Trans. Cybern. 44 (2014), 2405–2417.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from elmwood import SemiSupervisedELMClassifier
    >>> X, moon = make_moons(300, noise=0.05, random_state=0)
    >>> y = moon.copy()
    >>> y[10:] = -1
    >>> SemiSupervisedELMClassifier(random_state=0).fit(X, y).score(X, moon)
    1.0
    """

    _allowed: ClassVar[Mapping[str, Allowed]] = {
        **BaseGraphELM._allowed,
        "smoothing": AUTO | POSITIVE,
    }
    _resumable = ("transduction_",)

    def __init__(
        self,
        n_nodes: int | str = "auto",
        *,
        n_neighbors: int = 10,
        smoothing: float | str = "auto",
        graph_rows: int = 20_000,
        alpha: float = 1e-5,
        scaling: str = "standard",
        class_weight: Any = None,
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.n_nodes = n_nodes
        self.n_neighbors = n_neighbors
        self.smoothing = smoothing
        self.graph_rows = graph_rows
        self.alpha = alpha
        self.scaling = scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from all rows. `transduction_` then holds the given or predicted label of each."""
        with self._fitting(X), serial_blas():
            table, rng = as_table(X), self._rng()
            y = target_array(y, table.n_rows, type(self).__name__)
            weights = checked_weights(sample_weight, table.n_rows)
            counted, known = counted_rows(weights), _labelled(y)
            _refuse_lost_class(y, known)
            self.targets_, labels, own = self._learn_targets(
                y[known], None if weights is None else weights[known], None
            )
            self.encoder_ = learn_encoder(table, self.scaling, None, counted)
            rows = self._rows(table, self.encoder_, weights=weights)
            n_classes = self.targets_.n_outputs
            with self._noting_span(rows.subset(counted)) as counted_only:
                space, graph = self._graph(counted_only, n_classes, rng)
            n_nodes = max(500, 10 * math.isqrt(self.graph_rows_), 5 * n_classes)
            anchors, forms = self._nodes_on(graph, n_nodes, n_classes, rng)
            smoothing = unless_auto(self.smoothing, float)
            labelled = self._labelled_rows(rows.subset(known), labels, own)
            found = spread_labels(labelled, space, anchors, forms, smoothing, self.alpha, rng)
            self.smoothing_, self.n_labelled_ = found.smoothing, labelled.n_rows
            self._learn_calibration(lambda _: found.held_out, labelled.n_rows)
            machine = GraphMachine(space, anchors, found.beta)
            self.transduction_ = self._keep(machine, forms, table, self._decoder())
            self.transduction_[known] = labels
        return self

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the labelled rows that are predicted rightly."""
        if source_of(X) is not None:
            return super().score(X, y, sample_weight)
        predicted = to_host(self.predict(X))
        y = target_array(y, len(predicted), type(self).__name__)
        known, weights = _labelled(y), checked_weights(sample_weight, len(y))
        are_right = predicted[known] == y[known].ravel()
        return float(np.average(are_right, weights=None if weights is None else weights[known]))

    def _labelled_rows(self, rows: Rows, labels: Array, weights: Array | None) -> Rows:
        coding, inputs = self.targets_, rows.source

        def source(index: Index, dtype: str) -> Block:
            own = None if weights is None else weights[index]
            return Block(inputs(index, dtype).x, coding.encode(labels[index], dtype), own)

        rows = replace(rows, source=source, n_outputs=coding.n_outputs).in_dtype("float64")
        if weights is not None and not weights.any():
            raise ValueError("Every labelled row has a weight of zero. Give some a weight.")
        return rows.subset(counted_rows(weights))

    def _details(self) -> list[str]:
        chosen = self._chosen("smoothing")
        readout = f"Readout: {self.n_labelled_:,} labels, smoothing {self.smoothing_:.3g}{chosen}"
        return [*super()._details(), readout]


def _unlabelled(y: Array) -> tuple[Array, Array]:
    """Whether each label is -1, and whether it is missing or blank."""
    cells = y.reshape(len(y), -1)[:, 0]
    if cells.dtype.kind in "biuf":
        return cells == -1, cells != cells
    texts = ["" if is_missing(cell) else str(cell).strip() for cell in cells.tolist()]
    return np.array([text in ("-1", "-1.0") for text in texts]), np.array([not t for t in texts])


def _labelled(y: Array) -> Array:
    """The numbers of the rows that have a label."""
    if not len(known := np.flatnonzero(~np.logical_or(*_unlabelled(y)))):
        raise ValueError("No row has a label. Label some of each class, or use ELMClustering.")
    return known


def _refuse_lost_class(y: Array, known: Array) -> None:
    """Where -1 seems to be meant as a class."""
    is_minus_one, is_empty = _unlabelled(y)
    if is_minus_one.any() and len(set(y[known].ravel().tolist())) == 1:
        raise ValueError(
            "y has only one class beside -1, which marks a row without a label. Label rows of "
            "another class. If -1 is a class, give it another name."
        )
    if is_minus_one.any() and is_empty.any():
        raise ValueError(
            "y has both missing values and -1, and each marks a row without a label. Use one of "
            "them. If -1 is a class, give it another name."
        )
