# mypy: disable-error-code="assignment"
"""Growing one output's nodes in rounds, from among those that its constraints allow."""

from dataclasses import dataclass

import numpy as np

from elmwood._arrays.backend import Array, Backend, empty_columns
from elmwood._arrays.linalg import cholesky, solve_lower, squared_norms
from elmwood._arrays.threads import Team
from elmwood._basis.layer import Layer
from elmwood._basis.steps import UNUSED, Steps
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.boxes import Box
from elmwood._solvers.growth.basis import RESOLUTION
from elmwood._solvers.growth.losses import Loss, Squared
from elmwood._solvers.proofs.candidates import Drawer, Sketches
from elmwood._solvers.proofs.demands import Demands
from elmwood._solvers.proofs.enclosure import allowed_signs, cells_of, enclose
from elmwood._solvers.proofs.signed import Signed, settle, summed

_GUIDE_ROWS = 6000
_DRAWN = 12
_SHORTLIST = 4
_GENERATIONS = 2
_CACHED_CELLS = 2**17
_SINGLE = Backend(dtype="float32")


@dataclass(frozen=True)
class State:
    """The nodes after a round. `weights` starts with the intercept. `miss` is in units."""

    sketches: Sketches
    signs: Array
    weights: Array
    alpha: float
    miss: float


class Builder:
    """`rows` are in float32, with one target. Rows of zero weight only get scores.

    Hidden outputs are (intercept and nodes, rows).
    """

    def __init__(
        self,
        rows: Block,
        loss: Loss,
        demands: Demands,
        drawer: Drawer,
        fit_intercept: bool,
        team: Team,
    ) -> None:
        self.rows, self.loss, self.demands, self.drawer = rows, loss, demands, drawer
        self.fit_intercept, self.rng, self.team = fit_intercept, drawer.rng, team
        level = loss.constant(np.average(rows.t, axis=0, weights=rows.w)) * fit_intercept
        self.state = State(drawer.lines(np.zeros(0, np.intp)), np.zeros(0), level, 1.0, np.inf)
        self.hidden, self.gram = np.ones((1, len(rows)), np.float32), np.zeros((0, 0))
        self.duals: list[Array] = []
        self.pin_pulls = np.zeros(len(demands.pins))
        self._score()

    def grow(self, count: int, alpha: float, luck: float) -> None:
        """Add up to `count` nodes that each gain more than `luck`, and solve again."""
        state, roots = self.state, np.sqrt(self.curvatures)
        if not (isinstance(self.loss, Squared) and len(self.gram)):
            self.gram = self.team.gram(self.hidden * roots).astype(float)
        sketches, signs, prices = self._shortlist(count, alpha)
        hidden = self._hidden(self.drawer.nodes(sketches))
        pulls = hidden @ self.residuals + prices
        new = hidden * roots
        own = self.team.gram(new).astype(float)
        new *= roots
        cross = self.team.product(self.hidden, new.T).astype(float)
        factor = cholesky(self.gram, _ridges(self.gram, alpha))
        along = np.zeros((0, len(own))) if factor is None else solve_lower(factor, cross)
        novel = own - along.T @ along + np.diag(alpha + RESOLUTION * own.diagonal())
        chosen = _greedy(novel, pulls, signs, count, luck)
        cross = cross[:, chosen]
        gram = np.block([[self.gram, cross], [cross.T, own[np.ix_(chosen, chosen)]]])
        weights = np.append(state.weights, np.zeros(len(chosen)))
        sketches, signs = state.sketches.join(sketches.take(chosen)), [*state.signs, *signs[chosen]]
        grown = State(sketches, np.array(signs), weights, alpha, np.inf)
        self._solve(grown, np.vstack([self.hidden, hidden[chosen]]), gram)

    def _solve(self, state: State, hidden: Array, gram: Array) -> None:
        """One Newton step, after which nodes of zero weight are dropped."""
        layer = Layer((self.drawer.nodes(state.sketches),))
        nodes = Signed(layer, state.signs, np.zeros(layer.size, int))
        right = (gram @ state.weights + hidden @ self.residuals)[:, None]
        ridged = gram + np.diag(_ridges(gram, state.alpha))
        found = settle(nodes, ridged, right, self.demands, self.fit_intercept, may_miss=True)
        if found is None:
            return
        kept = np.append(0, 1 + np.flatnonzero(found.weights[1:, 0]))
        sketches, signs = state.sketches.take(kept[1:] - 1), state.signs[kept[1:] - 1]
        miss = float(found.misses.max(initial=0))
        self.state = State(sketches, signs, found.weights[kept, 0], state.alpha, miss)
        self.hidden, self.gram, self.duals = hidden[kept], gram[np.ix_(kept, kept)], found.duals
        self.pin_pulls = found.pin_pulls
        self._score()

    def _score(self) -> None:
        self.scores = self.state.weights.astype(np.float32) @ self.hidden
        self.losses, expected = self.loss.evaluate(self.scores[None, :], self.rows.t.T)
        self.residuals = (self.rows.t[:, 0] - expected[0]) * self.rows.w
        self.curvatures = np.maximum(self.loss.curvature(expected), 0.02) * self.rows.w

    def _shortlist(self, count: int, alpha: float) -> tuple[Sketches, Array, Array]:
        """Promising nodes, the signs that they would take, and what constraints pay for them."""
        drawer, rng, parents = self.drawer, self.rng, self.state.sketches
        guide = np.flatnonzero(self.rows.w)
        guide = np.sort(rng.permutation(guide)[:_GUIDE_ROWS])
        boost = np.count_nonzero(self.rows.w) / len(guide)
        x, curvatures = np.asfortranarray(self.rows.x[guide]), self.curvatures[guide] * boost
        residuals = self.residuals[guide] * boost
        residuals -= curvatures * (residuals.sum() - self.residuals.sum()) / curvatures.sum()

        def measured(nodes: Steps) -> Array:
            return _pulls_and_spreads(_SINGLE.put(nodes), x, residuals, curvatures, self.team)

        def promises(sketches: Sketches) -> Array:
            layer = Layer((drawer.nodes(sketches),))
            allowed = allowed_signs(layer, self.demands.sides)
            each = np.flatnonzero(allowed[0] | allowed[1])
            pulls, spreads = np.zeros((2, len(sketches)))
            pulls[each], spreads[each] = measured(layer.groups[0].take(each))
            signs, prices = self._signs(layer, allowed, pulls)
            pulls = np.where(signs == 0, np.abs(pulls + prices), signs * (pulls + prices))
            lengths = np.sqrt(abs(spreads) + alpha + 1e-30)
            return np.where(allowed[0] | allowed[1], pulls / lengths, -np.inf)

        drawn = drawer.fresh(_DRAWN * count)
        if len(parents):
            odds = np.abs(self.state.weights[1:]) ** 0.5
            picked = rng.choice(len(odds), _DRAWN * count, p=odds / odds.sum())
            drawn = drawn.join(drawer.varied(parents.take(picked)))
        found = promises(drawn)
        best = np.argsort(-found)[: _SHORTLIST * count]
        drawn, found = drawn.take(best), found[best]
        for _ in range(_GENERATIONS):
            children = drawer.varied(drawn.join(drawn))
            found = np.append(found, promises(children))
            best = found.reshape(3, -1).argmax(axis=0) * len(drawn) + np.arange(len(drawn))
            drawn, found = drawn.join(children).take(best), found[best]
        bent = {f for side in self.demands.sides for term in side.terms for f in term.features}
        drawn = drawn.join(drawer.lines(np.array(sorted(bent), np.intp)))
        layer = Layer((drawer.nodes(drawn),))
        allowed = allowed_signs(layer, self.demands.sides)
        signs, prices = self._signs(layer, allowed, measured(layer.groups[0])[0])
        each = np.flatnonzero(allowed[0] | allowed[1])
        return drawn.take(each), signs[each], prices[each]

    def _signs(self, layer: Layer, allowed: tuple[Array, Array], pulls: Array) -> tuple[Array, ...]:
        """Each node's better sign, 0 if it needs none, and the constraints' pull on its weight."""
        may_rise, may_fall = allowed
        rising, falling = np.zeros((2, layer.size))
        is_free = may_rise & may_fall
        for k, side in enumerate(summed(self.demands)):
            cells, duals = cells_of(side), self.duals[k] if self.duals else np.zeros(0)
            tight = np.flatnonzero(duals)
            ends = (cells.low[tight], side.box.low), (cells.high[tight], side.box.high)
            low, high = (e[:, 1:, 0] for e in enclose(layer, side, Box(*map(np.vstack, ends))))
            is_free &= (low[-1] == 0) & (high[-1] == 0)
            rising += duals[tight] @ low[:-1]
            falling += duals[tight] @ high[:-1]
        if self.demands.pins:
            pinned = self.pin_pulls @ layer(np.array([pin.point for pin in self.demands.pins]))
            rising, falling = rising + pinned, falling + pinned
        rises = may_rise & (~may_fall | (pulls + rising > -(pulls + falling)))
        return np.where(rises, 1, -1) * ~is_free, np.where(rises, rising, falling)

    def _hidden(self, nodes: Steps) -> Array:
        nodes, x = _SINGLE.put(nodes), self.rows.x
        out = np.empty((nodes.size, len(x)), np.float32)

        def write(share: slice) -> None:
            nodes.take(np.arange(nodes.size)[share]).write(x, out[share].T)

        self.team.map(write, nodes.size, 30 * out.size)
        return out

    def credit(self) -> Array:
        """How much the nodes depend on each feature."""
        sketches, sizes = self.state.sketches, np.abs(self.state.weights[1:])
        shares = (sketches.shapes != UNUSED) * sizes
        return np.bincount(sketches.features.ravel(), shares.ravel(), self.rows.x.shape[1])


def _pulls_and_spreads(
    nodes: Steps, x: Array, residuals: Array, curvatures: Array, team: Team
) -> Array:
    """Each node's product with the residuals, and its centred squared length."""
    found, step = np.zeros((3, nodes.size)), max(_CACHED_CELLS // len(x), 16)

    def measure(share: slice) -> None:
        for start in range(share.start, share.stop, step):
            each = np.arange(start, min(start + step, share.stop))
            hidden = empty_columns(len(x), len(each), x)
            nodes.take(each).write(x, hidden)
            found[:2, each] = residuals @ hidden, curvatures @ hidden
            found[2, each] = curvatures @ np.square(hidden, out=hidden)

    team.map(measure, nodes.size, 30 * nodes.size * len(x))
    return np.array([found[0], found[2] - found[1] ** 2 / curvatures.sum()])


def _ridges(gram: Array, alpha: float) -> Array:
    return np.append(0, alpha + RESOLUTION * gram.diagonal()[1:])


def _greedy(novel: Array, pulls: Array, signs: Array, most: int, luck: float) -> Array:
    """Candidates chosen one by one for what they add, if they are pulled their own way."""
    remaining, columns = novel.diagonal().copy(), np.zeros((most, len(novel)))
    chosen: list[int] = []
    while len(chosen) < min(most, len(novel)):
        gains = pulls**2 / np.maximum(remaining, 1e-300) * (pulls * signs >= 0) * (remaining > 0)
        gains[chosen] = 0
        if not gains[best := int(gains.argmax())] > luck:
            break
        column = (novel[best] - columns[:, best] @ columns) / remaining[best] ** 0.5
        pulls = pulls - column * pulls[best] / remaining[best] ** 0.5
        remaining -= squared_norms(column[:, None])
        columns[len(chosen)] = column
        chosen.append(best)
    return np.array(chosen, np.intp)
