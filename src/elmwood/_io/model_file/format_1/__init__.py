"""The migration from format 1. It turns parts into parts, and builds no class."""

from typing import Any

from elmwood._io.model_file.format_1 import basis, data, estimators, growth, methods, solvers
from elmwood._io.model_file.parts import Part, with_each_part

_STEPS = basis.STEPS | data.STEPS | estimators.STEPS | growth.STEPS | methods.STEPS | solvers.STEPS


def migrated(model: Part) -> Any:
    def step(part: Part) -> Any:
        return _STEPS[part.kind](part.fields) if part.kind in _STEPS else part

    return with_each_part(step, model)
