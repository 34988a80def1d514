"""Tables that are read a chunk at a time: when that is done, and training and scoring on them."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from elmwood._arrays.memory import require_memory
from elmwood._cli.choices import Scale, Trials
from elmwood._cli.scoring import Guess, Matrix, guess_of, scores, trivial
from elmwood._cli.summary import remark
from elmwood._cli.terminal import Status, note
from elmwood._cli.validation import FOLDS, Trial, fingerprints, repeats_are_natural
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.files import files_in, spooled
from elmwood._data.readers.fitted import arranged_for
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.stream import read_sample
from elmwood._data.sources.files import Files
from elmwood._extras import require
from elmwood._io.model_file.checkpoint import Checkpoint

# Beyond this size, predictions are made a chunk at a time.
_READ_WHOLE = 1 << 27
# Training in memory holds a table as cells, as values, and without the held-out rows.
_COPIES = 4
_HELD_ROWS = 50_000
# A second fit is not worth its time for a smaller share of the rows than this.
_SPARED = 0.01


def _size(source: str) -> int:
    path = Path(source)
    is_stored = source != "-" and (path.is_file() or path.is_dir())
    return sum(file.size() for file in files_in([source])) if is_stored else 0


def is_large(source: str) -> bool:
    return Path(source).is_dir() or _size(source) > _READ_WHOLE


def chunks_for(
    model: Any, source: str, layout: Layout, roles: Roles, status: Status, *, labelled: bool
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


@dataclass
class Stream:
    """A training table, of which only the `sample` is in memory."""

    files: Files
    sample: Dataset
    n_rows: int

    @staticmethod
    def of(
        source: str, layout: Layout, roles: Roles, trials: Trials, scale: Scale, status: Status
    ) -> Stream:
        if roles.group or roles.time or trials.repeats > 1:
            raise ValueError(
                "--group, --time and --repeats need the table in memory, and this one is read in "
                "parts. Put the rows to score on in a file of their own, and pass --test."
            )
        if scale.checkpoint and scale.scheduler:
            raise ValueError("A cluster redoes a lost worker's share itself. Drop --checkpoint.")
        saved = Checkpoint(scale.checkpoint) if scale.checkpoint else None
        # A cluster's workers have other working folders.
        found = (
            files_in([str(Path(source).absolute())])
            if scale.scheduler
            else spooled(files_in([source]))
        )
        status.step(f"Reading {source}")
        sample, n_rows = read_sample(source, found, layout, roles, partial(status, "row", total=0))
        if len(sample.kept) < n_rows:
            sample.notes.append(f"The columns were judged on {len(sample.kept):,} sampled rows.")
        files = Files(
            source,
            found,
            layout,
            Roles(skip_unlabelled=roles.skip_unlabelled),
            saved,
            is_remote=scale.scheduler is not None,
            reading=sample.reading,
            is_labelled=True,
            announce=lambda _: None,
        )
        return Stream(files, sample, n_rows)

    def train(self, model: Any, status: Status) -> float:
        status.step("Training")
        start = time.perf_counter()
        model.fit(self.files)
        return time.perf_counter() - start

    def train_and_score(
        self, model: Any, metric: str, seed: int, status: Status
    ) -> tuple[float, list[Trial], str]:
        """The seconds of the last fit, the score and its scheme. Sets `n_rows` to those used."""
        X, reading = self.sample.X, self.sample.reading
        is_free = repeats_are_natural(X, len(np.unique(fingerprints(X))))
        is_held = partial(_is_held, min(1 / FOLDS, _HELD_ROWS / self.n_rows), seed, is_free)
        rest = replace(self, files=replace(self.files, keeps=lambda data: ~is_held(data)))
        seconds = rest.train(model, status)
        status.step("Scoring")
        found = self.files.mapped(partial(_held_guesses, model._travelling(), is_held))
        self._count(sum(n_rows for n_rows, _ in found))
        pairs = [pair for _, pair in found if pair is not None]
        n_held = sum(len(truth) for truth, _ in pairs)
        lacks_class = len(getattr(model, "classes_", ())) < len(reading.targets[0].categories)
        if n_held > _SPARED * self.n_rows or lacks_class:
            seconds = self.train(model, status)
        elif n_held:
            remark(self.sample, f"The {n_held:,} held-out rows were not trained on afterwards.")
            self.n_rows -= n_held
        if not pairs:
            return seconds, [], "no held-out rows"
        truth, guess = np.concatenate([t for t, _ in pairs]), Guess.joined([g for _, g in pairs])
        trial = Trial(
            scores(metric, truth, guess) | {"scored_rows": n_held}, [], [], (truth, guess)
        )
        baseline = scores(metric, truth, trivial(self.sample.truth, reading, n_held))
        return seconds, [trial.beside(baseline)], f"{n_held:,} held-out rows"

    def lacks(self, inputs: pa.Table) -> Matrix:
        """Which of these rows have inputs that no training row has."""
        prints, places = np.unique(_prints(inputs), return_inverse=True)

        def copies(data: Dataset) -> tuple[int, Matrix]:
            own = _prints(data.X)
            at = prints.searchsorted(own).clip(max=len(prints) - 1)
            return len(own), np.unique(at[prints[at] == own])

        counts, found = zip(*self.files.mapped(copies), strict=True)
        self._count(sum(counts))
        return ~np.isin(places, np.concatenate(found))

    def _count(self, n_labelled: int) -> None:
        if n_labelled < self.n_rows:
            remark(self.sample, f"Left out rows with no target: {self.n_rows - n_labelled:,}.")
        self.n_rows = n_labelled


def _prints(inputs: pa.Table) -> Matrix:
    """Fingerprints that are the same in every chunk, where categories have other codes."""

    def numbers(cells: pa.ChunkedArray) -> Any:
        if not pa.types.is_dictionary(cells.type):
            return cells
        found = cells.combine_chunks()
        texts = (text.encode() for text in found.dictionary.to_pylist())
        codes = [int.from_bytes(hashlib.sha256(text).digest()[:6]) for text in texts]
        return pa.array(codes, pa.int64()).take(found.indices)

    return fingerprints(pa.table([*map(numbers, inputs.columns)], inputs.column_names))


def _is_held(share: float, seed: int, is_free: bool, data: Dataset) -> Matrix:
    """A row's inputs decide, so its copies are held out with it, unless the split `is_free`."""
    prints = _prints(data.X)
    if is_free:
        return np.random.default_rng([seed, int(prints.sum())]).random(len(prints)) < share
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    draws: Matrix = (prints ^ salt) * np.uint64(0xBF58476D1CE4E5B9) / 2.0**64
    return draws < share


def _held_guesses(model: Any, is_held: Any, data: Dataset) -> tuple[int, Any]:
    if not (held := is_held(data)).any():
        return len(held), None
    return len(held), (data.truth[held], guess_of(model, data.X.filter(held), data.reading, True))
