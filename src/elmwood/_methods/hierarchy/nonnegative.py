"""The linear autoencoder with codes and weights that are not negative, which is NMF."""

from dataclasses import dataclass

import numpy as np
import scipy.optimize
from scipy import sparse

from elmwood._arrays.backend import HOST, Array, dense, is_sparse, namespace, to_host
from elmwood._arrays.elementwise import clip
from elmwood._arrays.linalg import squared_norms
from elmwood._arrays.memory import require_memory
from elmwood._data.blocks.rows import Block, Rows
from elmwood._tracing.graph import NotTraceableError
from elmwood._tracing.traced import is_traced

_WINDOW = 10
_SWEEPS = 2
_COMPILED_FROM = 600
# The compiled solver squares the condition number.
_WORST = 1e4


@dataclass(frozen=True, eq=False)
class NonNegativeCodes:
    """A row's code is the mix of the rows of `parts`, with no negative share, nearest to it."""

    parts: Array

    @property
    def size(self) -> int:
        return len(self.parts)

    def __call__(self, x: Array) -> Array:
        if is_traced(x):
            raise NotTraceableError("it iterates for each row's code, and takes them one by one.")
        basis, triangle = namespace(self.parts).linalg.qr(self.parts.T)
        inside, triangle = HOST.put((x @ basis, triangle))
        codes, is_solved = np.empty((len(inside), self.size)), np.zeros(len(inside), bool)
        is_square = len(triangle) == self.size
        if len(codes) >= _COMPILED_FROM and is_square and np.linalg.cond(triangle) < _WORST:
            from elmwood._methods.hierarchy.compiled import pivot

            np.matmul(inside, np.linalg.inv(triangle).T, out=codes)
            pivot(triangle.T @ triangle, inside @ triangle, codes, is_solved)
        for row in np.flatnonzero(~is_solved):
            codes[row] = scipy.optimize.nnls(triangle, inside[row], maxiter=30 * self.size)[0]
        return codes.astype(to_host(self.parts[:0]).dtype, copy=False)


def learn_parts(
    rows: Rows, count: int, most_rounds: int, tol: float, rng: np.random.Generator
) -> tuple[NonNegativeCodes, int, bool]:
    """The parts, the rounds taken, and whether the error levelled out.

    Each round solves for the codes and then the parts, a component at a time. Both run on ahead
    of their last change, for as long as that lowers the error.
    """
    x = _scaled_rows(rows, count)
    total, (n_rows, width) = float(squared_norms(x).sum()), x.shape
    start = dense(rows.sample(count, rng).x)
    start = np.resize(start, (count, width)) + (start.mean() or 1) * rng.random((count, width))
    parts, codes = rows.backend.put((start, np.zeros((count, n_rows))))
    parts_ahead, codes_ahead, push, errors = parts, codes, 0.5, [total]
    converged, floor = False, 100 * float(np.finfo(rows.backend.dtype).eps) * total
    while len(errors) <= most_rounds and not converged:
        new_codes = _improved(codes_ahead, parts_ahead @ parts_ahead.T, parts_ahead @ x.T)
        codes_ahead = _ahead(new_codes, codes, push * (len(errors) > 1))
        gram, cross = codes_ahead @ codes_ahead.T, codes_ahead @ x
        new_parts = _improved(parts_ahead, gram, cross)
        error = total + float((new_parts * (gram @ new_parts - 2 * cross)).sum())
        if error <= errors[-1]:
            parts_ahead, push = _ahead(new_parts, parts, push), min(1.05 * push, 0.98)
        else:
            parts_ahead, codes_ahead, push = new_parts, new_codes, push / 1.5
        parts, codes = new_parts, new_codes
        errors.append(error)
        recent = errors[-_WINDOW - 1 :]
        converged = max(recent) - min(recent) <= _WINDOW * tol * max(error, tol * total) + floor
        rows.progress("Factorising", len(errors) - 1, len(errors) - 1 if converged else most_rounds)
    parts, energies = HOST.put((parts, squared_norms(codes) * squared_norms(parts)))
    lengths = np.linalg.norm(parts, axis=1, keepdims=True)
    parts = (parts / np.where(lengths > 0, lengths, 1))[np.argsort(-energies)]
    return NonNegativeCodes(parts), len(errors) - 1, converged


def _scaled_rows(rows: Rows, count: int) -> Array:
    """All the rows, times the roots of their weights, which their codes absorb."""
    first = rows.backend.put(rows.sample_inputs())
    cells = 2 * first.nnz / first.shape[0] if is_sparse(first) else rows.n_inputs
    require_memory(
        16.0 * rows.n_rows * (cells + 3 * count) + 48.0 * count * rows.n_inputs,
        f"Factorising {rows.n_rows:,} rows into {count:,} parts",
        "Fit on a sample of the rows, or lower n_components.",
    )

    def scaled(block: Block) -> Array:
        return block.x if block.w is None else block.x * block.w[:, None] ** 0.5

    parts = rows.map(scaled, work_per_row=32 * rows.n_inputs)
    return sparse.vstack(parts, "csr") if is_sparse(first) else namespace(first).concat(parts)


def _improved(factor: Array, gram: Array, cross: Array) -> Array:
    """Nearer to the least of ½ factorᵀ gram factor - crossᵀ factor, with nothing negative."""
    xp = namespace(gram)
    sizes = gram.diagonal()[:, None]
    sizes = xp.where(sizes > 0, sizes, 1.0)
    gram, factor = gram / sizes, xp.asarray(factor, copy=True)
    cross = xp.divide(cross, sizes, out=xp.empty_like(factor))
    for _ in range(_SWEEPS):
        for row, mix, wanted in zip(factor, gram, cross, strict=True):
            row += wanted - mix @ factor
            clip(row, low=0)
    return factor


def _ahead(new: Array, old: Array, push: float) -> Array:
    ahead: Array = new + push * (new - old)
    clip(ahead, low=0)
    return ahead
