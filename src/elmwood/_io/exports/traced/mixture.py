"""Rows with unknown levels or missing numbers, averaged over the encoder's stand-ins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.encoding.categories import MOST_STAND_INS, Category
from elmwood._data.encoding.covariance import Imputer
from elmwood._data.encoding.queries import Mixture
from elmwood._tracing.traced import as_traced, either, primitive, repeated


class TracedMixture(Mixture):
    """Of traced arrays, whose `weights` are a column."""

    def mean(self, values: Array) -> Array:
        zeros = self.is_imputed[:, None] * np.zeros(values.shape[1])
        sums = primitive("add_rows", zeros, self.owners, values * self.weights)
        return sums.astype(values.dtype)


def mixture_of(
    codes: Array | None, categories: Sequence[Category], n_missing: Array
) -> tuple[TracedMixture, Array, list[Array]]:
    """The stand-ins, whether any row has several, and their codes in each category.

    `codes` has a column for each category. `n_missing` counts each row's numbers to draw.
    """
    counts, is_imputed = n_missing, n_missing > 0
    if codes is not None:
        is_unknown = codes == np.array([len(category.levels) for category in categories])
        counts = counts + is_unknown.sum(1, keepdims=True)

    def several() -> list[Array]:
        if codes is not None:
            return _stand_ins(codes, is_unknown, is_imputed, categories)
        sizes = np.where(is_imputed, MOST_STAND_INS, 1)
        owners = _rows_where(np.arange(MOST_STAND_INS) < sizes)
        return [owners, 1 / sizes[owners]]

    def themselves() -> list[Array]:
        ones = counts + 1
        return [_rows_where(ones > 0), ones] + ([] if codes is None else [codes])

    is_mixed = counts.sum() > 0
    owners, weights, *found = either(is_mixed, several, themselves)
    columns = [found[0][:, k] for k in range(len(categories))]
    return TracedMixture(owners, weights, is_imputed[:, 0]), is_mixed, columns


def imputed(x: Array, is_missing: Array, mixture: Mixture, imputer: Imputer) -> Array:
    """The stand-ins' features `x`, with draws where `is_missing` marks a row's fillable numbers."""
    count, picked = len(imputer.places), _rows_where(mixture.is_imputed[mixture.owners])
    own = x[picked]
    given = own[:, imputer.places].reshape(-1, MOST_STAND_INS, count).astype(np.float64)
    # Features that are never missing take a column of zeros.
    missing = np.hstack([is_missing[:, :1] * 0, is_missing])[_rows_where(mixture.is_imputed)]
    is_known = 1 - missing[:, imputer.fillable.cumsum() * imputer.fillable]
    # Float32 holds these exactly, and halves their room in the file.
    loadings, draws = (
        as_traced(each, np.float32).astype(np.float64) for each in (imputer.loadings, imputer.draws)
    )
    drawn = replace(imputer, loadings=loadings, draws=draws).drawn(
        given, is_known[:, :, None], _solve
    )
    own[:, imputer.places] = np.where(is_known[:, None] > 0, given, drawn).reshape(-1, count)
    return primitive("put_rows", x, picked, own)


def _rows_where(mask: Array) -> Array:
    """A row's number for each place at which it is true."""
    return np.nonzero(mask)[0]


def _solve(symmetric: Array, rows: Array) -> Array:
    """Gauss-Jordan elimination, which needs no pivoting here. Runtimes have no solver."""
    size = symmetric.shape[1]

    def step(turn: Array, both: Array) -> Array:
        row = both[:, turn[None]]
        column = both[:, :, turn[None]] / row[:, :, turn[None]]
        return np.where(turn == np.arange(size), column, both - column * row)

    return repeated(step, size, np.concat([symmetric, rows], axis=1))[:, size:]


def _stand_ins(
    codes: Array, is_unknown: Array, is_imputed: Array, categories: Sequence[Category]
) -> list[Array]:
    """Their owners, weights and codes."""
    most, count = MOST_STAND_INS, len(categories)
    stand_ins = [category.stand_ins for category in categories]
    sizes = np.array([len(each.codes) for each in stand_ins])
    logs = is_unknown * np.log(sizes)

    def product(factors: Array) -> Array:
        return as_traced(np.rint(np.exp(np.minimum(logs @ factors, np.log(most + 1)))), np.int64)

    strides = product(np.triu(np.ones((count, count)), 1))
    counts = np.where(is_imputed, most + 1, product(np.ones((count, 1))))
    owners, turns = np.nonzero(np.arange(most) < counts)
    is_sampled, is_unknown, turns = counts[owners] > most, is_unknown[owners], turns[:, None]
    # Each category has 2 × most entries: its first stand-ins, then its sample.
    entries = np.where(is_sampled, turns + most, turns // strides[owners] % sizes)
    entries += 2 * most * np.arange(count)
    members = np.concatenate([[np.resize(s.codes, most), s.sample] for s in stand_ins], axis=None)
    shares = np.concatenate([np.resize(each.shares, 2 * most) for each in stand_ins])
    log_shares = as_traced(np.log(shares), np.float64)[entries] * is_unknown
    weights = np.where(is_sampled, 1 / most, np.exp(log_shares.sum(1, keepdims=True)))
    drawn = as_traced(members, np.int64)[entries]
    return [owners, weights, np.where(is_unknown, drawn, codes[owners])]
