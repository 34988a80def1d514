"""`elmwood.export`: the formats, by the ends of their files' names."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from elmwood._arrays.backend import to_host
from elmwood._estimators.base import Estimator
from elmwood._extras import require
from elmwood._io.exports.fuzzy.fis import to_fis
from elmwood._io.exports.fuzzy.fll import to_fll
from elmwood._io.exports.outcome import Exported, NotExactError
from elmwood._io.model_file.atomic import replacing
from elmwood._io.model_file.model import not_ours, warn_of_contents
from elmwood._tracing.graph import NotTraceableError


def _to_onnx(model: Estimator, X: Any) -> Exported:
    require("ONNX export", "onnx")
    from elmwood._io.exports.onnx.file import to_onnx

    return to_onnx(model, X)


FORMATS: dict[str, Callable[[Any, Any], Exported]] = {
    ".onnx": _to_onnx,
    ".fis": to_fis,
    ".fll": to_fll,
}


def export(model: Any, path: str | os.PathLike[str], *, X: Any = None) -> None:
    """Write a fitted model for another program: as .onnx, or a fuzzy one as .fis or .fll too.

    A model that the format cannot hold exactly is refused with the reason, and an existing file
    is replaced only by a complete one. The export is checked on the rows `X`, or else on
    made-up ones, and a warning tells of rows on which other programs will not match the model.
    """
    write_export(model, path, X)


def format_of(path: Path) -> Callable[[Any, Any], Exported]:
    if (convert := FORMATS.get(path.suffix.lower())) is None:
        raise ValueError(f"The name of {path} must end in a format: {', '.join(FORMATS)}.")
    return convert


def write_export(model: Any, path: str | os.PathLike[str], X: Any) -> Exported:
    name = type(model).__name__
    if not isinstance(model, Estimator):
        raise not_ours("export", model)
    model._require_fitted()
    path = Path(path)
    try:
        exported = format_of(path)(model, to_host(X))
    except (NotExactError, NotTraceableError) as error:
        raise ValueError(f"This {name} cannot be exported as {path.suffix}: {error}") from None
    with replacing(path) as file:
        file.write(exported.content)
    for message in exported.warnings:
        warnings.warn(message, stacklevel=3)
    warn_of_contents(model, path)
    return exported
