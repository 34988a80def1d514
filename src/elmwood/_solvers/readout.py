"""The entry point for the output weights of a fixed basis: ridge, pseudoinverse or other norms."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Rows
from elmwood._solvers.norms.fit import fit_norms
from elmwood._solvers.ridge.ridge import fit_ridge
from elmwood._solvers.ridge.solution import Ridge, Solution
from elmwood._solvers.settings import ReadoutSettings


def fit_readout(
    rows: Rows,
    layer: Layer,
    settings: ReadoutSettings,
    rng: np.random.Generator,
    *,
    ridge_alpha: float | None = None,
) -> Solution:
    """Solve for the weights from `layer`'s nodes to the targets of `rows`.

    `ridge_alpha` is an alpha that is known to suit ridge regression on these nodes. It stands in
    for cross-validation, which would flatter nodes that were chosen on the same rows.
    """
    if settings.alpha is not None:
        ridge_alpha = None
    if settings.is_ridge or (settings.alpha == 0 and settings.loss_norm == 2):
        alpha = ridge_alpha if settings.alpha is None else settings.alpha
        ridge = Ridge(alpha, settings.fit_intercept)
        return fit_ridge(rows, layer, ridge, any_precision=settings.any_precision)
    solution = fit_norms(rows, layer, settings, rng, ridge_alpha)
    if not solution.has_converged:
        message = (
            f"The readout did not converge to tol={settings.tol:g}: it stopped after "
            f"{solution.n_iter:,} steps. Raise max_iter, alpha or tol."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return solution
