"""The command line. `app` and what it imports stay light, so that `--help` answers at once."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    from elmwood._cli.app import app

    if arguments is None:
        # Searching the libraries' objects for cycles, on import and exit, slows a short run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(args=arguments, prog_name="elmwood")
