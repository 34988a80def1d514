"""What a file holds of a stream, and what a reader of it could learn of the rows."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Resident
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.updates import as_moments
from elmwood._solvers.stream.buffer import Batch
from elmwood._solvers.stream.nodes import has_lone_rows
from elmwood._solvers.stream.scores import RecentScores
from elmwood._solvers.stream.state import Predictor
from elmwood._solvers.stream.stream import Stream
from elmwood._solvers.stream.warmup import GROWN_FROM, SKETCHED_BELOW, Warmup

_SCORE_STEP = 2**-5
# The sums of fewer rows a node than this tell which rows are among them.
_FEWEST_ROWS_A_NODE = 2


def with_rows(stream: Stream) -> Stream:
    """For a resumable file."""
    if not (buffer := stream.buffer):
        return stream
    return replace(stream, buffer=replace(buffer, batches=(Batch.joined(buffer.batches),)))


def without_rows(stream: Stream, model: Predictor) -> Stream:
    """For a plain file, with the sums of the rows in their place."""
    statistics, warmup = stream.statistics, _saved_warmup(stream, model)
    statistics = replace(
        statistics,
        sums=warmup.sketch.sums if warmup and warmup.sketch else statistics.total(),
        tracker=None,
        row_keys=None,
        recent_scores=statistics.recent_scores and _rounded(statistics.recent_scores),
        calibration_rows=None,
    )
    return replace(stream, statistics=statistics, warmup=warmup, buffer=None, pending=())


def n_kept_rows(stream: Stream) -> int:
    """Raw, scaled or as the nodes' outputs. Those of a stream are all among its latest."""
    statistics, buffer = stream.statistics, stream.buffer
    counts = [
        sum(len(scores) for _, scores in stream.pending),
        len(stream.warmup.y) if stream.warmup else 0,
        len(statistics.tracker.rows) if statistics.tracker else 0,
    ]
    held = [statistics.sums, statistics.calibration_rows]
    if buffer:
        earlier = buffer.statistics
        counts.append(buffer.n_rows + (len(earlier.tracker.rows) if earlier.tracker else 0))
        held += [earlier.sums, earlier.calibration_rows]
    blocks = (each.tree if isinstance(each, Resident) else each for each in held)
    return max(counts) + max((len(each) for each in blocks if isinstance(each, Block)), default=0)


def disclosures(stream: Stream, model: Predictor) -> list[str]:
    """What to say if rows can be worked out from a plain file's sums."""
    sums, layer = as_moments(stream.statistics.total()), model.machine.layer
    if sums.count < _FEWEST_ROWS_A_NODE * layer.size:
        return ["Training rows can be read back from a saved file: its sums are of so few"]
    lines = [
        "Some training rows can be read back from a saved file: its sums have nodes that "
        "only they reach, as for a rare level"
    ] * has_lone_rows(layer, sums)
    # A loaded model speaks for the file that it came from, too.
    warmup = _saved_warmup(stream, model) or stream.warmup
    if warmup and warmup.sketch and warmup.sketch.has_hashes:
        lines.append("A saved file holds hashes of free text, by which a guess can be checked")
    return lines


def _saved_warmup(stream: Stream, model: Predictor) -> Warmup | None:
    """Nodes that rest on enough rows stay as they are."""
    if not (warmup := stream.warmup) or model.encoder.numbers.stays_sparse:
        return None
    enough = SKETCHED_BELOW if warmup.sketch else GROWN_FROM
    return warmup.sketched(model, stream.statistics.total()) if warmup.n_used < enough else None


def _rounded(recent: RecentScores) -> RecentScores:
    """Without these scores, small batches between files would never be calibrated on."""

    def coarse(blocks: tuple[Block, ...]) -> tuple[Block, ...]:
        if not blocks:
            return ()
        block = Block.stack(blocks)
        return (replace(block, x=np.rint(block.x / _SCORE_STEP) * _SCORE_STEP),)

    return replace(recent, settled=coarse(recent.settled), fresh=coarse(recent.fresh))
