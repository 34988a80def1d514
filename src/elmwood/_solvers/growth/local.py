"""Candidates that see a few features each: new ones, their mutations, and spikes."""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._arrays.elementwise import loops
from elmwood._arrays.linalg import squared_norms
from elmwood._basis.narrow import Local
from elmwood._solvers.growth.evolution import Evolution
from elmwood._solvers.growth.screening import Screen, Shape, draw_index
from elmwood._solvers.growth.tuning import TUNING

# The odds of a new node having 1, 2, ... features.
_SIZES = np.array([2, 2, 2, 2, 1, 1])
_MAX_RATE = 3000
# How far a centre lies from its row: in widths, and at most in transformed units.
_OFFSET, _MAX_OFFSET = 0.2, 0.02
_ADD, _DROP, _SHIFT, _WIDEN = range(4)
_MUTATION_ODDS = np.array([4, 1, 4, 1])
_BINS = 512
_SPANS = np.array([1, 3, 9, 27])


def _drawn(screen: Screen, count: int) -> Local:
    slots = len(_SIZES)
    features, centres, below, above = _terms(screen, screen.rows(count), (slots, count))
    sizes = 1 + draw_index(_SIZES, count, screen.rng)
    shrink = (np.arange(slots)[:, None] < sizes) / sizes**0.5
    return _group(features, centres, below * shrink, above * shrink)


def _mutated(screen: Screen, parents: Local) -> Local:
    """Each parent with a feature added, dropped or shifted, or with another width."""
    count, rng, used = parents.size, screen.rng, parents.is_used
    features, centres = parents.features.copy(), parents.weights.copy()
    below, above = parents.below.copy(), parents.above.copy()
    change = draw_index(_MUTATION_ODDS, count, rng)
    # An addition goes in an empty slot if there is one, and other changes in a used slot.
    slot = (rng.random(used.shape) + (used != (change == _ADD))).argmax(axis=0)
    new = np.flatnonzero(change == _ADD)
    # The added centre comes from a row that the parent covers.
    rows = screen.rows((4, len(new)))
    steps = screen.inputs.transformed[rows[:, None], features[:, new]] - centres[:, new]
    distances = np.square(np.maximum(-below[:, new] * steps, above[:, new] * steps)).sum(axis=1)
    nearest = rows[distances.argmin(axis=0), np.arange(len(new))]
    at = slot[new], new
    features[at], centres[at], below[at], above[at] = _terms(screen, nearest, len(new))
    at, noise = (slot, np.arange(count)), rng.standard_normal((2, count))
    centres[at] += (change == _SHIFT) * noise[0] / np.maximum(2 * (below[at] + above[at]), 4)
    stretch, stays = np.exp(0.7 * noise[1]), (change != _DROP) | (used.sum(axis=0) == 1)
    factors = np.where(change == _WIDEN, stretch, 1) * np.ones(used.shape)
    factors[at] *= np.where(change == _SHIFT, stretch, stays)
    return _group(features, centres, below * factors, above * factors)


def _moved(screen: Screen, parents: Local) -> Local:
    """Each parent's features and shape, centred near another row and at another width."""
    centres = screen.inputs.transformed[screen.rows(parents.size), parents.features]
    widths = np.exp(screen.rng.normal(0.2, 0.6, parents.size))
    below, above = parents.below * widths, parents.above * widths
    centres = _beside(centres, np.maximum(below, above), screen)
    return _group(parents.features, centres, below, above)


FAMILY = Evolution(Local, _drawn, _mutated, _moved)


def spikes(screen: Screen, count: int) -> Local:
    """The best spikes on single features, which random draws would rarely hit.

    Rare values need all the rows to show, so this looks at one output at a time.
    """
    readout, alpha = screen.readout, screen.readout.alpha
    output = draw_index(squared_norms(screen.gradients), 1, screen.rng)[0]
    features, x = np.unique(screen.features(32)), screen.all_inputs.transformed
    sums = np.zeros((len(features), _BINS, 2))
    loops().histograms(x.T, features, readout.row_gradients[output], readout.curvatures(), sums)
    running = np.pad(sums, ((0, 0), (_SPANS[-1], _SPANS[-1]), (0, 0))).cumsum(axis=1)
    gains = np.empty((len(_SPANS), len(features), _BINS), np.float32)
    for gain, span in zip(gains, _SPANS, strict=True):
        start = _SPANS[-1] - span // 2 - 1
        inside = running[:, start + span :][:, :_BINS] - running[:, start:][:, :_BINS]
        gain[...] = inside[..., 0] ** 2 / (inside[..., 1] + alpha / 10) * (sums[..., 1] > 0)
    # One candidate from each stretch of 8 bins, so that they are not all the same spike.
    stretches = gains.max(axis=0).reshape(-1, 8)
    best = np.argsort(-stretches.max(axis=1))[:count]
    feature, place = np.divmod(8 * best + stretches[best].argmax(axis=1), _BINS)
    slots = np.zeros((len(_SIZES), 1))
    rates = np.eye(len(_SIZES), 1) * (2 * _BINS / _SPANS[gains[:, feature, place].argmax(axis=0)])
    return _group(
        (features[feature] + slots).astype(np.intp), place / (_BINS - 1) + slots, rates, rates
    )


def _terms(screen: Screen, rows: Array, shape: Shape) -> tuple[Array, Array, Array, Array]:
    """Features, centres, and rates below and above. Half of the terms have only one side."""
    features = screen.features(shape)
    rates, side = screen.log_uniform(*TUNING.local_rates, shape), screen.rng.random(shape)
    below, above = rates * (side >= 0.25), rates * (side < 0.75)
    return features, _beside(screen.inputs.transformed[rows, features], rates, screen), below, above


def _beside(values: Array, rates: Array, screen: Screen) -> Array:
    """Centres off a row's `values` by part of a width, so that the row cannot be read back."""
    spreads = _OFFSET / np.maximum(rates, _OFFSET / _MAX_OFFSET)
    return values + spreads * screen.rng.standard_normal(values.shape)


def _group(features: Array, centres: Array, below: Array, above: Array) -> Local:
    below, above = np.minimum(below, _MAX_RATE), np.minimum(above, _MAX_RATE)
    # An empty slot must keep nothing of the row that it was drawn from.
    centres = centres * (below + above > 0)
    centres, below, above = (np.asarray(a, np.float32, order="C") for a in (centres, below, above))
    return Local("laplacian", centres, np.ones_like(centres[0]), False, features, below, above)
