"""The second half of a purge: trees whose packs hold nothing but what the trees refer to.

Nobody knows what unreferenced bytes once were: an erased row, an expired version of it, or a
sample that its own transaction overwrote. So every pack that has any is vacated.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import pairwise

import numpy as np

from zagged.engine.context import Context
from zagged.engine.encoder import BLOCK_HEADER, Encoder
from zagged.engine.payloads import open_block
from zagged.format import pages
from zagged.format.entries import AUX, BLOCK, FORM, OFFSET, PACK, SIZE, SPAN, Entries
from zagged.format.pack_writer import PackWriter
from zagged.format.packs import pack_name
from zagged.format.pages import Inner, Leaf
from zagged.history.cleanup.coverage import Coverage
from zagged.history.cleanup.rewrite import Rewrite
from zagged.history.cleanup.walk import Place, Walk, all_inline, data_ranges, page_ranges
from zagged.storage.base import ObjectInfo
from zagged.support.ranges import boundaries, copy_ranges, member_of, run_starts

Block = tuple[int, ...]  # its pack, offset and span


class Survey(Walk):
    """Which bytes of packs, and of the blocks in them, are referred to."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.everything = Coverage()
        self.plain = Coverage()  # the samples, tiles and chunks that are not in blocks
        self.blocks = Coverage(3)

    def on_pages(self, place: Place, summaries: np.ndarray) -> None:
        self.everything.add(page_ranges(summaries))

    def on_leaves(self, place: Place, leaves: list[Leaf], summaries: np.ndarray) -> None:
        table = np.concatenate([leaf.table for leaf in leaves])
        self.everything.add(data_ranges(table))
        if place.node is not None:
            blocked = table[:, FORM] == BLOCK
            self.plain.add(data_ranges(table[~blocked]))
            self.blocks.add(table[blocked][:, [PACK, OFFSET, SPAN, AUX, SIZE]])


class Scrub(Rewrite):
    """Samples move unchecked, with their checksums, so damage stays as visible as it was."""

    def __init__(
        self,
        writer: PackWriter,
        survey: Survey,
        listed: Mapping[str, ObjectInfo],
        also: Iterable[int],
    ) -> None:
        """`also` are further packs to vacate. Any other that is not `listed` stays as it is."""
        super().__init__(writer)
        self.packs = writer.packs
        self._plain = {pack: ranges for (pack,), ranges in survey.plain.groups().items()}
        self._blocks = survey.blocks.groups()
        self._holed = self._blocks_with_holes()
        self.tainted = {*also, *(block[0] for block in self._holed)}
        for (pack,), ranges in survey.everything.groups().items():
            info = listed.get(pack_name(pack))
            if info is not None and ranges.tolist() != [[0, info.size]]:
                self.tainted.add(pack)
        self._tainted = np.array(sorted(self.tainted), np.int64)
        self._moved: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # where each plain range went
        self._moved_blocks: dict[Block, Block] = {}

    def role(self, place: Place) -> Hashable:
        return "data"

    def may_change(self, place: Place, parent: Inner) -> np.ndarray:
        self_contained = all_inline(parent.table) & (parent.level == 1)
        return ~self_contained | member_of(parent.table[:, pages.PACK], self._tainted)[0]

    def vacates(self, pack: int) -> bool:
        return pack in self.tainted

    def changed(self, place: Place, entries: Entries) -> Entries | None:
        old = entries.table
        packs = self.tainted.intersection(old[:, PACK].tolist())
        if not packs:
            return None
        new, blocked = old.copy(), old[:, FORM] == BLOCK
        for pack in sorted(packs):
            plain = np.flatnonzero((old[:, PACK] == pack) & ~blocked)
            if len(plain):
                starts, (targets, offsets) = self._plain[pack][:, 0], self._move(pack)
                at = starts.searchsorted(old[plain, OFFSET], "right") - 1
                new[plain, PACK] = targets[at]
                new[plain, OFFSET] += offsets[at] - starts[at]
            for i in np.flatnonzero((old[:, PACK] == pack) & blocked).tolist():
                block = tuple(old[i, PACK : SPAN + 1].tolist())
                new[i, PACK : SPAN + 1] = self._move_block(place, block)
        return Entries(new, entries.arity, entries.heap)

    def _move(self, pack: int) -> tuple[np.ndarray, np.ndarray]:
        if pack not in self._moved:
            starts, sizes = self._plain[pack].T
            parts = [bytearray(size) for size in sizes.tolist()]
            ranges = zip(starts.tolist(), parts, strict=True)
            self.packs.storage.read_into([(pack_name(pack), a, memoryview(b)) for a, b in ranges])
            self._moved[pack] = self.writer.add(parts, sizes)
        return self._moved[pack]

    def _move_block(self, place: Place, block: Block) -> Block:
        """What is not referred to becomes zeros, so the other samples keep their places in it."""
        assert place.node is not None
        if block not in self._moved_blocks:
            data = self.packs.read_ranges(*np.array([block]).T)[0].tobytes()
            if block in self._holed:
                content = open_block(place.node.schema, data).reshape(-1).view(np.uint8)
                starts, sizes = self._blocks[block].T
                clean = np.zeros(starts[-1] + sizes[-1], np.uint8)
                copy_ranges(clean, starts, content, starts, sizes)
                data = Encoder(self.writer, place.node.schema).block(clean.tobytes())
            packs, offsets = self.writer.add([data], np.array([len(data)]))
            self._moved_blocks[block] = int(packs[0]), int(offsets[0]), len(data)
        return self._moved_blocks[block]

    def _blocks_with_holes(self) -> set[Block]:
        blocks = np.array(list(self._blocks), np.int64).reshape(-1, 3)
        holed: set[Block] = set()
        if not len(blocks):
            return holed
        for a, b in pairwise([*run_starts(blocks[1:, 0] == blocks[:-1, 0]), len(blocks)]):
            sizes = np.full(b - a, BLOCK_HEADER.size)
            headers = self.packs.read_ranges(blocks[a:b, 0], blocks[a:b, 1], sizes)[0]
            for block, at in zip(map(tuple, blocks[a:b].tolist()), boundaries(sizes), strict=False):
                size = BLOCK_HEADER.unpack_from(headers.data, at)[1]
                if self._blocks[block].tolist() != [[0, size]]:
                    holed.add(block)
        return holed
