"""Which of an ELM's settings do not combine. This table gives the errors, and the docs' table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from elmwood._basis.draw import shares_of
from elmwood._estimators.classifier import Classifier
from elmwood._estimators.hidden_layer import WithNodes
from elmwood._estimators.parameters import AUTO
from elmwood.constraints import Monotonic

STREAM = "partial_fit, forget or merge"

SETTINGS: dict[str, Callable[[Any], object]] = {
    "loss_norm='huber'": lambda elm: elm.loss_norm == "huber",
    "loss_power": lambda elm: not AUTO.contains(elm.loss_power),
    "penalty_norm='elastic_net'": lambda elm: elm.penalty_norm == "elastic_net",
    "penalty_power": lambda elm: not AUTO.contains(elm.penalty_power),
    "sparse_by='node'": lambda elm: elm.sparse_by == "node",
    "a penalty that is not sparse": lambda elm: not elm._readout_settings().is_sparse,
    "other norms or powers than ridge's": lambda elm: not elm._readout_settings().is_ridge,
    "grow=True": lambda elm: not AUTO.contains(elm.grow) and elm.grow,
    "inherited nodes": lambda elm: isinstance(elm.init, WithNodes),
    "fuzzy nodes": lambda elm: "fuzzy" in shares_of(elm.node),
    "constraints": lambda elm: elm.constraints,
    "dtype='float32'": lambda elm: elm.dtype in ("float32", np.float32),
    "a classifier": lambda elm: isinstance(elm, Classifier),
    "constraints other than Monotonic": lambda elm: (
        not all(isinstance(each, Monotonic) for each in elm.constraints or ())
    ),
    "class_weight='balanced'": lambda elm: isinstance(getattr(elm, "class_weight", None), str),
    "forgetting below 1": lambda elm: elm.forgetting < 1,
}


class Conflict(NamedTuple):
    """`first` is one of the `SETTINGS`, a method, or `STREAM` for any that updates a model."""

    first: str
    second: str
    advice: str


CONFLICTS = (
    Conflict("loss_norm='huber'", "loss_power", "It takes no power. Set loss_power='auto'."),
    Conflict(
        "penalty_norm='elastic_net'",
        "penalty_power",
        "It takes no power. Set penalty_power='auto'.",
    ),
    Conflict(
        "sparse_by='node'",
        "a penalty that is not sparse",
        "It needs a sparse penalty. Set penalty_norm to 1 or less, or to 'elastic_net'.",
    ),
    Conflict("grow=True", "inherited nodes", "They cannot be grown. Set grow=False."),
    Conflict("grow=True", "fuzzy nodes", "They cannot be grown. Set grow=False."),
    Conflict(
        "constraints", "dtype='float32'", "The model is proved in float64. Leave dtype at 'auto'."
    ),
    Conflict(
        "a classifier",
        "constraints other than Monotonic",
        "It takes only Monotonic constraints, and only two classes.",
    ),
    Conflict(STREAM, "constraints", "New rows would void the proof. Use fit on all the rows."),
    Conflict(
        STREAM,
        "other norms or powers than ridge's",
        "A stream needs the plain ridge readout. Use fit on all the rows.",
    ),
    Conflict(
        STREAM,
        "class_weight='balanced'",
        "A stream cannot know what is 'balanced'. Give class_weight a dict.",
    ),
    Conflict("forget", "forgetting below 1", "It cannot know the rows' ages. Set forgetting=1."),
)


def refuse_conflicts(elm: Any, method: str) -> None:
    """For parameters that have been checked one by one."""
    for first, second, advice in CONFLICTS:
        is_called = first == method or (first == STREAM and method != "fit")
        if (is_called or (first in SETTINGS and SETTINGS[first](elm))) and SETTINGS[second](elm):
            raise ValueError(
                f"{method if is_called else first} does not go with {second}. {advice}"
            )
