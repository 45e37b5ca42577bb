"""What makes reading rows in order faster than reading them one by one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from zagged.errors import CorruptionError
from zagged.format import pages
from zagged.format.entries import OFFSET, PACK, SPAN, Entries
from zagged.format.index import SCAN_ENTRIES, Index
from zagged.format.packs import pack_name
from zagged.support.ranges import boundaries, cuts, run_starts
from zagged.support.threads import parallel_map

WINDOW_BYTES = 2 << 20  # of pages at a time, so that they are still in the processor's cache
AHEAD_BYTES = 48 << 20


def copy_bare(
    index: Index, first: int, size: int, target: np.ndarray, finish: Callable[[np.ndarray], None]
) -> None:
    """Fill a byte array with the inline samples of `size` bytes at consecutive keys from `first`.

    They end their pages, so no entry is decoded. `finish` is called on each part when it is full.
    """
    leaves = index.leaves_between(first, first + len(target) // size - 1)
    table = leaves.table
    if not len(table):
        raise CorruptionError("the index lacks an entry that it refers to")
    sizes = table[:, pages.COUNT] * size
    # Only the first leaf may begin before the run, and a held one has no bytes yet.
    decoded = table[:, pages.PACK] == 0
    decoded[0] = True
    sizes[0] -= size * int(index.load(leaves.slots[:1])[0].table[:, -1].searchsorted(first))
    ends = boundaries(sizes)
    if ends[-1] < len(target) or (sizes > table[:, pages.SPAN])[~decoded].any():
        raise CorruptionError("the index lacks an entry that it refers to")

    def copy(window: tuple[int, int]) -> None:
        a, b = window
        tails: list[Any] = [None] * (b - a)
        stored = np.flatnonzero(~decoded[a:b])
        if len(stored):
            buffer, at = index.read_joined(table[a:b][stored])
            cells = zip(stored.tolist(), at[1:].tolist(), sizes[a:b][stored].tolist(), strict=True)
            for n, end, length in cells:
                tails[n] = buffer[end - length : end]
        for n in np.flatnonzero(decoded[a:b]).tolist():
            heap = np.frombuffer(index.load([leaves.slots[a + n]])[0].heap, np.uint8)
            tails[n] = heap[len(heap) - sizes[a + n] :]
        part = target[ends[a] : ends[b]]
        tails[-1] = tails[-1][: len(part) - (ends[b - 1] - ends[a])]
        np.concatenate(tails, out=part)
        finish(part)

    parallel_map(copy, list(pairwise(cuts(sizes, WINDOW_BYTES))))


class ReadAhead:
    """Tells a remote storage which bytes a scan needs next: it cannot guess the next pack."""

    def __init__(self, index: Index, count: int, entries: Callable[[range], Entries]) -> None:
        self._packs = index.packs
        self._rows = range(count)
        self._entries = entries
        total = index.summary
        self._ahead = min(AHEAD_BYTES * total.entries // max(total.bytes, 1), SCAN_ENTRIES)
        self._stop = self._announced = self._indexed = -1

    def reading(self, rows: range) -> None:
        follows, self._stop = rows.start == self._stop, rows.stop
        if not follows or self._ahead * 2 // 3 < self._announced - rows.stop <= self._ahead:
            return
        self._announced = rows.start + self._ahead
        with suppress(CorruptionError):  # in rows that nobody has asked for yet
            if self._announced > self._indexed:  # many leaves in one request
                self._indexed = (self._announced // SCAN_ENTRIES + 1) * SCAN_ENTRIES
                self._entries(self._rows[rows.start : self._indexed])
            self._announce(self._entries(self._rows[rows.start : self._announced]).table)

    def _announce(self, table: np.ndarray) -> None:
        table = table[~np.isin(table[:, PACK], [0, *self._packs.unstored])]
        if not len(table):
            return
        packs, starts, stops = table[:, PACK], table[:, OFFSET], table[:, OFFSET] + table[:, SPAN]
        continues = (starts[1:] == stops[:-1]) | (starts[1:] == starts[:-1])
        first = run_starts((packs[1:] == packs[:-1]) & continues)
        last = np.append(first[1:], len(packs)) - 1
        runs = zip(packs[first].tolist(), starts[first].tolist(), stops[last].tolist(), strict=True)
        self._packs.storage.prefetch((pack_name(pack), a, b) for pack, a, b in runs)
