"""Probabilities from class scores, by one rising function, so that the best class stays best."""

from dataclasses import dataclass

import numpy as np
import scipy.optimize

from elmwood._arrays.backend import Array, namespace
from elmwood._data.blocks.rows import Block

# Least-squares scores estimate probabilities, so their logits are steepest near 0 and 1.
LINK_PLACES = np.array([0.0, 0.0, 0.5, 1.0])[:, None, None]
LINK_WIDTHS = np.array([0.02, 0.15, 0.15, 0.1])[:, None, None]
_USUAL_MIX = np.array([1.0, 0.3, 0.4, 0.1, 0.2])
_LEAST_SLOPE = 1e-3
_MOST_STEPS = 30
_SLOPE_PRIOR = 3.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """softmax(g(scores)), where g(s) = m₀ s + Σ mᵢ asinh((s - placeᵢ) / widthᵢ) and m ≥ 0.

    `mixes` holds m. For several labels a row it holds one m for each, and p(s) is that of two
    classes with the scores s and 1 - s. The share `smoothing` is then spread over the classes.
    """

    mixes: Array
    smoothing: float = 0.0

    def __call__(self, scores: Array) -> Array:
        scores = scores.T.astype(float, "C")
        if self.mixes.ndim == 1:
            logits = _mixed(self.mixes[:, None, None], scores)
            return smoothed(_softmax(logits).T, self.smoothing, scores.shape[0])
        own, other = (_mixed(self.mixes.T[:, :, None], s) for s in (scores, 1 - scores))
        return smoothed((1 + np.tanh((own - other).T / 2)) / 2, self.smoothing, 2)

    def logits(self, scores: Array) -> tuple[Array, Array]:
        """The logits before smoothing, and their slopes, for a row of scores a class."""
        if self.mixes.ndim == 1:
            return _rise(self.mixes, scores)
        own, other = (_rise(self.mixes.T[:, :, None], s) for s in (scores, 1 - scores))
        return own[0] - other[0], own[1] + other[1]


def smoothing_for(n_rows: int) -> float:
    """Half a row for each of two classes: n rows cannot show that an event is rarer than that."""
    return 1 / (n_rows + 1)


def smoothed(probabilities: Array, smoothing: float, n_classes: int) -> Array:
    return probabilities * (1 - smoothing) + smoothing / n_classes


def _rise(mix: Array, scores: Array) -> tuple[Array, Array]:
    xp = namespace(scores)
    values, slopes = mix[0] * scores, mix[0]
    for share, place, width in zip(mix[1:], LINK_PLACES.flat, LINK_WIDTHS.flat, strict=False):
        shifted = (scores - float(place)) / float(width)
        root = xp.sqrt(shifted * shifted + 1)
        values += share * xp.copysign(xp.log(abs(shifted) + root), shifted)
        slopes = slopes + share / float(width) / root
    return values, slopes


def uncalibrated(n_labels: int | None) -> Calibration:
    """A usual link for least-squares scores of classes, or of this many labels a row."""
    return Calibration(_USUAL_MIX if n_labels is None else np.tile(_USUAL_MIX, (n_labels, 1)))


def calibrate(
    held_out: Block, *, multilabel: bool, are_logits: bool, n_rows: int = 0
) -> Calibration:
    """`held_out.x` holds the scores of the training rows, or of a sample of `n_rows` of them."""
    smoothing = smoothing_for(max(n_rows, len(held_out)))
    best = _best_slope if are_logits else _best_mix
    scores, targets, weights = np.nan_to_num(held_out.x.T), held_out.t.T, held_out.weights()
    if not multilabel:
        return Calibration(best(scores, targets, weights), smoothing)
    pairs = zip(scores, targets, strict=True)
    mixes = [best(np.array([s, 1 - s]), np.array([t, 1 - t]), weights) for s, t in pairs]
    return Calibration(np.array(mixes), smoothing)


def _asinh_terms(scores: Array) -> Array:
    shifted = (scores - LINK_PLACES) / LINK_WIDTHS
    # This is asinh, which NumPy computes several times more slowly.
    terms: Array = np.copysign(np.log(np.abs(shifted) + np.sqrt(shifted**2 + 1)), shifted)
    return terms


def _mixed(mix: Array, scores: Array) -> Array:
    """g(scores). The mix for logits has only a slope."""
    line: Array = mix[0] * scores
    return line if len(mix) == 1 else line + (mix[1:] * _asinh_terms(scores)).sum(axis=0)


def _softmax(logits: Array) -> Array:
    """Over the first axis, which NumPy reduces fastest."""
    odds: Array = np.exp(np.maximum(logits - logits.max(axis=0), -700))
    odds /= odds.sum(axis=0)
    return odds


def _best_slope(scores: Array, targets: Array, weights: Array) -> Array:
    """Logits need only a slope, which stays near 1 unless the rows say otherwise."""
    wanted = targets * (weights / weights.mean())

    def loss(log_slope: float) -> float:
        probabilities = _softmax(np.exp(log_slope) * scores)
        return float(_SLOPE_PRIOR * log_slope**2 - np.vdot(wanted, np.log(probabilities)))

    found = scipy.optimize.minimize_scalar(loss, bounds=(-3, 1), options={"xatol": 0.01})
    return np.exp([found.x])


def _best_mix(scores: Array, targets: Array, weights: Array) -> Array:
    """Newton's method on the log loss, each step a small non-negative least-squares problem."""
    n_classes, n_rows = scores.shape
    bases, shares = np.concatenate([scores[None], _asinh_terms(scores)]), weights / weights.sum()
    flat = bases.reshape(len(bases), -1)
    # Half a row of label smoothing keeps the link finite when every row is right.
    smoothing = 0.5 / (n_rows + 1)
    wanted = ((1 - smoothing) * targets + smoothing / n_classes) * shares
    wanted_bases = flat @ wanted.ravel()

    def evaluate(mix: Array) -> tuple[float, Array]:
        probabilities = _softmax((mix @ flat).reshape(scores.shape))
        return -float(np.vdot(wanted, np.log(probabilities))), probabilities

    mix: Array = _USUAL_MIX
    loss, probabilities = evaluate(mix)
    for _ in range(_MOST_STEPS):
        weighted = bases * (probabilities * shares)
        means = weighted.sum(axis=1)
        gradient = means.sum(axis=1) - wanted_bases
        hessian = weighted.reshape(flat.shape) @ flat.T - (means / shares) @ means.T
        values, vectors = np.linalg.eigh(hessian)
        roots = np.sqrt(np.maximum(values, 1e-9 * values[-1] + 1e-12))
        goal = roots * (mix @ vectors) - gradient @ vectors / roots
        step = scipy.optimize.nnls((vectors * roots).T, goal, maxiter=200)[0] - mix
        if -gradient @ step < 1e-3 * loss:
            break
        while (trial := evaluate(mix + step))[0] > loss and np.abs(step).max() > 1e-9:
            step /= 2
        mix, (loss, probabilities) = mix + step, trial
    mix = np.maximum(mix, 0)
    mix[0] = max(mix[0], _LEAST_SLOPE)
    return mix
