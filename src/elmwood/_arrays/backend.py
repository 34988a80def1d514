"""A device and a precision, and moving arrays onto them."""

import copy
import dataclasses
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeIs, cast

import array_api_compat
import numpy as np
from scipy import sparse

from elmwood._arrays.cuda import uploaded
from elmwood._extras import require

type Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]
"""A NumPy array, or a PyTorch tensor, which shares the array API with it."""

if TYPE_CHECKING:
    # Neither library is typed here. Each class is taken for an array with further attributes,
    # which may be used after `is_tensor` or `is_sparse`.
    class Tensor(np.ndarray[tuple[Any, ...], np.dtype[Any]]):
        device: Any

        def __getattr__(self, name: str) -> Any: ...

    class CSR(np.ndarray[tuple[Any, ...], np.dtype[Any]]):
        data: Any
        indices: Array
        indptr: Array
        nnz: int

        def toarray(self) -> Array: ...
        def __getattr__(self, name: str) -> Any: ...
else:
    Tensor, CSR = Any, sparse.csr_array

type Matrix = Array | CSR
"""Dense, or a SciPy CSR array, as encoded inputs may be."""


class Namespace(Protocol):
    """NumPy, or PyTorch under the array API's names."""

    float32: Any
    float64: Any
    linalg: Any
    finfo: Any

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


def namespace(array: Array) -> Namespace:
    """The array API namespace of `array`. NumPy 2 is its own, and is looked up fastest."""
    return cast(Namespace, array_api_compat.array_namespace(array) if is_tensor(array) else np)


def is_sparse(matrix: object) -> TypeIs[CSR]:
    return type(matrix) is not np.ndarray and sparse.issparse(matrix)


def is_tensor(array: object) -> TypeIs[Tensor]:
    if type(array) is np.ndarray:
        return False
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def to_host(array: Array) -> Array:
    if not is_tensor(array):
        return array
    # NumPy has no bfloat16, nor any float of eight bits.
    is_narrow = array.is_floating_point() and array.element_size() < 4
    host: Array = (array.float() if is_narrow else array).numpy(force=True)
    return host


def tensor_like(array: Array, given: Any) -> Array:
    """`array` as a tensor on the device of `given`, if that is one and `array` holds numbers."""
    if not is_tensor(given) or is_tensor(array) or array.dtype.kind not in "biufc":
        return array
    return namespace(given).asarray(array, device=given.device)


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if is_sparse(matrix) else matrix


def double(array: Array) -> Array:
    """`array` in float64 or complex128 on its own device, not copied if it is that already."""
    if is_tensor(array):
        wide: Array = array.cdouble() if array.is_complex() else array.double()
        return wide
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def like(array: Array, model: Array) -> Array:
    """`array` on the device and in the precision of `model`."""
    return namespace(model).asarray(array, dtype=model.dtype, device=model.device)


def empty_columns(n_rows: int, n_columns: int, model: Array) -> Array:
    """A matrix like `model` in which any run of columns is contiguous."""
    device = model.device if is_tensor(model) else None
    return namespace(model).empty((n_columns, n_rows), dtype=model.dtype, device=device).T


@dataclass(frozen=True)
class Backend:
    """`device` is "cpu" (NumPy), "torch" (PyTorch on the CPU) or a PyTorch device's name."""

    device: str = "cpu"
    dtype: str = "float64"

    @property
    def is_numpy(self) -> bool:
        return self.device == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.device.startswith("cuda")

    def require(self) -> None:
        """Raise, with the remedy, if the device cannot be used."""
        if self.is_numpy:
            return
        require(f"device={self.device!r}", "torch")
        import torch

        if self.is_cuda and not torch.cuda.is_available():
            raise ValueError(f"device={self.device!r}, but PyTorch finds no GPU. Use device='cpu'.")
        if self.is_cuda and int(self.device[5:] or 0) >= (count := torch.cuda.device_count()):
            raise ValueError(f"device={self.device!r}, but the last GPU is 'cuda:{count - 1}'.")

    def put[Tree](self, tree: Tree) -> Tree:
        """An array, or a tuple or dataclass of them, on this device with floats in this dtype."""
        moved: Any = tree
        if isinstance(tree, Resident):
            moved = self.put(tree.tree)
        elif isinstance(tree, tuple):
            moved = tuple(self.put(item) for item in tree)
        elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
            fields = {f.name: self.put(getattr(tree, f.name)) for f in dataclasses.fields(tree)}
            moved = dataclasses.replace(tree, **fields)
        elif isinstance(tree, np.ndarray) or is_tensor(tree) or is_sparse(tree):
            moved = self._put_array(tree)
        return cast(Tree, moved)

    def _put_array(self, array: Matrix) -> Array:
        if self.is_numpy:
            array = to_host(array)
            if array.dtype.kind == "c":
                return array.astype(np.result_type(self.dtype, np.complex64), copy=False)
            return array.astype(self.dtype, copy=False) if array.dtype.kind == "f" else array
        import torch

        tensor: Tensor = (
            array if is_tensor(array) else torch.from_numpy(np.require(dense(array), None, "W"))
        )
        dtype = getattr(torch, self.dtype) if tensor.is_floating_point() else tensor.dtype
        if tensor.is_complex():
            dtype = getattr(torch, self.dtype).to_complex()
        if self.is_cuda and tensor.device.type == "cpu":
            tensor = uploaded(tensor, self.device)
        moved: Array = tensor.to("cpu" if self.device == "torch" else self.device, dtype)
        return moved

    def kept(self, tree: Any) -> Any:
        """What a model holds of a large result that is seldom needed. `HOST.put` fetches it."""
        return HOST.put(tree) if self.is_numpy else Resident(tree)


@dataclass(frozen=True, eq=False)
class Resident:
    """Tensors left on their device, since fetching them can take longer than computing them."""

    tree: Any

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds host arrays, and opens on any machine."""
        return copy.copy, (HOST.put(self.tree),)


HOST = Backend()
