"""From held-out predictions and training rows to the summaries that a model keeps."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.scores import Predictions
from elmwood._data.encoding.numbers import fixed_sample
from elmwood._data.encoding.reading import Reading
from elmwood._inspect.plots.constraints import columns_of, proved
from elmwood._inspect.plots.dependence import Effect, Sample, column_importances, effect_of
from elmwood._inspect.plots.effects import chosen_outputs
from elmwood._inspect.plots.fuzzy import vote_shares
from elmwood._inspect.report.findings import Confusion, Reliability, Residuals

_MOST_TARGETS, _MOST_CLASSES, _MOST_EFFECTS = 12, 30, 6
_SAMPLED_ROWS, _AVERAGED_ROWS, _POINTS = 2048, 256, 21
_LEAST_SHARE = 0.005
_CELLS_A_POINT = 2**15
_GROUPS, _FEWEST_IN_GROUP, _CELLS_A_SIDE = 10, 10, 40
_Z = 1.645


def outcomes(
    reading: Reading, held_out: Predictions
) -> tuple[list[Confusion | Residuals], list[Reliability | None]]:
    """Each target's errors and reliability."""
    errors: list[Confusion | Residuals] = []
    reliabilities, given = [], held_out.probabilities
    for k, target in enumerate(reading.targets[:_MOST_TARGETS]):
        true, predicted, labels = held_out.truth[:, k], held_out.values[:, k], target.categories
        if reading.task == "regress":
            errors.append(_residuals(true, predicted))
            reliabilities.append(_means(true, predicted))
        else:
            errors.append(_confusion(true, predicted, labels))
            reliabilities.append(None if given is None else _shares(true, given[:, k], labels))
    return errors, reliabilities


def _confusion(true: Array, predicted: Array, labels: list[str]) -> Confusion:
    actual = np.bincount(true[true >= 0], minlength=len(labels))
    kept = np.sort(np.argsort(-actual, kind="stable")[:_MOST_CLASSES])
    # One place beyond the kept classes takes all the others, and the new ones at index -1.
    size = len(kept) + 1
    place = np.full(len(labels) + 1, size - 1)
    place[kept] = np.arange(len(kept))
    pairs = place[true] * size + place[predicted.astype(np.intp)]
    counts = np.bincount(pairs, minlength=size**2).reshape(size, size)
    totals = counts.sum(axis=1)[:-1], counts.sum(axis=0)[:-1]
    return Confusion([labels[k] for k in kept], counts[:-1, :-1], *totals, len(true))


def _shares(true: Array, probabilities: Array, labels: list[str]) -> Reliability:
    if len(labels) == 2:
        label, expected, happened = labels[1], probabilities[:, 1], true == 1
    else:
        label, expected = None, probabilities.max(axis=1)
        happened = true == probabilities.argmax(axis=1)
    group = np.minimum(expected * _GROUPS, _GROUPS - 1).astype(np.intp)
    sums = np.array([np.bincount(group, each) for each in (None, expected, happened)])
    n, expected, observed = sums[:, sums[0] > 0]
    expected, observed = expected / n, observed / n
    # Wilson's interval, which stays honest for a few rows and at 0 or 1.
    centre = (observed + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    reach = _Z * np.sqrt(observed * (1 - observed) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
    return Reliability(label, expected, observed, centre - reach, centre + reach, n.astype(int))


def _means(true: Array, predicted: Array) -> Reliability | None:
    if (n_groups := min(_GROUPS, len(true) // _FEWEST_IN_GROUP)) < 2:
        return None
    groups = np.array_split(np.argsort(predicted, kind="stable"), n_groups)
    rows = [
        (predicted[group].mean(), true[group].mean(), *np.quantile(true[group], [0.1, 0.9]))
        for group in groups
    ]
    expected, observed, low, high = np.array(rows).T
    return Reliability(None, expected, observed, low, high, np.array([*map(len, groups)]))


def _residuals(true: Array, predicted: Array) -> Residuals:
    (x, columns), (y, rows) = _on_grid(predicted), _on_grid(true - predicted)
    counts = np.bincount(columns * len(y) + rows)
    cells = np.flatnonzero(counts)
    return Residuals(x[cells // len(y)], y[cells % len(y)], counts[cells])


def _on_grid(values: Array) -> tuple[Array, Array]:
    """Evenly spaced numbers, none of them a row's own value, and each value's nearest."""
    step = float(f"{(np.ptp(values) or abs(values[0]) or 1) / _CELLS_A_SIDE:.1e}")
    places = np.rint(np.asarray(values, dtype=float) / step)
    index = (places - places.min()).astype(np.intp)
    return (places.min() + np.arange(index.max() + 1)) * step, index


def dependence(model: Any, X: Any) -> tuple[Array | None, list[Effect]]:
    """The columns' importances, and the effects of the constrained and the most important."""
    sample, shares = Sample.of(model, X, _SAMPLED_ROWS), getattr(model, "importances_", None)
    if shares is None:
        shares = column_importances(sample, getattr(model.targets_, "scale", 1.0))
    if shares is None:
        return None, []
    constrained = [j for constraint in proved(model) for j in columns_of(model, constraint)]
    columns = list(dict.fromkeys(constrained + leading(shares, _MOST_EFFECTS)))
    n_rows = int(np.clip(_CELLS_A_POINT // (model.encoder_.width or 1), 16, _AVERAGED_ROWS))
    found = (effect_of(sample, j, n_rows, _POINTS) for j in columns[: 2 * _MOST_EFFECTS])
    return shares, [chosen_outputs(model, effect, None) for effect in found if effect is not None]


def leading(shares: Array, most: int) -> list[int]:
    """The most important columns in order, without those that hardly count."""
    order = np.argsort(-shares, kind="stable")[:most].tolist()
    return [j for j in order if shares[j] > _LEAST_SHARE * shares.max()]


def votes(model: Any, X: Any) -> Array | None:
    if not hasattr(model, "rules_"):
        return None
    rows = fixed_sample(model._table(X), _SAMPLED_ROWS, None)
    return vote_shares(model, X, rows).mean(axis=0)
