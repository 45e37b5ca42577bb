"""Reading everything that a branch or tag reaches, to find damage."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from zagged.engine.context import Context
from zagged.engine.rows import Rows
from zagged.engine.tree import Tree
from zagged.errors import CorruptionError, MissingObjectError
from zagged.format import pages
from zagged.format.entries import PACK, SIZE
from zagged.format.nodes import Node, load_json
from zagged.format.pages import Leaf
from zagged.format.records import Root
from zagged.history.cleanup.checks import Checker
from zagged.history.cleanup.fence import announced
from zagged.history.cleanup.notes import Purge, read_note
from zagged.history.cleanup.problems import Problem, Report
from zagged.history.cleanup.walk import Place, Walk, joined, page_ranges, reachable, uncached
from zagged.history.root import RootFile
from zagged.support.progress import progress
from zagged.support.ranges import boundaries

MOST_KEYS = 10_000  # listed in one problem


def verify(context: Context, root_file: RootFile, links: bool = False) -> Report:
    """Damage is reported once, for one of the commits that share it; `main` comes first."""
    while True:
        try:
            root = root_file.read()
        except CorruptionError as error:
            return Report([Problem.of(str(error))])
        report = _Verification(uncached(context), links).of(root)
        # What a gc or purge took away meanwhile is no damage.
        if report.ok or root_file.read().sweeps == root.sweeps:
            return report


@dataclass
class _Finding:
    place: Place
    keys: list[np.ndarray] = field(default_factory=list)
    total: int = 0


class _Verification(Walk):
    reads_inline_leaves = True

    def __init__(self, context: Context, links: bool) -> None:
        super().__init__(context)
        self.checker = Checker(context, links)
        self.problems: list[Problem] = []
        self._findings: dict[tuple[str, str], _Finding] = {}  # of the present commit

    def of(self, root: Root) -> Report:
        def lost(commit_id: str, error: CorruptionError) -> None:
            self.problems.append(Problem.of(str(error), commit_id))

        commits = dict(reachable(self.context, root.tips, on_damage=lost))
        live = [found for found, commit in commits.items() if not root.has_expired(found, commit)]
        tips, main = root.tips, root.branches.get("main")
        live.sort(key=lambda found: (found != main, found not in tips, -commits[found].time))
        with progress("Verifying", len(live)) as self.advance:
            for commit_id in live:
                try:
                    self.commit(commit_id)
                    if commit_id in tips and not self.problems and not self._findings:
                        self._lengths(Tree.at(self.context, commit_id))
                except CorruptionError as error:
                    lost(commit_id, error)
                self.problems += [_problem(cause, f) for (_, cause), f in self._findings.items()]
                self._findings.clear()
                self.advance(1)
        notes = (*self.checker.notes, *self._unfinished(root))
        return Report(self.problems, len(live), len(self.checker.sizes), self.checker.bytes, notes)

    def role(self, place: Place) -> Hashable:
        return place.name, place.node and (place.node.schema.kind, place.node.schema.dtype)

    def on_pages(self, place: Place, summaries: np.ndarray) -> None:
        for pack, _, span in page_ranges(summaries).tolist():
            self.checker.size(pack)
            self.checker.bytes += span

    def on_leaves(self, place: Place, leaves: list[Leaf], summaries: np.ndarray) -> None:
        entries = joined(leaves)
        found = pages.summarise_entries(entries, boundaries(summaries[:, pages.COUNT])[:-1])
        for summary in summaries[(found != summaries)[:, pages.COUNT :].any(axis=1)]:
            self.on_damage(place, summary, CorruptionError("a summary disagrees with its page"))
        if place.node is None:
            for pack, size in entries.table[entries.table[:, PACK] != 0][:, [PACK, SIZE]].tolist():
                self.checker.size(pack)
                self.checker.bytes += size
            return
        for cause, keys in self.checker.faults(place.node, place.name, entries):
            finding = self._findings.setdefault((place.node.path, cause), _Finding(place))
            keys = np.unique(keys[:, :1], axis=0) if place.node.type == "tensor" else keys
            finding.keys += [keys[: MOST_KEYS - finding.total]] * (finding.total < MOST_KEYS)
            finding.total += len(keys)

    def on_node(self, tree: Tree, node: Node) -> None:
        indexes = node.indexes
        try:
            if node.type != "loose":
                load_json(node.meta)
            if "items" in indexes and indexes["samples"].summary.length != len(indexes["items"]):
                raise CorruptionError("the lengths of its sequences disagree with its items")
        except CorruptionError as error:
            self.problems.append(Problem.of(str(error), tree.commit_id, node.path))
        super().on_node(tree, node)

    def on_damage(self, place: Place, summary: np.ndarray | None, error: CorruptionError) -> None:
        node, cause, arity = place.node, str(error), place.index.arity
        if node is None:
            cause = f"the list of nodes: {cause}"
        elif summary is not None and node.type != "dataset":
            ends = summary[-2 * arity :].reshape(2, arity)
            noun, edges = "chunks", [str(tuple(key)) for key in ends.tolist()]
            if node.type == "tensor":
                rows = _positions(place, ends[:, 0])
                noun, edges = "rows" if rows else "ids", list(map(str, rows or ends[:, 0]))
            cause = f"{noun} {' to '.join(edges)}: {cause}"
        self.problems.append(Problem.of(cause, place.tree.commit_id, node.path if node else None))

    def _lengths(self, tree: Tree) -> None:
        for node in tree.walk():
            dataset = tree.get(node.parent) if node.type == "tensor" else node
            counted = node.indexes.get("samples") or node.indexes.get("keys")
            rows = dataset.indexes.get("rows") if dataset else None
            if counted and (rows is None or len(counted) > rows.summary.length):
                cause = "its length disagrees with the dataset's rows"
                self.problems.append(Problem.of(cause, tree.commit_id, node.path))

    def _unfinished(self, root: Root) -> list[str]:
        try:
            announced(self.context.storage, root)
            if root.purge:
                read_note(self.context.storage, root.purge, Purge)
        except (CorruptionError, MissingObjectError) as error:
            found = self.context.storage.read_root()
            now = Root.decode(found[0]) if found else root
            if (now.sweep, now.purge) == (root.sweep, root.purge):
                self.problems.append(Problem.of(str(error)))
        if root.purge:
            return ["A purge has not finished. If it was interrupted: zagged purge --resume."]
        return ["A gc has not finished. If it was interrupted, run it again."] * bool(root.sweep)


def _problem(cause: str, finding: _Finding) -> Problem:
    place, keys, total = finding.place, finding.keys, finding.total
    assert place.node is not None
    where = cause, place.tree.commit_id, place.node.path
    if place.node.type == "array":
        chunks = list(map(tuple, np.concatenate(keys).tolist()))
        return Problem.of(*where, chunks=chunks, total=total)
    if place.node.type != "tensor":
        return Problem.of(*where)
    ids = np.unique(np.concatenate(keys))
    total = total if total > MOST_KEYS else len(ids)
    return Problem.of(*where, rows=_positions(place, ids), ids=ids.tolist(), total=total)


def _positions(place: Place, ids: np.ndarray) -> list[int]:
    """Empty if the order of the rows is damaged too."""
    assert place.node is not None
    with suppress(CorruptionError, LookupError):
        rows = Rows(place.tree.require(place.node.parent, "dataset").indexes["rows"])
        positions = rows.positions(ids)
        if (positions >= 0).all():
            return positions.tolist()
    return []
