"""From a model's gradients in its encoded features to those in the user's columns."""

from collections.abc import Callable

import numpy as np

from elmwood._arrays.backend import Array, dense
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.queries import Mixture, Queries


def column_gradients(
    queries: Queries,
    rows: Rows,
    gradients: Callable[[Array], Array],
    sensitivities: Callable[[Mixture, Array], Array | float],
    width: int,
) -> Array:
    """As (rows, outputs, columns), with NaN for a category or a missing value.

    `rows` are the encoded queries, and `gradients` gives (rows, outputs, features) for a dense
    block of them, with about `width` numbers a row on its way. `sensitivities` says how much each
    stand-in's outputs count in its row's, beside its weight.
    """
    encoder, numbers = queries.encoder, queries.encoder.numbers
    count = len(numbers.columns)

    def on_rows(rows: Rows) -> Array:
        def on_block(block: Block) -> Array:
            return gradients(dense(block.x))[..., :count]

        return np.concatenate(rows.map(on_block, work_per_row=width * 40, width=width))

    slopes = on_rows(rows)
    for some, mixture, x in queries.stand_ins("float64", slopes[0].size):
        each = on_rows(Rows.of(Block(x))) * np.expand_dims(sensitivities(mixture, x), -1)
        slopes[some] = mixture.mean(each)
        if mixture.is_imputed.any() and (imputer := encoder.imputer):
            # A known number also moves the draws of the missing ones.
            places, rest = imputer.places, [(0, 0), (0, 0), (0, encoder.width - count)]
            moving = np.pad(each, rest)[..., places] * imputer.is_free(x[:, None, places])
            gains = imputer.through_imputation(mixture.mean(moving), queries.is_known(some))
            is_number = places < count
            slopes[np.ix_(some, range(slopes.shape[1]), places[is_number])] += gains[..., is_number]
    is_missing = queries.missing(slice(0, queries.table.n_rows))
    found = np.zeros((*slopes.shape[:2], encoder.n_columns))
    found[..., numbers.columns] = np.where(is_missing[:, None], np.nan, slopes / numbers.scale)
    found[..., [category.column for category in encoder.categories]] = np.nan
    return found
