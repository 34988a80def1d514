"""What `fit_machine` is asked, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.draw import draw_layer
from elmwood._basis.layer import Layer, Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.boxes import Box
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.targets import Classes, LabelSets, Values
from elmwood._solvers.growth.report import Growth
from elmwood._solvers.proofs.certificate import Certificate
from elmwood._solvers.settings import ReadoutSettings
from elmwood.constraints import Constraint


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """An ELM's parameters, with None for "auto". `init` may be a layer to inherit."""

    encoder: Encoder
    targets: Values | Classes | LabelSets
    readout: ReadoutSettings
    n_nodes: int | None = None
    node: Any = None
    init: str | Layer = "auto"
    weight_scale: float = 1.0
    grow: bool | None = None
    effort: float = 1.0
    constraints: Sequence[Constraint] = ()

    @property
    def names_nodes(self) -> bool:
        """Whether the user said which kind of nodes to use."""
        return self.node is not None or self.init != "auto"

    def random_layer(
        self, rows: Rows, n_nodes: int, rng: np.random.Generator, scale: float = 1.0
    ) -> Layer:
        """Nodes of the user's kind, at `scale` times the user's scale, or the inherited ones."""
        if isinstance(self.init, Layer):
            return self.init
        node = "tanh" if self.node is None else self.node
        return draw_layer(rows, n_nodes, node, self.init, scale * self.weight_scale, rng)


@dataclass(frozen=True, kw_only=True)
class MachineFit:
    """A `machine` in `dtype`, and what is known of it.

    `held_out(most)` gives training rows with out-of-fold scores in place of their inputs. `sums`
    is what further learning needs of the rows. The readout's `kind` is one of:

    - "solved": it is the exact solution for its nodes.
    - "grown": it came from growth, and is not the ridge solution for `sums`.
    - "smooth": it is that solution but for the first `n_trend` nodes. Those are 0 on the rows,
      and need a ridge of `trend_ridge` to hold them. The rows' weights average `mean_weight`.
    - "constrained": it is the exact solution under the constraints.

    Constraints give a `certificate`, and the `span` of the rows. They may change the `encoder`.
    """

    machine: Machine
    dtype: str
    alpha: float
    kind: Literal["solved", "grown", "smooth", "constrained"]
    solver: str
    held_out: Callable[[int], Block]
    encoder: Encoder
    are_logits: bool = False
    sums: Any = None
    importances: Array | None = None
    report: Growth | None = None
    certificate: Certificate | None = None
    span: Box | None = None
    n_iter: int = 1
    huber_threshold: Array | None = None
    n_trend: int = 0
    trend_ridge: float = 0.0
    mean_weight: float = 1.0
