"""The part of the targets that lies far beyond the others, as a problem of its own.

Under squared loss a few such targets would drown the rest. The mean of a sum is the sum of the
means, so a model of the clipped targets and a model of their excess add up to the right one.
"""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import HOST, Array, Backend, is_sparse
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import direct
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.samples import random_keys
from elmwood._data.encoding.targets import MARGIN

_MAX_DRAWN = 2048
_CHANCE, _ONSET = 0.05, 0.9
# Ramps that are nearly alike share a weight, where they could have huge ones that cancel.
_RESOLVED = 0.1


type _Drawn = tuple[Block, Array, float]
"""Rows with their priorities, and the weight of all that they were drawn from."""


def excess_sample(rows: Rows, sample: Block, limits: Array, rng: np.random.Generator) -> Block:
    """The rows of `sample`, with targets that are the excess beyond `limits`.

    If it is not the whole of `rows`, its own outliers give way to those of all rows, which follow.
    """
    own = _excess(sample, limits)
    if len(sample) == rows.n_rows:
        return own
    drawn = _outliers(replace(rows, backend=Backend(dtype="float32")), limits, rng)
    weights = np.where(own.t.any(axis=1), 0, own.w)
    return Block.stack([replace(own, w=weights), replace(drawn, w=drawn.w * len(sample))])


def isolating(excess: Block) -> Machine | None:
    """Ramps that explain outliers by features in which they lie beyond all other rows.

    Even one such row is evidence, though no row that is held out could confirm it.
    """
    is_outlier, x = excess.t.any(axis=1), excess.x
    others, found = x[~is_outlier & (excess.w > 0)], excess[np.flatnonzero(is_outlier)]
    if is_sparse(x) or (max_as_far := _CHANCE * len(others)) < 1:
        return None
    low, second, second_last, high = np.sort(others, axis=0)[[0, 1, -2, -1]].astype(float)
    distances = np.hstack([low - found.x, found.x - high]) / (np.tile(high - low, 2) + 1e-30)
    # Among many features, or skewed ones, any row may well lie as far beyond the rest.
    gaps = np.r_[second - low, high - second_last]
    usual = gaps / (np.r_[high - second, second_last - low] + 1e-30)
    widest = distances.max(axis=1)
    is_rare = (widest > MARGIN) & ((usual >= widest[:, None]).sum(axis=1) + 1 < max_as_far)
    if not len(chosen := np.unique(distances.argmax(axis=1)[is_rare])):
        return None
    # The feature may still be a coincidence, so a ramp spares all but the rows that lie as far out.
    outward = np.hstack([-found.x, found.x])[:, chosen]
    nearest = np.where(distances[:, chosen] > MARGIN, outward, np.inf).min(axis=0)
    signs, inner = np.where(chosen < x.shape[1], -1, 1), np.r_[-low, high][chosen]
    starts, ends = signs * (inner + _ONSET * (nearest - inner)), signs * outward.max(axis=0)
    rates, features = 1 / (ends - starts), chosen % x.shape[1]
    limits = np.minimum(starts, ends), np.maximum(starts, ends)
    layer = Layer((direct(features, *limits, weights=rates, biases=-starts * rates),))
    roots = np.sqrt(found.w)[:, None]
    beta = np.linalg.lstsq(roots * layer(found.x), roots * found.t, rcond=_RESOLVED)[0]
    return Machine(layer, beta, np.zeros(beta.shape[1]))


def _excess(block: Block, limits: Array) -> Block:
    targets = HOST.put(block.t)
    return Block(block.x, targets - targets.clip(*limits), HOST.put(block.weights()))


def _outliers(rows: Rows, limits: Array, rng: np.random.Generator) -> Block:
    """A priority sample, which keeps sums unbiased. Weights are shares of all the rows' weight."""
    projection = rng.normal(size=rows.n_inputs)

    def sizes(block: Block) -> Array:
        return block.w * abs(block.t).sum(axis=1)

    def of_block(block: Block) -> _Drawn:
        block = _excess(block, limits)
        found = block[np.flatnonzero(sizes(block))]
        return found, sizes(found) / (1 - random_keys(found.x, projection)), block.w.sum()

    def merge(*parts: _Drawn) -> _Drawn:
        blocks, priorities, weights = zip(*parts, strict=True)
        order = np.argsort(-(joint := np.concatenate(priorities)))[: _MAX_DRAWN + 1]
        return Block.stack(blocks)[order], joint[order], sum(weights)

    width = rows.n_inputs + rows.n_outputs
    drawn = rows.fold(of_block, merge, work_per_row=100 * width, width=width, is_sum=False)
    block, priorities, weight = merge(drawn)
    block, threshold = block[:_MAX_DRAWN], priorities[_MAX_DRAWN:].sum()
    return replace(block, w=block.w * np.maximum(threshold / sizes(block), 1) / weight)
