"""What an ELM owns in order to go on learning."""

from dataclasses import dataclass, field

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block
from elmwood._solvers.stream.buffer import ReplayBuffer
from elmwood._solvers.stream.state import Statistics
from elmwood._solvers.stream.warmup import Warmup


@dataclass(eq=False)
class Stream:
    """It `has_begun` once it has been updated. Until then it holds what `fit` left for it.

    Raw rows are kept in the `warmup` while the stream is young, and later in the `buffer`.
    `integer_columns` have had only a few whole numbers, and `text_hashes` are of the latest
    free text. `pending` has rows and their earlier scores, whose errors intervals have yet to get.
    """

    statistics: Statistics = field(default_factory=Statistics)
    has_begun: bool = False
    warmup: Warmup | None = None
    buffer: ReplayBuffer | None = None
    integer_columns: tuple[int, ...] = ()
    text_hashes: dict[int, Array] = field(default_factory=dict)
    pending: tuple[tuple[Block, Array], ...] = ()
