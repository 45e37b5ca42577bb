"""A stored sample as a seekable file."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any, BinaryIO

from zagged.format.entries import SIZE
from zagged.format.packs import PART, PARTS_ABOVE, Packs


class _Parts(io.RawIOBase):
    """Reads and checks only the parts that are asked for."""

    def __init__(self, packs: Packs, row: Sequence[int]) -> None:
        self._packs = packs
        self._row = row
        self._at = 0
        self._start, self._window = 0, memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._row[SIZE])[whence]
        if at < 0:
            raise OSError("cannot seek before the start of a sample")
        self._at = at
        return at

    def readall(self) -> bytes:
        buffer = bytearray(max(self._row[SIZE] - self._at, 0))
        done = 0
        while done < len(buffer):
            done += self.readinto(memoryview(buffer)[done:])
        return bytes(buffer)

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._row[SIZE]:
            return 0
        if not self._start <= self._at < self._start + len(self._window):
            start, stop = self._at // PART * PART, -(-(self._at + len(buffer)) // PART) * PART
            self._start, self._window = start, self._packs.read_part(self._row, b"", start, stop)
        data = self._window[self._at - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def open_plain(packs: Packs, row: Sequence[int], heap: bytes) -> BinaryIO:
    """The bytes of a plain entry."""
    if row[SIZE] <= PARTS_ABOVE:
        return io.BytesIO(packs.read_part(row, heap, 0, row[SIZE]))
    return io.BufferedReader(_Parts(packs, row))
