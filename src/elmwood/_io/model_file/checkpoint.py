"""The sums of a fit's passes on disk, so that the same fit can go on where it was stopped.

Each pass has a file, named by a digest of all that led to it. A fit runs again from its start,
and finds its passes done.
"""

import hashlib
import json
import os
import time
import warnings
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import elmwood
from elmwood._arrays.backend import Backend, is_tensor, to_host
from elmwood._data.sources.source import Pass
from elmwood._io.model_file.atomic import replacing
from elmwood._io.model_file.parts import Part
from elmwood._io.model_file.schema import part_of
from elmwood._io.model_file.tree import Builder, Flattener

_SECONDS = 3.0
# Saving large sums takes no more than this share of the time.
_SHARE = 0.05


class Checkpoint:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{folder} is a file, and a checkpoint is a folder. Name another.")

    def journal(self, *identity: Any) -> Journal:
        """For the fit with these parameters and data."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return Journal(self.folder, _digest([elmwood.__version__, identity]))


@dataclass
class Journal:
    folder: Path
    key: str

    def resumed(self, how: Pass, n_rows: int, probe: Any) -> Pass:
        """The next pass, which `probe`, its result on a few rows, tells from others."""
        self.key = _digest([self.key, probe])
        path, due = self.folder / f"{self.key}.pass", time.monotonic() + _SECONDS

        def report(done: int, rows_done: int, total: Any) -> None:
            nonlocal due
            if rows_done == n_rows or time.monotonic() >= due:
                start = time.monotonic()
                content = _packed([done, total])
                with replacing(path) as file:
                    file.write(hashlib.sha256(content).digest() + content)
                due = start + max(_SECONDS, (time.monotonic() - start) / _SHARE)
            how.report(done, rows_done, total)

        done, total = _saved(path, type(probe))
        return replace(how, done=done, total=total, report=report)


def _saved(path: Path, kind: type) -> tuple[int, Any]:
    if not path.exists():
        return 0, None
    with path.open("rb") as file:
        digest, content = file.read(32), file.read()
    if hashlib.sha256(content).digest() != digest:
        warnings.warn(f"{path} is damaged, so its pass starts again.", stacklevel=2)
        return 0, None
    arrays = safetensors.numpy.load(content)
    done, total = _Builder(arrays, {}, len(content), kind=kind)(
        json.loads(arrays["tree"].tobytes())
    )
    return done, total


def _packed(value: Any) -> bytes:
    flatten = _Flattener(resumable=False)
    tree = np.frombuffer(json.dumps(flatten(value)).encode(), np.uint8)
    return safetensors.numpy.save(flatten.arrays | {"tree": tree})


def _digest(value: Any) -> str:
    return hashlib.sha256(_packed(value)).hexdigest()[:32]


class _Flattener(Flattener):
    """Sums must come back exactly: on their device, and with scalars in their precision."""

    def __call__(self, value: Any) -> Any:
        if is_tensor(value):
            return {"tensor": [str(value.device), self(to_host(value))]}
        if isinstance(value, np.floating):
            return {"scalar": self(np.array([value]))}
        if is_dataclass(value) and part_of(value) is None:
            return {"fields": self([getattr(value, each.name) for each in fields(value)])}
        return super().__call__(value)


@dataclass
class _Builder(Builder):
    kind: type = tuple  # of the sum, which may be a dataclass that no model file holds

    def __call__(self, tree: Any) -> Any:
        match tree:
            case {"tensor": [device, body]}:
                array = self(body)
                return Backend(device.replace("cpu", "torch"), array.real.dtype.name).put(array)
            case {"fields": body}:
                return self.kind(*self(body))
            case {"scalar": body}:
                return self(body)[0]
        value = super().__call__(tree)
        return self.built(value) if isinstance(value, Part) else value
