"""The ridge readout, by the fastest method and precision that lose no accuracy."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from elmwood._arrays import cuda
from elmwood._arrays.backend import HOST
from elmwood._arrays.memory import require_memory
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Layer
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.sums import Factor, Moments
from elmwood._solvers.ridge.copies import with_copies_merged
from elmwood._solvers.ridge.dual import solve_dual
from elmwood._solvers.ridge.primal import from_factor, from_moments
from elmwood._solvers.ridge.solution import Ridge, Solution

# Below this many multiplications, float32 would save a few milliseconds at most.
_SINGLE_FROM = 2e8
# Below this many nodes, a solve gains less from threads than their idling costs afterwards.
THREADED_FROM = 1000


def require_room(n_rows: int, n_nodes: int, n_outputs: int, device: str = "cpu") -> None:
    width = n_nodes + n_outputs
    require_memory(
        8.0 * width * (4 * min(n_rows, width) + n_outputs),
        f"A readout of {n_nodes:,} nodes on {n_rows:,} rows",
        "Lower n_nodes.",
        device,
    )


def fit_ridge(rows: Rows, layer: Layer, ridge: Ridge, *, any_precision: bool) -> Solution:
    """With `any_precision`, float32 is tried first where it would save time."""
    require_room(rows.n_rows, layer.size, rows.n_outputs, rows.backend.device)
    with serial_blas() if min(layer.size, rows.n_rows) < THREADED_FROM else nullcontext():
        solve = partial(_solved, layer=layer, ridge=ridge, any_precision=any_precision)
        return replace(with_copies_merged(solve, rows, layer.size), layer=layer)


def _solved(rows: Rows, layer: Layer, ridge: Ridge, any_precision: bool) -> Solution:
    if rows.n_rows <= layer.size:
        return solve_dual(rows, rows.backend.put(layer), ridge)
    is_worth_trying = any_precision and ridge.alpha != 0 and single_pays(rows, layer.size)
    for attempt in [rows.in_dtype("float32")] * is_worth_trying + [rows]:
        nodes = attempt.backend.put(layer)
        moments = moments_of(attempt, nodes, _directions_apart(attempt, layer.size, ridge))
        if solution := from_moments(moments, attempt, nodes, ridge):
            return solution
    return from_factor(factor_of(rows, nodes), rows, nodes, ridge)


def single_pays(rows: Rows, n_nodes: int) -> bool:
    """Whether float32 sums would save time worth having."""
    if rows.backend.is_cuda and cuda.has_fast_double(rows.backend.device):
        return False
    return rows.n_rows * n_nodes * (n_nodes + 2 * rows.n_inputs + 100) >= _SINGLE_FROM


def sums_for_later(rows: Rows, layer: Layer) -> Moments:
    """What further learning needs of rows whose readout was found in another way."""
    with serial_blas():
        return HOST.put(moments_of(rows, rows.backend.put(layer)))


def moments_of(rows: Rows, layer: Layer, apart: int = 0) -> Moments:
    task = partial(Moments.of, hidden=layer.write, n_nodes=layer.size, apart=apart)
    return _reduced(rows, layer, task, Moments.merge, min(2 * layer.size, 4096))


def factor_of(rows: Rows, layer: Layer) -> Factor:
    task = partial(Factor.of, hidden=layer.write, n_nodes=layer.size)
    return _reduced(rows, layer, task, Factor.merge, min(8 * layer.size, 8192))


def _reduced[Total](
    rows: Rows,
    layer: Layer,
    task: Callable[[Iterator[Block]], Total],
    merge: Callable[[Total, Total], Total],
    least_block: int,
) -> Total:
    """Each block ends with work on a whole square, and `least_block` rows repay that."""
    width = 1 + layer.size + rows.n_outputs
    return rows.reduce(
        task,
        merge,
        block_rows=max(rows.block_rows(max(width, rows.input_cells)), least_block),
        work_per_row=width * (width // 2 + rows.n_inputs + 30),
        scratch_bytes=12 * width**2,
        stage="Summing rows",
    )


def _directions_apart(rows: Rows, n_nodes: int, ridge: Ridge) -> int:
    """Few inputs make nodes alike, and a small ridge then needs more than plain float32 sums."""
    usual_rounding = 1e-5 * (rows.n_rows * n_nodes) ** 0.5
    is_needed = rows.backend.dtype == "float32" and (ridge.alpha or 0) < usual_rounding
    return min(n_nodes // 16, 32) if is_needed and rows.n_inputs < 100 else 0
