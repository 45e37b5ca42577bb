"""The root of a repository, read and replaced by compare-and-swap."""

from __future__ import annotations

import itertools
import random
import secrets
import time
from collections.abc import Callable
from typing import Any

from zagged.errors import (
    CommitUnknownError,
    CorruptionError,
    ExistsError,
    MissingObjectError,
    NoRepositoryError,
    ReadOnlyError,
    StorageError,
    ZaggedError,
)
from zagged.format.records import Root
from zagged.storage.base import ROOT, Storage

RECENT_SWAPS = 256
MOST_REFUSALS = 10  # of swaps from a root that has not moved


class RootFile:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._latest: tuple[Root, Any] | None = None  # with its token; may be stale

    def __reduce__(self) -> tuple[Any, ...]:
        return RootFile, (self.storage,)

    def read(self) -> Root:
        return self._fetch()[0]

    def latest(self) -> Root:
        """The root as it was last seen, which costs no request."""
        return (self._latest or self._fetch())[0]

    def check_exists(self) -> None:
        """Raise if there is no root, where finding out costs no round trip."""
        if not self.storage.remote:
            try:
                self.storage.size(ROOT)
            except MissingObjectError:
                self.read()

    def create(self, root: Root) -> None:
        root = root.replace(swaps=(secrets.randbits(63),))
        try:
            token = self.storage.swap_root(None, root.encode())
        except OSError:
            if self.storage.read_root() is None:
                raise
            token = None
        if token is not None:
            self._latest = root, token
        elif self.read().id != root.id:
            raise ExistsError(f"There is a repository at {self.storage.url} already.")

    def check_writable(self) -> None:
        if not self.storage.can_commit:
            raise ReadOnlyError(
                f"{self.storage.url} has no compare-and-swap, so it can only be read. "
                "Commit elsewhere, and publish with `zagged copy`."
            )

    def update(self, change: Callable[[Root], Root], swap_id: int | None = None) -> Root:
        """Replace the root with `change(root)`, calling it again whenever another writer won.

        A change that returns its argument writes nothing. It may meet its own result, if so
        many swaps came between a lost answer and the next read that the id has left the root.
        """
        self.check_writable()
        swap_id = secrets.randbits(63) if swap_id is None else swap_id
        known = self._latest
        (root, token), fresh, refusals = known or self._fetch(), known is None, 0
        for attempt in itertools.count():
            try:
                new = change(root)
            except (ZaggedError, ValueError):
                if fresh:
                    raise
                new = root
            if new is root:
                if fresh:
                    break
                (root, token), fresh = self._fetch(), True
                continue
            swaps = (*root.swaps, swap_id)[-RECENT_SWAPS:]
            new = new.replace(counter=root.counter + 1, swaps=swaps)
            failure: Exception | None = None
            try:
                token = self.storage.swap_root(token, new.encode())
            except OSError as error:
                token, failure = None, error
            if token is not None:
                self._latest = new, token
                return new
            if attempt > 1 and failure is None:
                time.sleep(random.uniform(0, min(0.001 * attempt, 0.05)))
            before, (root, token), fresh = root, self._after_swap(), True
            if swap_id in root.swaps:
                return new
            if failure is not None and remembers(root, before.counter):
                raise failure
            if root == before and (refusals := refusals + 1) > MOST_REFUSALS:
                raise StorageError(f"{self.storage.url} refuses to replace its root.")
        return root

    def _after_swap(self) -> tuple[Root, Any]:
        try:
            return self._fetch()
        except (OSError, CorruptionError) as error:
            raise unknown(error) from error

    def _fetch(self) -> tuple[Root, Any]:
        found = self.storage.read_root()
        if found is None:
            raise NoRepositoryError(f"There is no zagged repository at {self.storage.url}.")
        try:
            self._latest = latest = Root.decode(found[0]), found[1]
        except CorruptionError as error:
            raise CorruptionError(f"{self.storage.url}: {error}") from None
        return latest


def remembers(root: Root, counter: int) -> bool:
    """Whether the root still lists the id of the swap from the root with that counter."""
    return root.counter - counter <= len(root.swaps)


def unknown(cause: Exception) -> CommitUnknownError:
    return CommitUnknownError(
        f"The storage did not say whether the change happened ({cause}). Once it answers, "
        "call commit() again or repeat the operation: it takes effect only once."
    )
