"""Merging the entries of one node: chunks, or samples with their items and tiles."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from zagged.format.entries import FORM, LINK, OFFSET, PACK, Entries, same_content, sortable
from zagged.format.index import Index
from zagged.format.index_diff import unshared
from zagged.format.index_edit import edited
from zagged.format.nodes import Node
from zagged.history.compare import (
    among,
    changed_keys,
    distinct,
    entries_under,
    index_like,
    same_pages,
)
from zagged.history.merge.conflicts import Three
from zagged.history.row_ids import RowIds
from zagged.support.ranges import member_of

Indexes = dict[str, Index]


def levels(indexes: Indexes) -> list[str]:
    """From the outside in: the keys of each index begin with those of the one before."""
    return sorted(indexes, key=lambda name: indexes[name].arity)


class Edits:
    """What one side did to a node since the merge bases."""

    def __init__(self, versions: Three[Node | None], theirs: bool) -> None:
        node = versions.side(theirs)
        self.indexes = node.indexes if node else {}
        self.bases = [
            {name: index_like(base, name, index) for name, index in self.indexes.items()}
            for base in versions.bases
        ]
        self.untouched = all(
            same_pages(base[name], index)
            for base in self.bases
            for name, index in self.indexes.items()
        )

    @cached_property
    def _changes(self) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
        return {
            name: [changed_keys(base[name], index, stamps=True) for base in self.bases]
            for name, index in self.indexes.items()
        }

    @cached_property
    def keys(self) -> dict[str, np.ndarray]:
        """By index: the keys that were added, changed or removed."""
        return {
            name: distinct([keys for pair in pairs for keys in pair])
            for name, pairs in self._changes.items()
        }

    def written(self, name: str) -> np.ndarray:
        """The keys that were added or changed."""
        return distinct([came for _, came in self._changes[name]])

    @cached_property
    def rows(self) -> RowIds:
        """Of a tensor: the rows in which anything changed."""
        return first_parts(list(self.keys.values()))

    @cached_property
    def written_rows(self) -> RowIds:
        return first_parts([self.written(name) for name in self.indexes])

    def moved(self, name: str) -> Entries:
        """Entries with the old content in a new place: repaired, compacted or linked anew."""
        old, new = unshared(self.bases[0][name], self.indexes[name])
        both, at = member_of(sortable(new.keys), sortable(old.keys))
        old, new = old.take(at[both]), new.take(both)
        if not len(new):
            return new
        x, y = old.table, new.table
        moved = (x[:, FORM] != y[:, FORM]) | (x[:, PACK] != y[:, PACK])
        moved |= (y[:, PACK] != 0) & (x[:, OFFSET] != y[:, OFFSET])
        for i in np.flatnonzero(~moved & (y[:, FORM] == LINK)).tolist():
            moved[i] = old.inline_bytes(i) != new.inline_bytes(i)
        old, new = old.take(moved), new.take(moved)
        return new.take(same_content(old, new))


def merged(
    ours: Edits, theirs: Edits, strict: bool, theirs_win: bool
) -> tuple[Indexes, list[np.ndarray]]:
    """Both sides' edits together, and for each level the keys at which they conflict.

    A change to a key meets every change at or below that key. With `strict` that is a
    conflict even where both sides end up equal.
    """
    if theirs.untouched or ours.untouched:
        return (ours if theirs.untouched else theirs).indexes, []
    names = levels(ours.indexes)
    left = [dict(ours.keys), dict(theirs.keys)]
    conflicts, takes = [], []
    for depth, name in enumerate(names):
        inner = names[depth:]
        arity = ours.indexes[name].arity
        met = distinct(
            [
                keys[among(keys, one[name]), :arity]
                for one, other in (left, left[::-1])
                for keys in (other[below] for below in inner)
            ]
        )
        if not len(met):
            continue
        for side in left:
            side.update({below: side[below][~among(side[below], met)] for below in inner})
        clash = met if strict else differing(ours.indexes, theirs.indexes, met)
        conflicts += [clash] if len(clash) else []
        # Of equal samples theirs is kept, so that its stamp is the one a later merge finds.
        takes.append(met if theirs_win else met[~among(met, clash)])
    indexes = {}
    for name in names:
        keys, moved = left[1][name], theirs.moved(name)
        present, entries = theirs.indexes[name].lookup(keys)
        puts = Entries.concat([entries, moved.take(~among(moved.keys, ours.keys[name]))])
        indexes[name] = edited(ours.indexes[name], puts, keys[~present])
    for prefixes in takes:
        indexes = taken(indexes, theirs.indexes, prefixes)
    return indexes, conflicts


def taken(indexes: Indexes, source: Indexes | None, prefixes: np.ndarray) -> Indexes:
    """With all that lies at or below the ascending prefixes as in `source`, or removed."""
    if not len(prefixes):
        return indexes
    return indexes | {
        name: edited(
            index,
            None if source is None else entries_under(source[name], prefixes),
            entries_under(index, prefixes).keys,
        )
        for name, index in indexes.items()
        if index.arity >= prefixes.shape[1]
    }


def without_rows(indexes: Indexes, rows: RowIds) -> Indexes:
    if not rows:
        return indexes
    firsts, lengths = rows.runs
    return taken(indexes, None, indexes["samples"].between(firsts, firsts + lengths - 1).keys)


def differing(
    a: Indexes, b: Indexes, prefixes: np.ndarray, twins: np.ndarray | None = None
) -> np.ndarray:
    """The prefixes at or below which the contents differ.

    With `twins`, the row `prefixes[i]` of `a` is compared with the row `twins[i]` of `b`.
    """
    found = [prefixes[:0]]
    for name, index in a.items():
        if index.arity < prefixes.shape[1] or not len(prefixes):
            continue
        ours = entries_under(index, prefixes)
        if twins is None:
            theirs = entries_under(b[name], prefixes)
        else:
            order = twins.argsort()
            theirs = entries_under(b[name], twins[order, None])
            keys = theirs.keys.copy()
            keys[:, 0] = prefixes[order[twins[order].searchsorted(keys[:, 0])], 0]
            theirs = theirs.rekeyed(keys)
        empty = index_like(None, name, index)
        pair = changed_keys(edited(empty, ours), edited(empty, theirs), stamps=False)
        found += [keys[:, : prefixes.shape[1]] for keys in pair]
    return distinct(found)


def first_parts(keys: list[np.ndarray]) -> RowIds:
    """The rows of a tensor's keys."""
    return RowIds.of(np.concatenate([part[:, 0] for part in keys])) if keys else RowIds()
