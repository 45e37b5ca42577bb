"""The transaction's side of staging: taking in what other processes wrote."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from zagged.engine.tree import Tree
from zagged.engine.workspace import Workspace
from zagged.errors import ConflictError, ExpiredError, StorageError
from zagged.format.entries import PACK, Entries
from zagged.pending.staging import Staging, Version
from zagged.support.threads import pool

FETCH_AT_ONCE = 64


class Keys(Protocol):
    def set(self, key: str, value: Any) -> None: ...

    def digest(self, key: str) -> int: ...


class _Taken(NamedTuple):
    """The latest version of a slot that the workspace has."""

    number: int
    key: str
    store: int
    digest: int | None  # of the key just after it; None if the version is the transaction's own


class Inbox:
    """Idle until a store is first pickled. From then on the workspace looks for news before each
    read or write, so that writes apply in the order in which they returned."""

    def __init__(self, workspace: Workspace, transaction: str) -> None:
        self.staging = Staging(workspace.context.storage, transaction)
        self.stores: list[Keys] = []
        self._workspace = workspace
        self._taken: dict[str, _Taken] = {}
        self._used = self._open = False
        self._taker: int | None = None  # the thread that is applying versions
        self._agreed = -1  # the revision at which every taken key still had its staged value

    @property
    def has_workers(self) -> bool:
        return bool(self._taken)

    @property
    def objects(self) -> set[str]:
        """What gc must not have taken, for a commit to hold all that workers wrote."""
        return {self.staging.folder + "began"} if self._used else set()

    def publish(self) -> Tree:
        """The present state, durable, for workers to start from."""
        workspace = self._workspace
        with workspace.lock:
            if not self._used:
                self._used, workspace.look_for_news = True, self.receive
                workspace.revision += 1
                self.staging.mark("began")
                self.reopen()
            self.receive()
            while not self._overrule():
                self._take(list(self.staging.listed("keys")))
            workspace.save()
            return workspace.frozen()

    def receive(self) -> None:
        listens = self._open and self._taker != threading.get_ident()
        if listens and (news := list(self.staging.listed("news"))):
            self._take(news)
            self.staging.remove("news", news)

    def seal(self) -> None:
        """Take no more writes, and take in all that were acknowledged."""
        if not self._used:
            return
        self._open = False
        self.staging.unmark("open")
        self._take(list(self.staging.listed("keys")))
        if not self.staging.marked("began"):
            raise ExpiredError("gc or purge removed what workers wrote into this transaction.")

    def reopen(self) -> None:
        if self._used and not self._open:
            self.staging.mark("open")
            self._open = True

    def close(self) -> None:
        """What cannot be removed now is left to gc."""
        was_open, self._open, self._workspace.look_for_news = self._open, False, None
        with suppress(StorageError):
            if was_open:
                self.staging.unmark("open")
            if self._used and (versions := list(self.staging.listed("keys"))):
                self.staging.mark("spent")
                self.staging.remove("keys", versions)
                self.staging.remove("news", list(self.staging.listed("news")))
            if self._used:
                self.staging.unmark("began")

    def _take(self, versions: list[tuple[str, int]]) -> None:
        """Apply each slot's versions, in order, up to these."""
        workspace = self._workspace
        with workspace.lock:
            self._taker = threading.get_ident()
            try:
                workspace.settle()
                agreed = self._agreed == workspace.revision or not self._taken
                wanted = [
                    (slot, number)
                    for slot, last in dict(sorted(versions)).items()
                    for number in range(self._number(slot) + 1, last + 1)
                ]
                for start in range(0, len(wanted), FETCH_AT_ONCE):
                    batch = wanted[start : start + FETCH_AT_ONCE]
                    fetch: Any = pool("staging", 16).map if self.staging.storage.remote else map
                    found = fetch(self.staging.version, *zip(*batch, strict=True))
                    for (slot, number), version in zip(batch, found, strict=True):
                        self._apply(slot, number, version)
                workspace.settle()
                self._agreed = workspace.revision if agreed else -1
            finally:
                self._taker = None

    def _number(self, slot: str) -> int:
        return self._taken[slot].number if slot in self._taken else 0

    def _apply(self, slot: str, number: int, version: Version | None) -> None:
        if version is None:
            raise ExpiredError("gc or purge removed what workers wrote into this transaction.")
        key, keys, before = version.key, self.stores[version.store], self._taken.get(slot)
        if version.since is not None:
            self._taken[slot] = _Taken(number, key, version.store, None)
            return
        expected = version.base if before is None or before.digest is None else before.digest
        if version.base is not None and keys.digest(key) != expected:
            raise ConflictError(
                f"{key} was changed here while a worker was rewriting it from an older value, so "
                "one of the writes would be lost. Abort, and write one after the other."
            )
        value: Any = version.data
        if version.entry is not None:
            value = Entries(np.array([version.entry]), 1)
            self._workspace.writer.written.add(version.entry[PACK])
        keys.set(key, value)
        self._taken[slot] = _Taken(number, key, version.store, keys.digest(key))

    def _overrule(self) -> bool:
        """Where the transaction has changed a staged key since, say so in a newer version.

        False if a worker made that version first.
        """
        workspace = self._workspace
        workspace.settle()
        for slot, taken in list(self._taken.items()) if self._agreed != workspace.revision else ():
            if taken.digest not in (None, self.stores[taken.store].digest(taken.key)):
                version = Version(taken.key, taken.store, since=workspace.revision)
                if not self.staging.create(slot, taken.number + 1, version):
                    return False
                self._taken[slot] = taken._replace(number=taken.number + 1, digest=None)
        self._agreed = workspace.revision
        return True
