"""The model file: safetensors, with the model's structure as JSON in its metadata."""

import hashlib
import json
import operator
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

import elmwood
from elmwood._arrays.memory import require_memory
from elmwood._estimators.base import Estimator
from elmwood._io.model_file.atomic import replacing
from elmwood._io.model_file.format_1 import migrated
from elmwood._io.model_file.parts import with_each_part
from elmwood._io.model_file.tree import Builder, Flattener, MissingFunctionError

FORMAT = 2
MOST_BYTES = 32 * 10**9
# Of the JSON, which takes many times its size in memory. This is safetensors' own limit too.
MOST_HEADER_BYTES = 10**8
_KEY = "elmwood"
_BLANK = "0" * 64
# The one metadata entry starts with the digest, so it has a fixed place in the file.
_OPENING = re.compile(rb'.{8}\{"__metadata__":\{"elmwood":"sha256:(.{64}) ', re.DOTALL)
_OPENING_BYTES = 128


def save(model: Any, path: str | os.PathLike[str], *, resumable: bool = False) -> None:
    """Write a fitted estimator to `path`. An existing file is replaced only by a complete one.

    The file holds what prediction needs. With `resumable=True` it also holds what further
    learning needs, which is larger and may include training rows. A warning says so.
    """
    if not isinstance(model, Estimator):
        raise not_ours("save", model)
    model._require_fitted()
    flatten = Flattener(resumable)
    text = json.dumps(
        {"format": FORMAT, "written_by": elmwood.__version__, "model": flatten(model)}
    )
    size = sum(array.nbytes for array in flatten.arrays.values())
    _check_size("The model", size, len(json.dumps(text)) + 100 * len(flatten.arrays))
    content = safetensors.numpy.save(flatten.arrays, {_KEY: f"sha256:{_BLANK} {text}"})
    opening = _OPENING.match(content)
    assert opening
    with replacing(path) as file:
        file.write(content[: opening.start(1)] + _digest(content, opening))
        file.write(memoryview(content)[opening.end(1) :])
    lines = kept_rows_lines(model) if resumable else []
    warn_of_contents(model, path, lines or model._rows_in_sums())


def warn_of_contents(
    model: Estimator, path: str | os.PathLike[str], further: Sequence[str] = ()
) -> None:
    lines = [*further, *model._disclosures()]
    if lines:
        message = f"Share {path} only as you would the data. {'. '.join(lines)}."
        warnings.warn(message, stacklevel=3)


def kept_rows_lines(model: Estimator) -> list[str]:
    """What to say of a resumable file of this model, if it holds rows for further learning."""
    if not (count := model._n_kept_rows()):
        return []
    rows = f"{count:,} training row{'s' * (count > 1)}"
    return [f"This file is resumable, and holds {rows} that can be read back"]


def load(
    path: str | os.PathLike[str], *, functions: Mapping[str, Callable[..., Any]] | None = None
) -> Any:
    """Read a model written by `save`. Nothing in the file is run.

    If the model uses functions of your own, `functions` maps their names to them.
    """
    path = Path(path)
    with path.open("rb") as file:
        opening = _OPENING.match(file.read(_OPENING_BYTES))
        if not opening:
            raise ValueError(f"{path} is not an elmwood model file, or its start is damaged.")
        size, header_size = path.stat().st_size, int.from_bytes(opening[0][:8], "little")
        # A header longer than the file is damage, which the checksum reports.
        _check_size(str(path), size, header_size * (header_size < size))
        require_memory(2 * size, f"Loading {path}", "Use a larger machine.")
        file.seek(0)
        content = file.read(size)
    if _digest(content, opening) != opening[1]:
        raise ValueError(
            f"{path} is damaged: it was cut short or altered, so its checksum does not match. "
            "Copy or save it again."
        )
    try:
        header = json.loads(content[8 : 8 + header_size])
        saved = json.loads(header["__metadata__"][_KEY].partition(" ")[2])
        if 1 <= (found := operator.index(saved["format"])) <= FORMAT:
            build = Builder(safetensors.numpy.load(content), functions or {}, size)
            part = build({"estimator": saved["model"]["estimator"]})
            model = with_each_part(build.built, migrated(part) if found == 1 else part)
            model._require_fitted()
            return model
    except MissingFunctionError:
        raise
    except Exception as error:
        raise ValueError(
            f"{path} holds no model that elmwood {elmwood.__version__} can use ({error!r:.200}). "
            "If a later version wrote it, upgrade. Otherwise save it again."
        ) from error
    raise ValueError(
        f"{path} has format {found!s:.20}, and this elmwood reads formats 1 to {FORMAT}. Upgrade."
    )


def not_ours(function: str, model: Any) -> TypeError:
    advice = ""
    if hasattr(model, "best_estimator_"):
        advice = " Give it the search's best_estimator_."
    elif hasattr(model, "steps"):
        advice = (
            " elmwood scales, imputes and codes categories itself, so fit it without those "
            "steps. A whole pipeline can be kept by joblib.dump."
        )
    name = type(model).__name__
    return TypeError(f"{function} takes an elmwood estimator first, not a {name}.{advice}")


def _check_size(what: str, size: int, header_size: int) -> None:
    limits = (size, MOST_BYTES, "in all"), (header_size, MOST_HEADER_BYTES, "of names and text")
    for taken, most, part in limits:
        if taken > most:
            raise ValueError(
                f"{what} takes {taken / 1e6:,.0f} MB {part}, and a model file's limit is "
                f"{most / 1e6:,.0f} MB."
            )


def _digest(content: bytes, opening: re.Match[bytes]) -> bytes:
    """SHA-256 of the whole file but for the digest's own place."""
    digest = hashlib.sha256(content[: opening.start(1)])
    digest.update(memoryview(content)[opening.end(1) :])
    return digest.hexdigest().encode()
