"""Parts of format 1 that have changed: the kernel, fuzzy, network, graph and other methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from elmwood._io.model_file.format_1.basis import with_transform
from elmwood._io.model_file.parts import Fields, Part


def _renamed(kind: str, **defaults: Any) -> Callable[[Fields], Part]:
    """`defaults` fill the fields that not every file has."""
    return lambda fields: Part(kind, defaults | fields)


def _rule_base(fields: Fields) -> Part:
    votes = {name: fields.pop(name) for name in ("classes", "n_classes")}
    conclusions = Part("class_votes", votes | {"label_smoothing": fields.pop("doubt")})
    return Part("rule_base", fields | {"conclusions": conclusions})


def _fuzzy(fitted: Fields) -> None:
    parts = {"space": fitted.pop("space_"), **fitted.pop("draft_")}
    fitted["machine_"] = Part("fuzzy_system", parts)


def _network_regressor(fitted: Fields) -> None:
    parts = {"inputs": fitted.pop("features_"), "network": fitted.pop("network_")}
    fitted["machine_"] = Part("network_machine", parts | {"offset": 0.0, "bounds": None})
    if fitted["calibration_"] is None:
        del fitted["calibration_"]


def _network_classifier(fitted: Fields) -> None:
    """No calibration meant the plain softmax, or the logistic function for each label."""
    _network_regressor(fitted)
    if "calibration_" not in fitted:
        machine, slopes = fitted["machine_"].fields, np.ones(1)
        if fitted["targets_"].kind != "classes":
            machine["offset"] = 0.5
            slopes = np.full((len(machine["network"].fields["direct"]), 1), 0.5)
        fitted["calibration_"] = Part("calibration", {"mixes": slopes, "smoothing": 0.0})


def _graph(fitted: Fields) -> None:
    fitted["machine_"] = fitted.pop("blend_")


def _clustering(fitted: Fields) -> None:
    _graph(fitted)
    fitted["directions_"] = fitted.pop("partition_").fields["centres"]


def _autoencoder(fitted: Fields) -> None:
    parts = {name: fitted.pop(f"{name}_") for name in ("codes", "decoder", "restorer")}
    fitted["machine_"] = Part("autoencoder", parts)


def _complex(fitted: Fields) -> None:
    inputs = {"imaginary": fitted.pop("imaginary_"), "clip": None, "logs": None}
    parts = {
        "inputs": Part("complex_inputs", inputs),
        "machine": fitted["machine_"],
        "reach": fitted.pop("reach_"),
        "is_real": fitted["targets_"].fields["centre"].dtype.kind != "c",
    }
    fitted["machine_"] = Part("complex_machine", parts)


def _of_fitted(step: Callable[[Fields], None]) -> Callable[[Fields], None]:
    return lambda fields: step(fields["fitted"])


STEPS: dict[str, Callable[[Fields], Any]] = {
    "anchors": _renamed("anchors", on_rows=True),
    "beside": _renamed("skip_connection"),
    "blend": _renamed("graph_machine"),
    "counts": _renamed("tf_idf"),
    "fields": _renamed("receptive_fields", on_rows=True),
    "fuzzy_draft": dict,
    "fuzzy_gaussians": _rule_base,
    "fuzzy_space": _renamed("input_space", ranges=None),
    "graph_space": _renamed("metric_space"),
    "network_features": with_transform("network_inputs"),
    "parts": _renamed("non_negative_codes"),
}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {
    "ComplexELMRegressor": _of_fitted(_complex),
    "ELMAutoencoder": _of_fitted(_autoencoder),
    "ELMClustering": _of_fitted(_clustering),
    "NetworkClassifier": _of_fitted(_network_classifier),
    "NetworkRegressor": _of_fitted(_network_regressor),
    "NeuroFuzzyClassifier": _of_fitted(_fuzzy),
    "SemiSupervisedELMClassifier": _of_fitted(_graph),
}
