"""The ONNX file: the graph and what it says of itself, checked by ONNX's own reference runtime."""

import json
from functools import partial
from typing import Any

from onnx import helper
from onnx.reference import ReferenceEvaluator

import elmwood
from elmwood._data.encoding.messages import quoted
from elmwood._data.readers.fitted import reading_of
from elmwood._io.exports.onnx.writer import model_proto
from elmwood._io.exports.outcome import Exported
from elmwood._io.exports.traced.check import checked
from elmwood._io.exports.traced.inputs import input_names, missing_spellings
from elmwood._io.exports.traced.models import METHODS, stored_labels, trace_model

_MOST_LISTED = 50


def to_onnx(model: Any, X: Any) -> Exported:
    traced = trace_model(model)
    # The user's columns keep their names, and an output makes way.
    outputs = {_unused(role, traced.inputs): op for role, op in traced.outputs.items()}
    proto = model_proto(type(model).__name__, traced.inputs, outputs)
    proto.producer_name, proto.producer_version = "elmwood", elmwood.__version__
    facts = _facts(model).items()
    helper.set_model_props(proto, {key: json.dumps(v, ensure_ascii=False) for key, v in facts})
    method = METHODS[list(traced.outputs)[-1]]
    runtime: Any = ReferenceEvaluator(proto)
    warnings = checked(model, method, X, lambda inputs: runtime.run(None, inputs)[-1])
    notes = [*_input_notes(model), f"Outputs: {', '.join(outputs)}."]
    if getattr(model, "certificate_", None):
        notes.append(
            "The constraints hold as proved, up to the rounding of whatever runs the file."
        )
    return Exported(proto.SerializeToString(), notes, warnings)


def _unused(name: str, taken: Any) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _facts(model: Any) -> dict[str, Any]:
    encoder, facts = model.encoder_, {"columns": model.columns_}
    if encoder.categories:
        facts["inputs"] = {name: encoder.name(j) for name, j in input_names(encoder).items()}
        facts["gaps"] = {
            encoder.name(c.column): missing_spellings(c)[0] for c in encoder.categories
        }
    if hasattr(model, "classes_"):
        facts["classes"] = stored_labels(model.classes_).tolist()
    if hasattr(model, "reading_"):
        facts["targets"] = {each.name: each.categories for each in reading_of(model).targets}
    return facts


def _input_notes(model: Any) -> list[str]:
    encoder, kinds, listed = model.encoder_, model.columns_, partial(quoted, limit=_MOST_LISTED)
    if not encoder.categories:
        notes = [f"Input X: float64, a row for each case, with the columns {listed(kinds)}."]
    else:
        texts = [name for name, kind in kinds.items() if kind == "category"]
        notes = [
            f"Inputs, each of shape (rows, 1): {listed(input_names(encoder))}.",
            f"Text goes into {listed(texts)}, spelled as in training, and float64 into any other.",
        ]
    dates = [name for name, kind in kinds.items() if kind == "date"]
    return notes + [f"Dates are days from 1970-01-01: {listed(dates)}."] * bool(dates)
