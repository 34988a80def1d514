"""The one splitter: which rows a model is trained on, and which are held out to judge it.

Folds are stratified by the targets, and the copies of a row are never divided.
"""

from typing import NamedTuple

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.copies import copy_sets
from elmwood._data.blocks.rows import Block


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
    firsts, sets = copy_sets(block)
    folds = stratified_folds(_strata(block, has_classes=has_classes)[firsts], n_folds, rng)
    return [_split(folds[sets] == fold) for fold in np.unique(folds)]


def hold_out(block: Block, one_in: int, rng: np.random.Generator, *, has_classes: bool) -> Split:
    """Holds out one row in `one_in`, which is 2 or more.

    Every class keeps a row to train on, so `test` is empty if no class has two distinct rows.
    """
    firsts, sets = copy_sets(block)
    strata = _strata(block, has_classes=has_classes)[firsts]
    can_go = np.bincount(strata)[strata] > 1 if has_classes else np.full(len(firsts), len(sets) > 1)
    is_test = np.zeros(len(firsts), bool)
    is_test[can_go] = stratified_folds(strata[can_go], one_in, rng) == 0
    return _split(is_test[sets])


def stratified_folds(strata: Array, n_folds: int, rng: np.random.Generator) -> Array:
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
