"""What the user has asked of a stream."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from elmwood._arrays.backend import Backend
from elmwood._basis.layer import Layer
from elmwood._data.encoding.encoder import Encoder


@dataclass(frozen=True, kw_only=True)
class StreamSettings:
    """The estimator's parameters, with None for "auto".

    A layer in `init` is inherited, with its `encoder`. `owner` is the name that messages use.
    """

    owner: str
    has_classes: bool
    class_weight: Mapping[Any, float] | None
    clips_targets: bool
    n_nodes: int | None
    node: Any
    init: str | Layer
    encoder: Encoder | None
    weight_scale: float
    grow: bool
    effort: float
    scaling: str
    alpha: float | None
    fit_intercept: bool
    forgetting: float
    random_state: Any
    backend: Backend
    verbose: Any

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.random_state)
