"""Parts of format 1 that have changed: growth."""

from collections.abc import Callable
from typing import Any

from elmwood._io.model_file.parts import Fields

STEPS: dict[str, Callable[[Fields], Any]] = {}
ESTIMATORS: dict[str, Callable[[Fields], None]] = {}
