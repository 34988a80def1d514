"""Reporting how far long work has come."""

import sys
import time
from collections.abc import Callable

type Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the total, which is 0 if it is not known."""


def silent(stage: str, done: int, total: int) -> None:
    pass


def progress_for(verbose: bool | int | Progress) -> Progress:
    """The user's own function, or lines on standard error at most once a second."""
    if callable(verbose):
        return verbose
    if not verbose:
        return silent
    last_printed = 0.0

    def report(stage: str, done: int, total: int) -> None:
        nonlocal last_printed
        if done >= total > 0 or time.monotonic() - last_printed > 1:
            last_printed = time.monotonic()
            print(f"{stage}: {done:,}" + f" of {total:,}" * (total > 0), file=sys.stderr)

    return report
