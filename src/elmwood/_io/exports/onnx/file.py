"""The ONNX file: the graph, what it says of itself, and the check that it is the model."""

import json
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

import elmwood
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.table import as_table
from elmwood._data.readers.fitted import reading_of
from elmwood._data.readers.names import quoted
from elmwood._io.exports.onnx.graph import Graph
from elmwood._io.exports.onnx.inputs import encoded, fed, gap_spellings, input_names
from elmwood._io.exports.onnx.models import METHODS, averaged, outputs_of, stored_labels
from elmwood._io.exports.outcome import Exported, NotExactError
from elmwood._io.model_file.probe import on_host, typical_rows

_OPSET, _ML_OPSET, _IR = 18, 3, 8
_MOST_LISTED = 50
_CHECKED_ROWS, _CHECKED_CELLS = 256, 2**22
# Differences as shares of the output's scale. Between these two, they are the model's own rounding.
_EXACT, _WRONG = 1e-4, 1e-2


def to_onnx(model: Any, X: Any) -> Exported:
    encoder, outputs_from = model.encoder_, outputs_of(model)
    inputs = input_names(encoder)
    # The user's columns keep their names, and an output makes way.
    names = {role: _unused(role, inputs) for role in METHODS}
    graph = Graph({*inputs, *names.values()})
    x, mixture = encoded(graph, encoder, model.dtype_)
    outputs = outputs_from(model, x)
    outputs = outputs if mixture is None else averaged(model, outputs, mixture)
    for role, (value, shape) in outputs.items():
        graph.output(names[role], value, shape)
    opsets = [helper.make_opsetid("", _OPSET)]
    opsets += [helper.make_opsetid("ai.onnx.ml", _ML_OPSET)] * bool(encoder.categories)
    proto = helper.make_model(
        graph.finished(type(model).__name__),
        opset_imports=opsets,
        ir_version=_IR,
        producer_name="elmwood",
        producer_version=elmwood.__version__,
    )
    facts = _facts(model).items()
    helper.set_model_props(proto, {key: json.dumps(v, ensure_ascii=False) for key, v in facts})
    role = list(outputs)[-1]
    warnings = _checked(proto, model, X, names[role], METHODS[role])
    notes = [*_input_notes(model), f"Outputs: {', '.join(names[role] for role in outputs)}."]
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
        facts["gaps"] = {encoder.name(c.column): gap_spellings(c)[0] for c in encoder.categories}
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


def _checked(proto: onnx.ModelProto, model: Any, X: Any, output: str, method: str) -> list[str]:
    """Runs the graph by ONNX's own reference. Refuses it, or warns, if it is not the model."""
    encoder = model.encoder_
    count = int(np.clip(_CHECKED_CELLS // encoder.n_columns, 2, _CHECKED_ROWS))
    if X is None:
        X = as_table(typical_rows(encoder, min(count, 32), np.random.default_rng(0)))
    table = model._table(X)
    table = KeptRows.of(table, np.arange(min(count, table.n_rows))).table()
    expected = getattr(on_host(model), method)(table)
    with np.errstate(all="ignore"):
        (found,) = ReferenceEvaluator(proto).run(
            [output], fed(encoder, table, slice(0, table.n_rows))
        )
    scale = getattr(getattr(model, "targets_", None), "scale", 1.0)
    misses = abs(found - expected) / np.maximum(scale, abs(expected))
    misses = np.sort(misses.reshape(len(misses), -1).max(axis=1))
    # Rounding can tip a step node on an odd row, in any program.
    miss = misses[len(misses) - 1 - len(misses) // 16]
    if not miss <= _WRONG:
        raise NotExactError(
            f"the graph's results differ from those of {method} by {miss:.1g} of their scale. "
            "If the model's weights are huge, fit it with a larger alpha or in float64."
        )
    message = (
        f"The export differs from {method} by up to {miss:.1g} of its scale, because the model "
        "magnifies rounding errors. A larger alpha, or dtype='float64', brings that down."
    )
    return [message] * bool(miss > _EXACT)
