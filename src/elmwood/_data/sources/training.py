"""Learning the encoding of data in parts from its survey."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Index
from elmwood._data.encoding.encoder import Encoder, for_training_again, learn_encoder
from elmwood._data.encoding.weights import class_weight_factors
from elmwood._data.sources.dask import DaskSource, is_dask
from elmwood._data.sources.rows import PartedRows
from elmwood._data.sources.source import Source
from elmwood._data.sources.survey import Survey


def source_of(X: Any) -> Source | None:
    """`X` as a source of parts, or None if it is in memory."""
    if type(X) is np.ndarray:
        return None
    return X if isinstance(X, Source) else DaskSource.of(X) if is_dask(X) else None


def parted_rows(
    found: Survey,
    kind: str | None,
    coding: Any,
    class_weight: Any,
    known: Encoder | None,
    scaling: str,
    target_means: bool,
) -> PartedRows:
    """`known` is the encoder of an earlier fit, if it is to be used again."""
    sample, factors = found.sample, None
    sample.X.positions = found.pool

    def targets(index: Index) -> Array:
        return np.asarray(coding.encode(sample.y[index]))

    if known is None:
        # A column may vary only outside the sample.
        means = targets if target_means else None
        encoder = learn_encoder(sample.X, scaling, means, keeps_constants=True)
    else:
        encoder = for_training_again(known, known.table(sample.X, "The model"), targets, None)
    if class_weight is not None:
        totals = [found.census.totals[label] for label in coding.labels.tolist()]
        factors = class_weight_factors(class_weight, coding, np.array(totals, float))
    return PartedRows(found, kind, encoder, coding, factors)
