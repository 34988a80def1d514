"""Parts of format 1 that have changed: data."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields, Part


def _step(kind: str, added: Fields | None = None, **new_names: str) -> Callable[[Fields], Part]:
    def step(fields: Fields) -> Part:
        renamed = {new_names.get(name, name): value for name, value in fields.items()}
        return Part(kind, (added or {}) | renamed)

    return step


def _category(fields: Fields) -> Part:
    """Levels were not counted, and an unknown one had no indicator, as a rare one has now."""
    added = {"counts": (0,) * len(fields["levels"]), "n_rare": 1, "exact": False}
    return _step("category", added, n_marked="n_indicators")(fields)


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
    "category": _category,
    "column_reading": _step("column_reading", gaps="missing"),
    "encoder": _step("encoder", {"durations": None, "covariance": None, "n_late": 0}),
    "findings": _findings,
    "kept_rows": _step("kept_rows", {"durations": ()}),
    "numbers": _step("numbers", gaps="missing_indicators"),
    "reliability": _step("reliability", promised="predicted"),
    "values": _step("values", {"low": None, "high": None}),
}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {}
