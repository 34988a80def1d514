"""Training a network: the penalty is chosen on a sample, and the sample grows to all rows."""

from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import HOST, Array, to_host
from elmwood._calibration.shrinkage import EXTREMES, shrinkage
from elmwood._data.blocks.progress import Progress, silent
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.network.layers import Network
from elmwood._methods.network.objective import CalibratedLoss, NetworkObjective
from elmwood._methods.training import minimize_with_progress
from elmwood._solvers.descent import Result, Vector
from elmwood._solvers.losses import Loss, SquaredLoss

_FIRST_SAMPLE, _GROWTH, _SAMPLE_ITERATIONS = 1500, 4, 30
_ROUND_ITERATIONS = 12

_FIRST_ALPHA = 0.5
# Twins with a handful of rows each fail on any data, and would call for a constant model.
# So alpha is at most 1 on this many rows, and far less on fewer.
_FEW_ROWS = 12
_LEAST_ROUNDS, _MOST_ROUNDS = 3, 7
# At the best alpha the gap was about this share of alpha ‖w‖² / n on most data. Theory says 1.
_GAP_SHARE = 0.6
_DAMPING, _MOST_CHANGE, _SETTLED = 0.7, 4.0, 1.35

_REFINING_SAMPLE = 4000
_REFINING_ALPHAS = 6.0 ** np.arange(6, -1, -1)  # times the starting loss
# A loss is as good as another if it is above it by no more than this share, and this amount.
_SLACK_SHARE, _MOST_SLACK = 0.05, 0.003
_STILL_LEARNING, _HOPELESS = 0.99, 1.5
# Large output weights make an ELM slow to move.
_REFINING_ITERATIONS = 25


@dataclass(frozen=True)
class NetworkTraining:
    """Minimises (Σ row losses + alpha/2 ‖w - anchor‖²) / n over rows whose mean weight is 1.

    To choose alpha, twin networks train on two samples, and each is judged on the other's.
    """

    rows: Rows
    start: Network
    loss: Loss | CalibratedLoss
    solver: str
    max_iter: int
    tol: float
    anchor: Vector | float = 0.0

    def afresh(self, alpha: float | None, rng: np.random.Generator) -> tuple[Result, float]:
        """The run over all rows, and its alpha, which is chosen if it is None.

        Early steps need only a rough gradient, so they are taken on samples.
        """
        order = self.rows.shuffled(self.rows.n_rows // 2 + 2 * _FIRST_SAMPLE, rng)
        w, size, slopes = self.start.vector(), _FIRST_SAMPLE, None
        if alpha is None:
            samples = self._two_samples(order, size)
            twins, alpha = self._alpha_by_evidence(samples)
            w, size = twins[0], size * _GROWTH
            if samples and isinstance(self.loss, SquaredLoss):
                # Twins say little of a network that has many times their rows.
                is_short = len(order) == self.rows.n_rows
                slopes = self._shrinkage(samples, twins) if is_short else np.ones(1)
        while 2 * size < self.rows.n_rows and size <= len(order):
            w = self._descend(self._sample(order[:size]), w, alpha, _SAMPLE_ITERATIONS).x
            size *= _GROWTH
        result = self._on_all_rows(w, alpha)
        if slopes is not None:
            result = replace(result, x=self._shrunk(result.x, slopes))
        return result, alpha

    def refined(self, alpha: float | None, rng: np.random.Generator) -> tuple[Result, float]:
        """The same from a trained start, which steps on a sample would only spoil."""
        if alpha is None:
            order = self.rows.shuffled(2 * _REFINING_SAMPLE, rng)
            alpha = self._alpha_by_validation(self._two_samples(order, _REFINING_SAMPLE))
        return self._on_all_rows(self.start.vector(), alpha), alpha

    def _on_all_rows(self, w: Vector, alpha: float) -> Result:
        return self._descend(self.rows.cached(), w, alpha, self.max_iter, self.rows.progress)

    def _shrinkage(self, samples: list[Rows], twins: list[Vector]) -> Array:
        """Twins learn from half the rows, so the network has the benefit of a standard error."""
        pairs = zip(samples, reversed(twins), strict=True)
        return shrinkage(Block.stack([part for pair in pairs for part in self._scored(*pair)]), 1.0)

    def _shrunk(self, w: Vector, slopes: Array) -> Vector:
        """With outputs drawn towards the targets' mean. The penalty on biases would lose totals."""
        network = self.start.with_vector(w.copy())
        network.layers[-1][...] *= slopes[:, None]
        parts = self._scored(self.rows, network.vector())
        errors = sum(part.weights() @ (part.t - part.x) for part in parts)
        network.layers[-1][:, -1] += errors / self.rows.n_rows
        return network.vector()

    def _scored(self, rows: Rows, w: Vector) -> list[Block]:
        """Blocks on the host, with the scores in place of the inputs."""
        network = self.start.with_vector(rows.backend.put(w))
        return rows.map(
            lambda block: HOST.put(replace(block, x=network.scores(block.x))),
            work_per_row=len(w),
            width=self.start.scratch_rows,
        )

    def _alpha_by_evidence(self, samples: list[Rows]) -> tuple[list[Vector], float]:
        """The twins' weights, and the alpha at which they meet MacKay's condition.

        That is alpha ‖w‖² = the number of weights that the data determine, which is also about
        n × the generalisation gap. Every row is trained on by one twin and held out from the
        other, so its own difficulty cancels from the gap.
        """
        most = (self.rows.n_rows / _FEW_ROWS) ** 3
        twins, alpha = [self.start.vector()] * 2, min(_FIRST_ALPHA, most)
        if not samples:
            return twins, alpha
        # A deeper network can do more with the same ‖w‖².
        share = _GAP_SHARE * 2 / max(len(self.start.layers), 2)
        for done in range(1, _MOST_ROUNDS + 1):
            twins = self._round(samples, twins, alpha, _ROUND_ITERATIONS)
            gaps = [self._gaps(samples[i], twins[1 - i], twins[i]) for i in (0, 1)]
            gap = max(_robust_mean(*np.concatenate(gaps, axis=1)), 0.0)
            wanted = share * alpha * np.mean([w.dot(w) for w in twins]) / samples[0].n_rows
            ratio = gap / wanted if wanted else 1.0
            change = float(np.clip(ratio**_DAMPING, 1 / _MOST_CHANGE, _MOST_CHANGE))
            alpha = min(alpha * change, most)
            if done >= _LEAST_ROUNDS and 1 / _SETTLED < change < _SETTLED:
                break
        return twins, alpha

    def _alpha_by_validation(self, samples: list[Rows]) -> float:
        """The weakest alpha at which the twins' held-out loss is about as good as at any.

        The start has learnt from both samples, which flatters the twins that stay near it.
        """
        if not samples:
            return _FIRST_ALPHA

        def held_out_loss(twins: list[Vector]) -> float:
            pairs = zip(samples, reversed(twins), strict=True)
            return float(np.mean([self._objective(rows, 0.0)(w)[0] for rows, w in pairs]))

        twins = [self.start.vector()] * 2
        loss = least = first = held_out_loss(twins)
        chosen = first * _REFINING_ALPHAS[0]
        for alpha in first * _REFINING_ALPHAS:
            for _ in range(_MOST_ROUNDS):
                twins = self._round(samples, twins, alpha, _REFINING_ITERATIONS)
                before, loss = loss, held_out_loss(twins)
                if loss > _STILL_LEARNING * before:
                    break
            if loss <= least + min(_SLACK_SHARE * least, _MOST_SLACK):
                chosen, least = alpha, min(loss, least)
            elif loss > _HOPELESS * least:
                break
        return float(chosen)

    def _round(
        self, samples: list[Rows], twins: list[Vector], alpha: float, most: int
    ) -> list[Vector]:
        pairs = zip(samples, twins, strict=True)
        return [self._descend(rows, w, alpha, most).x for rows, w in pairs]

    def _gaps(self, rows: Rows, other: Vector, own: Vector) -> Array:
        """Each row's held-out loss less its training loss, and beneath them the weights."""
        networks = [self.start.with_vector(rows.backend.put(w)) for w in (other, own)]

        def on_block(block: Block) -> Array:
            held_out, trained = (
                self.loss.backward(net.scores(block.x).T, block.t.T) for net in networks
            )
            return np.array(
                [to_host(held_out - trained), to_host(block.weights())], dtype=np.float64
            )

        parts = rows.map(on_block, work_per_row=len(own), width=self.start.scratch_rows)
        return np.concatenate(parts, axis=1)

    def _two_samples(self, order: Array, most: int) -> list[Rows]:
        """Or none, if there is only one row or no training to do."""
        size = min(most, len(order) // 2) if self.max_iter else 0
        if not size:
            return []
        if isinstance(self.loss, SquaredLoss) and len(order) == self.rows.n_rows:
            # The most extreme targets come first, so that both twins know of them.
            parts = self.rows.map(lambda block: to_host(abs(block.t).sum(axis=1)), work_per_row=32)
            extremes = np.argsort(-np.concatenate(parts), kind="stable")[: 2 * EXTREMES]
            order = np.concatenate([extremes, order[~np.isin(order, extremes)]])
        return [self._sample(order[i : 2 * size : 2]) for i in (0, 1)]

    def _sample(self, chosen: Array) -> Rows:
        return self.rows.subset(np.sort(chosen)).cached()

    def _objective(self, rows: Rows, alpha: float) -> NetworkObjective:
        return NetworkObjective(rows, self.start, self.loss, alpha / rows.n_rows, self.anchor)

    def _descend(
        self, rows: Rows, w: Vector, alpha: float, most: int, progress: Progress = silent
    ) -> Result:
        objective, limit = self._objective(rows, alpha), min(most, self.max_iter)
        return minimize_with_progress(
            objective, w, progress, solver=self.solver, max_iter=limit, tol=self.tol
        )


def _robust_mean(values: Array, weights: Array) -> float:
    """The largest few are clipped, since one outlier would call for a flat model."""
    cap = np.quantile(values, 0.9975, method="lower")
    return float(np.average(np.minimum(values, cap), weights=weights))
