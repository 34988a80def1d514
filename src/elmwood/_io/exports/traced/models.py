"""An estimator's outputs, traced through the same records and methods that it predicts with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

import elmwood
from elmwood._arrays.backend import Array
from elmwood._calibration.imputed import shrinkage_of
from elmwood._data.encoding.targets import LabelSets
from elmwood._io.exports.outcome import NotExactError
from elmwood._io.exports.traced.inputs import encoded
from elmwood._io.exports.traced.mixture import TracedMixture
from elmwood._io.model_file.probe import on_host
from elmwood._tracing.graph import Op
from elmwood._tracing.traced import as_traced, either, op_of

METHODS = {
    "label": "predict",
    "probabilities": "predict_proba",
    "prediction": "predict",
    "features": "transform",
}
"""The outputs' names, and the methods that they stand for."""


@dataclass(frozen=True)
class TracedModel:
    """`inputs` are named as by `input_names`, and `outputs` as in `METHODS`."""

    inputs: dict[str, Op]
    outputs: dict[str, Op]


def trace_model(model: Any) -> TracedModel:
    if getattr(elmwood, type(model).__name__, None) is not type(model):
        raise NotExactError("it is a subclass, which may compute something else.")
    if hasattr(model, "fit_predict"):
        raise NotExactError("only classifiers, regressors and transformers can be.")
    inputs, x, mixture, is_mixed = encoded(model.encoder_, model.dtype_)
    scores = model.machine_(x)
    if is_classifier(model):
        roles, values = ["label", "probabilities"], model._link()(scores.astype(np.float64))
        own = [_labels(model, scores, values), values]
    elif is_regressor(model):
        roles, own = ["prediction"], [model._predictions(x, scores.astype(np.float64))]
    else:
        roles, own = ["features"], [scores]
    outputs = own
    if mixture is not None and is_mixed is not None:
        outputs = either(is_mixed, lambda: _pooled(model, mixture, own[-1]), lambda: own)
    if is_regressor(model) and model.targets_.is_flat:
        outputs = [outputs[0][:, 0]]
    return TracedModel(inputs, dict(zip(roles, map(op_of, outputs), strict=True)))


def stored_labels(labels: Array) -> Array:
    """Numbers as they are, and any other label as text."""
    if labels.dtype.kind == "u" and labels.max() < 2**63:
        return labels.astype(np.int64)
    if kind := {"b": bool, "i": np.int64, "f": np.float64}.get(labels.dtype.kind):
        return labels.astype(kind)
    return np.array([str(label) for label in labels.tolist()], dtype=object)


def _labels(model: Any, scores: Array, probabilities: Array) -> Array:
    if isinstance(model.targets_, LabelSets):
        return (probabilities > 0.5).astype(np.int64)
    labels = stored_labels(model.classes_)
    return as_traced(labels, labels.dtype)[scores.argmax(axis=1)]


def _pooled(model: Any, mixture: TracedMixture, values: Array) -> list[Array]:
    """The rows' outputs from their stand-ins' `values`. Labels follow the mean probabilities."""
    mean = mixture.mean(values)
    if is_classifier(model):
        return [_labels(model, mean, mean), mean]
    is_shrunk = is_regressor(model) and model.encoder_.imputer is not None
    if is_shrunk and (share := on_host(model)._spurious_share()).any():
        centre, scale = model.targets_.centre, model.targets_.scale
        mean += scale * shrinkage_of(mixture, (values - centre) / scale, share)
    return [mean]
