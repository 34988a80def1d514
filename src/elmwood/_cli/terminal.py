"""Results on standard output; notes, progress and errors on standard error."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from elmwood._data.encoding.messages import visible

_QUIET_SECONDS = 2.0


def say(*lines: str) -> None:
    for line in lines:
        print(visible(line))


def note(*lines: str) -> None:
    for line in lines:
        print(_clear_line() + visible(line), file=sys.stderr)


def _clear_line() -> str:
    return "\r\x1b[K" if sys.stderr.isatty() else ""


class StatusLine:
    """What is being done. It is shown once the work has lasted long enough to wonder."""

    def __init__(self) -> None:
        self._step = self._detail = ""

    def step(self, text: str) -> None:
        self._step, self._detail = text, ""

    def steps(self, of: str) -> Callable[[str], None]:
        return lambda text: self.step(f"{of}, {text}")

    def __deepcopy__(self, memo: object) -> StatusLine:
        """scikit-learn's `clone` copies parameters, and a copy would report to nobody."""
        return self

    def __call__(self, stage: str, done: int, total: int) -> None:
        """The estimators' `verbose`."""
        self._detail = f", {stage} {done / total:.0%}" if total else f", {stage} {done:,}"

    def _show_until(self, finished: threading.Event) -> None:
        start, wait, in_place = time.monotonic(), _QUIET_SECONDS, sys.stderr.isatty()
        while not finished.wait(wait):
            elapsed = time.monotonic() - start
            line = visible(f"[{elapsed:.0f} s] {self._step}{self._detail}")
            if in_place:
                print(_clear_line() + line[:79], end="", file=sys.stderr, flush=True)
            else:
                note(line)
            wait = 0.2 if in_place else max(_QUIET_SECONDS, elapsed / 4)
        print(_clear_line(), end="", file=sys.stderr, flush=True)


@contextmanager
def working() -> Iterator[StatusLine]:
    status, finished = StatusLine(), threading.Event()
    thread = threading.Thread(target=status._show_until, args=(finished,), daemon=True)
    thread.start()
    try:
        yield status
    finally:
        finished.set()
        thread.join()


@contextmanager
def plain_failures() -> Iterator[None]:
    """Warnings and errors as single lines, and an exit status in place of a traceback."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            note(f"Warning: {' '.join(str(message).split())}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            # A command counts these once for the user's file, and not for each fold or method.
            warnings.filterwarnings("ignore", "Not seen in training")
            yield
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would try to flush again on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        note("Interrupted.")
        sys.exit(130)
    except Exception as error:
        if os.environ.get("ELMWOOD_TRACEBACK"):
            raise
        note(f"Error: {explain(error)}")
        sys.exit(1)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return str(error) or "There is not enough memory."
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    return f"{error!r}. This is a fault in elmwood; ELMWOOD_TRACEBACK=1 shows where."
