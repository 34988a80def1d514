"""Growing nodes for a robust loss, by squared loss on rows whose outliers are weighted down."""

from collections.abc import Callable

from elmwood._arrays.threads import serial_blas
from elmwood._data.blocks.rows import Rows
from elmwood._solvers.growth.pipeline import Grown
from elmwood._solvers.norms.pilot import PilotData, ReweightedRows

_MAX_LAYERS = 3
_HOPELESS = 1.05


def grown_past_outliers(
    rows: Rows, fit_intercept: bool, grow: Callable[[Rows], Grown | None]
) -> tuple[ReweightedRows, Grown | None]:
    """The rows as given or with their outliers weighted down, and what `grow` makes of them.

    Better nodes show more outliers, so growing and weighting take turns.
    """
    if (grown := grow(rows)) is None:
        return ReweightedRows(rows), None
    best, data = (ReweightedRows(rows), grown), PilotData.of(rows, fit_intercept=fit_intercept)
    with serial_blas():
        pilot = data.robust_pilot(grown.machine.layer, grown.alpha)
    least, weights = data.absolute_error(pilot), data.full_weights()
    for _ in range(_MAX_LAYERS):
        if (better := data.better_weights(pilot, weights)) is None:
            break
        weights, reweighted = better, data.reweighted_rows(better)
        if (grown := grow(reweighted.rows)) is None:
            break
        layer, alpha = grown.machine.layer, grown.alpha
        with serial_blas():
            pilot = data.refined(layer, data.pilot(layer, weights, alpha), alpha)
        if (error := data.absolute_error(pilot)) > _HOPELESS * least:
            break
        if error < least:
            best, least = (reweighted, grown), error
    return best
