"""Drawing a regressor towards the targets' mean, as far as its held-out scores call for."""

from dataclasses import replace

import numpy as np

from elmwood._basis.layer import Machine
from elmwood._calibration.shrinkage import shrinkage
from elmwood._data.blocks.rows import Block


def shrunk_machine(machine: Machine, held_out: Block) -> tuple[Machine, Block]:
    """The machine, whose total over the rows stays, and the held-out scores that it now has."""
    slopes, mean = shrinkage(held_out), np.average(held_out.t, 0, held_out.w)
    intercept, scores = (mean + slopes * (each - mean) for each in (machine.intercept, held_out.x))
    return Machine(machine.layer, machine.beta * slopes, intercept), replace(held_out, x=scores)
