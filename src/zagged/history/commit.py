"""Turning a workspace into a commit on a branch."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from zagged.engine.context import Context
from zagged.engine.tree import Tree
from zagged.engine.workspace import Workspace
from zagged.errors import ConflictError, ExistsError
from zagged.format.index import Index
from zagged.format.index_store import record_of
from zagged.format.nodes import dump_json
from zagged.format.records import Commit, Root, commit_name
from zagged.history.refs import head_of
from zagged.history.root import RootFile
from zagged.version import __version__

FIRST_ID_BLOCK = 1 << 20


def initialise(context: Context, root_file: RootFile) -> None:
    """Make a repository whose branch `main` has one, empty commit."""
    root_file.check_writable()
    if context.storage.read_root() is not None:
        raise ExistsError(f"There is a repository at {context.storage.url} already.")
    first = write_commit(context, (), "Create the repository", Index.empty(context.packs, 2, 0))
    root_file.create(Root(branches={"main": first}))


def write_commit(
    context: Context,
    parents: Sequence[str],
    message: str,
    nodes: Index,
    metadata: Mapping[str, Any] | None = None,
) -> str:
    """Store a commit record for a node map whose packs are durable."""
    before = [context.commit(parent) for parent in parents]
    commit = Commit(
        parents=tuple(parents),
        generation=max((parent.generation + 1 for parent in before), default=0),
        message=message,
        time=max([time.time_ns() // 1000, *(parent.time + 1 for parent in before)]),
        writer=__version__,
        nodes=record_of(nodes),
        metadata=dump_json(metadata or {}),
        nonce=secrets.randbits(32),
    )
    commit_id, data = commit.encode()
    context.storage.create(commit_name(commit_id), data)
    context.packs.cache.put(commit_id, commit, 2 * len(data) + 1000)
    return commit_id


class Draft:
    """A workspace on the head of a branch, and its way to become the next head."""

    def __init__(self, context: Context, root_file: RootFile, branch: str, message: str) -> None:
        root_file.check_writable()
        self.context = context
        self.root_file = root_file
        self.branch = branch
        self.message = message
        self.base_id = head_of(root_file.read(), branch)
        self.ids = RowIds(root_file)
        self.workspace = Workspace(Tree.at(context, self.base_id), self.ids.take)

    def commit(self, branch: str | None = None, metadata: Mapping[str, Any] | None = None) -> str:
        """The id of the new commit, or of the base if nothing changed."""
        target = branch or self.branch
        nodes = self.workspace.save()
        if record_of(nodes) == record_of(self.workspace.base.nodes) and branch is None:
            return self.base_id
        self.workspace.writer.flush()
        commit_id = write_commit(self.context, [self.base_id], self.message, nodes, metadata)

        def advance(root: Root) -> Root:
            if root.branches.get(target, self.base_id) != self.base_id:
                raise ConflictError(f"The branch {target!r} has moved.")
            return self.ids.give_back(root).replace(branches=root.branches | {target: commit_id})

        self.root_file.update(advance)
        return commit_id


class RowIds:
    """Row ids, reserved in blocks from the root's counter so that they are final at once."""

    def __init__(self, root_file: RootFile) -> None:
        self._root_file = root_file
        self._next = self._end = 0
        self._block = FIRST_ID_BLOCK

    def take(self, count: int) -> int:
        if self._next + count > self._end:
            size = max(count, self._block)
            end = self._root_file.update(
                lambda root: root.replace(next_row_id=root.next_row_id + size)
            ).next_row_id
            self._next = self._next if end - size == self._end else end - size
            self._end, self._block = end, 2 * self._block
        self._next += count
        return self._next - count

    def give_back(self, root: Root) -> Root:
        """Return the unused ids if nobody has reserved since, so that one writer leaves no gaps."""
        return root.replace(next_row_id=self._next) if root.next_row_id == self._end else root
