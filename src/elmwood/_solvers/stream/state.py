"""What learning a row changes. A `Learner` assigns to its own copies of these, and to no other."""

from dataclasses import dataclass, field
from typing import Any

from elmwood._arrays.backend import HOST, Array
from elmwood._basis.layer import Machine
from elmwood._basis.soundness import check_part
from elmwood._calibration.probabilities import Calibration
from elmwood._data.blocks.rows import Block
from elmwood._data.blocks.updates import Sums
from elmwood._data.encoding.boxes import Box
from elmwood._data.encoding.encoder import Encoder
from elmwood._data.encoding.extension import Constants, Known
from elmwood._data.encoding.soundness import check_encoder
from elmwood._solvers.stream.correction import Correction
from elmwood._solvers.stream.scores import RecentScores
from elmwood._solvers.stream.tracker import Tracker


@dataclass(eq=False)
class Predictor:
    """The parts of the fitted model. Wide sparse rows have no `span`."""

    encoder: Encoder
    targets: Any
    machine: Machine
    alpha: float
    span: Box | None
    calibration: Calibration | None

    def check_shapes(self, width: int) -> None:
        check_encoder(self.encoder)
        check_part(self.machine, self.encoder.width)


@dataclass(eq=False)
class Statistics:
    """What is kept of the rows so far: they are in the `tracker` or, without one, in `sums`.

    The readout is their ridge solution, unless there is a `correction`. `fixed_alpha` stands for
    "auto" on nodes that were chosen on the rows, and `is_cautious` bounds a chosen ridge from
    below. `row_keys` tell a young stream's copies, so that a second pass is not taken for
    evidence. A ridge readout that takes over from logits is calibrated on `calibration_rows`.
    """

    sums: Any = None
    tracker: Tracker | None = None
    correction: Correction | None = None
    fixed_alpha: float | None = None
    is_cautious: bool = False
    row_keys: Array | None = None
    recent_scores: RecentScores | None = None
    calibration_rows: Block | None = None
    constants: Constants = field(default_factory=dict)

    @property
    def weight(self) -> float:
        return float((self.tracker or self.sums).weight)

    def total(self) -> Sums:
        sums: Sums = self.tracker.sums() if self.tracker else HOST.put(self.sums)
        return sums


def known_to(model: Predictor, statistics: Statistics) -> Known:
    assert model.span
    return Known(model.encoder, model.span, statistics.constants)


def copy_of[State](state: State) -> State:
    """`copy.copy`, which takes five times as long, and a single row's update needs three."""
    twin = object.__new__(type(state))
    twin.__dict__ = vars(state).copy()
    return twin
