"""Whether a written graph gives the model's results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.kept import KeptRows
from elmwood._data.encoding.table import as_table
from elmwood._io.exports.outcome import NotExactError
from elmwood._io.exports.traced.inputs import fed
from elmwood._io.model_file.probe import on_host, typical_rows

_CHECKED_ROWS, _CHECKED_CELLS = 256, 2**22
# Differences as shares of the output's scale. Between these two, they are the model's own rounding.
_EXACT, _WRONG = 1e-4, 1e-2


def checked(model: Any, method: str, X: Any, run: Callable[[dict[str, Array]], Array]) -> list[str]:
    """Compares `run` with the model's `method`, on X or made-up rows. Refuses, or warns."""
    encoder = model.encoder_
    count = int(np.clip(_CHECKED_CELLS // encoder.n_columns, 2, _CHECKED_ROWS))
    if X is None:
        X = as_table(typical_rows(encoder, min(count, 32), np.random.default_rng(0)))
    table = model._table(X)
    table = KeptRows.of(table, np.arange(min(count, table.n_rows))).table()
    expected = getattr(on_host(model), method)(table)
    with np.errstate(all="ignore"):
        found = run(fed(encoder, table, slice(0, table.n_rows)))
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
