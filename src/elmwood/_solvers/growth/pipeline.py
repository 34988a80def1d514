"""Growing a model."""

from dataclasses import dataclass

import numpy as np

from elmwood._basis.types import Node
from elmwood._data.blocks.rows import Rows
from elmwood._data.encoding.targets import Task
from elmwood._solvers.growth import policy
from elmwood._solvers.growth.policy import Grown as Grown
from elmwood._solvers.losses import Loss


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task = "values"
    loss: Loss | None = None
    alpha: float | None = None
    squared: bool = False
    effort: float = 1.0
    max_nodes: int | None = None
    nodes: tuple[Node, ...] = ()
    init: str = "auto"
    weight_scale: float = 1.0
    blend: bool = False
    keep_sums: bool = False


def grow(rows: Rows, plan: Plan, rng: np.random.Generator) -> Grown | None:
    is_squared = plan.squared or plan.loss is not None or plan.task == "values"
    drawing = plan.nodes, plan.init, plan.weight_scale
    old = policy.Plan(
        plan.task, is_squared, plan.effort, plan.max_nodes, *drawing, plan.blend, plan.keep_sums
    )
    return policy.grow(rows, old, rng)
