"""Noticing that a pack is read in order, and deciding what to fetch before it is asked for."""

from __future__ import annotations

from typing import NamedTuple

SMALLEST_WINDOW = 256 << 10
NEAR = 64 << 10  # a read that skips no more than this still follows the one before
LARGE = 1 << 20  # a read of this size is likely part of a scan
WINDOWS_AHEAD = 3
STREAMS = 8  # tensors, and threads, each read their own stretch of one pack


class Stream(NamedTuple):
    """Reads that followed one another."""

    stop: int
    reads: int
    length: int
    fetched: int  # where the windows that were fetched for it end

    @property
    def scanning(self) -> bool:
        return self.reads > 3 or (self.reads > 1 and self.length >= 2 * LARGE)


class Reading:
    """What is known of the reads of one pack.

    Threads replace its tuples without a lock. A lost update costs a request, never a wrong byte.
    """

    def __init__(self) -> None:
        self.size: int | None = None
        self.windows: tuple[tuple[int, int], ...] = ()  # in order; their bytes are in the cache
        self._streams: tuple[Stream, ...] = ()

    def follow(self, start: int, stop: int, scan: Stream | None) -> Stream:
        """The stream that a read continues. One from a pack's start may continue `scan`."""
        before = next((s for s in self._streams if 0 <= start - s.stop <= NEAR), None)
        if before is not None:
            self._streams = tuple(s for s in self._streams if s is not before)
        elif scan is not None and start <= NEAR:
            before = scan._replace(fetched=0)
        else:
            before = Stream(start, 0, 0, 0)
        length = before.length + stop - start
        return Stream(stop, before.reads + 1, length, max(before.fetched, stop))

    def advance(self, stream: Stream, largest: int) -> list[tuple[int, int]]:
        """Record a stream, and return the windows to fetch for it. They grow as it does."""
        new = []
        if stream.scanning and largest >= SMALLEST_WINDOW:
            width = min(max(4 * stream.length, SMALLEST_WINDOW), largest)
            goal = stream.stop + min(stream.length, WINDOWS_AHEAD * largest)
            start = stream.fetched
            while start < min(goal, goal if self.size is None else self.size):
                new.append((start, start + width))
                start += width
            stream = stream._replace(fetched=start)
            self.windows = tuple(sorted({*self.windows, *new}))
        others = self._streams
        if len(others) >= STREAMS:
            weakest = min(others, key=lambda s: s.scanning)  # the oldest that is no scan
            others = tuple(s for s in others if s is not weakest)
        self._streams = (*others, stream)
        return new
