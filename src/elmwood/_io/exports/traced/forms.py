"""The traced forms of the records that cannot yet be called on traced rows."""

from typing import Any

import numpy as np


def predictions(model: Any, x: Any, scores: Any) -> Any:
    values, certificate = model.targets_.values(scores), getattr(model, "certificate_", None)
    for limit in () if certificate is None else certificate.limits:
        is_its = np.arange(values.shape[1]) == limit.output
        if limit.box is not None:
            is_its = is_its & limit.box.holds(x)[:, None]
        values = np.where(is_its, values.clip(limit.low, limit.high), values)
    return values
