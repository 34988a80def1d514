"""Optional libraries, and how to get one that is missing."""

import shlex
import sys
from importlib import import_module


def require(purpose: str, *packages: str) -> None:
    """Import each package, whose module has the same name."""
    try:
        for package in packages:
            import_module(package)
    except ModuleNotFoundError as error:
        # The packages are named, as the extra could be installed only from elmwood's source.
        command = shlex.join([sys.executable, "-m", "pip", "install", *packages])
        raise ImportError(f"{purpose} needs {' and '.join(packages)}. Run: {command}") from error
