"""Made-up tables of any length in four forms, on which no default was developed.

Rows come from ten overlapping groups in five hidden dimensions. A row's class is its group's
number modulo five, and its amount is a smooth function of the hidden position.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

GROUPS, CLASSES, HIDDEN = 10, 5, 5
WORDS, WORDS_A_ROW = 20_000, 30


@dataclass(frozen=True)
class Sample:
    x: Any
    groups: np.ndarray
    amounts: np.ndarray

    @property
    def classes(self):
        return self.groups % CLASSES

    def __len__(self):
        return len(self.groups)


def measured(hidden, n_columns, rng, dtype="float64"):
    """Bent and noisy views of the hidden position."""
    views = np.random.default_rng(n_columns).normal(0, HIDDEN**-0.5, (HIDDEN, n_columns))
    x = hidden.astype(dtype) @ views.astype(dtype)
    np.tanh(x[:, ::2], out=x[:, ::2])
    x += rng.standard_normal(x.shape, dtype=dtype) * (n_columns**0.5 / 16)
    return x


def narrow(hidden, groups, rng):
    return measured(hidden, 12, rng)


def wide(hidden, groups, rng):
    return measured(hidden, 200, rng, "float32")


def words(hidden, groups, rng):
    """Counts of words with Zipf's frequencies, of which a third depend on the group."""
    shape = (len(groups), WORDS_A_ROW)
    ranks = (WORDS ** rng.random(shape)).astype(np.int32)
    ranks[:, ::3] = (ranks[:, ::3] + (1 + groups[:, None]) * (WORDS // (GROUPS + 1))) % WORDS
    starts = np.arange(0, ranks.size + 1, WORDS_A_ROW, dtype=np.int32)
    x = sparse.csr_matrix((np.ones(ranks.size), ranks.ravel(), starts), (len(groups), WORDS))
    x.sum_duplicates()
    return x


def frame(hidden, groups, rng):
    """Eight numbers, some skewed or with gaps, three categories and a date."""
    x = measured(hidden, 12, rng)
    table = pd.DataFrame(x[:, :8], columns=[f"number_{j}" for j in range(8)])
    table[["number_1", "number_3"]] = np.exp(table[["number_1", "number_3"]])
    table.loc[rng.random(len(table)) < 0.05, "number_0"] = np.nan
    for column, n_levels in ((8, 3), (9, 12), (10, 200)):
        codes = np.clip((x[:, column] + 2) / 4 * n_levels, 0, n_levels - 1).astype(int)
        levels = [f"level {level}" for level in range(n_levels)]
        table[f"category_{n_levels}"] = pd.Categorical.from_codes(codes, levels)
    table["date"] = np.datetime64("2020-01-01") + (200 * x[:, 11]).astype("timedelta64[D]")
    return table


FORMS = {"narrow": narrow, "wide": wide, "sparse": words, "frame": frame}


@cache
def sample(form, n_rows, seed=0):
    centres = np.random.default_rng(1).normal(0, 2, (GROUPS, HIDDEN))
    rng = np.random.default_rng([seed, n_rows])
    groups = rng.permutation(n_rows) % GROUPS
    z = centres[groups] + rng.normal(0, 0.7, (n_rows, HIDDEN))
    amounts = np.sin(z[:, 0]) + z[:, 1] * z[:, 2] / 4 + abs(z[:, 3]) + rng.normal(0, 0.2, n_rows)
    return Sample(FORMS[form](z, groups, rng), groups, amounts)
