"""What clustering and semi-supervised learning share: the graph, and the nodes on it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from elmwood._arrays.backend import Array, Backend
from elmwood._basis.centres import FEWEST_ROWS
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.table import Table
from elmwood._estimators.base import Estimator
from elmwood._estimators.parameters import NOT_NEGATIVE, Allowed, whole
from elmwood._methods.graphs.anchors import (
    Anchors,
    GraphMachine,
    QuadraticForms,
    draw_anchors,
    forms_of,
    require_graph_room,
)
from elmwood._methods.graphs.graph import NeighbourGraph, neighbour_graph
from elmwood._methods.graphs.space import MetricSpace, learn_space


class BaseGraphELM(Estimator):
    _allowed: ClassVar[Mapping[str, Allowed]] = {
        "n_neighbors": whole(1, 200),
        "graph_rows": whole(2),
        "alpha": NOT_NEGATIVE,
    }

    machine_: GraphMachine

    @property
    def n_nodes_(self) -> int:
        self._require_fitted()
        return self.machine_.anchors.size

    def _graph(
        self, rows: Rows, n_groups: int, rng: np.random.Generator
    ) -> tuple[MetricSpace, NeighbourGraph]:
        size = min(rows.n_rows, self.graph_rows)
        if self.n_nodes != "auto":
            require_graph_room(min(self.n_nodes, size))
        rows.progress("Finding neighbours", 0, size)
        rows = replace(rows, backend=Backend())
        space = learn_space(rows, n_groups, rng, may_reweigh=self.scaling != "none")
        if size < rows.n_rows:
            rows = rows.subset(rows.sample_index(size, rng))
        placed = rows.map(lambda b: (space(b.x), b.w), work_per_row=64 * rows.n_inputs)
        points, weights = zip(*placed, strict=True)
        joined = None if weights[0] is None else np.concatenate(weights)
        graph = neighbour_graph(Block(np.concatenate(points), w=joined), self.n_neighbors)
        rows.progress("Finding neighbours", size, size)
        self.graph_rows_ = len(graph.weights)
        return space, graph

    def _nodes_on(
        self, graph: NeighbourGraph, auto: int, needed: int, rng: np.random.Generator
    ) -> tuple[Anchors, QuadraticForms]:
        """Nodes are means of several rows, unless that leaves fewer than are `needed`."""
        n_nodes = min(auto if self.n_nodes == "auto" else self.n_nodes, self.graph_rows_)
        require_graph_room(n_nodes)
        anchors = draw_anchors(graph, n_nodes, rng, FEWEST_ROWS)
        if anchors.size < needed:
            anchors = draw_anchors(graph, n_nodes, rng)
        # Rounding in the forms could make them indefinite, so only prediction is in float32.
        return anchors, forms_of(graph, anchors, Backend(str(self.device)))

    def _keep(
        self,
        machine: GraphMachine,
        forms: QuadraticForms,
        table: Table,
        finish: Callable[[Array], Array],
    ) -> Array:
        """Make `machine` the model, and give its finished outputs for the training rows."""
        self.dtype_ = self._backend().dtype
        self.machine_ = Backend(dtype=self.dtype_).put(machine)
        are_known = not any(category.n_rare for category in self.encoder_.categories)
        if self.graph_rows_ == table.n_rows and self.dtype_ == "float64" and are_known:
            return finish(forms.hidden @ machine.beta)
        return self._apply(table, self.machine_, GraphMachine.__call__, self._width(), finish)

    def _width(self) -> int:
        return max(2 * self.n_nodes_, self.machine_.anchors.n_used * self.machine_.beta.shape[1])

    def _details(self) -> list[str]:
        space, anchors = self.machine_.space, self.machine_.anchors
        compared = "by distance" if space.counts is None else "as counts, by angle"
        axes = "" if space.axes is None else f" along {space.axes.shape[1]} leading axes"
        return [
            *super()._details(),
            f"Graph: {self.graph_rows_:,} distinct rows, compared {compared}{axes}",
            f"Nodes: {anchors.size:,}, of which a row uses the nearest {anchors.n_used}",
        ]

    def _holds_rows(self) -> bool:
        return self.machine_.anchors.on_rows
