"""A short command is mostly imports, so two that no command needs are spared.

This changes the whole process, and is done only when the process is the command's own.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


def import_lightly(*, keeps_pandas: bool) -> None:
    """scikit-learn and Arrow load pandas if it is there, and scikit-learn loads scipy.stats."""
    if not keeps_pandas:
        sys.meta_path.insert(0, _WithoutPandas())
    if "scipy.stats" not in sys.modules:
        sys.modules["scipy.stats"] = deferred = _Deferred("scipy.stats")
        try:
            import_module("sklearn.base")
        finally:
            deferred.withdraw()


class _WithoutPandas:
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The command runs without pandas.", name=name)


class _Deferred(ModuleType):
    """Satisfies `import scipy.stats`. SciPy loads the real one when `scipy.stats` is first used."""

    def withdraw(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)
