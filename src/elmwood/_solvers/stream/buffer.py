"""A stream's latest rows, kept so that they can be learnt again on more nodes."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.copies import row_keys
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.kept import KeptRows
from elmwood._solvers.stream.state import Predictor, Statistics

SETTLING_ROWS = 1000
"""Nodes are drawn again as rows come, until they rest on at least this many."""
FEWEST_BEYOND = 16
"""Fewer rows than this beyond a column's range get no nodes of their own."""
_MOST_ROWS = 4000


@dataclass(frozen=True, eq=False)
class Batch:
    """Raw rows, whose `weights` have faded by `ages`, as those before them have by `fading`."""

    rows: KeptRows
    y: Array
    weights: Array
    ages: Array
    fading: float = 1.0

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, is_wanted: Array) -> Batch:
        """Some of the rows, for a model that has faded already."""
        index = np.flatnonzero(is_wanted)
        text = {j: cells[index] for j, cells in self.rows.text.items()}
        rows = replace(self.rows, values=self.rows.values[index], text=text)
        return Batch(rows, self.y[index], self.weights[index], self.ages[index])

    @staticmethod
    def joined(parts: Sequence[Batch]) -> Batch:
        since = np.cumprod([1.0, *(part.fading for part in reversed(parts))])[::-1]
        return Batch(
            KeptRows.joined([part.rows for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.weights for part in parts]),
            np.concatenate([p.ages * fading for p, fading in zip(parts, since[1:], strict=True)]),
            float(since[0]),
        )

    def digest(self) -> str:
        values = self.rows.values
        hashed = hashlib.sha256(np.ascontiguousarray(values).data)
        for part in (self.y, self.weights, *self.rows.text.values()):
            hashed.update(repr(part.tolist()).encode() if part.dtype == object else part.tobytes())
        return hashed.hexdigest()


@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """`model` and `statistics` are the base: the stream without the `batches`, of `n_rows` rows.

    Its nodes were fixed after `n_before` rows, and `n_since` have come since. `novel` counts the
    rows that have no feature in the base, that leave its span, that do either, and that had no
    feature even in the extended model. `drawn` is what it was when nodes were last drawn.
    It `is_extended` if the stream now has another encoder than the base.
    """

    model: Predictor
    statistics: Statistics
    n_before: float
    batches: tuple[Batch, ...] = ()
    n_rows: int = 0
    n_since: int = 0
    novel: tuple[int, ...] = (0, 0, 0, 0)
    drawn: tuple[int, ...] = (0, 0, 0, 0)
    is_extended: bool = False

    def adding(self, batch: Batch, found: tuple[Array, ...] = ()) -> ReplayBuffer:
        """`found` marks its rows of each kind that `novel` counts, if there may be any."""
        novel, count = self.novel, len(batch.y)
        if found:
            novel = tuple(
                int(np.count_nonzero(more)) + n for more, n in zip(found, novel, strict=True)
            )
        base, batches = (self.model, self.statistics, self.n_before), (*self.batches, batch)
        sizes = self.n_rows + count, self.n_since + count
        return ReplayBuffer(*base, batches, *sizes, novel, self.drawn, self.is_extended)

    @property
    def room(self) -> int:
        """For novel rows. It grows with the stream, or a trend would add nodes at a steady rate."""
        return int(min(max(self.n_before / 2, SETTLING_ROWS), _MOST_ROWS))

    @property
    def is_due(self) -> bool:
        """Whether some kind of novel row has doubled, or come often enough, to draw again."""
        room = self.room
        for count, drawn, least in zip(
            self.novel, self.drawn, (1, FEWEST_BEYOND, room, 1), strict=True
        ):
            if count >= drawn + least and count >= drawn + min(drawn, room // 4):
                return True
        return self.novel[2] >= room

    @property
    def is_full(self) -> bool:
        """Whether it is time for the base to take the ordinary rows."""
        return self.n_rows - self.novel[2] >= SETTLING_ROWS


def withdrawn(kept: Block, wanted: Block) -> tuple[Array, Array]:
    """The weights that are left of both, once each wanted row is taken from its kept copies."""
    left, missing = kept.weights().copy(), wanted.weights().copy()
    copies = defaultdict(list)
    for place, key in enumerate(_keys(kept).tolist()):
        copies[key].append(place)
    for row, key in enumerate(_keys(wanted).tolist()):
        for place in reversed(copies.get(key, ())):
            taken = min(left[place], missing[row])
            left[place], missing[row] = left[place] - taken, missing[row] - taken
    return left * (left > 1e-12 * kept.weights()), missing * (missing > 1e-12 * wanted.weights())


def _keys(block: Block) -> Array:
    """Products round by how their arrays lie in memory."""
    x = np.ascontiguousarray(block.x) if isinstance(block.x, np.ndarray) else block.x
    return row_keys(Block(x, np.ascontiguousarray(block.t)), np.random.default_rng(0))
