"""Measuring score, time and peak memory, and printing them as Markdown tables."""

import gc
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from sklearn.metrics import accuracy_score, r2_score

MOST_SECONDS = 60
# Once a peer has taken this many times our time, the outcome is clear and it is stopped.
PATIENCE = 2


@dataclass(frozen=True)
class Stopped:
    seconds: float


@dataclass(frozen=True)
class Result:
    score: float
    seconds: float
    megabytes: float
    model: Any

    def __str__(self):
        return f"{self.score:.4f}, {self.seconds:.3g} s, {self.megabytes:.0f} MB"


def best_time(work, most_runs=5, most_seconds=1.0):
    """The shortest of several runs, fewer if they are slow, and the last one's result."""
    # OpenBLAS's idle threads spin for a while, and would slow whoever comes next.
    time.sleep(0.1)
    times = []
    while len(times) < most_runs and sum(times) < most_seconds:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


@contextmanager
def peak_memory():
    """Gives a list whose one item becomes the greatest growth of resident memory, in MB."""
    process, done, peak = psutil.Process(), threading.Event(), [0.0]
    before = process.memory_info().rss

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], (process.memory_info().rss - before) / 1e6)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def measure(make, data, most_runs=5, most_seconds=1.0):
    """Fit `make()` on the training rows, and score it on the test rows by accuracy or R²."""
    gc.collect()
    with peak_memory() as peak:
        seconds, model = best_time(
            lambda: make().fit(data.x_train, data.y_train), most_runs, most_seconds
        )
    metric = accuracy_score if data.is_classification else r2_score
    return Result(metric(data.y_test, model.predict(data.x_test)), seconds, peak[0], model)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def shown_time(seconds):
    unit, size = ("s", 1) if seconds >= 0.1 else ("ms", 1e-3) if seconds >= 1e-4 else ("µs", 1e-6)
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def cell(ours, theirs):
    """Our time, and how many times as fast as the peer that is."""
    if not isinstance(ours, float):
        return "" if ours is None else f"over {shown_time(ours.seconds)}"
    if theirs is None:
        return shown_time(ours)
    is_stopped = isinstance(theirs, Stopped)
    speed = (theirs.seconds if is_stopped else theirs) / ours
    return f"{shown_time(ours)}, {'>' * is_stopped}{float(f'{speed:.2g}'):g}×"


def print_header(*titles):
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells):
    shown = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def run_parts(options, *parts):
    """Run each function of `options` that `--part` names, or all."""
    known = {part.__name__: part for part in parts}
    if unknown := set(options.part or ()) - set(known):
        raise SystemExit(f"No part {unknown.pop()!r}. The parts are: {', '.join(known)}.")
    for name in options.part or known:
        known[name](options)
