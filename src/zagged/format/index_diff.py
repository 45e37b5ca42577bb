"""What differs between two indexes, found without reading the pages that they share."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from zagged.format.entries import Entries, same_content, sortable
from zagged.format.index import Index, Slot
from zagged.support.ranges import member_of


class Changes(NamedTuple):
    """Entries in key order. A key in both was updated; bytes that only moved are in neither."""

    old: Entries
    new: Entries

    def __bool__(self) -> bool:
        return bool(len(self.old) or len(self.new))

    @property
    def keys(self) -> np.ndarray:
        """Every key that changed, ascending."""
        keys = np.concatenate([self.old.keys, self.new.keys])
        return keys[np.unique(sortable(keys), return_index=True)[1]]


def unshared(a: Index, b: Index) -> tuple[Entries, Entries]:
    """The entries of the leaves that only one of the two has."""
    sides = [[(index.top, i) for i in range(len(index.top.held))] for index in (a, b)]
    while True:
        shared = {_identity(slot) for slot in sides[0]} & {_identity(slot) for slot in sides[1]}
        sides = [[slot for slot in side if _identity(slot) not in shared] for side in sides]
        highest = max((side[0][0].level for side in sides if side), default=1)
        if highest == 1:
            return a.entries(sides[0]), b.entries(sides[1])
        for n, index in enumerate((a, b)):
            if sides[n] and sides[n][0][0].level == highest:
                sides[n] = [(p, i) for p in index.load(sides[n]) for i in range(len(p.held))]


def changes(a: Index, b: Index, stamps: bool = True) -> Changes:
    """Without `stamps`, replacing a tiled sample or a sequence shows only in its parts."""
    old, new = unshared(a, b)
    both, at = member_of(sortable(old.keys), sortable(new.keys))
    in_old, in_new = np.flatnonzero(both), at[both]
    same = same_content(old.take(in_old), new.take(in_new), stamps)
    keep_old, keep_new = np.ones(len(old), bool), np.ones(len(new), bool)
    keep_old[in_old[same]] = keep_new[in_new[same]] = False
    return Changes(old.take(keep_old), new.take(keep_new))


def _identity(slot: Slot) -> Hashable:
    parent, i = slot
    return id(parent.held[i]) if parent.held[i] else parent.names[i]
