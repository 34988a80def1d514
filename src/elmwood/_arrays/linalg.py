"""The linear algebra that the array API standard lacks or runs slowly."""

import numpy as np
import scipy.linalg
from scipy.linalg import get_lapack_funcs

from elmwood._arrays import cuda
from elmwood._arrays.backend import (
    CSR,
    Array,
    Matrix,
    dense,
    is_sparse,
    is_tensor,
    like,
    namespace,
    to_host,
)
from elmwood._arrays.elementwise import compiled_for

_LAPACK_BLOCK = 32
# cuSOLVER counts its workspace in 32 bits, and refuses matrices not much larger.
_MAX_TENSOR_EIGH = 23_000


def adjoint(matrix: Array) -> Array:
    return matrix.conj().T


def product(left: Matrix, right: Matrix, out: Array) -> None:
    """out ← left @ right, where either may be sparse."""
    if type(left) is type(right) is np.ndarray:
        np.matmul(left, right, out=out)
    elif is_tensor(out):
        namespace(out).addmm(out, left, right, beta=0, out=out)
    elif is_sparse(left) and out.dtype.kind == "f" and (loops := compiled_for(out, cost=4)):
        if right.shape != (left.shape[1], out.shape[1]) or left.shape[0] != len(out):
            # The compiled loops check no index.
            raise ValueError(f"{left.shape} times {right.shape} does not give {out.shape}.")
        if is_sparse(right):
            loops.sparse_times_sparse(*_csr_parts(left), _csr_parts(right), out)
        else:
            loops.sparse_times_dense(*_csr_parts(left), np.ascontiguousarray(right), out)
    else:
        out[...] = dense(left @ right)


def _csr_parts(matrix: CSR) -> tuple[Array, Array, Array]:
    matrix = matrix.tocsr()
    return matrix.data, matrix.indices, matrix.indptr


def product_rounding(matrix: Array) -> float:
    """The relative precision of the terms in a product with `matrix`."""
    if is_tensor(matrix) and cuda.uses_tf32(matrix):
        return cuda.TF32_ROUNDING
    return float(namespace(matrix).finfo(matrix.dtype).eps)


def squared_norms(matrix: Matrix) -> Array:
    """Of each row."""
    norms: Array
    if type(matrix) is np.ndarray:
        norms = np.einsum("ij,ij->i", matrix.conj(), matrix).real
    else:
        norms = (matrix.power(2) if is_sparse(matrix) else abs(matrix) ** 2).sum(1)
    return norms


def cholesky(matrix: Array, shift: float | Array = 0.0) -> Array | None:
    """Lower L with L Lᴴ = matrix + diag(shift), or None if that is not positive definite."""
    xp = namespace(matrix)
    # The adjoint of a Hermitian matrix is itself, and its copy is in LAPACK's order.
    shifted = xp.asarray(adjoint(matrix), copy=True)
    diagonal = xp.arange(matrix.shape[0], device=matrix.device)
    shifted[diagonal, diagonal] += shift
    if is_tensor(matrix):
        failed = xp.empty((), dtype=xp.int32, device=matrix.device)
        factor, failed = xp.linalg.cholesky_ex(shifted, out=(shifted, failed))
    else:
        factor, failed = get_lapack_funcs("potrf", (shifted,))(shifted, lower=1, overwrite_a=1)
    return None if failed else factor


def solve_lower(factor: Array, right: Array, *, transposed: bool = False) -> Array:
    """L⁻¹ right, or L⁻ᴴ right."""
    found: Array
    if is_tensor(factor):
        matrix = adjoint(factor) if transposed else factor
        found = namespace(factor).linalg.solve_triangular(matrix, right, upper=transposed)
    elif right.size and factor.flags.f_contiguous:
        # SciPy's wrapper costs several times a small solve.
        found = get_lapack_funcs("trtrs", (factor, right))(factor, right, 1, 2 * transposed)[0]
    else:
        trans = "C" if transposed else "N"
        found = scipy.linalg.solve_triangular(factor, right, trans, lower=True, check_finite=False)
    return found


def solve_cholesky(factor: Array, right: Array) -> Array:
    return solve_lower(factor, solve_lower(factor, right), transposed=True)


def triangular_root(matrix: Array) -> Array:
    """R of the QR decomposition, so that Rᴴ R = matrixᴴ matrix."""
    if is_tensor(matrix):
        root: Array = namespace(matrix).linalg.qr(matrix, mode="r")[1]
        return root
    # The recursive geqrt is several times faster on tall matrices than NumPy's geqrf.
    size = min(matrix.shape)
    packed, _, _ = get_lapack_funcs("geqrt", (matrix,))(min(2 * _LAPACK_BLOCK, size), matrix)
    return np.asarray(np.triu(packed[:size]))


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The rising eigenvalues and the eigenvectors of a Hermitian matrix, by its lower triangle."""
    if is_tensor(matrix) and len(matrix) > _MAX_TENSOR_EIGH:
        values, vectors = np.linalg.eigh(to_host(matrix))
        return like(values, matrix.real), like(vectors, matrix)
    values, vectors = namespace(matrix).linalg.eigh(matrix)
    return values, vectors


def tridiagonal_form(matrix: Array, right: Array) -> tuple[Array, Array, Array]:
    """Host arrays (d, e, Qᴴ right), where Qᴴ matrix Q has diagonal d and off-diagonal e.

    On a CPU this is a third of the work of eigenvectors, and serves as well for shifted solves.
    """
    size = matrix.shape[0]
    if is_tensor(matrix) or np.iscomplexobj(matrix) or size < 3:
        values, vectors = eigh(matrix)
        return to_host(values), np.zeros(size - 1), to_host(adjoint(vectors) @ right)
    reduce, rotate = get_lapack_funcs(("sytrd", "ormqr"), (matrix,))
    packed, diagonal, beside, scales, _ = reduce(matrix.T, lower=1, lwork=size * _LAPACK_BLOCK)
    work = (right.shape[1] + 2 * _LAPACK_BLOCK + 1) * 2 * _LAPACK_BLOCK
    rest, _, _ = rotate("L", "T", packed[1:, :-1], scales, right[1:], work)
    return diagonal, beside, np.vstack([right[:1], rest])
