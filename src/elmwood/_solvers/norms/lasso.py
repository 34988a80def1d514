"""A quadratic plus Σ slope |β|, minimised exactly by an active-set method.

Hidden nodes are nearly collinear, so coordinate descent would crawl.
"""

import numpy as np

from elmwood._arrays.backend import Array
from elmwood._solvers.norms.quadratic import MIN_DAMPING


def lasso(
    gram: Array, right: Array, start: Array, slopes: Array, *, positive: bool = False
) -> Array:
    """The β that minimises ½ dᵀ G d - rightᵀ d + Σ slope |β|, where d = β - start.

    An infinite slope holds a weight at zero. With `positive`, no weight is negative.
    """
    from elmwood._solvers.norms.active_set import lasso_rounds

    right, beta, slopes = (np.array(each, float) for each in (right, start, slopes))
    gram, damping = np.ascontiguousarray(gram, float), MIN_DAMPING
    while not lasso_rounds(gram, right, beta, slopes, positive, damping):
        if (damping := 100 * damping) > 1e4:
            raise FloatingPointError
    return beta
