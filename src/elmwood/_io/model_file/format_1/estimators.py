"""Parts of format 1 that have changed: estimators."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields, Part


def _elm(estimator: Fields) -> None:
    fitted = estimator["fitted"]
    fitted["n_iter_"], fitted["certificate_"] = (
        fitted.pop("n_steps_", 1),
        fitted.pop("proved_", None),
    )
    has_begun, warmup = "tracker_" in fitted, fitted.pop("opening_", None)
    names = {
        "sums": "sums_",
        "tracker": "tracker_",
        "fixed_alpha": "kept_alpha_",
        "row_keys": "seen_",
        "recent_scores": "recent_",
        "calibration_rows": "kept_rows_",
    }
    statistics = {new: fitted.pop(old, None) for new, old in names.items()}
    if statistics["sums"] or statistics["tracker"]:
        stream = {"statistics": Part("statistics", statistics), "has_begun": has_begun}
        fitted["stream_"] = Part("stream", stream | {"warmup": warmup})


def _hidden_layer(estimator: Fields) -> None:
    estimator["fitted"]["machine_"] = estimator["fitted"].pop("layer_")


STEPS: dict[str, Callable[[Fields], Any]] = {
    "opening": lambda fields: Part("warmup", fields),
    "seen": lambda fields: fields["keys"],
}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {
    "ELMClassifier": _elm,
    "ELMRegressor": _elm,
    "HiddenLayer": _hidden_layer,
}
