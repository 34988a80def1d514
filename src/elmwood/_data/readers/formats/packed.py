"""A file's bytes, unpacked if they are compressed."""

import bz2
import gzip
import io
import lzma
import mmap
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from elmwood._arrays.memory import require_memory
from elmwood._data.encoding.messages import quoted
from elmwood._data.readers.sheet import Bytes

# Tables pack 3 to 30 times. Past this size and this ratio, a file is taken for a bomb.
UNPACKED_SIZE, UNPACKED_RATIO = 1 << 28, 200
_MAPPED_SIZE = 1 << 24
_STREAMS: dict[bytes, Callable[[io.BytesIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def read_bytes(source: str) -> Bytes:
    """The content of a path, or of standard input for "-"."""
    data: Bytes
    if source == "-":
        data = sys.stdin.buffer.read()
    else:
        _require_room(size := Path(source).stat().st_size)
        with Path(source).open("rb") as file:
            large = size > _MAPPED_SIZE
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read()
    with _damage():
        return _unzip(data[:]) if data[:4] == b"PK\x03\x04" else _inflate(data)


@contextmanager
def streamed(source: str) -> Iterator[Any]:
    """A file to read from, unpacked on the way if it is compressed as a stream."""
    with Path(source).open("rb") as file, _damage():
        opener = _opener(file.peek(8))
        yield file if opener is None else opener(file)


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"it is a cut, damaged or locked archive ({error}).") from error


def _opener(data: Bytes) -> Callable[[Any], Any] | None:
    return next((each for start, each in _STREAMS.items() if data[:8].startswith(start)), None)


def _inflate(data: Bytes) -> Bytes:
    if (opener := _opener(data)) is None:
        return data
    packed, unpacked = io.BytesIO(data), io.BytesIO()
    with opener(packed) as stream:
        while unpacked.write(stream.read(1 << 24)):
            check_unpacked(unpacked.tell(), packed.tell())
    return unpacked.getvalue()


def _unzip(data: bytes) -> bytes:
    """The one file in an archive. A workbook is an archive too, and stays as it is."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_unpacked(sum(member.file_size for member in archive.infolist()), len(data))
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            return data
        # macOS adds hidden files to its archives.
        names = [
            n for n in archive.namelist() if n[-1:] != "/" and PurePosixPath(n).name[:1] != "."
        ]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files ({quoted(names)}). Unpack the table.")
        content = archive.read(names[0])
    if content.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(content)) as inner:
            check_unpacked(sum(member.file_size for member in inner.infolist()), len(data))
    return content


def check_unpacked(size: int, packed_size: int) -> None:
    if size > max(UNPACKED_SIZE, UNPACKED_RATIO * packed_size):
        raise ValueError(
            f"it unpacks to over {UNPACKED_SIZE >> 20} MiB and over {UNPACKED_RATIO} times its "
            "size, which is the limit. If you trust it, unpack it first."
        )
    _require_room(size)


def _require_room(size: int) -> None:
    require_memory(size, "Reading the table", "Use fewer rows, or a larger machine.")
