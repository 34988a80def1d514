"""The one splitter: which rows a model is trained on, and which are held out to judge it.

Folds are stratified by the targets, and a group, such as the copies of a row, is never divided.
Rows that are never all at hand are split by a hash.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.copies import copy_sets
from elmwood._data.blocks.rows import Block

_ODD = np.uint64(0xBF58476D1CE4E5B9)


class Split(NamedTuple):
    """Row numbers in rising order, as scikit-learn's splitters give them.

    Take `train` as it is given: it need not be all the rows outside `test`.
    """

    train: Array
    test: Array


def k_fold(
    block: Block, n_folds: int, rng: np.random.Generator, *, has_classes: bool
) -> list[Split]:
    """Splits that hold out each row of a block on the host once. Few rows give fewer splits."""
    strata = _strata(block, has_classes=has_classes)
    return list(group_k_fold(strata, copy_sets(block).sets, n_folds, rng))


def group_k_fold(
    strata: Array, groups: Array, n_folds: int, rng: np.random.Generator
) -> Iterator[Split]:
    """From each row's stratum and group. A group goes by the stratum of its first row."""
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    folds = _dealt(strata[firsts], n_folds, rng)[groups]
    return (_split(folds == fold) for fold in range(min(n_folds, len(firsts))))


def time_series_split(times: Array, n_folds: int) -> list[Split]:
    """Each period but the first, learnt from those before it. Rows of one moment stay together."""
    _, moments, sizes = np.unique(times, return_inverse=True, return_counts=True)
    periods = ((n_folds + 1) * (np.cumsum(sizes) - sizes) // len(times))[moments]
    tested = np.unique(periods)[1:]
    return [Split(np.flatnonzero(periods < k), np.flatnonzero(periods == k)) for k in tested]


def hold_out(block: Block, one_in: int, rng: np.random.Generator, *, has_classes: bool) -> Split:
    """Holds out one row in `one_in`, which is 2 or more.

    Every class keeps a row to train on, so `test` is empty if no class has two distinct rows.
    """
    firsts, sets = copy_sets(block)
    strata = _strata(block, has_classes=has_classes)[firsts]
    can_go = np.bincount(strata)[strata] > 1 if has_classes else np.full(len(firsts), len(sets) > 1)
    is_test = np.zeros(len(firsts), bool)
    is_test[can_go] = _dealt(strata[can_go], one_in, rng) == 0
    return _split(is_test[sets])


def hashed_folds(numbers: Array, n_folds: int) -> Array:
    """A fold for each row number, scrambled so that no pattern in the rows' order lines up."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(31))) * _ODD
    return np.asarray((mixed >> np.uint64(33)) % np.uint64(n_folds), np.intp)


def hashed_hold_out(keys: Array, share: float, seed: int, *, divides_copies: bool) -> Array:
    """Whether each row of a chunk is held out, from 64-bit `keys`, the same in every pass."""
    if divides_copies:
        return np.random.default_rng([seed, int(keys.sum())]).random(len(keys)) < share
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    draws: Array = (keys ^ salt) * _ODD / 2.0**64
    return draws < share


def _dealt(strata: Array, n_folds: int, rng: np.random.Generator) -> Array:
    """Each item's fold, dealt in the order of `strata` with ties in random order.

    Fold 0 is dealt to last, so it is the smallest and does not start with the lowest value.
    """
    n_items = len(strata)
    folds = np.empty(n_items, np.intp)
    order = np.lexsort((rng.random(n_items), strata))
    folds[order] = (-1 - np.arange(n_items)) % max(min(n_folds, n_items), 1)
    return folds


def _strata(block: Block, *, has_classes: bool) -> Array:
    """Each row's class, or its first target."""
    return np.asarray(block.t.argmax(axis=1) if has_classes else block.t[:, 0].real)


def _split(is_test: Array) -> Split:
    return Split(np.flatnonzero(~is_test), np.flatnonzero(is_test))
