"""Reading a source that may be gzipped, up to a limit."""

from __future__ import annotations

import gzip
import io
import zlib
from typing import Any, BinaryIO

from zagged.links import limits
from zagged.links.tars import GZIP
from zagged.support.text import byte_size


class _Unpacked(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._gzip = gzip.GzipFile(fileobj=file, mode="rb")
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._gzip.read1(len(buffer))
        except EOFError:
            raise EOFError(f"it is cut off after {self._size:,} unpacked bytes") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"its gzip data is damaged ({error})") from None
        self._size += len(data)
        if self._size > limits.FREE_INFLATION + limits.MAX_INFLATION * self._file.tell():
            raise ValueError(
                f"it unpacks to more than {byte_size(limits.FREE_INFLATION)} plus "
                f"{limits.MAX_INFLATION} times its size. If you trust it, unpack it first."
            )
        buffer[: len(data)] = data
        return len(data)


def is_gzipped(file: BinaryIO) -> bool:
    """Leaves the file at its start."""
    head = file.read(2)
    file.seek(0)
    return head == GZIP


def unpacked(file: BinaryIO) -> Any:
    """A buffered file of the content. A cut-off one raises EOFError after its last good byte."""
    return io.BufferedReader(_Unpacked(file), 1 << 16) if is_gzipped(file) else file
