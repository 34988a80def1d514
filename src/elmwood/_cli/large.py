"""Tables that are read a chunk at a time, and when that is done."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from elmwood._arrays.memory import require_memory
from elmwood._cli.options import Scale
from elmwood._cli.terminal import StatusLine, note
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.files import files_in
from elmwood._data.readers.fitted import arranged_for
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.sources.files import Files
from elmwood._extras import require

# Beyond this size, predictions are made a chunk at a time.
_READ_WHOLE = 1 << 27
# Training in memory holds a table as cells, as values, and without the held-out rows.
_COPIES = 4


def _size(source: str) -> int:
    path = Path(source)
    is_stored = source != "-" and (path.is_file() or path.is_dir())
    return sum(file.size() for file in files_in([source])) if is_stored else 0


def is_large(source: str) -> bool:
    return Path(source).is_dir() or _size(source) > _READ_WHOLE


def chunks_for(
    model: Any, source: str, layout: Layout, roles: Roles, status: StatusLine, *, labelled: bool
) -> Iterator[Dataset]:
    """Their notes are one list, which is filled after the last."""
    files = Files(source, files_in([source]), layout, roles, is_labelled=labelled, announce=note)
    n_rows = 0
    for _, data in files.like(model).datasets():
        status.step(f"Predicting, {n_rows:,} rows done")
        n_rows += data.n_rows
        if data.n_rows:
            yield replace(data, X=arranged_for(model, data.X), notes=files.notes)
    if not n_rows:
        raise ValueError(f"{source}: it has no rows.")


def is_streamed(source: str, scale: Scale) -> bool:
    """Whether to train without holding the table."""
    if scale.stream or scale.checkpoint or scale.scheduler:
        if source == "-" or source.startswith("example:"):
            raise ValueError("--stream, --checkpoint and --scheduler need a file or a folder.")
        return True
    try:
        require_memory(_COPIES * _size(source), "", "")
    except MemoryError:
        note(f"{source} is too large for memory, so it is read in parts.")
        return True
    return False


def cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    require("--scheduler", "distributed")
    from distributed import Client

    client: AbstractContextManager[Any] = Client(address)
    return client
