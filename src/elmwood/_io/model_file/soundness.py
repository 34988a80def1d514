"""Whether a model from a file works. A checksum shows only that no accident befell the file."""

from typing import Any

import numpy as np

from elmwood._basis.soundness import check_part
from elmwood._data.encoding.soundness import check_encoder, require_sound
from elmwood._data.encoding.table import as_table
from elmwood._io.model_file.probe import typical_rows

_MOST_TRIED_COLUMNS = 2**20
_MOST_DESCRIBED = 100


def check_model(model: Any, *, may_run: bool) -> None:
    """Raises, with any kind of error, unless the model's parts fit and, if it `may_run`, work."""
    encoder = model.encoder_
    check_encoder(encoder)
    # Only a large batch would look at the parameter.
    model._backend()
    require_sound(model.dtype_ in ("float32", "float64"), "the precision")
    with np.errstate(all="ignore"):
        for name, part in vars(model).items():
            if name.endswith("_"):
                check_part(part, encoder.width)
        if may_run and encoder.n_columns <= _MOST_TRIED_COLUMNS:
            _try_out(model)
    require_sound(getattr(model, "undo_", None) is None, "the latest batch")


def _try_out(model: Any) -> None:
    # With one row, a matrix of the wrong shape could still broadcast.
    rows = typical_rows(model.encoder_, 2, np.random.default_rng(0))
    for method in ("predict", "predict_proba", "transform"):
        if hasattr(model, method):
            results = getattr(model, method)(as_table(rows))
            is_finite = results.dtype.kind not in "fc" or np.isfinite(results).all()
            require_sound(len(results) == len(rows) and is_finite, f"what {method} gives")
            if method == "predict_proba":
                require_sound(results.shape[1:] == model.classes_.shape, "the list of classes")
    # Putting a large model into words would take far longer than loading it.
    if model.encoder_.n_columns * len(getattr(model, "classes_", "1")) <= _MOST_DESCRIBED:
        model.describe()
    if hasattr(model, "reading_"):
        names = [column.name for column in model.reading_.inputs]
        has_targets = model.reading_.targets or not hasattr(model, "targets_")
        require_sound(has_targets and set(names) <= set(model.columns_), "the table's reading")
