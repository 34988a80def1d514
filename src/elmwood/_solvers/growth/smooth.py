"""Random smooth nodes, which beat grown ones on a smooth function of a few inputs."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import HOST, Array, is_sparse
from elmwood._basis.draw import NodeSampler
from elmwood._basis.layer import Layer, Machine
from elmwood._basis.narrow import Direct, direct
from elmwood._basis.transforms import Columns, QuantileTransform
from elmwood._data.blocks.ranges import ranges_of
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.targets import MARGIN
from elmwood._solvers.growth.pipeline import Grown, Plan
from elmwood._solvers.growth.tuning import TUNING
from elmwood._solvers.ridge.cautious import CautiousFit, cautious_ridge, probes_of

_NODES = ("tanh", "gaussian")
# Mean squared errors: of a fit that may extrapolate, and of one that more nodes cannot improve.
_PRECISE, _EXACT = 1e-8, 1e-11
# A fit with less than this share of the grown nodes' error needs no further check.
_DECISIVE = 0.1
_OUTER_ROWS = 8


@dataclass(frozen=True)
class Smooth:
    """A layer and its ridge. Any `trend` is for its first nodes, which are 0 on the rows.

    In further learning, those need `trend_ridge` to hold them.
    """

    layer: Layer
    alpha: float
    trend: Array | None
    trend_ridge: float = 0.0

    def continued(self, machine: Machine) -> Machine:
        """A readout of the layer, made to go on past the rows along its own overall slope."""
        if self.trend is None or machine.layer.size != self.layer.size:
            return machine
        beta = machine.beta.copy()
        beta[: len(self.trend)] = self.trend
        return replace(machine, beta=beta)


def smooth_fit(
    plan: Plan, grown: Grown, importances: Array, alpha: float | None, rng: np.random.Generator
) -> Smooth | None:
    """A fit with less error than `grown` on the rows that it held out, if one is found.

    `importances` has each feature's share in what `grown` predicts. Ridges, such as a given
    `alpha`, are for the weights of `grown.sample`.
    """
    sample, held_out = grown.sample, grown.held_out
    always, if_clean = TUNING.smooth_features
    is_few = len(importances) <= always
    features = np.flatnonzero((importances > 1e-3) | is_few)
    is_clean = _error(held_out.x, held_out) < TUNING.clean_error * sample.t.shape[1]
    if not 0 < len(features) <= (if_clean if is_clean else always) or is_sparse(sample.x):
        return None
    judged = rng.permutation(len(held_out))[: TUNING.small_table_rows]
    others = rng.permutation(np.setdiff1d(np.arange(len(sample)), grown.tested[judged]))
    chosen = np.concatenate([grown.tested[judged], others])[: TUNING.smooth_rows]
    x = HOST.put(sample.x[:, features])
    rows, held_out = HOST.put(Block(x, sample.t, sample.w)[chosen]), held_out[judged]
    rival = _error(held_out.x, held_out)
    # Only a precise fit gains by going on past the rows. Any other might plunge there.
    for outer in (_OUTER_ROWS, 0) if is_clean and not plan.nodes else (0,):
        ends = _ends(x, outer)
        probes = probes_of(x, ends[0], ends[1], rng)
        attempts = _attempts(plan, rows, ends, probes, alpha, rng)
        if (best := min(attempts, key=lambda fit: fit.risk)).risk < _PRECISE:
            break

    def error(fit: CautiousFit) -> float:
        """Noise differs more between samples than close models do, so the rows are the same."""
        return _error(fit.scores[: len(held_out)], held_out) * fit.magnification

    if error(best) > _DECISIVE * rival:
        # A small gain proves nothing beside outliers, nor repays leaving the targets' range.
        safe = [fit for fit in attempts if _stays_near(fit.machine(probes), rows.t)]
        if not safe or grown.report.n_outliers:
            return None
        best = min(safe, key=lambda fit: fit.risk)
    if not error(best) < rival:
        return None
    layer = best.machine.layer
    layer = replace(layer, transform=replace(layer.transform, columns=features))
    if plan.nodes:
        return Smooth(layer, best.alpha, None)
    fitted = best.machine(rows.x)
    slopes = np.linalg.lstsq(rows.x - rows.x.mean(axis=0), fitted - fitted.mean(axis=0))[0]
    noise = _error(grown.held_out.x, grown.held_out) / sample.t.shape[1]
    layer = Layer((_beyond(x, ends, features), layer))
    return Smooth(layer, best.alpha, np.vstack([slopes] * 2), 1e-3 + 10 * noise)


def _attempts(
    plan: Plan,
    rows: Block,
    ends: Array,
    probes: Array,
    alpha: float | None,
    rng: np.random.Generator,
) -> list[CautiousFit]:
    """Ever more nodes, for as long as they halve the risk."""
    fits: list[tuple[CautiousFit, float]] = []
    scales = TUNING.smooth_scales
    before = np.inf
    for count in TUNING.smooth_nodes:
        for scale in scales:
            layer = _drawn(plan, rows, ends, count, scale, rng)
            fits.append((cautious_ridge(rows, layer, probes, alpha), scale))
        best, scale = min(fits, key=lambda pair: pair[0].risk)
        if not _EXACT < best.risk < before / 2:
            break
        before, scales = best.risk, scales if count == TUNING.smooth_nodes[0] else (scale,)
    return [fit for fit, _ in fits]


def _ends(x: Array, outer: int) -> Array:
    """Each feature's range, widened at either end by as much as its `outer` rows span."""
    ordered, outer = np.sort(x, axis=0), min(outer, len(x) - 1)
    low, high = ranges_of(x)
    most = MARGIN * (high - low)
    below, above = ordered[outer] - ordered[0], ordered[-1] - ordered[-1 - outer]
    return np.array([low - np.minimum(below, most), high + np.minimum(above, most)])


def _drawn(
    plan: Plan, rows: Block, ends: Array, count: int, scale: float, rng: np.random.Generator
) -> Layer:
    """The user's nodes go on for ever. Ours are flat beyond `ends`."""
    each, scale = np.arange(ends.shape[1]), scale * plan.weight_scale
    if plan.nodes:
        transform: Columns | QuantileTransform = Columns(each)
    else:
        transform = QuantileTransform(each, ends, 1 / np.maximum(np.diff(ends, axis=0), 1e-30))
    nodes, init = plan.nodes or _NODES, plan.init if plan.nodes else "random"
    source = NodeSampler(replace(rows, x=transform(rows.x)), rng, init, scale, count)
    return Layer(tuple(source.group(node, -(-count // len(nodes))) for node in nodes), transform)


def _beyond(x: Array, ends: Array, features: Array) -> Direct:
    """Direct connections from the lower `ends` downwards, and then from the upper ones upwards."""
    low, high = ranges_of(x)
    margin = MARGIN * (high - low)
    lows, highs = np.concatenate([low - margin, ends[1]]), np.concatenate([ends[0], high + margin])
    return direct(np.tile(features, 2), lows, highs, biases=-ends.ravel())


def _stays_near(scores: Array, targets: Array) -> bool:
    low, high = targets.min(axis=0), targets.max(axis=0)
    return bool((np.maximum(low - scores, scores - high) <= MARGIN * (high - low)).all())


def _error(scores: Array, rows: Block) -> float:
    return float(np.average(np.square(scores - rows.t).sum(axis=1), weights=rows.w))
