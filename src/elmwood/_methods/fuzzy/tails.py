"""Where a column's rows thin out, the widest rule can win with no evidence. Ranges end there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.fuzzy.rule_base import RuleBase
from elmwood._methods.fuzzy.space import InputSpace

# The values of z at which a range may end. They are no row's own.
_GRID = np.sinh(np.arange(-100, 101) / 5)
# A tail has this share of the rows, or this number if that is more, up to the larger share.
_SHARE, _ROWS, _MOST_SHARE = 0.03, 64, 0.15
_PROBES = 16
# In log likelihood: what a reversal from 1 to 0 must gain, in all or for each of the tail's rows
# if that is less, and what a new end must gain.
_REVERSAL_PRICE, _ROW_PRICE, _END_PRICE = 12.0, 1.0, 1.0
# A new end leaves at most this share of the reversal: part of the way, it would blur a real one.
_MOST_LEFT = 0.1
# A class of fewer rows has no more to show, so they count as this many.
_RARE_ROWS = 8


@dataclass(frozen=True)
class _Tail:
    """The `ends` in z that a feature's low (`side` 0) or high side may have, the present last."""

    feature: int
    side: int
    ends: Array
    prices: Array


def without_reversals(space: InputSpace, rules: RuleBase, rows: Rows, sample: Block) -> InputSpace:
    """`space` with ranges that end where the verdict turns back, unless the rows bear that out."""
    tails = list(_turning_tails(space, rules, space.expand(sample.x)))
    if not tails:
        return space
    emphasis = np.maximum(_RARE_ROWS / sample.t.sum(axis=0).clip(1), 1)
    parts = replace(rows, backend=HOST).map(
        lambda block: (_costs(space, rules, tails, block, emphasis), block.weights().sum()),
        work_per_row=len(rules) * (space.width + 8 * len(tails)),
        width=len(rules) + space.width,
    )
    costs, weights = zip(*parts, strict=True)
    ends = np.full(space.ends.shape, np.nan)
    for tail, *each in zip(tails, *costs, strict=True):
        totals = sum(each) * rows.n_rows / sum(weights) + tail.prices
        if totals.min() < totals[-1]:
            ends[tail.side, tail.feature] = tail.ends[totals.argmin()]
    assert space.ranges is not None
    return replace(space, ranges=np.where(np.isnan(ends), space.ranges, space.encoded(ends)))


def _turning_tails(space: InputSpace, rules: RuleBase, expanded: Array) -> Iterator[_Tail]:
    """Move some of each tail's rows through the whole range, and see if the verdict turns back."""
    size = int(min(max(_SHARE * len(expanded), _ROWS), _MOST_SHARE * len(expanded)))
    for j, side in product(_influential(space, rules), (0, 1)):
        z, (low, high), sign = expanded[:, space.n_numbers + j], space.ends[:, j], 2 * side - 1
        path = np.r_[low, _GRID[(low < _GRID) & (high > _GRID)], high][::sign]
        outer = np.argpartition(-sign * z, size)[: size + 1]
        first = np.searchsorted(sign * path, sign * z[outer[-1]])
        if first < len(path) - 1:
            probes = np.sort(outer)[:: -(-len(outer) // _PROBES)]
            votes = rules.log_firing(expanded[probes])[..., None]
            turns = _turns(_moved(rules, votes, j, z[probes, None], path), first)
            prices = min(_REVERSAL_PRICE, _ROW_PRICE * size) * turns
            if prices[-1] > _END_PRICE:
                prices[:-1] += np.where(turns[:-1] < _MOST_LEFT * turns[-1], _END_PRICE, np.inf)
                yield _Tail(j, side, path[first:], prices)


def _influential(space: InputSpace, rules: RuleBase) -> list[int]:
    """The numbers that can move a probability up and down again by enough to be worth an end."""
    k = space.n_numbers
    ends = space.ends[:, None, :k]
    slopes = rules.precisions[:, :k] * (ends - rules.centres[:, :k])
    # Log odds are steepest at an end, and a probability moves at most a quarter as far as they do.
    travel = np.ptp(slopes, axis=1).max(axis=0) * (ends[1, 0] - ends[0, 0]) / 4
    # With one rule a class, odds turn only if the slopes change their order.
    can_turn = np.diff(slopes.argsort(axis=1), axis=0)[0].any(axis=0)
    can_turn |= len(rules) > len(set(rules.conclusions.classes))
    return list(np.flatnonzero(can_turn & (travel > 2 * _END_PRICE / _REVERSAL_PRICE)))


def _turns(probabilities: Array, first: int) -> Array:
    """Up to each step from `first` on: how far a class has fallen that rose before.

    `probabilities` are by class, row and step. The result is a root mean square over the rows.
    """
    rises = np.maximum.accumulate(
        probabilities - np.minimum.accumulate(probabilities, axis=2), axis=2
    )
    falls = np.maximum.accumulate(probabilities[..., first:], axis=2) - probabilities[..., first:]
    turns = np.maximum.accumulate(np.minimum(rises[..., first:], falls).max(axis=0), axis=1)
    return np.sqrt(np.mean(turns**2, axis=0))


def _costs(
    space: InputSpace, rules: RuleBase, tails: list[_Tail], block: Block, emphasis: Array
) -> list[Array]:
    """For each tail, the log loss of its rows with each of its ends."""
    expanded, costs = space.expand(block.x), []
    votes, labels = rules.log_firing(expanded), block.t.argmax(axis=1)
    weights = block.weights() * emphasis[labels]
    for tail in tails:
        z, sign = expanded[:, space.n_numbers + tail.feature], 2 * tail.side - 1
        outer = np.flatnonzero(sign * z > sign * tail.ends[0])
        # Each row with each end that it lies beyond, and then as it is.
        end, row = np.nonzero(sign * z[outer] > sign * tail.ends[:-1, None])
        each, values = np.r_[outer[row], outer], np.r_[tail.ends[end], z[outer]]
        probabilities = _moved(rules, votes[:, each], tail.feature, z[each], values)
        losses = -np.log(probabilities[labels[each], np.arange(len(each))]) * weights[each]
        moved, unmoved = np.split(losses, [len(row)])
        costs.append(np.bincount(end, moved - unmoved[row], len(tail.ends)))
    return costs


def _moved(rules: RuleBase, votes: Array, j: int, z: Array, to: Array) -> Array:
    """Probabilities by class, for rows with these log `votes` if feature j goes from z `to`."""
    centres, precisions = (
        each[:, j].reshape(-1, *[1] * z.ndim) for each in (rules.centres, rules.precisions)
    )
    votes = votes - precisions * (to - z) * ((to + z) / 2 - centres)
    probabilities = rules.conclusions(votes.reshape(len(rules), -1))
    return probabilities.reshape(len(probabilities), *votes.shape[1:])
