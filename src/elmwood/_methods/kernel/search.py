"""Choosing the kernel, gamma and alpha: a coarse walk on small patches, then a fine one."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from elmwood._arrays.threads import serial_blas
from elmwood._data.blocks.progress import Progress
from elmwood._data.blocks.rows import Block
from elmwood._methods.kernel.kernel import Kernel
from elmwood._methods.kernel.patches import Patch, cut, error_on, without_copies

_Point = tuple[float, float]
"""The logarithms of gamma and alpha, each relative to its natural size."""

_START = (0.0, -1.0)
_LOW, _HIGH = (-3.0, -10.0), (3.0, 3.0)
# The most rows in a patch, and the most patches.
_SMALL, _LARGE = (256, 4), (640, 6)
# A step must lower the error by this many rows' worth, or the search would follow noise.
_EVIDENCE = 4.0
# A patch with more features than rows cannot tell noise from signal, to this share of its error.
_WIDE_TOLERANCE = 0.01
# A kernel whose error is this many times the best one's is searched no further.
_HOPELESS = 1.2


@dataclass(frozen=True, kw_only=True)
class KernelSettings:
    """The kernels to choose among, and what is fixed. An `alpha` of None is to be chosen.

    About `n_held_out` rows are also scored as if they had been left out.
    """

    kernels: Sequence[Kernel]
    chooses_gamma: bool
    alpha: float | None
    fit_intercept: bool
    has_classes: bool
    n_landmarks: int | str | None
    any_precision: bool
    n_held_out: int


@serial_blas()
def choose(
    rows: Block, settings: KernelSettings, rng: np.random.Generator, progress: Progress
) -> tuple[Kernel, float]:
    if not settings.chooses_gamma and settings.alpha is not None:
        return settings.kernels[0], settings.alpha
    kernels = list(settings.kernels)
    if settings.chooses_gamma:
        kernels = [replace(kernel, gamma=kernel.natural_gamma(rows.x)) for kernel in kernels]
    rows = rows if settings.has_classes else without_copies(rows, rng)
    searches = [_KernelSearch(kernel, rows, settings) for kernel in kernels]
    points = [_START] * len(kernels)
    # A function's rows may be mere numbers of rows, which say nothing of what lies near.
    stages = [(_SMALL, False, (0.5, 1.0)), (_LARGE, not callable(kernels[0].name), (0.25, 0.5))]
    stages = stages[: 1 + (len(rows) > _SMALL[0])]
    for done, (sizes, is_local, steps) in enumerate(stages):
        progress("Choosing the kernel", done, len(stages))
        patches = cut(rows, *sizes, is_local, rng)
        gain = _EVIDENCE / sum(map(len, patches))
        errors = [search.on(patches) for search in searches]
        limit = _HOPELESS * min(map(operator.call, errors, points, strict=True)) if done else np.inf
        points = [
            _descend(error, point, steps, gain, settings) if error(point) <= limit else point
            for error, point in zip(errors, points, strict=True)
        ]
    best = int(np.argmin(list(map(operator.call, errors, points, strict=True))))
    point = points[best]
    if settings.alpha is None and len(stages) > 1:
        is_wide = rows.x.shape[1] > len(patches[0])
        point = _strengthened(errors[best], point, steps[1], max(gain, _WIDE_TOLERANCE * is_wide))
    progress("Choosing the kernel", len(stages), len(stages))
    return searches[best].at(point)


@dataclass(frozen=True)
class _KernelSearch:
    kernel: Kernel
    rows: Block
    settings: KernelSettings

    def at(self, point: _Point) -> tuple[Kernel, float]:
        kernel = replace(self.kernel, gamma=self.kernel.gamma * 10 ** point[0])
        if self.settings.alpha is not None:
            return kernel, self.settings.alpha
        weight = 1.0 if self.rows.w is None else float(self.rows.w.mean())
        return kernel, weight * kernel.height(self.rows.x) * 10 ** point[1]

    def on(self, blocks: list[Block]) -> Callable[[_Point], float]:
        patches = [Patch(block, self.kernel, self.settings.fit_intercept) for block in blocks]
        return functools.cache(
            lambda point: error_on(patches, *self.at(point), self.settings.has_classes)
        )


def _descend(
    error: Callable[[_Point], float],
    point: _Point,
    steps: _Point,
    gain: float,
    settings: KernelSettings,
) -> _Point:
    """Walk on a grid while that helps. Wider kernels need less ridge, hence the diagonal."""
    across, up = steps[0] * settings.chooses_gamma, steps[1] * (settings.alpha is None)
    moves = [(across, 0.0), (0.0, -up), (-across, -up), (0.0, up), (-across, 0.0), (across, up)]
    while error(point) == np.inf and up and point[1] < _HIGH[1]:
        point = (point[0], point[1] + up)
    while True:
        for move in moves:
            there = (point[0] + move[0], point[1] + move[1])
            is_inside = all(_LOW[i] <= there[i] <= _HIGH[i] for i in (0, 1))
            if is_inside and error(there) < error(point) / (1 + gain):
                point = there
                moves.sort(key=move.__ne__)
                break
        else:
            return point


def _strengthened(
    error: Callable[[_Point], float], point: _Point, step: float, gain: float
) -> _Point:
    """With many features, all weak ridges do alike on a patch. The strongest is safe and quick."""
    limit = (1 + gain) * error(point)
    while point[1] < _START[1] and error(there := (point[0], point[1] + step)) <= limit:
        point = there
    return point
