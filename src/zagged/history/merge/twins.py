"""Rows that have one key under two ids, because a merge made two equal rows into one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from zagged.engine.row_keys import ids_of, key_ids
from zagged.format.index import Index
from zagged.format.index_diff import changes
from zagged.format.index_edit import edited
from zagged.format.nodes import Node
from zagged.history.compare import entries_under
from zagged.history.row_ids import RowIds


class Twins(NamedTuple):
    """One side has the row `new[i]` in place of the base's `old[i]`. `old` ascends."""

    old: np.ndarray
    new: np.ndarray

    @classmethod
    def find(cls, base: Index, side: Index, other: Index, went: RowIds, came: RowIds) -> Twins:
        """From three indexes of keys, and the rows that `side` removed and that only it added."""
        before = changes(base, side).old
        old, new, theirs = key_ids(before), ids_of(side, before.keys), ids_of(other, before.keys)
        found = went.holds(old) & came.holds(new) & ((theirs == old) | (theirs < 0))
        order = old[found].argsort()
        return cls(old[found][order], new[found][order])

    def renumbered(self, tensor: Node | None) -> Node | None:
        """The tensor with the samples of the old rows under the new ids."""
        if tensor is None or not len(self.old):
            return tensor
        indexes = {}
        for name, index in tensor.indexes.items():
            entries = entries_under(index, self.old[:, None])
            keys = entries.keys.copy()
            keys[:, 0] = self.new[self.old.searchsorted(keys[:, 0])]
            indexes[name] = edited(index, entries.rekeyed(keys), entries.keys)
        return tensor.replace(indexes=indexes)
