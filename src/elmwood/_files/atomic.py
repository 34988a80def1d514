"""Writing a file so that it is either complete or as it was."""

import errno
import functools
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_DRAFT = ".elmwood-{}.draft"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SECONDS_TO_LOCK = 60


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
    """Give an open draft that takes the place of `path` if the body succeeds."""
    check_writable(path)
    given, final = Path(path), Path(path).resolve()
    if _is_device(given):
        with given.open("wb") as file:
            yield file
        return
    _clear_drafts(final.parent, os.getpid())
    draft = final.with_name(_DRAFT.format(secrets.token_hex(8)))
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # where locks do not work, no draft is cleared either
                _lock(file)
            if final.exists():
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            draft.replace(final)
    except OSError as error:
        if error.errno not in _NO_ROOM and error.filename != str(draft):
            raise
        outcome = "The earlier file is unchanged" if final.exists() else "Nothing was written"
        raise OSError(
            error.errno, f"{os.strerror(error.errno or 0)}. {outcome}", str(given)
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def _is_device(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, must be written to and not replaced."""
    return path.exists() and not path.is_file()


def _lock(file: BinaryIO) -> None:
    """Raises if another writer holds the file. Windows deletes no open file, so needs no lock."""
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@functools.cache
def _clear_drafts(folder: Path, process: int) -> None:
    """Delete what killed writers left: once a process, since a folder can be long to list."""
    for draft in folder.glob(_DRAFT.format("[0-9a-f]" * 16)):
        with suppress(OSError):
            status = draft.stat()
            # The writer of a new, empty draft may be about to lock it.
            if status.st_size or time.time() > status.st_mtime + _SECONDS_TO_LOCK:
                with draft.open("r+b") as file:
                    _lock(file)
                draft.unlink()
