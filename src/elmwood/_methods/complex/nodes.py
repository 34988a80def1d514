"""The complex nodes, which are in `_basis.complex`."""

from elmwood._basis.complex import FUNCTIONS, LIMIT, ComplexNodes, draw

__all__ = ["FUNCTIONS", "LIMIT", "ComplexNodes", "draw"]
