"""The kernels' groups of nodes, which are in `_basis.kernels`."""

from elmwood._arrays.backend import Array
from elmwood._basis.kernels import CityBlock, KernelFunction, Power
from elmwood._basis.warp import Columns

__all__ = ["CityBlock", "Function", "Power", "Precomputed"]
Function = KernelFunction


def Precomputed(name: str, columns: Array, *_: object) -> Columns:
    return Columns(columns)
