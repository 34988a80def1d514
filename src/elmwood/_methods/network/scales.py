"""The scales on which a network reads its inputs."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array, is_sparse, like, namespace
from elmwood._basis.log_scales import LogScales, learn_log_scales
from elmwood._data.blocks.rows import Block

KNEE = 32.0
_MOST_JUDGED, _ROWS_A_JUDGED = 48, 8
# In variances of the noise, more than fitting one far row can gain; and as a share
# of what the feature's logarithm explains.
_CLEAR_GAIN, _LEAST_SHARE = 50.0, 0.1


@dataclass(frozen=True, eq=False)
class Scales:
    """The inputs with their `logs`, and then those in `repeated` as they were, times `factors`.

    Beyond `KNEE` each grows only as its logarithm: one outlier would stall training.
    """

    logs: LogScales
    repeated: Array
    factors: Array

    def __call__(self, x: Array) -> Array:
        repeats = x[:, self.repeated] * like(self.factors, x)
        self.logs.apply(out := namespace(x).concat([x, repeats], axis=1))
        return _softly_clipped(out)

    def write(self, x: Array, out: Array) -> None:
        """The same, with no copy and no logarithm for values within the knee."""
        width = x.shape[1]
        out[:, :width] = x
        if len(self.repeated):
            out[:, width:] = out[:, self.repeated] * like(self.factors, x)
        self.logs.apply(out)
        if width and max(out.max(), -out.min()) > KNEE:
            is_far = abs(out) > KNEE
            out[is_far] = _softly_clipped(out[is_far])


def _softly_clipped(z: Array) -> Array:
    xp = namespace(z)
    excess = KNEE * xp.log(xp.clip(abs(z), KNEE, None) / KNEE)
    return xp.clip(z, -KNEE, KNEE) + xp.copysign(excess, z)


def learn_scales(sample: Block, are_amounts: bool) -> Scales | None:
    if is_sparse(sample.x):
        return None
    logs, _ = learn_log_scales(sample.x)
    repeated = _acting_linearly(logs, sample) if are_amounts and len(logs) else logs.columns[:0]
    return Scales(logs, repeated, 1 / sample.x[:, repeated].std(axis=0))


def _acting_linearly(logs: LogScales, sample: Block) -> Array:
    """The features that explain the targets in a way that their logarithms cannot, as in a sum.

    One regression has each feature and a cubic in its logarithm.
    """
    raw, t = sample.x[:, logs.columns], sample.t - sample.t.mean(axis=0)
    raw = raw - raw.mean(axis=0)
    alone = ((t.T @ raw) ** 2).sum(axis=0) / (raw * raw).sum(axis=0)
    judged = np.argsort(-alone, kind="stable")[: min(_MOST_JUDGED, len(t) // _ROWS_A_JUDGED)]
    logged = logs[judged].of(sample.x)
    design = np.hstack([raw[:, judged], logged, logged * logged, logged * logged * logged])
    design -= design.mean(axis=0)
    design /= np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    inverse = np.linalg.inv(design.T @ design + 1e-6 * np.eye(design.shape[1]))
    beta = inverse @ (design.T @ t)
    noise = ((t - design @ beta) ** 2).sum() / (len(t) - len(beta))

    def worth(terms: Array) -> Array:
        """How far the squared error would rise without each row of `terms`."""
        own = inverse[terms[:, :, None], terms[:, None]]
        rises: Array = (beta[terms] * np.linalg.solve(own, beta[terms])).sum(axis=(1, 2))
        return rises

    terms = np.arange(len(beta)).reshape(4, -1).T
    needed = _CLEAR_GAIN * noise + _LEAST_SHARE * worth(terms[:, 1:])
    linear: Array = np.sort(logs.columns[judged[worth(terms[:, :1]) > needed]])
    return linear
