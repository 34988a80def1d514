"""Whether the rules should read skewed columns on log scales."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array, is_sparse
from elmwood._basis.log_scales import NO_LOG_SCALES, LogScales, learn_log_scales
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._methods.fuzzy.clusters import clustered
from elmwood._methods.fuzzy.loss import row_losses
from elmwood._methods.fuzzy.sample import thinned
from elmwood._methods.fuzzy.search import is_clear_gain
from elmwood._methods.fuzzy.space import learn_space
from elmwood._methods.fuzzy.training import RuleProblem, TrainingState, train

_EXTREME_GAIN = 2.0
_OUTLYING, _SEVERAL = 50.0, 3
_MOST_ROWS, _MOST_CELLS, _LEAST_ROWS = 2048, 2**18, 256
_ITERATIONS, _ERRORS = 12, 2.0


def choose_log_scales(encoded: Block, encoder: Encoder, rng: np.random.Generator) -> LogScales:
    """Plain scales are easier to read, so they stay unless a trial shows them clearly worse.

    The trial has one rule a class and cannot see everything, so with extreme skew or several
    outliers it is the log scales that get the benefit of the doubt.
    """
    numbers = encoder.numbers
    if is_sparse(encoded.x) or not len(numbers.columns):
        return NO_LOG_SCALES
    part = thinned(encoded, min(max(_MOST_CELLS // encoder.width, _LEAST_ROWS), _MOST_ROWS))
    x = part.x[:, : len(numbers.columns)]
    zeros = -numbers.centre / numbers.scale
    logs, gains = learn_log_scales(x, zeros=zeros)
    # An origin starts as one row's value, which whole steps from zero do not keep.
    zeros, steps = zeros[logs.columns], logs.knees / 4
    logs = replace(logs, origins=zeros + np.round((logs.origins - zeros) / steps) * steps)
    is_number = ~np.isin(numbers.columns[logs.columns], encoder.dates)
    if not is_number.any():
        return NO_LOG_SCALES
    logs, features = logs[is_number], encoder.features()

    def losses(scales: LogScales) -> Array:
        space = learn_space(part, features, scales)
        sample, counts = space.expanded_block(part), part.t.any(axis=0).astype(int)
        rules = clustered(sample, space.n_numbers, counts, rng, loss="log")
        problem = RuleProblem(Rows.of(sample), space.groups, "log", 1.0)
        state, _ = train(problem, TrainingState(rules, rules), max_iter=_ITERATIONS)
        return row_losses(state.rules, sample, "log")

    plain, logged, weights = losses(NO_LOG_SCALES), losses(logs), part.weights()
    n_outliers = np.count_nonzero((abs(x[:, logs.columns]) > _OUTLYING).any(axis=1))
    if gains[is_number].max() > _EXTREME_GAIN or n_outliers >= _SEVERAL:
        return NO_LOG_SCALES if is_clear_gain(logged, plain, weights, _ERRORS) else logs
    return logs if is_clear_gain(plain, logged, weights, _ERRORS) else NO_LOG_SCALES
