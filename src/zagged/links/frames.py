"""One page of a TIFF as a TIFF of its own.

The checksum of the result is stored, so the result must never change: pixels are copied without
decoding, and no library's version shows in the output.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cached_property

import numpy as np

from zagged.errors import LinkError
from zagged.links.limits import MAX_BYTES, MAX_FRAMES, too_large
from zagged.support.text import counted

Read = Callable[[int, int], bytes]  # (start, size) to bytes; fewer at the end of the file

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_LONG = 4
_WIDTHS = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 16: 8, 17: 8}
_PIECES = ((273, 279), (324, 325))  # the tags of offsets and byte counts: strips, tiles
# What describes one page's pixels, colours and place on Earth. Other tags may describe the whole
# stack or point into the file.
_KEPT = frozenset(
    {256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 282, 283, 284, 292, 293, 296}
    | {317, 318, 319, 320, 322, 323, 324, 325, 332, 338, 339, 347, 529, 530, 531, 532}
    | {32997, 32998, 33550, 33922, 34264, 34675, 34735, 34736, 34737, 42113, 50674}
)


class Tiff:
    """The pages of a TIFF. `pages` holds the positions found so far, and grows."""

    def __init__(self, read: Read, head: bytes, pages: list[int] | None = None) -> None:
        self._read = read
        self._order = "<" if head[:2] == b"II" else ">"
        big = b"+" in head[2:4]
        self._count = struct.Struct(self._order + ("Q" if big else "H"))
        self._entry = struct.Struct(self._order + ("HHQ8s" if big else "HHI4s"))
        self._pointer = struct.Struct(self._order + ("Q" if big else "I"))
        self.pages = pages or [self._pointer.unpack_from(head, 8 if big else 4)[0]]

    @cached_property
    def _seen(self) -> set[int]:
        return set(self.pages)

    def _exactly(self, start: int, size: int) -> bytes:
        if size > MAX_BYTES:
            raise too_large(size)
        data = self._read(start, size) if size else b""
        if len(data) != size:
            raise LinkError("the TIFF is truncated")
        return data

    def _directory(self, start: int) -> tuple[bytes, int]:
        """A page's entries, and the position of the next page or 0."""
        data = self._read(start, 1024)
        count = self._count.unpack_from(data)[0] if len(data) >= self._count.size else 0
        if not 0 < count <= 4096:
            raise LinkError("the TIFF is damaged or truncated")
        end = self._count.size + count * self._entry.size
        if len(data) < end + self._pointer.size:
            data = self._exactly(start, end + self._pointer.size)
        return data[self._count.size : end], self._pointer.unpack_from(data, end)[0]

    def has(self, frame: int) -> bool:
        if frame >= MAX_FRAMES:
            raise LinkError(f"only the first {MAX_FRAMES:,} frames of a TIFF can be linked")
        while frame >= len(self.pages) and self.pages[-1]:
            following = self._directory(self.pages[-1])[1]
            self.pages.append(0 if following in self._seen else following)
            self._seen.add(following)
        return frame < len(self.pages) and self.pages[frame] != 0

    def frame(self, frame: int) -> bytes:
        if not self.has(frame):
            raise LinkError(f"the TIFF has only {counted(len(self.pages) - 1, 'frame')}")
        tags: dict[int, tuple[int, int, bytes]] = {}
        total = 0
        for tag, kind, count, value in self._entry.iter_unpack(
            self._directory(self.pages[frame])[0]
        ):
            if tag == 513:
                raise LinkError(
                    "a frame of a TIFF with old-style JPEG compression can't be cut out"
                )
            if tag in _KEPT and kind in _WIDTHS:
                size = _WIDTHS[kind] * count
                if (total := total + size) > 64 << 20:
                    raise LinkError("the TIFF is damaged: a frame's tags are larger than 64 MB")
                if size > len(value):
                    value = self._exactly(self._pointer.unpack(value)[0], size)
                tags[tag] = (kind, count, value[:size])
        return self._assemble(tags, self._move_pixels(tags))

    def _move_pixels(self, tags: dict[int, tuple[int, int, bytes]]) -> bytes:
        """Read the strips or tiles, and point `tags` at their place behind the new header."""
        pair = next((p for p in _PIECES if p[0] in tags and p[1] in tags), None)
        if pair is None or not 0 < tags[pair[0]][1] == tags[pair[1]][1]:
            raise LinkError("the TIFF is damaged: a frame doesn't say where its pixels are")
        starts, sizes = (
            np.frombuffer(tags[tag][2], f"{self._order}u{_WIDTHS[tags[tag][0]]}").astype("u8")
            for tag in pair
        )
        if sizes.sum(dtype="f8") > MAX_BYTES:
            raise too_large(int(sizes.sum(dtype="f8")))
        ends = starts + sizes
        firsts = np.flatnonzero(np.r_[True, starts[1:] != ends[:-1]])
        runs = zip(starts[firsts].tolist(), np.add.reduceat(sizes, firsts).tolist(), strict=True)
        pixels = b"".join([self._exactly(start, size) for start, size in runs])
        moved = np.where(sizes > 0, 8 + np.cumsum(sizes) - sizes, 0)
        for tag, values in zip(pair, (moved, sizes), strict=True):
            tags[tag] = (_LONG, len(values), values.astype(self._order + "u4").tobytes())
        return pixels

    def _assemble(self, tags: dict[int, tuple[int, int, bytes]], pixels: bytes) -> bytes:
        order = self._order
        directory = 8 + len(pixels) + len(pixels) % 2
        position = directory + 2 + 12 * len(tags) + 4
        entries, values = [], []
        for tag, (kind, count, value) in sorted(tags.items()):
            if len(value) > 4:
                values.append(value + b"\0" * (len(value) % 2))
                value = struct.pack(order + "I", position)
                position += len(values[-1])
            entries.append(struct.pack(order + "HHI4s", tag, kind, count, value))
        header = MAGICS[order == ">"] + struct.pack(order + "I", directory)
        gap, count_field = b"\0" * (len(pixels) % 2), struct.pack(order + "H", len(tags))
        return b"".join([header, pixels, gap, count_field, *entries, b"\0\0\0\0", *values])


def frames_of(data: bytes) -> Callable[[int], bytes]:
    """From a number to that frame of a TIFF with several. Any other file is given as it is."""
    if data[:4] not in MAGICS:
        return lambda frame: data
    tiff = Tiff(lambda start, size: data[start : start + size], data[:16].ljust(16, b"\0"))
    return lambda frame: data if frame == 0 and not tiff.has(1) else tiff.frame(frame)
