# mypy: disable-error-code="no-any-return"
"""How much a model's outputs depend on each input."""

import numpy as np
from scipy import sparse

from elmwood._arrays.backend import Array, dense
from elmwood._basis.layer import Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.encoder import Encoder

_MOST_CELLS = 2**22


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
        columns = columns[order[: max(_MOST_CELLS // len(owners), 32)]]
    shares = np.zeros(encoder.n_columns)
    if len(columns):
        parts = [np.flatnonzero(owners == column) for column in columns]
        n_each = int(np.clip(budget // len(columns), 16, 1024))
        shares[columns] = _sensitivities(machine, x, parts, n_each, rng)
    return shares


def _sensitivities(
    machine: Machine, x: Array, parts: list[Array], n_each: int, rng: np.random.Generator
) -> Array:
    """The mean squared change of the outputs when a row takes another row's values in a part.

    Each part lists features that change together. The results are scaled to sum to 1.
    """
    first, second = (dense(x[rng.integers(x.shape[0], size=n_each)]) for _ in range(2))
    form = sparse.csr_array if sparse.issparse(x) else np.asarray
    usual = machine(form(first))

    def changed(index: slice, _: str) -> Block:
        numbers = np.arange(index.start, index.stop)
        rows = first[numbers % n_each]
        for part in range(index.start // n_each, (index.stop - 1) // n_each + 1):
            mine = np.flatnonzero(numbers // n_each == part)[:, None]
            rows[mine, parts[part]] = second[numbers[mine] % n_each, parts[part]]
        return Block(form(rows))

    rows = Rows(changed, n_each * len(parts), x.shape[1], 0).in_dtype(first.dtype.name)
    size = machine.layer.size
    outputs = rows.map(lambda b: machine(b.x), work_per_row=size * 60, width=size)
    changes = np.concatenate(outputs).reshape(len(parts), *usual.shape) - usual
    squares = np.square(changes, dtype=float).mean(axis=(1, 2))
    return squares / (squares.sum() or 1)
