"""Keeping a stream's intervals up to date with the errors of its latest rows."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._calibration.intervals import FEWEST_ERRORS, MOST_ERRORS
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.extension import places_of
from elmwood._solvers.stream.learner import Learner

_FEWEST_RECENT = 200
# Measuring this many errors costs no more than measuring one.
_MEASURED_TOGETHER = 64


def carry_intervals(learner: Learner, encoder: Encoder) -> None:
    """The model has changed from one that had this `encoder`."""
    if (intervals := learner.intervals) is None:
        return
    if intervals.is_strict:
        intervals = replace(intervals, is_strict=False)
    if encoder is not learner.model.encoder:
        learner.stream.pending = ()
        if noise := intervals.noise:
            features = places_of(encoder, learner.model.encoder, noise.features)
            intervals = replace(intervals, noise=replace(noise, features=features))
    learner.intervals = intervals


def note_left_out_errors(learner: Learner, rows: Rows | None) -> None:
    """Those that rows just learnt would have had, if each were left out."""
    if learner.intervals and rows:
        block = rows.sample(FEWEST_ERRORS, np.random.default_rng(0))
        note_errors(learner, block, learner.held_out_scores(block))


def note_errors(learner: Learner, block: Block, scores: Array) -> None:
    """The errors of these held-out scores replace the oldest ones."""
    if (intervals := learner.intervals) is None:
        return
    stream, targets = learner.stream, learner.model.targets
    stream.pending += ((block if block.w is None else replace(block, w=block.w.copy()), scores),)
    if len(stream.pending) * len(scores) >= _MEASURED_TOGETHER:
        blocks, each = zip(*stream.pending, strict=True)
        block, stream.pending = Block.stack(blocks), ()
        held_out = targets.encode(targets.values(np.concatenate(each)))
        ratios = abs(block.t - held_out) / intervals.sizes(block.x, held_out)
        most = np.clip(1 / (1 - learner.settings.forgetting + 1e-9), _FEWEST_RECENT, MOST_ERRORS)
        learner.intervals = intervals.adding(ratios, block.w, int(most))
