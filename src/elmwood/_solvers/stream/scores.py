"""Scores that a stream's probabilities are calibrated on."""

from dataclasses import dataclass, replace

from elmwood._data.blocks.rows import Block

_WINDOW = 1000
_FEWEST = 20


@dataclass(frozen=True, eq=False)
class RecentScores:
    """The latest rows' scores from just before each was learnt, with their targets.

    `n_before` rows stand behind a calibration that `fit` made, and a few must not replace it.
    """

    settled: tuple[Block, ...] = ()
    fresh: tuple[Block, ...] = ()
    n_fresh: int = 0
    n_before: int = 0

    def adding(self, block: Block) -> RecentScores:
        return replace(self, fresh=(*self.fresh, block), n_fresh=self.n_fresh + len(block))

    @property
    def is_due(self) -> bool:
        """Whether enough have come to calibrate again."""
        behind = min(self.n_before, _WINDOW) + sum(map(len, self.settled))
        return self.n_fresh >= max(_FEWEST, behind // 2)

    def settle(self) -> RecentScores:
        return RecentScores((Block.stack(self.settled + self.fresh)[-_WINDOW:],))
