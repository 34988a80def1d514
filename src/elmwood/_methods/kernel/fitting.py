"""A whole kernel fit: exact or by landmarks, with the settings that are left open chosen first."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Machine
from elmwood._data.blocks.copies import copy_sets, many_copies
from elmwood._data.blocks.rows import Block, Rows
from elmwood._data.blocks.splits import hold_out
from elmwood._methods.kernel.exact import (
    ExactSolution,
    KernelSystem,
    by_cholesky,
    by_eigenvalues,
    least_alpha,
    require_exact_room,
    with_ridge,
    with_scores,
)
from elmwood._methods.kernel.iterative import by_conjugate_gradients
from elmwood._methods.kernel.kernel import RADIAL, Kernel
from elmwood._methods.kernel.landmarks import fit_landmarks
from elmwood._methods.kernel.patches import error_of
from elmwood._methods.kernel.search import KernelSettings, choose
from elmwood._solvers.ridge.ridge import require_room
from elmwood._solvers.ridge.solution import Ridge, Solution

# Time can grow as the cube of the rows, so beyond this it runs out before memory does.
_MOST_EXACT = 20_000
_LANDMARK_WORK = 5e11
_LANDMARKS = (1000, 3000)
# From this many rows, float32 and threads save more than they cost.
_LARGE = 1000
# From this many, it pays to look for a way round Cholesky's method.
_SHORTCUTS_FROM = 5000
# Numbers of landmarks, each with the largest share by which it may change the error.
_TRIALS = ((250, np.inf), (500, 0.06), (1000, 0.015))
# In rows for each landmark: from how many wider kernels are tried, and on how many.
_WIDENING_FROM, _WIDENING_ROWS = 100, 10
_MOST_HALVINGS, _WIDENING_GAIN = 4, 0.01


@dataclass(frozen=True)
class KernelFit:
    """`machine` is on the host, with a node at each of the rows `centres`."""

    kernel: Kernel
    centres: Array
    machine: Machine
    alpha: float
    dtype: str
    method: str
    held_out: Block
    is_exact: bool


def fit_kernel(rows: Rows, settings: KernelSettings, rng: np.random.Generator) -> KernelFit:
    count = settings.n_landmarks
    if isinstance(count, str):
        if rows.n_rows <= _MOST_EXACT:
            with suppress(MemoryError):
                return _in_memory(rows, settings, rng)
        count = int(np.clip((_LANDMARK_WORK / rows.n_rows) ** 0.5, *_LANDMARKS))
    elif count is None or count >= rows.n_rows:
        return _in_memory(rows, settings, rng)
    count = min(count, rows.n_rows)
    require_room(rows.n_rows, count, rows.n_outputs, rows.backend.device)
    # The kernel must be wide enough for the landmarks, so it is chosen on about as many rows.
    sample = rows.sample(max(count, 256), rng)
    candidates = sample[rng.permutation(len(sample))[:count]]

    def solver_for(settings: KernelSettings) -> _Solver:
        return _Solver(rows, *choose(sample, settings, rng, rows.progress), settings, rng)

    if settings.chooses_gamma and rows.n_rows >= _WIDENING_FROM * count:
        solvers = [solver_for(replace(settings, kernels=[kernel])) for kernel in settings.kernels]
        solver = _best_widened(solvers, candidates, rows.sample(_WIDENING_ROWS * count, rng), rng)
    else:
        solver = solver_for(settings)
    return solver.by_landmarks(candidates, settings.n_held_out)


def _in_memory(rows: Rows, settings: KernelSettings, rng: np.random.Generator) -> KernelFit:
    require_exact_room(rows.n_rows, 4, rows.backend)
    block = rows.sample(rows.n_rows, rng)
    kernel, alpha = choose(block, settings, rng, rows.progress)
    if many_copies(block):
        copies = copy_sets(block)
        # The function is the same, and a row that is left out leaves no copy behind.
        block = replace(block[copies.firsts], w=np.bincount(copies.sets, block.weights()))
    if settings.alpha is None:
        alpha = max(alpha, least_alpha(kernel, block, "float64"))
    # Whoever gives alpha, or asks for the exact kernel, gets the formula to the last digits.
    is_free = settings.n_landmarks == "auto" and settings.alpha is None
    has_shortcuts = is_free and len(block) >= _SHORTCUTS_FROM and kernel.name in RADIAL
    # The first rows serve as landmarks and the last are left out, so both must be fair samples.
    if has_shortcuts or 0 < settings.n_held_out < len(block):
        block = block[rng.permutation(len(block))]
    solver = _Solver(Rows.of(block, rows.backend, rows.progress), kernel, alpha, settings, rng)
    # On a kernel with a cusp, each doubling of the landmarks gains little, but they all add up.
    if has_shortcuts and kernel.name == "rbf" and (fitted := solver.if_landmarks_suffice(block)):
        return fitted
    return solver.exact(block, may_iterate=has_shortcuts and rows.backend.is_numpy)


@dataclass(frozen=True)
class _Solver:
    """What remains once the kernel and the ridge of an exact fit are known."""

    rows: Rows
    kernel: Kernel
    alpha: float
    settings: KernelSettings
    rng: np.random.Generator

    def exact(self, block: Block, *, may_iterate: bool) -> KernelFit:
        is_large, backend = len(block) >= _LARGE, self.rows.backend
        is_single = (self.settings.any_precision and is_large) or backend.dtype == "float32"
        kernel, alpha, settings = self.kernel, self.alpha, self.settings
        system = KernelSystem(block, kernel, alpha, settings.fit_intercept, settings.n_held_out)

        def solved_in(dtype: str) -> ExactSolution | None:
            if alpha < least_alpha(kernel, block, dtype):
                return None
            where = replace(backend, dtype=dtype)
            matrix, found = with_ridge(system, where), None
            if may_iterate:
                found = by_conjugate_gradients(system, matrix)
            return found or by_cholesky(system, matrix, where)

        self.rows.progress("Solving", 0, 1)
        with nullcontext() if is_large else serial_blas():
            found = (
                (solved_in("float32") if is_single else None)
                or solved_in("float64")
                or by_eigenvalues(system, backend)
            )
        self.rows.progress("Solving", 1, 1)
        machine = Machine(kernel.layer(block.x, HOST), found.beta, found.intercept)
        return KernelFit(
            kernel,
            block.x,
            machine,
            alpha,
            found.dtype,
            found.method,
            found.held_out,
            is_exact=True,
        )

    def by_landmarks(self, candidates: Block, n_held_out: int) -> KernelFit:
        centres, found = self.on_landmarks(candidates)
        machine = HOST.put(Machine(found.layer, found.beta, found.intercept))
        held_out = found.left_out(n_held_out, self.rng)
        return KernelFit(
            self.kernel,
            centres,
            machine,
            found.alpha,
            found.dtype,
            found.method,
            held_out,
            is_exact=False,
        )

    def on_landmarks(self, candidates: Block) -> tuple[Array, Solution]:
        rows, kernel, settings = self.rows, self.kernel, self.settings
        # What the ridge would suppress anyway needs no landmark.
        total = float(candidates.weights().mean()) * rows.n_rows * kernel.height(candidates.x)
        detail = float(np.clip(0.1 * self.alpha * len(candidates) / total, 1e-12, 1e-3))
        ridge = Ridge(settings.alpha, settings.fit_intercept)
        return fit_landmarks(
            rows, kernel, candidates.x, ridge, detail, any_precision=settings.any_precision
        )

    @serial_blas()
    def if_landmarks_suffice(self, block: Block) -> KernelFit | None:
        """They suffice if doubling their number hardly changes the left-out error."""
        # A landmark is never quite left out, since its node stays.
        others, has_classes = slice(_TRIALS[-1][0], None), self.settings.has_classes
        means = np.broadcast_to(np.average(block.t, 0, block.w), block.t.shape)
        constant, before = error_of(replace(block, x=means)[others], has_classes), None
        for count, most_change in _TRIALS:
            fitted = self.by_landmarks(block[:count], len(block))
            held_out = fitted.held_out[others]
            error = error_of(held_out, has_classes)
            # Far too few landmarks also gain little, but that is much beside what they explain.
            if before is not None and abs(before - error) > most_change * min(
                error, constant - error
            ):
                return None
            before = error
        some = slice(2 * self.settings.n_held_out)
        return replace(fitted, held_out=with_scores(block[others][some], held_out.x[some]))


@serial_blas()
def _best_widened(
    solvers: list[_Solver], candidates: Block, sample: Block, rng: np.random.Generator
) -> _Solver:
    """Halve each gamma while that helps. It is the landmarks that limit so long a table."""
    split = hold_out(sample, 4, rng, has_classes=solvers[0].settings.has_classes)
    if not all(map(len, split)):
        return solvers[0]
    held, rest = sample[split.test], Rows.of(sample[split.train], solvers[0].rows.backend)

    def error(solver: _Solver) -> float:
        machine = replace(solver, rows=rest).on_landmarks(candidates)[1].machine
        scores = Rows.of(held).map(
            lambda block: machine(block.x), work_per_row=30 * len(candidates)
        )
        return error_of(replace(held, x=np.vstack(scores)), solver.settings.has_classes)

    def widened(best: _Solver) -> tuple[float, _Solver]:
        least = error(best)
        for _ in range(_MOST_HALVINGS):
            kernel = replace(best.kernel, gamma=best.kernel.gamma / 2)
            # A wider kernel needs a much weaker ridge.
            wider = replace(best, kernel=kernel, alpha=best.alpha / 10)
            if (found := error(wider)) >= (1 - _WIDENING_GAIN) * least:
                break
            best, least = wider, found
        return least, best

    return min(map(widened, solvers), key=lambda pair: pair[0])[1]
