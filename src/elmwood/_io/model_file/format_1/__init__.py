"""The migration from format 1. It turns parts into parts, and builds no class."""

from typing import Any

from elmwood._io.model_file.format_1 import basis, data, estimators, growth, methods, solvers
from elmwood._io.model_file.parts import Part, with_each_part

_AREAS = data, basis, growth, solvers, methods, estimators


def migrated(model: Part) -> Any:
    def step(part: Part) -> Any:
        for area in _AREAS:
            if part.kind in area.STEPS:
                return area.STEPS[part.kind](part.fields)
            if part.kind == "estimator" and part.fields["name"] in area.ESTIMATORS:
                area.ESTIMATORS[part.fields["name"]](part.fields)
        return part

    return with_each_part(step, model)
