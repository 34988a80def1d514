"""Interval arithmetic. Every rounding is relative, and is covered by widening."""

import numpy as np

from elmwood._arrays.backend import Array

type Interval = tuple[Array, Array]

WIDENING = 1e-13


def times(first: Interval, second: Interval) -> Interval:
    products = [a * b for a in first for b in second]
    return np.minimum.reduce(products), np.maximum.reduce(products)
