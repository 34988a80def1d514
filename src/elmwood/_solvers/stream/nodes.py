"""The nodes that a stream adds by rule, beside those that it grows."""

from typing import Any

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.draw import draw_layer
from elmwood._basis.gated import Gated
from elmwood._basis.layer import Layer
from elmwood._basis.narrow import Direct, direct
from elmwood._basis.steps import STEP, Steps
from elmwood._data.blocks.rows import Rows
from elmwood._data.blocks.sums import Moments
from elmwood._data.encoding.boxes import NO_WIDTH
from elmwood._data.encoding.numbers import LARGEST_FEATURE

STREAM_NODES = 400
MOST_GROWN = 150
_MIXTURE = {"tanh": 2, "relu": 1, "gaussian": 1}
# A direct connection is the only node for its level, so it gets a weaker ridge than the others.
_DIRECT_WEIGHT = 3.0
_FEWEST_IN_A_LEVEL = 3
_MOST_STEPS, _STEP_HEIGHT = 16, 2.0


def random_nodes(rows: Rows, count: int, scale: float, rng: np.random.Generator) -> tuple[Any, ...]:
    """For what later rows may show. None is centred on a row."""
    return draw_layer(rows, count, _MIXTURE, "random", scale, rng).groups


def direct_connections(features: Array, n_constant: int = 0) -> Direct:
    """A node for each, in proportion to the feature, and then any that are constant."""
    weights = np.repeat([_DIRECT_WEIGHT, 0.0], [len(features), n_constant])
    features, far = np.pad(features, (0, n_constant)), LARGEST_FEATURE
    return direct(features, -far, far, weights=weights, biases=_DIRECT_WEIGHT - weights)


def steps_in(x: Array, most: int, rng: np.random.Generator) -> tuple[Steps, ...]:
    """Soft steps in one feature each, which overlap and run between its quantiles."""
    count = min(max(most // max(x.shape[1], 1), 1), _MOST_STEPS)
    found = []
    for feature, values in enumerate(x.T):
        knots = np.unique(np.quantile(values, (np.arange(count + 2) + 0.5) / (count + 2)))
        ends = zip(knots, knots[1 + (len(knots) > 2) :], strict=False)
        found += [(feature, low, high) for low, high in ends if high - low > NO_WIDTH]
    if not found:
        return ()
    features, low, high = rng.permutation(found)[:most].T[:, None].copy()
    heights, shapes = np.full(low.size, _STEP_HEIGHT), np.full(low.shape, STEP)
    return (Steps("step", low, heights, False, features.astype(np.intp), 1 / (high - low), shapes),)


def has_lone_rows(layer: Layer, sums: Moments) -> bool:
    """Whether some nodes are zero on all but so few rows that their sums give those away."""
    totals = sums.weight * sums.mean[: layer.size]
    squares = sums.gram.diagonal()[: layer.size] + totals**2 / sums.weight
    # Of a node that has one value wherever it is not zero, these are the value and its rows.
    values = squares / np.where(totals, totals, np.inf)
    counts = totals / np.where(values, values, np.inf) * (sums.count / sums.weight)
    heights, start = np.full(layer.size, _DIRECT_WEIGHT), 0
    for group in layer.groups:
        if type(group) is Gated:
            heights[start : start + group.size] = group.groups[0].biases[-1] * group.gate.height
            if counts[start + group.groups[0].size - 1] < group.size:
                return True
        start += group.size
    is_rare_level = np.isclose(values, heights) & (counts < _FEWEST_IN_A_LEVEL - 0.5)
    return bool((is_rare_level | np.isclose(counts, 1, 1e-7, 0)).any())
