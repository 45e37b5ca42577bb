"""The root of a repository, read and replaced by compare-and-swap."""

from __future__ import annotations

import random
import secrets
import time
from collections.abc import Callable
from typing import Any

from zagged.errors import (
    CommitUnknownError,
    ExistsError,
    MissingObjectError,
    NoRepositoryError,
    ReadOnlyError,
    StorageError,
)
from zagged.format.records import Root
from zagged.storage.base import ROOT, Storage

RECENT_SWAPS = 256


class RootFile:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._latest: tuple[Root, Any] | None = None  # with its token; may be stale

    def __reduce__(self) -> tuple[Any, ...]:
        return RootFile, (self.storage,)

    def read(self) -> Root:
        found = self.storage.read_root()
        if found is None:
            raise NoRepositoryError(f"There is no zagged repository at {self.storage.url}.")
        self._latest = latest = Root.decode(found[0]), found[1]
        return latest[0]

    def check_exists(self) -> None:
        """Raise if there is no root, where finding out costs no round trip."""
        if not self.storage.remote:
            try:
                self.storage.size(ROOT)
            except MissingObjectError:
                self.read()

    def create(self, root: Root) -> None:
        root = root.replace(swaps=(swap_id := secrets.randbits(63),))
        token = self.storage.swap_root(None, root.encode())
        if token is not None:
            self._latest = root, token
        elif swap_id not in self.read().swaps:
            raise ExistsError(f"There is a repository at {self.storage.url} already.")

    def check_writable(self) -> None:
        if not self.storage.can_commit:
            raise ReadOnlyError(
                f"{self.storage.url} has no compare-and-swap, so it can only be read. "
                "Commit elsewhere, and publish with `zagged copy`."
            )

    def update(self, change: Callable[[Root], Root]) -> Root:
        """Replace the root with `change(root)`, calling it again whenever another writer won."""
        self.check_writable()
        for attempt in range(10_000):
            if self._latest is None:
                self.read()
            assert self._latest is not None
            root, token = self._latest
            swap_id = secrets.randbits(63)
            swaps = (*root.swaps, swap_id)[-RECENT_SWAPS:]
            new = change(root).replace(counter=root.counter + 1, swaps=swaps)
            failure: Exception | None = None
            try:
                token = self.storage.swap_root(token, new.encode())
            except OSError as error:
                token, failure = None, error
            if token is not None:
                self._latest = new, token
                return new
            try:
                if swap_id in self.read().swaps:
                    return new
            except OSError as error:
                raise CommitUnknownError(f"The storage did not answer: {error}") from error
            if failure is not None:
                raise failure
            time.sleep(random.uniform(0, min(0.001 * attempt, 0.1)))
        raise StorageError(f"{self.storage.url} is too busy: other writers always came first.")
