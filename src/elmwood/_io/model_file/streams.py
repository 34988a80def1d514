"""What a file holds of a model that is learning from a stream, so that it can go on."""

from dataclasses import replace
from typing import Any

import numpy as np

from elmwood._data.blocks.ranges import rounded_outwards
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.boxes import Box
from elmwood._solvers.stream.scores import RecentScores
from elmwood._solvers.stream.window import Batch

_KEPT = ("kept_alpha_", "caution_", "constants_", "correction_", "wholes_", "hashes_")
_SCORE_STEP = 2**-5


def with_rows(model: Any) -> dict[str, Any]:
    """The attributes that a resumable file holds in another form."""
    if window := getattr(model, "window_", None):
        window = replace(window, batches=(Batch.joined(window.batches),))
    return {"window_": window, "undo_": None}


def without_rows(model: Any) -> dict[str, Any]:
    """The sums of the rows in their place."""
    kept = {name: vars(model)[name] for name in _KEPT if name in vars(model)}
    opening, recent = model._saved_opening(), getattr(model, "recent_", None)
    sums = opening.sketch.sums if opening else model._sums()
    kept |= {"sums_": sums, "tracker_": None, "opening_": opening}
    if span := getattr(model, "span_", None):
        # Batches of one or two rows have set ends that may spell out one of them.
        kept["span_"] = Box(*rounded_outwards(np.array([span.low, span.high])))
    return kept | {"recent_": recent and _rounded(recent)}


def _rounded(recent: RecentScores) -> RecentScores:
    """Without these scores, small batches between files would never be calibrated on."""

    def coarse(blocks: tuple[Block, ...]) -> tuple[Block, ...]:
        if not blocks:
            return ()
        block = Block.stack(blocks)
        return (replace(block, x=np.rint(block.x / _SCORE_STEP) * _SCORE_STEP),)

    return replace(recent, settled=coarse(recent.settled), fresh=coarse(recent.fresh))
