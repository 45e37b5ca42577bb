"""What must hold of stored leaves before anything relies on them.

A checksum shows only that a page is as its writer left it, and the writer may be anybody.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from zagged.errors import CorruptionError
from zagged.format import pages
from zagged.format.entries import (
    AUX,
    BLOCK,
    COMPRESSED,
    ENCODED,
    ENCODING,
    FORM,
    OFFSET,
    PACK,
    PLAIN,
    SEQUENCE,
    SIZE,
    SPAN,
    TILED,
    Entries,
    ascending,
)
from zagged.format.packs import MAX_OFFSET, MAX_SAMPLE, PART, PARTS_ABOVE
from zagged.format.schema import MAX_AXIS, MAX_TILES
from zagged.support.ranges import boundaries, gather


def check_leaves(leaves: Sequence[pages.Leaf], summaries: np.ndarray) -> None:
    """Raise unless the leaves are sound, and are what these summaries say.

    NumPy's time here is mostly per call, so many leaves cost little more than one.
    """
    table = np.concatenate([leaf.table for leaf in leaves]) if leaves[1:] else leaves[0].table
    entries = Entries(np.asfortranarray(table), leaves[0].entries.arity)
    starts = boundaries(np.array([leaf.count for leaf in leaves]))[:-1]
    if not _well_formed(entries):
        raise CorruptionError("an index page holds an entry that is malformed")
    if (pages.summarise_entries(entries, starts) != summaries)[:, pages.COUNT :].any() or not (
        ascending(entries.keys) or all(ascending(leaf.entries.keys) for leaf in leaves)
    ):
        raise CorruptionError("a summary disagrees with its page")
    if (entries.table[:, FORM] == TILED).any() and not all(map(_tiles_fit, leaves)):
        raise CorruptionError("the tile shape of a sample is malformed")


def _well_formed(entries: Entries) -> bool:
    table = entries.table
    most = table.max(axis=0).tolist()
    if (
        table.min() < 0
        or most[FORM] > SEQUENCE
        or most[ENCODING] > COMPRESSED | ENCODED
        or most[OFFSET] > MAX_OFFSET
        or max(most[SIZE], most[SPAN] // 2) > MAX_SAMPLE
        or most[AUX] >= 1 << 62  # so that adding a length cannot overflow
        or max(most[AUX + 1 : -entries.arity], default=0) > MAX_AXIS
    ):
        return False
    form, size, stored = table[:, FORM], table[:, SIZE], table[:, PACK] != 0
    if most[FORM] and np.where(stored, form > BLOCK, form == BLOCK).any():
        return False
    if most[SIZE] > PARTS_ABOVE:
        size = size + (stored & (size > PARTS_ABOVE)) * (8 * -(-size // PART) + 8)
    return not ((form == PLAIN) & (table[:, SPAN] != size)).any()


def _tiles_fit(leaf: pages.Leaf) -> bool:
    tiled = leaf.entries.take(leaf.table[:, FORM] == TILED)
    if not len(tiled):
        return True
    if not tiled.rank or (tiled.table[:, SPAN] != 8 * tiled.rank).any():
        return False
    data = gather(np.frombuffer(leaf.heap, np.uint8), *tiled.table[:, [OFFSET, SPAN]].T)
    sides = data.view("<i8").reshape(-1, tiled.rank)
    if sides.min() < 1 or sides.max() > MAX_AXIS:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(((-(-tiled.shapes // sides)).prod(axis=1, dtype=float) <= MAX_TILES).all())
