"""The rows on which an engine, by ignoring weak rules or ranges, will not match the model."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from elmwood._arrays.backend import dense
from elmwood._data.blocks.rows import block_rows_for
from elmwood._data.encoding.table import as_table
from elmwood._io.exports.fuzzy.system import System
from elmwood._io.model_file.probe import typical_rows

FUZZYLITE = math.log(1e-6)
UNDERFLOW = math.log(np.finfo(float).tiny)
_EXACT = 1e-4
_MADE_UP_ROWS = 200


class Engine(NamedTuple):
    """It ignores a rule whose log firing is below `threshold`.

    One that clips no input runs the `guarded` system.
    """

    name: str
    threshold: float
    remedy: str
    guarded: System | None = None


def left_out(
    model: Any, system: System, X: Any, engines: list[Engine]
) -> tuple[list[str], list[str]]:
    """Notes and warnings of each engine that gives no result, or another one, on some of the rows.

    Made-up rows lack the columns' correlations, and so lie further from the rules than real ones.
    They tell whether rows are at risk but not how many, and a mere shift on them is only a note.
    """
    encoder, are_made_up = model.encoder_, X is None
    if are_made_up:
        X = as_table(typical_rows(encoder, _MADE_UP_ROWS, np.random.default_rng(0)))
    table = model._table(X)
    members = np.eye(len(system.outputs))[system.classes]
    counts = np.zeros((len(engines), 2), int)
    step = block_rows_for(encoder.width + max(len((e.guarded or system).classes) for e in engines))
    for start in range(0, table.n_rows, step):
        rows = slice(start, min(start + step, table.n_rows))
        x = dense(encoder.encode(table, rows, "float64"))
        clipped = system.log_firing(x)
        expected = softmax(clipped, axis=1) @ members
        for count, engine in zip(counts, engines, strict=True):
            logs, votes = clipped, members
            if engine.guarded and not are_made_up:
                logs = engine.guarded.log_firing(x, clips=False)
                votes = np.eye(len(system.outputs))[engine.guarded.classes]
            kept = (softmax(logs, axis=1) * (logs > engine.threshold)) @ votes
            totals = kept.sum(axis=1, keepdims=True)
            shifts = abs(kept - totals * expected)
            count += (totals == 0).sum(), (shifts > _EXACT * totals).any(axis=1).sum()
    notes, warnings = list[str](), list[str]()
    for (silent, shifted), engine in zip(counts.tolist(), engines, strict=True):
        if silent or shifted:
            kind = notes if are_made_up and not silent else warnings
            kind.append(_message(engine, silent, shifted, table.n_rows, are_made_up))
    return notes, warnings


def _message(engine: Engine, silent: int, shifted: int, total: int, are_made_up: bool) -> str:
    cause = f"{engine.name} ignores rules that fire below {math.exp(engine.threshold):.0e}"
    if are_made_up:
        effect = "give no result" if silent else f"be off by more than {_EXACT:g}"
        return (
            f"{cause}, so it may {effect} on some rows. {engine.remedy} "
            "To count them, pass your rows as --check DATA, or X= in Python."
        )
    cause += " and clips no input" * bool(engine.guarded)
    effects = [f"gives no result on {silent:,}"] * bool(silent)
    effects += [f"is off by more than {_EXACT:g} on {shifted:,}"] * bool(shifted)
    return f"{cause}, so it {' and '.join(effects)} of {total:,} rows. {engine.remedy}"
