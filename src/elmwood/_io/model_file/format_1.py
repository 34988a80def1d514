"""The migration from format 1. It turns parts into those of format 2, and builds no class."""

from collections.abc import Callable
from typing import Any

import numpy as np

from elmwood._io.model_file.parts import Fields, Part, with_each_part

_KINDS = {
    "beside": "skip_connection",
    "blend": "graph_machine",
    "counts": "tf_idf",
    "fields": "receptive_fields",
    "fuzzy_space": "input_space",
    "graph_space": "metric_space",
    "link": "direct",
    "network_features": "network_inputs",
    "opening": "warmup",
    "parts": "non_negative_codes",
    "warp": "quantile_transform",
}
_RENAMED_FIELDS = {
    "blend": {"anchors": "basis", "beta": "weights"},
    "category": {"n_marked": "n_indicators"},
    "column_reading": {"gaps": "missing"},
    "growth": {"n_broad": "n_blended", "broad_share": "blend_share"},
    "layer": {"warp": "transform"},
    "machine": {"layer": "basis", "beta": "weights"},
    "network_features": {"warp": "transform"},
    "numbers": {"gaps": "missing_indicators"},
    "reliability": {"promised": "predicted"},
}
_ADDED_FIELDS: dict[str, Fields] = {
    "anchors": {"on_rows": True},
    "calibration": {"smoothing": 0.0},
    # An unknown level had no indicator, as a rare one has now.
    "category": {"n_rare": 1, "exact": False},
    "encoder": {"durations": None, "covariance": None, "n_late": 0},
    "fields": {"on_rows": True},
    "fuzzy_space": {"ranges": None},
    "growth": {"n_outliers": 0, "n_outlier_nodes": 0, "shift": None, "is_swamped": False},
    "kept_rows": {"durations": ()},
    "opening": {"n_novel": 0, "sketch": None},
    "values": {"low": None, "high": None},
}


def migrated(model: Part) -> Any:
    return with_each_part(_migrated, model)


def _migrated(part: Part) -> Any:
    """A kind that format 2 lacks gives a plain value, which the part around it takes up."""
    names = _RENAMED_FIELDS.get(part.kind, {})
    fields = {names.get(name, name): value for name, value in part.fields.items()}
    fields = _ADDED_FIELDS.get(part.kind, {}) | fields
    match part.kind:
        case "estimator":
            fitted = {name.removesuffix("_"): value for name, value in fields["fitted"].items()}
            if fitted and fields["name"] in _ESTIMATORS:
                _ESTIMATORS[fields["name"]](fitted)
            fields["fitted"] = fitted
        case "category":
            fields["counts"] = (0,) * len(fields["levels"])
        case "findings":
            fields |= _flat_findings(fields.pop("scores"), fields.pop("outcomes"))
        case "fuzzy_gaussians":
            votes = _taken(
                fields, classes="classes", n_classes="n_classes", label_smoothing="doubt"
            )
            return Part("rule_base", fields | {"conclusions": Part("class_votes", votes)})
        case "precomputed":
            return Part("columns", {"columns": fields["weights"]})
        case "fuzzy_draft" | "partition" | "score" | "target_findings":
            return fields
        case "seen":
            return fields["keys"]
    return Part(_KINDS.get(part.kind, part.kind), fields)


def _taken(fields: Fields, **old_names: str) -> Fields:
    """Remove these fields, and give them under their new names."""
    return {new: fields.pop(old) for new, old in old_names.items()}


def _flat_findings(scores: list[Fields], outcomes: list[Fields]) -> Fields:
    first: Fields = scores[0] if scores else dict.fromkeys(["value", "baseline", "deviation"])
    pair = first["value"], first["baseline"]
    return {
        "scores": {each["title"]: each["value"] for each in scores},
        "baselines": {each["title"]: each["baseline"] for each in scores},
        "deviation": first["deviation"],
        "is_beaten": None not in pair
        and pair[0] == (max if first["less_is_better"] else min)(pair),
        "errors": [each["errors"] for each in outcomes],
        "reliabilities": [each["reliability"] for each in outcomes],
    }


def _elm(fitted: Fields) -> None:
    fitted["n_iter"], fitted["certificate"] = fitted.pop("n_steps", 1), fitted.pop("proved", None)
    stream = {"has_begun": "tracker" in fitted, "warmup": fitted.pop("opening", None)}
    names = {
        "sums": "sums",
        "tracker": "tracker",
        "fixed_alpha": "kept_alpha",
        "row_keys": "seen",
        "recent_scores": "recent",
        "calibration_rows": "kept_rows",
    }
    statistics = {new: fitted.pop(old, None) for new, old in names.items()}
    if statistics["sums"] or statistics["tracker"]:
        statistics |= {"correction": None, "is_cautious": False, "constants": {}}
        stream |= {"buffer": None, "integer_columns": (), "text_hashes": {}, "pending": ()}
        fitted["stream"] = Part("stream", stream | {"statistics": Part("statistics", statistics)})


def _hidden_layer(fitted: Fields) -> None:
    fitted["machine"] = fitted.pop("layer")


def _fuzzy(fitted: Fields) -> None:
    fitted["machine"] = Part("fuzzy_system", {"space": fitted.pop("space"), **fitted.pop("draft")})


def _network(fitted: Fields) -> None:
    parts = _taken(fitted, inputs="features", network="network")
    fitted["machine"] = Part("network_machine", parts | {"offset": 0.0, "bounds": None})


def _network_classifier(fitted: Fields) -> None:
    """No calibration meant the plain softmax, or the logistic function for each label."""
    _network(fitted)
    if fitted["calibration"] is None:
        machine, slopes = fitted["machine"].fields, np.ones(1)
        if fitted["targets"].kind != "classes":
            machine["offset"] = 0.5
            slopes = np.full((len(machine["network"].fields["direct"]), 1), 0.5)
        fitted["calibration"] = Part("calibration", {"mixes": slopes, "smoothing": 0.0})


def _graph(fitted: Fields) -> None:
    fitted["machine"] = fitted.pop("blend")


def _clustering(fitted: Fields) -> None:
    _graph(fitted)
    fitted["directions"] = fitted.pop("partition")["centres"]


def _autoencoder(fitted: Fields) -> None:
    parts = _taken(fitted, codes="codes", decoder="decoder", restorer="restorer")
    fitted["machine"] = Part("autoencoder", parts)


def _complex(fitted: Fields) -> None:
    inputs = {"imaginary": fitted.pop("imaginary"), "clip": None, "logs": None}
    parts = _taken(fitted, machine="machine", reach="reach") | {
        "inputs": Part("complex_inputs", inputs),
        "is_real": fitted["targets"].fields["centre"].dtype.kind != "c",
    }
    fitted["machine"] = Part("complex_machine", parts)


_ESTIMATORS: dict[str, Callable[[Fields], None]] = {
    "ComplexELMRegressor": _complex,
    "ELMAutoencoder": _autoencoder,
    "ELMClassifier": _elm,
    "ELMClustering": _clustering,
    "ELMRegressor": _elm,
    "HiddenLayer": _hidden_layer,
    "NetworkClassifier": _network_classifier,
    "NetworkRegressor": _network,
    "NeuroFuzzyClassifier": _fuzzy,
    "SemiSupervisedELMClassifier": _graph,
}
