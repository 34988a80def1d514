"""How much of a regressor's departure from the mean its held-out predictions bear out."""

from dataclasses import replace

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._basis.layer import Machine
from elmwood._data.blocks.rows import Block
from elmwood._data.encoding.targets import MARGIN

# So many extreme targets on either side could decide the slope by chance.
EXTREMES = 3


def shrinkage(held_out: Block, standard_errors: float = 0.0) -> Array:
    """For each output, the slope of the targets on the held-out predictions, between 0 and 1.

    At 0 the model is the constant. The slope is first raised by this many `standard_errors`.
    `held_out` must cover all training rows: a sample could miss the few that a model explains.
    """
    ordered, shares = np.sort(held_out.t, axis=0), held_out.weights() / held_out.weights().sum()
    if len(ordered) <= 2 * EXTREMES + 1:
        return np.ones(ordered.shape[1])
    margin = MARGIN * (ordered[-1] - ordered[0])
    predicted = np.nan_to_num(held_out.x).clip(ordered[0] - margin, ordered[-1] + margin)
    targets = held_out.t.clip(
        np.minimum(ordered[EXTREMES], predicted.min(axis=0)),
        np.maximum(ordered[-1 - EXTREMES], predicted.max(axis=0)),
    )
    mean = shares @ targets
    predicted, targets = predicted - mean, targets - mean
    energy = np.maximum(shares @ predicted**2, 1e-300)
    slopes = shares @ (predicted * targets) / energy
    errors = np.sqrt(shares**2 @ (predicted * (targets - slopes * predicted)) ** 2) / energy
    return np.asarray(np.clip(slopes + standard_errors * errors, 0, 1))


def shrunk_machine(machine: Machine, held_out: Block) -> tuple[Machine, Block]:
    """The machine, whose total over the rows stays, and the held-out scores that it now has."""
    slopes, mean = shrinkage(held_out), np.average(held_out.t, 0, held_out.w)
    intercept, scores = (mean + slopes * (each - mean) for each in (machine.intercept, held_out.x))
    return Machine(machine.layer, machine.beta * slopes, intercept), replace(held_out, x=scores)
