"""A training table, in memory or in parts. Either kind trains a model and scores it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._cli.choices import METRICS
from elmwood._cli.copies import fingerprints, repeats_are_natural
from elmwood._cli.models import trained
from elmwood._cli.options import Scale
from elmwood._cli.scoring import Trial, figures_of, predicted, remark, trivial
from elmwood._cli.terminal import StatusLine, note
from elmwood._cli.validation import FOLDS, Validation
from elmwood._data.blocks.scores import Predictions
from elmwood._data.blocks.splits import hashed_hold_out
from elmwood._data.readers.account import describe_columns, describe_file
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.files import files_in, with_disk_cache
from elmwood._data.readers.fitted import adopt
from elmwood._data.readers.options import Layout, Roles
from elmwood._data.readers.stream import read_sample
from elmwood._data.readers.training import read_training
from elmwood._data.readers.wide import InputTable
from elmwood._data.sources.files import Files
from elmwood._io.model_file.checkpoint import Checkpoint

_MOST_HELD_OUT = 50_000
# A second fit is not worth its time for a smaller share of the rows than this.
_SPARED = 0.01
_NO_VALIDATION = "no held-out rows"


@dataclass
class InMemory:
    """`n_rows` counts the rows that are trained on, and `seconds` is the latest fit's time."""

    data: Dataset
    n_rows: int
    status: StatusLine
    seconds: float = 0.0

    @staticmethod
    def read(
        source: str, layout: Layout, roles: Roles, status: StatusLine, *, is_semi: bool
    ) -> InMemory:
        status.step(f"Reading {source}")
        data = read_training(source, layout, roles)
        n_rows = data.n_rows
        if is_semi and data.unlabelled is not None:
            n_rows += data.unlabelled.shape[0]
            used = "Only --model semi learns from the rows with no"
            data.notes = [line.replace("Left out rows with no", used) for line in data.notes]
        _introduce(source, data, data.n_rows)
        return InMemory(data, n_rows, status)

    def train(self, model: Any) -> None:
        self.status.step(f"Training on {self.data.n_rows:,} rows")
        start = time.perf_counter()
        adopt(trained(model, self.data.X, self.data.y, self.data), self.data.reading)
        self.seconds = time.perf_counter() - start

    def train_and_score(
        self, models: Sequence[Any], seeds: Sequence[int], metric: str
    ) -> tuple[list[Trial], str]:
        """Trains the first model. Gives a trial for each, and how rows were held out."""
        self.train(models[0])
        trials: list[Trial] = []
        for model, seed in zip(models, seeds, strict=True):
            with_probabilities = not trials or METRICS[metric].needs_probabilities
            try:
                validation, steps = Validation.of(self.data, seed), self.status.steps("Scoring")
                folds, _ = validation.run(
                    model, self.data.X, steps, with_probabilities=with_probabilities
                )
            except ValueError as error:  # all rows did train, and that model is worth keeping
                remark(self.data, f"There is no score: {error}")
                return [], _NO_VALIDATION
            figures = figures_of(metric, folds), figures_of(metric, validation.baseline())
            trials.append(Trial(*figures, None if trials else Predictions.stack(folds)))
        return trials, validation.description

    def lacks(self, inputs: InputTable) -> Array:
        """Which of these rows have inputs that no training row has."""
        return ~np.isin(fingerprints(inputs), fingerprints(self.data.X))


@dataclass
class InParts:
    """As `InMemory`, but `data` is only a sample of the `files`."""

    files: Files
    data: Dataset
    n_rows: int
    status: StatusLine
    seconds: float = 0.0

    @staticmethod
    def read(
        source: str, layout: Layout, roles: Roles, status: StatusLine, scale: Scale
    ) -> InParts:
        if scale.checkpoint and scale.scheduler:
            raise ValueError("A cluster redoes a lost worker's share itself. Drop --checkpoint.")
        checkpoint = Checkpoint(scale.checkpoint) if scale.checkpoint else None
        if scale.scheduler:  # whose workers have other working folders
            found = files_in([str(Path(source).absolute())])
        else:
            found = with_disk_cache(files_in([source]))
        status.step(f"Reading {source}")
        sample, n_rows = read_sample(source, found, layout, roles, partial(status, "row", total=0))
        if len(sample.kept) < n_rows:
            sample.notes.append(f"The columns were judged on {len(sample.kept):,} sampled rows.")
        files = Files(
            source,
            found,
            layout,
            Roles(skip_unlabelled=roles.skip_unlabelled),
            checkpoint,
            is_remote=scale.scheduler is not None,
            reading=sample.reading,
            is_labelled=True,
            announce=lambda _: None,
        )
        _introduce(source, sample, n_rows)
        return InParts(files, sample, n_rows, status)

    def train(self, model: Any, files: Files | None = None) -> None:
        self.status.step("Training")
        start = time.perf_counter()
        model.fit(files or self.files)
        self.seconds = time.perf_counter() - start

    def train_and_score(
        self, models: Sequence[Any], seeds: Sequence[int], metric: str
    ) -> tuple[list[Trial], str]:
        (model,), (seed,), X, reading = models, seeds, self.data.X, self.data.reading
        is_free = repeats_are_natural(X, len(np.unique(fingerprints(X))))
        share = min(1 / FOLDS, _MOST_HELD_OUT / self.n_rows)

        def is_held(chunk: Dataset) -> Array:
            return hashed_hold_out(fingerprints(chunk.X), share, seed, divides_copies=is_free)

        def held_out(chunk: Dataset) -> tuple[int, Predictions | None]:
            if not (held := is_held(chunk)).any():
                return len(held), None
            outputs = predicted(light, chunk.X.filter(held), reading, with_probabilities=True)
            return len(held), Predictions(chunk.truth[held], *outputs)

        self.train(model, replace(self.files, keeps=lambda chunk: ~is_held(chunk)))
        self.status.step("Scoring")
        light = model._travelling()
        counts, found = zip(*self.files.mapped(held_out), strict=True)
        self._count(sum(counts))
        parts = [part for part in found if part is not None]
        n_held = sum(map(len, parts))
        lacks_class = len(getattr(model, "classes_", ())) < len(reading.targets[0].categories)
        if n_held > _SPARED * self.n_rows or lacks_class:
            self.train(model)
        elif n_held:
            remark(self.data, f"The {n_held:,} held-out rows were not trained on afterwards.")
            self.n_rows -= n_held
        if not parts:
            return [], _NO_VALIDATION
        own = Predictions.stack(parts)
        baseline = figures_of(metric, [trivial(own.truth, self.data.truth, reading)])
        return [Trial(figures_of(metric, [own]), baseline, own)], f"{n_held:,} held-out rows"

    def lacks(self, inputs: InputTable) -> Array:
        keys, places = np.unique(fingerprints(inputs), return_inverse=True)

        def copies(chunk: Dataset) -> tuple[int, Array]:
            own = fingerprints(chunk.X)
            at = keys.searchsorted(own).clip(max=len(keys) - 1)
            return len(own), np.unique(at[keys[at] == own])

        counts, found = zip(*self.files.mapped(copies), strict=True)
        self._count(sum(counts))
        return ~np.isin(places, np.concatenate(found))

    def _count(self, n_labelled: int) -> None:
        if n_labelled < self.n_rows:
            remark(self.data, f"Left out rows with no target: {self.n_rows - n_labelled:,}.")
        self.n_rows = n_labelled


def _introduce(source: str, data: Dataset, n_rows: int) -> None:
    """Say how a table was read."""
    if len((target := data.reading.targets[0]).categories) == 1:
        raise ValueError(
            f"The target {target.name!r} has only one class, {target.categories[0]!r}, so there "
            "is nothing to learn. Check --target."
        )
    note(f"{source}: {describe_file(n_rows, data.reading)}")
    note(*describe_columns(data.reading), *data.notes)
