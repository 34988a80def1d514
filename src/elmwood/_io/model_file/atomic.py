"""Writing a file so that it is either complete or as it was."""

import errno
import functools
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_TEMPORARY = ".elmwood-{}.tmp"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_writable(path: str | os.PathLike[str]) -> None:
    given, final = Path(path), Path(path).resolve()
    if given.is_dir():
        raise IsADirectoryError(f"{given} is a folder. Name a file.")
    if _is_device(given):
        return
    if not final.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {given}: there is no folder {given.parent}.")
    for place, words in ((final.parent, "its folder"), (final, "it")):
        if place.exists() and not os.access(place, os.W_OK):
            raise PermissionError(f"Cannot write {given}: {words} is read-only.")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Give an open temporary file that takes the place of `path` if the body succeeds."""
    check_writable(path)
    given, final = Path(path), Path(path).resolve()
    if _is_device(given):
        with given.open("wb") as file:
            yield file
        return
    _clear_temporaries(final.parent, os.getpid())
    temporary = final.with_name(_TEMPORARY.format(secrets.token_hex(8)))
    try:
        with _created(temporary) as file:
            if final.exists():
                shutil.copymode(final, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            temporary.replace(final)
    except OSError as error:
        if error.errno not in _NO_ROOM and error.filename != str(temporary):
            raise
        outcome = "The earlier file is unchanged" if final.exists() else "Nothing was written"
        raise OSError(
            error.errno, f"{os.strerror(error.errno or 0)}. {outcome}", str(given)
        ) from None
    finally:
        temporary.unlink(missing_ok=True)


def _is_device(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, must be written to and not replaced."""
    return path.exists() and not path.is_file()


def _created(temporary: Path) -> BinaryIO:
    """A new file, locked to show that its writer lives. Windows deletes no open file anyway."""
    while True:
        file = temporary.open("xb")
        if sys.platform != "win32":
            with suppress(OSError):  # where locks do not work, none is cleared either
                fcntl.flock(file, fcntl.LOCK_EX)
        if temporary.exists():
            return file
        file.close()  # another process cleared it just before the lock


@functools.cache
def _clear_temporaries(folder: Path, process: int) -> None:
    """Delete what killed writers left: once a process, since a folder can be long to list."""
    for temporary in folder.glob(_TEMPORARY.format("[0-9a-f]" * 16)):
        with suppress(OSError):
            if sys.platform == "win32":
                temporary.unlink()
            else:
                with temporary.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    temporary.unlink()
