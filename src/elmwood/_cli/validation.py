"""Predictions for rows that a model was not trained on, nor on copies of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import clone

from elmwood._arrays.backend import Array
from elmwood._cli.copies import fingerprints, repeats_are_natural
from elmwood._cli.models import trained
from elmwood._cli.scoring import predicted, remark, trivial
from elmwood._data.blocks.scores import Predictions
from elmwood._data.blocks.splits import Split, group_k_fold, time_series_split
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.wide import InputTable, rows_of

FOLDS = 5
# From here on, one held-out fifth is enough rows for a steady score.
_ROWS_FOR_ONE_FOLD = 5000


@dataclass(frozen=True)
class Validation:
    """The splits of a table in memory, and their description."""

    data: Dataset
    splits: list[Split]
    description: str

    @staticmethod
    def of(data: Dataset, seed: int) -> Validation:
        """Forward in time, or else stratified, with no group or set of copies divided."""
        n_tested = FOLDS if data.n_rows < _ROWS_FOR_ONE_FOLD else 1
        if data.times is not None:
            splits = time_series_split(np.asarray(data.times), FOLDS)[-n_tested:]
            scheme = ", forward in time"
        else:
            copies, rng = _copy_numbers(data), np.random.default_rng(seed)
            groups = copies if data.groups is None else np.asarray(data.groups)
            splits = list(islice(group_k_fold(data.truth[:, 0], groups, FOLDS, rng), n_tested))
            scheme = "" if data.groups is None else ", by group"
            if data.groups is not None:
                splits = [Split(a[~np.isin(copies[a], copies[b])], b) for a, b in splits]
        if not (splits := [split for split in splits if len(split.train)]):
            raise ValueError("there are too few distinct rows, groups or times to hold any out.")
        if len(splits) > 1:
            return Validation(data, splits, f"{len(splits)}-fold cross-validation{scheme}")
        return Validation(data, splits, f"{len(splits[0].test):,} held-out rows{scheme}")

    def baseline(self) -> list[Predictions]:
        truth, reading = self.data.truth, self.data.reading
        return [trivial(truth[test], truth[train], reading) for train, test in self.splits]

    def run(
        self,
        model: Any,
        X: InputTable,
        announce: Callable[[str], None],
        *,
        with_probabilities: bool,
    ) -> tuple[list[Predictions], list[float]]:
        """Each fold's predictions by a copy of `model`, and the seconds of the fits."""
        data, folds, seconds = self.data, [], []
        assert data.y is not None
        for number, (train, test) in enumerate(self.splits, 1):
            announce(f"fold {number} of {len(self.splits)}")
            known = data.truth[train]
            # With a very rare class held out, there may be nothing left to tell apart.
            if (known == known[0]).all():
                folds.append(trivial(data.truth[test], known, data.reading))
                continue
            rows, y = rows_of(X, train), data.y[train]
            start = time.perf_counter()
            fitted = trained(clone(model), rows, y, data)
            seconds.append(time.perf_counter() - start)
            outputs = predicted(
                fitted, rows_of(X, test), data.reading, with_probabilities=with_probabilities
            )
            folds.append(Predictions(data.truth[test], *outputs))
        return folds, seconds


def _copy_numbers(data: Dataset) -> Array:
    """A number for each row, shared by the rows that must not be trained on to score it."""
    distinct, copies = np.unique(fingerprints(data.X), return_inverse=True)
    if not (repeats := len(copies) - len(distinct)):
        return copies
    if repeats_are_natural(data.X, len(distinct)):
        remark(
            data,
            f"The inputs take only {len(distinct):,} combinations, so held-out rows repeat "
            "training rows, as new rows would.",
        )
        return np.arange(len(copies))
    remark(data, f"Rows that repeat another's inputs: {repeats:,}. Copies are held out together.")
    return copies
