"""Counting a young stream's different rows, so that a second pass is not taken for evidence."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.copies import sets_of_copies
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.samples import keys_of
from elmwood._records import record


@record("seen")
@dataclass(frozen=True, eq=False)
class Seen:
    """Two numbers for each row so far: one that only its copies share, and one for its inputs."""

    keys: Array

    @staticmethod
    def of(block: Block) -> Seen:
        return Seen(keys_of(block))

    def adding(self, block: Block) -> Seen:
        return Seen(np.concatenate([self.keys, keys_of(block)]))

    def n_distinct(self) -> int:
        copies = sets_of_copies(self.keys)
        return len(self.keys if copies is None else copies[0])
