"""Each estimator's outputs, from its encoded inputs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._calibration.probabilities import smoothed
from elmwood._data.encoding.targets import MARGIN, LabelSets
from elmwood._io.exports.onnx.graph import softmax
from elmwood._io.exports.onnx.mixture import Mixture
from elmwood._io.exports.onnx.parts import calibrated, network_scores
from elmwood._io.exports.onnx.tracing import traced
from elmwood._io.exports.outcome import NotExactError
from elmwood._solvers.proofs.certificate import Limit

METHODS = {
    "label": "predict",
    "probabilities": "predict_proba",
    "prediction": "predict",
    "features": "transform",
}
"""The outputs' names, and the methods that they stand for."""


class Output(NamedTuple):
    """`shape` is that of one row."""

    value: Any
    shape: list[int]


Outputs = dict[str, Output]


def stored_labels(labels: Array) -> Array:
    """Numbers as they are, and any other label as text."""
    if labels.dtype.kind == "u" and labels.max() < 2**63:
        return labels.astype(np.int64)
    if kind := {"b": bool, "i": np.int64, "f": np.float64}.get(labels.dtype.kind):
        return labels.astype(kind)
    return np.array([str(label) for label in labels.tolist()], dtype=object)


def _classes(model: Any, scores: Any, probabilities: Any) -> Outputs:
    graph, shape = scores.graph, [model.targets_.n_outputs]
    if isinstance(model.targets_, LabelSets):
        label = Output((scores > 0.5).astype(np.int64), shape)
    else:
        labels = stored_labels(model.classes_)
        best = graph.apply("ArgMax", scores, dtype=np.int64, axis=1, keepdims=0)
        label = Output(graph.value(labels, labels.dtype).take(best, 0), [])
    return {"label": label, "probabilities": Output(probabilities.astype(np.float64), shape)}


def _limited(limit: Limit, x: Any, values: Any, n_outputs: int) -> Any:
    is_its = np.arange(n_outputs) == limit.output
    held = values.clip(np.where(is_its, limit.low, -np.inf), np.where(is_its, limit.high, np.inf))
    if limit.box is None:
        return held
    beyond = np.maximum(limit.box.low - x, x - limit.box.high).along("ReduceMax", 1)
    return np.where(beyond <= 0, held, values)


def _amounts(model: Any, x: Any, scores: Any) -> Outputs:
    targets, certificate = model.targets_, getattr(model, "certificate_", None)
    values = scores.astype(np.float64) * targets.scale + targets.centre
    if targets.bounds is not None:
        values = values.clip(*targets.bounds)
    for limit in () if certificate is None else certificate.limits:
        values = _limited(limit, x, values, targets.n_outputs)
    if targets.is_flat:
        return {"prediction": Output(values.along("Squeeze", 1), [])}
    return {"prediction": Output(values, [targets.n_outputs])}


def _features(part: Any, x: Any, size: int) -> Outputs:
    return {"features": Output(traced(part, x), [size])}


def _machine_classes(model: Any, x: Any) -> Outputs:
    scores = traced(model.machine_, x)
    return _classes(model, scores, calibrated(model.calibration_, scores, len(model.classes_)))


def _blend_classes(model: Any, x: Any) -> Outputs:
    scores = traced(model.blend_, x)
    return _classes(model, scores, calibrated(model.calibration_, scores, len(model.classes_)))


def _machine_amounts(model: Any, x: Any) -> Outputs:
    return _amounts(model, x, traced(model.machine_, x))


def _network_amounts(model: Any, x: Any) -> Outputs:
    scores = network_scores(model.features_, model.network_, x)
    if (guard := getattr(model, "guard_", None)) is not None:
        (low, high), (least, most), margin = guard.features, guard.targets, MARGIN
        if len(low):
            beyond = np.maximum(np.maximum(low - x, x - high), 0) @ guard.rates[:, None]
            margin = np.maximum(beyond, MARGIN)
        reach = margin * (most - least)
        scores = np.minimum(np.maximum(scores, least - reach), most + reach)
    return _amounts(model, x, scores)


def _network_classes(model: Any, x: Any) -> Outputs:
    scores = network_scores(model.features_, model.network_, x).astype(np.float64)
    are_sets = isinstance(model.targets_, LabelSets)
    if model.calibration_ is None:
        probabilities = (1 + np.tanh(scores / 2)) / 2 if are_sets else softmax(scores)
        n_classes = 2 if are_sets else len(model.classes_)
        probabilities = smoothed(probabilities, getattr(model, "label_smoothing_", 0.0), n_classes)
    else:
        probabilities = calibrated(model.calibration_, scores, len(model.classes_))
    return _classes(model, probabilities if are_sets else scores, probabilities)


def _fuzzy_classes(model: Any, x: Any) -> Outputs:
    probabilities = traced(model.draft_.rules, traced(model.space_, x))
    return _classes(model, probabilities, probabilities)


_ESTIMATORS: dict[str, Callable[[Any, Any], Outputs]] = {
    "ELMAutoencoder": lambda model, x: _features(model.codes_, x, model.n_components_),
    "ELMClassifier": _machine_classes,
    "ELMRegressor": _machine_amounts,
    "HierarchicalELMClassifier": _machine_classes,
    "HierarchicalELMRegressor": _machine_amounts,
    "KernelELMClassifier": _machine_classes,
    "KernelELMRegressor": _machine_amounts,
    "HiddenLayer": lambda model, x: _features(model.layer_, x, model.n_nodes_),
    "NetworkClassifier": _network_classes,
    "NetworkRegressor": _network_amounts,
    "NeuroFuzzyClassifier": _fuzzy_classes,
    "SemiSupervisedELMClassifier": _blend_classes,
}


def averaged(model: Any, outputs: Outputs, mixture: Mixture) -> Outputs:
    """From the stand-ins' outputs, those of the rows. Labels follow the mean probabilities."""
    values, shape = list(outputs.values())[-1]

    def means() -> list[Any]:
        mean = mixture.mean(values, shape)
        return [_classes(model, mean, mean)["label"].value, mean] if "label" in outputs else [mean]

    own = [each.value for each in outputs.values()]
    found = values.graph.either(mixture.is_mixed, means, lambda: own)
    return {
        role: Output(new, outputs[role].shape) for role, new in zip(outputs, found, strict=True)
    }


def outputs_of(model: Any) -> Callable[[Any, Any], Outputs]:
    if (outputs := _ESTIMATORS.get(type(model).__name__)) is None:
        raise NotExactError(f"the estimators that have a form in it are {', '.join(_ESTIMATORS)}.")
    return outputs
