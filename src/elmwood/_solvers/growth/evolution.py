"""Families of candidates that are improved by random mutation and selection, not by gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.base import Group
from elmwood._solvers.growth.screening import Screen, draw_index
from elmwood._solvers.growth.tuning import TUNING

# On fewer rows, a generation's fixed costs outweigh those of its candidates.
_TWO_GENERATIONS_FROM = 1000


@dataclass(frozen=True)
class Evolution[Nodes: Group]:
    """Nodes of one `kind`: how to `draw` them, `mutate` them a little, and `move` them far.

    With no `move`, offspring take this family's place and include new draws, which halves the
    fixed costs of screening.
    """

    kind: type[Nodes]
    draw: Callable[[Screen, int], Nodes]
    mutate: Callable[[Screen, Nodes], Nodes]
    move: Callable[[Screen, Nodes], Nodes] | None = None

    def __call__(self, screen: Screen, count: int) -> Nodes:
        return self.evolved(screen, self.draw(screen, TUNING.draws * count), count)

    def evolved(self, screen: Screen, candidates: Nodes, count: int) -> Nodes:
        """The best `count` candidates, each replaced by a mutation of it that gains more."""
        nodes, gains = screen.best(candidates, count)
        each = np.arange(nodes.size)
        generations = 1 if len(screen.errors) < _TWO_GENERATIONS_FROM else 2
        for _ in range(generations):
            parents = nodes.take(np.tile(each, TUNING.children // generations))
            children = self.mutate(screen, parents)
            gains = np.concatenate([gains, screen.gains(children)])
            best = gains.reshape(-1, len(each)).argmax(axis=0) * len(each) + each
            nodes, gains = nodes.join([children]).take(best), gains[best]
        return nodes


@dataclass
class Offspring[Nodes: Group]:
    """Variations on the nodes that were kept, favouring those that gained most and lately."""

    evolution: Evolution[Nodes]
    parents: Nodes
    odds: Array

    def adopt(self, nodes: Nodes, gains: Array) -> None:
        self.parents = self.parents.join([nodes])
        self.odds = np.concatenate([0.95 * self.odds, np.sqrt(gains)])

    def __call__(self, screen: Screen, count: int) -> Nodes:
        evolution = self.evolution
        first, second = (
            self.parents.take(draw_index(self.odds, each * count, screen.rng))
            for each in TUNING.offspring
        )
        move = evolution.move
        far = move(screen, second) if move else evolution.draw(screen, second.size)
        return evolution.evolved(screen, evolution.mutate(screen, first).join([far]), count)
