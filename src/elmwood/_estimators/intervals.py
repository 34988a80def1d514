# mypy: disable-error-code="arg-type, assignment"
"""How far a regressor's predictions can be trusted: intervals, and rows unlike its own."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.extension import places_of
from elmwood._data.encoding.targets import Values
from elmwood._estimators.constrained import ConstrainedELM
from elmwood._estimators.supervised import Regressor

_UNSEEN_ROWS = (1000, 4000)
_FEWEST_RECENT = 200
_MEASURED_TOGETHER = 64


class ELMWithIntervals(ConstrainedELM, Regressor):
    _resumable = (*ConstrainedELM._resumable, "waiting_")
    _not_replayed = (*ConstrainedELM._not_replayed, "intervals_", "waiting_")

    targets_: Values
    waiting_: tuple[tuple[Block, Array], ...]

    def predict(self, X: Any) -> Array:
        """Each row's outputs in the units of y, within any bounds."""
        if not self._is_limited():
            return super().predict(X)
        return self._flat(self._on_rows(X, self._predictions))

    def calibrate_intervals(self, X: Any, y: Any) -> Self:
        Regressor.calibrate_intervals(self, X, y)
        self.waiting_ = ()
        return self

    def _spurious_share(self) -> Array:
        """Shrinking could break a constraint."""
        if self.certificate_:
            return np.zeros((1, self.targets_.n_outputs))
        return super()._spurious_share()

    def _note_errors(self, encoder: Encoder, rows: Any, scores: Array = None) -> None:
        """The errors that new `rows` would have had if left out replace the oldest ones.

        A block of a few comes with the `scores` that it had before it was learnt. It waits in
        `waiting_`, since measuring many errors costs no more than measuring one.
        """
        if (intervals := getattr(self, "intervals_", None)) is None:
            return
        if intervals.is_strict:
            intervals = replace(intervals, is_strict=False)
        if (noise := intervals.noise) and encoder is not self.encoder_:
            features = places_of(encoder, self.encoder_, noise.features)
            intervals = replace(intervals, noise=replace(noise, features=features))
        if rows is None:
            self.intervals_, self.waiting_ = intervals, ()
            return
        if isinstance(rows, Rows):
            rows = rows.sample(_UNSEEN_ROWS[0], np.random.default_rng(0))
            scores = self._held_out_scores(rows)
        waiting = getattr(self, "waiting_", ()) if encoder is self.encoder_ else ()
        waiting += ((rows if rows.w is None else replace(rows, w=rows.w.copy()), scores),)
        if len(waiting) * len(scores) >= _MEASURED_TOGETHER:
            blocks, scores = zip(*waiting, strict=True)
            block, waiting = Block.stack(blocks), ()
            held_out = self.targets_.encode(self._predictions(block.x, np.concatenate(scores)))
            ratios = abs(block.t - held_out) / intervals.sizes(block.x, held_out)
            most = np.clip(1 / (1 - self.forgetting + 1e-9), _FEWEST_RECENT, _UNSEEN_ROWS[1])
            intervals = intervals.adding(ratios, block.w, int(most))
        self.intervals_, self.waiting_ = intervals, waiting

    def _is_limited(self) -> bool:
        return bool(self.certificate_ and self.certificate_.limits)
