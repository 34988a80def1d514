"""The traced forms of the records that cannot yet be called on traced rows."""

from collections.abc import Callable
from typing import Any

import numpy as np


def machine_of(model: Any) -> Callable[[Any], Any]:
    machine: Callable[[Any], Any] = vars(model).get("machine_") or model.layer_
    return machine


def link_of(model: Any) -> Any:
    return (lambda scores: scores) if model._link() is np.asarray else model._link()


def predictions(model: Any, x: Any, scores: Any) -> Any:
    values, certificate = model.targets_.values(scores), getattr(model, "certificate_", None)
    for limit in () if certificate is None else certificate.limits:
        is_its = np.arange(values.shape[1]) == limit.output
        if limit.box is not None:
            is_its = is_its & limit.box.holds(x)[:, None]
        values = np.where(is_its, values.clip(limit.low, limit.high), values)
    return values
