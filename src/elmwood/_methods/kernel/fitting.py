"""A whole kernel fit: exact or by landmarks, with the settings that are left open chosen first."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.backend import HOST, Array
from elmwood._arrays.threads import serial_blas
from elmwood._basis.layer import Machine
from elmwood._data.blocks.rows import Block, Rows
from elmwood._methods.kernel.exact import (
    Exact,
    by_cholesky,
    by_eigenvalues,
    least_alpha,
    require_exact_room,
    with_ridge,
)
from elmwood._methods.kernel.iterative import by_conjugate_gradients
from elmwood._methods.kernel.kernel import RADIAL, Kernel
from elmwood._methods.kernel.landmarks import fit_landmarks
from elmwood._methods.kernel.patches import error_of
from elmwood._methods.kernel.search import Wanted, choose
from elmwood._solvers.ridge.ridge import require_room
from elmwood._solvers.ridge.solution import Ridge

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
class Request:
    """About `n_unseen` rows are also scored as if they had been left out."""

    n_landmarks: int | str | None
    any_precision: bool
    n_unseen: int


@dataclass(frozen=True)
class Fitted:
    kernel: Kernel
    centres: Array
    machine: Machine
    alpha: float
    dtype: str
    method: str
    is_exact: bool
    unseen: Block | None


def fit_kernel(rows: Rows, wanted: Wanted, request: Request, rng: np.random.Generator) -> Fitted:
    count = request.n_landmarks
    if isinstance(count, str):
        if rows.n_rows <= _MOST_EXACT:
            with suppress(MemoryError):
                return _in_memory(rows, wanted, request, rng)
        count = int(np.clip((_LANDMARK_WORK / rows.n_rows) ** 0.5, *_LANDMARKS))
    elif count is None or count >= rows.n_rows:
        return _in_memory(rows, wanted, request, rng)
    count = min(count, rows.n_rows)
    require_room(rows.n_rows, count, rows.n_outputs, rows.backend.device)
    # The kernel must be wide enough for the landmarks, so it is chosen on about as many rows.
    sample = rows.sample(max(count, 256), rng)
    candidates = sample[rng.permutation(len(sample))[:count]]

    def job_for(wanted: Wanted) -> _Job:
        return _Job(rows, *choose(sample, wanted, rng, rows.progress), wanted, request, rng)

    if wanted.chooses_gamma and rows.n_rows >= _WIDENING_FROM * count:
        jobs = [job_for(replace(wanted, kernels=[kernel])) for kernel in wanted.kernels]
        job = _best_widened(jobs, candidates, rows.sample(_WIDENING_ROWS * count, rng), rng)
    else:
        job = job_for(wanted)
    return job.by_landmarks(candidates, request.n_unseen)


def _in_memory(rows: Rows, wanted: Wanted, request: Request, rng: np.random.Generator) -> Fitted:
    require_exact_room(rows.n_rows, 4, rows.backend)
    block = rows.sample(rows.n_rows, rng)
    kernel, alpha = choose(block, wanted, rng, rows.progress)
    if wanted.alpha is None:
        alpha = max(alpha, least_alpha(kernel, block, "float64"))
    # Whoever gives alpha, or asks for the exact kernel, gets the formula to the last digits.
    is_free = request.n_landmarks == "auto" and wanted.alpha is None
    has_shortcuts = is_free and len(block) >= _SHORTCUTS_FROM and kernel.name in RADIAL
    # The first rows serve as landmarks and the last are left out, so both must be fair samples.
    if has_shortcuts or 0 < request.n_unseen < len(block):
        block = block[rng.permutation(len(block))]
    job = _Job(Rows.of(block, rows.backend, rows.progress), kernel, alpha, wanted, request, rng)
    # On a kernel with a cusp, each doubling of the landmarks gains little, but they all add up.
    if has_shortcuts and kernel.name == "rbf" and (fitted := job.if_landmarks_suffice(block)):
        return fitted
    return job.exact(block, has_shortcuts and rows.backend.is_numpy)


@dataclass(frozen=True)
class _Job:
    """What remains once the kernel and the ridge of an exact fit are known."""

    rows: Rows
    kernel: Kernel
    alpha: float
    wanted: Wanted
    request: Request
    rng: np.random.Generator

    def exact(self, block: Block, may_iterate: bool) -> Fitted:
        is_large, backend = len(block) >= _LARGE, self.rows.backend
        is_single = (self.request.any_precision and is_large) or backend.dtype == "float32"
        kernel, alpha, intercept = self.kernel, self.alpha, self.wanted.fit_intercept
        n_unseen = self.request.n_unseen

        def solved_in(dtype: str) -> Exact | None:
            if alpha < least_alpha(kernel, block, dtype):
                return None
            where = replace(backend, dtype=dtype)
            matrix, found = with_ridge(kernel, block, alpha, where), None
            if may_iterate:
                found = by_conjugate_gradients(matrix, block, kernel, alpha, intercept, n_unseen)
            return found or by_cholesky(matrix, block, intercept, where, n_unseen)

        self.rows.progress("Solving", 0, 1)
        with nullcontext() if is_large else serial_blas():
            found = (
                (solved_in("float32") if is_single else None)
                or solved_in("float64")
                or by_eigenvalues(kernel, block, alpha, intercept, backend, n_unseen)
            )
        self.rows.progress("Solving", 1, 1)
        machine = Machine(kernel.layer(block.x, HOST), found.beta, found.intercept)
        return Fitted(
            kernel, block.x, machine, alpha, found.dtype, found.method, True, found.unseen
        )

    def by_landmarks(self, candidates: Block, n_unseen: int) -> Fitted:
        rows, kernel = self.rows, self.kernel
        # What the ridge would suppress anyway needs no landmark.
        total = float(candidates.weights().mean()) * rows.n_rows * kernel.height(candidates.x)
        detail = float(np.clip(0.1 * self.alpha * len(candidates) / total, 1e-12, 1e-3))
        ridge = Ridge(self.wanted.alpha, self.wanted.fit_intercept)
        centres, machine, found = fit_landmarks(
            rows, kernel, candidates.x, ridge, detail, self.request.any_precision
        )
        unseen = found.left_out(n_unseen, self.rng) if n_unseen else None
        return Fitted(
            kernel, centres, machine, found.alpha, found.dtype, found.method, False, unseen
        )

    @serial_blas()
    def if_landmarks_suffice(self, block: Block) -> Fitted | None:
        """They suffice if doubling their number hardly changes the left-out error."""
        # A landmark is never quite left out, since its node stays.
        others, has_classes = slice(_TRIALS[-1][0], None), self.wanted.has_classes
        means = np.broadcast_to(np.average(block.t, 0, block.w), block.t.shape)
        blind, before = error_of(replace(block, x=means)[others], has_classes), None
        for count, most_change in _TRIALS:
            fitted = self.by_landmarks(block[:count], len(block))
            assert fitted.unseen is not None
            unseen = fitted.unseen[others]
            error = error_of(unseen, has_classes)
            # Far too few landmarks also gain little, but that is much beside what they explain.
            if before is not None and abs(before - error) > most_change * min(error, blind - error):
                return None
            before = error
        return replace(fitted, unseen=unseen[: 2 * self.request.n_unseen])


@serial_blas()
def _best_widened(
    jobs: list[_Job], candidates: Block, sample: Block, rng: np.random.Generator
) -> _Job:
    """Halve each gamma while that helps. It is the landmarks that limit so long a table."""
    is_held = rng.permutation(len(sample)) % 4 == 0
    held, rest = sample[is_held], Rows.of(sample[~is_held], jobs[0].rows.backend)

    def error(job: _Job) -> float:
        machine = replace(job, rows=rest).by_landmarks(candidates, 0).machine
        scores = Rows.of(held).map(
            lambda block: machine(block.x), work_per_row=30 * len(candidates)
        )
        return error_of(replace(held, x=np.vstack(scores)), job.wanted.has_classes)

    def widened(best: _Job) -> tuple[float, _Job]:
        least = error(best)
        for _ in range(_MOST_HALVINGS):
            kernel = replace(best.kernel, gamma=best.kernel.gamma / 2)
            # A wider kernel needs a much weaker ridge.
            wider = replace(best, kernel=kernel, alpha=best.alpha / 10)
            if (found := error(wider)) >= (1 - _WIDENING_GAIN) * least:
                break
            best, least = wider, found
        return least, best

    return min(map(widened, jobs), key=lambda pair: pair[0])[1]
