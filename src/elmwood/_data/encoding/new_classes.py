"""Targets that come a batch at a time, perhaps with classes not seen before."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.updates import Sums, recoded
from elmwood._data.encoding.targets import (
    Classes,
    LabelSets,
    Values,
    checked_values,
    learn_labels,
    learn_values,
    require_outputs,
)


def batch_values(y: Array, known: Values | None, *, centred: bool) -> tuple[Values, Array]:
    if known is None:
        return learn_values(y, centred=centred)
    y = checked_values(y)
    require_outputs(y.size // len(y), known)
    return known, y.reshape(-1) if known.is_flat else y.reshape(len(y), -1)


def batch_labels(y: Array, known: Any, classes: Any) -> tuple[Any, Array]:
    """The coding is `known` itself unless y or `classes` brings a new class."""
    coding, y = learn_labels(y, multilabel=True)
    if classes is not None and isinstance(coding, Classes):
        coding = joint_coding(coding, learn_labels(np.ravel(classes), multilabel=False)[0])
    return coding if known is None else joint_coding(known, coding), y


def joint_coding(known: Any, more: Any) -> Any:
    if type(known) is not type(more):
        raise ValueError("y must have one label a row throughout, or several throughout.")
    if not isinstance(known, Classes):
        require_outputs(more.n_outputs, known)
        is_bounded = isinstance(more, Values) and more.low is not None
        return known.widened(np.array([more.low, more.high])) if is_bounded else known
    labels = known.labels.tolist()
    if not (new := set(more.labels.tolist()).difference(labels)):
        return known
    if isinstance(labels[0], str) != isinstance(next(iter(new)), str):
        raise ValueError(f"y has the labels {sorted(new)}, which do not go with {labels}.")
    return Classes(np.union1d(known.labels, more.labels))


def in_coding(sums: Sums, old: Any, new: Any) -> Sums:
    if old is new or isinstance(old, LabelSets):
        return sums
    if isinstance(old, Classes):
        return recoded(sums, new.encode(old.labels), np.zeros(new.n_outputs))
    return recoded(sums, np.diag(old.scale / new.scale), (old.centre - new.centre) / new.scale)
