"""Parts of format 1 that have changed: data."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields, Part


def _renamed(kind: str, **new_names: str) -> Callable[[Fields], Part]:
    return lambda fields: Part(kind, {new_names.get(k, k): value for k, value in fields.items()})


def _category(fields: Fields) -> Part:
    """Levels were not counted, and an unknown one had no indicator, as a rare one has now."""
    counts = {"counts": (0,) * len(fields["levels"]), "n_rare": 1}
    return _renamed("category", n_marked="n_indicators")(fields | counts)


def _findings(fields: Fields) -> Part:
    rest = dict(fields)
    scores, outcomes = ([part.fields for part in rest.pop(name)] for name in ("scores", "outcomes"))
    first: Fields = scores[0] if scores else dict.fromkeys(["value", "baseline", "deviation"])
    pair = first["value"], first["baseline"]
    is_beaten = None not in pair and pair[0] == (max if first["less_is_better"] else min)(pair)
    flat = {
        "scores": {each["title"]: each["value"] for each in scores},
        "baselines": {each["title"]: each["baseline"] for each in scores},
        "deviation": first["deviation"],
        "is_beaten": is_beaten,
        "errors": [each["errors"] for each in outcomes],
        "reliabilities": [each["reliability"] for each in outcomes],
    }
    return Part("findings", rest | flat)


STEPS: dict[str, Callable[[Fields], Any]] = {
    "findings": _findings,
    "category": _category,
    "column_reading": _renamed("column_reading", gaps="missing"),
    "numbers": _renamed("numbers", gaps="missing_indicators"),
    "reliability": _renamed("reliability", promised="predicted"),
}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {}
