"""How much a model's outputs depend on each input."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Machine
from elmwood._data.blocks.permutation import permutation_importances
from elmwood._data.encoding.encoder import Encoder

_MAX_CELLS = 2**22


def column_importances(
    machine: Machine,
    encoder: Encoder,
    x: Array,
    budget: int,
    rng: np.random.Generator,
    credit: Array | None = None,
) -> Array:
    """Shares that sum to 1, from about `budget` predictions.

    Of very many columns, only those whose features have the most `credit` are measured.
    """
    owners = encoder.owners()
    columns = np.unique(owners)
    if credit is not None:
        order = np.argsort(-np.bincount(owners, credit)[columns])
        columns = columns[order[: max(_MAX_CELLS // len(owners), 32)]]
    shares = np.zeros(encoder.n_columns)
    if len(columns):
        parts = [np.flatnonzero(owners == column) for column in columns]
        n_each = int(np.clip(budget // len(columns), 16, 1024))
        shares[columns] = permutation_importances(
            machine, x, parts, n_each, rng, width=machine.layer.size
        )
    return shares
