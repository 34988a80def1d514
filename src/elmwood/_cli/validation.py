"""Predictions for rows that a model was not trained on, nor on copies of them."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.base import clone

from elmwood._cli.choices import METRICS
from elmwood._cli.models import trained
from elmwood._cli.scoring import Guess, Matrix, guess_of, score, scores, trivial
from elmwood._data.readers.dataset import Dataset
from elmwood._data.readers.wide import Inputs, rows_of

FOLDS = 5
_FEW_LEVELS = 12


@dataclass
class Folds:
    of_row: Matrix
    tested: list[int]
    scheme: str = ""
    notes: list[str] = field(default_factory=list)
    in_order: bool = False  # a fold learns from earlier folds alone
    copies: Matrix | None = None  # equal for equal rows, where they may lie in different folds

    def splits(self) -> Iterator[tuple[Matrix, Matrix]]:
        """Masks of the training rows and the held-out rows."""
        for fold in self.tested:
            test = self.of_row == fold
            train = self.of_row < fold if self.in_order else ~test
            if self.copies is not None:
                train &= ~np.isin(self.copies, self.copies[test])
            if train.any():
                yield train, test

    def describe(self) -> str:
        if len(self.tested) > 1:
            return f"{len(self.tested)}-fold cross-validation{self.scheme}"
        return f"{np.isin(self.of_row, self.tested).sum():,} held-out rows{self.scheme}"


def fingerprints(inputs: Inputs) -> Matrix:
    """A 64-bit number for each row, the same for rows with the same values."""
    if not isinstance(inputs, pa.Table):
        places = _mix(np.zeros(inputs.shape[1], np.uint64), np.arange(inputs.shape[1]))
        sums = np.zeros(inputs.nnz + 1, np.uint64)
        np.cumsum(_mix(places[inputs.indices], inputs.data), out=sums[1:])
        of_rows: Matrix = np.diff(sums[inputs.indptr])
        return of_rows
    mixed = np.zeros(len(inputs), np.uint64)
    for cells in inputs.columns:
        if pa.types.is_dictionary(cells.type):
            text = cells.cast(pa.string())
            cells = pc.index_in(text, pc.unique(text))
        elif pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.int64())
        _mix(mixed, cells)
    return mixed


def _mix(mixed: Matrix, cells: Any) -> Matrix:
    """Stir a number into each of `mixed`, in place."""
    # Adding zero turns -0.0 into 0.0.
    mixed ^= (np.asarray(cells, dtype=float) + 0.0).view(np.uint64)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    return mixed


def make_folds(data: Dataset, seed: int, n_tested: int = FOLDS) -> Folds:
    """Folds in time order, or else with like shares of each class and no group divided."""
    if data.times is not None:
        return _in_time_order(np.asarray(data.times), n_tested)
    copies, notes = _copies(data.X)
    group, scheme = copies, ""
    if data.groups is not None:
        group, scheme = np.asarray(data.groups), ", by group"
    _, first, group = np.unique(group, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    if data.reading.task == "classify":
        order = order[np.argsort(data.truth[first[order], 0], kind="stable")]
    fold = np.empty(len(first), np.int8)
    fold[order] = np.arange(len(first)) % FOLDS
    tested = list(range(min(n_tested, len(first))))
    return Folds(fold[group], tested, scheme, notes, copies=copies if scheme else None)


def _in_time_order(times: Matrix, n_tested: int) -> Folds:
    """Periods with like numbers of rows. Rows of one moment are never divided."""
    _, moment, sizes = np.unique(times, return_inverse=True, return_counts=True)
    period = (FOLDS + 1) * (np.cumsum(sizes) - sizes) // len(times)
    tested = np.unique(period)[1:][-n_tested:].tolist()
    return Folds(period[moment], tested, ", forward in time", in_order=True)


def _copies(inputs: Inputs) -> tuple[Matrix, list[str]]:
    """A number for each row, shared by the rows that must not be trained on to score it."""
    distinct, copies = np.unique(fingerprints(inputs), return_inverse=True)
    if not (repeats := len(copies) - len(distinct)):
        return copies, []
    if repeats_are_natural(inputs, len(distinct)):
        return np.arange(len(copies)), [
            f"The inputs take only {len(distinct):,} combinations, so held-out rows repeat "
            "training rows, as new rows would."
        ]
    return copies, [
        f"Rows that repeat another's inputs: {repeats:,}. Copies are held out together."
    ]


def repeats_are_natural(inputs: Inputs, n_distinct: int) -> bool:
    """Whether the inputs are a few levels each, and the table has most of their combinations."""
    if not isinstance(inputs, pa.Table):
        return False
    levels: list[int] = []
    for cells in inputs.columns:
        is_category = pa.types.is_dictionary(cells.type)
        levels.append(len(pc.unique(cells)))
        if (levels[-1] > _FEW_LEVELS and not is_category) or math.prod(levels) > 2 * n_distinct:
            return False
    return True


@dataclass
class Trial:
    figures: dict[str, Any]
    by_fold: list[float | None] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    predictions: tuple[Matrix, Guess] | None = None  # the truth, and what was made of it
    baseline: dict[str, Any] = field(default_factory=dict)

    def beside(self, baseline: dict[str, Any]) -> Trial:
        figures = self.figures | {"baseline": baseline["score"]}
        return replace(self, figures=figures, baseline=baseline)


def held_out(
    model: Any,
    X: Any,
    data: Dataset,
    folds: Folds,
    metric: str,
    announce: Callable[[str], None] = lambda step: None,
    keep: bool = False,
) -> Trial:
    """The scores of all folds' predictions together. `model=None` is the trivial baseline.

    `keep` keeps the predictions, with probabilities if there are any.
    """
    with_chances = keep or METRICS[metric].needs_chances
    guesses, truths, seconds = [], [], []
    for fold, (train, test) in enumerate(folds.splits(), 1):
        announce(f"fold {fold} of {len(folds.tested)}")
        known = data.truth[train]
        truths.append(data.truth[test])
        # With a very rare class held out, there may be nothing left to tell apart.
        if model is None or (known == known[0]).all():
            guesses.append(trivial(known, data.reading, test.sum()))
            continue
        assert data.y is not None
        rows, y = rows_of(X, train), data.y[train]
        start = time.perf_counter()
        fitted = trained(clone(model), rows, y, data)
        seconds.append(time.perf_counter() - start)
        guesses.append(guess_of(fitted, rows_of(X, test), data.reading, with_chances))
    if not guesses:
        raise ValueError("there are too few distinct rows, groups or times to hold any out.")
    truth, guess = np.concatenate(truths), Guess.joined(guesses)
    figures = scores(metric, truth, guess) | {"scored_rows": len(truth)}
    by_fold = [score(metric, *pair) for pair in zip(truths, guesses, strict=True)]
    # Ranking rows against those of another fold's model would be unfair to both.
    if metric == "auc" and (defined := [value for value in by_fold if value is not None]):
        figures["score"] = statistics.mean(defined)
    return Trial(figures, by_fold, seconds, (truth, guess) if keep else None)


def averaged(trials: list[Trial]) -> dict[str, Any]:
    """Each figure's mean, and with several trials their scores and standard deviation."""
    result: dict[str, Any] = {}
    for name in trials[0].figures:
        values = [trial.figures[name] for trial in trials]
        result[name] = None if None in values else statistics.mean(values)
    if len(trials) > 1:
        result["trials"] = [trial.figures["score"] for trial in trials]
        result["deviation"] = deviation(result["trials"])
    return result


def deviation(values: list[Any]) -> float | None:
    return None if None in values or len(values) < 2 else float(np.std(values, ddof=1))
